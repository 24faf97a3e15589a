//! The tests that hold gpu-fuse to its promises. docs/testing.md describes them.

mod accuracy;
mod backend;
mod bools;
mod case;
mod cases;
mod corpus;
mod economy;
mod emulator;
mod faults;
mod fingerprints;
mod floats;
mod huge;
mod large;
mod nvrtc;
mod oracle;
mod pairs;
mod partitions;
mod programs;
mod repeatability;
mod schedules;
mod scratch;
mod simplified;
mod snapshots;
mod sums;
mod tensor;
mod tools;
