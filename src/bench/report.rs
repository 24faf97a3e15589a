//! What a benchmark found, and which limit that points to.

use std::fmt;

use super::Limits;
use crate::explain::Bytes;

/// If launching and moving the bytes explain less than this share of a call, the rest is the limit.
const EXPLAINED: f64 = 0.6;

/// The outcome of [`Bench::run`](super::Bench::run).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The device's limits.
    pub limits: Limits,
    /// What the result was compared with.
    pub check: Check,
    /// The program as one kernel.
    pub fused: Timing,
    /// The program as a kernel for each operation, unless that was turned off or too large.
    pub unfused: Option<Timing>,
    /// The time to upload the inputs and download the results, in microseconds, if it was asked for.
    pub transfer_us: Option<f64>,
}

/// The speed of one way to run a program.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Timing {
    /// The first call, in milliseconds, with whatever compiling or loading it needed.
    pub first_ms: f64,
    /// The wall time of a call among many, in microseconds, with its outputs' allocation.
    pub call_us: f64,
    /// The time of a call in a replayed CUDA graph. It is `call_us` on the CPU, and for calls over 20 ms.
    pub graph_us: f64,
    /// The bytes that the inputs and outputs need, which is the same for every way to run the program.
    pub bytes: u64,
    /// The bytes that this way moves, counted as [`explain`](crate::explain) counts them.
    pub moved_bytes: u64,
    /// The needed bytes over the lesser of the two times, in GB/s.
    pub gb_per_s: f64,
    /// That rate over the device's copy bandwidth. Data that stays in the cache can pass 1.
    pub bandwidth_share: f64,
}

/// How the fused result was checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Check {
    /// It agrees with the unfused result.
    Unfused,
    /// It agrees with the CPU's result. The unfused run needs too much memory, or is the same kernel.
    Cpu,
    /// It was not checked: it is the CPU's result, and the unfused run needs too much memory.
    TooLarge,
    /// It differs from the reference, in this way.
    Differs(String),
}

/// What keeps a program from being faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The fixed cost of a call.
    Launch,
    /// The speed of the device's memory.
    Bandwidth,
    /// Arithmetic, or waiting inside the kernel.
    Compute,
    /// Copies between the host and the device.
    Transfer,
}

impl Timing {
    pub(super) fn new(
        first_ms: f64,
        call_us: f64,
        graph_us: f64,
        [bytes, moved_bytes]: [u64; 2],
        limits: Limits,
    ) -> Timing {
        let gb_per_s = bytes as f64 / call_us.min(graph_us) / 1e3;
        Timing {
            first_ms,
            call_us,
            graph_us,
            bytes,
            moved_bytes,
            gb_per_s,
            bandwidth_share: gb_per_s / limits.copy_gb_per_s,
        }
    }
}

impl Report {
    /// The limit that the fused program is at.
    pub fn verdict(&self) -> Verdict {
        let Timing { call_us, graph_us, moved_bytes, .. } = self.fused;
        let memory_us = moved_bytes as f64 / self.limits.copy_gb_per_s / 1e3;
        // Where a graph is much faster than a call, the device was waiting for the host.
        let launch_us = if graph_us < EXPLAINED * call_us { call_us } else { self.limits.launch_us };
        if self.transfer_us.is_some_and(|transfer_us| transfer_us > call_us) {
            Verdict::Transfer
        } else if launch_us + memory_us < EXPLAINED * call_us {
            Verdict::Compute
        } else if launch_us > memory_us {
            Verdict::Launch
        } else {
            Verdict::Bandwidth
        }
    }
}

impl Verdict {
    fn advice(self) -> &'static str {
        match self {
            Verdict::Launch => "put more work in each call, or capture many calls as one graph",
            Verdict::Bandwidth => {
                "only fewer bytes can make it faster: narrower dtypes, fewer outputs or passes"
            }
            Verdict::Compute => "arithmetic or waiting takes the time; try #![fast_math], and see `explain`",
            Verdict::Transfer => "keep the data on the device between calls",
        }
    }
}

/// `launch`, `bandwidth`, `compute` or `transfer`.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Check::Unfused => f.write_str("the result agrees with the unfused run"),
            Check::Cpu => f.write_str("the result agrees with the CPU's"),
            Check::TooLarge => {
                f.write_str("the result is NOT checked (the unfused run needs too much memory)")
            }
            Check::Differs(how) => write!(f, "the result DIFFERS from the reference in {how}"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "          first call      per call   device time       moved      GB/s  of copy")?;
        for (name, timing) in [("fused", Some(self.fused)), ("unfused", self.unfused)] {
            let Some(Timing { first_ms, call_us, graph_us, moved_bytes, gb_per_s, bandwidth_share, .. }) =
                timing
            else {
                continue;
            };
            let (moved, percent) = (Bytes(moved_bytes), bandwidth_share * 100.0);
            write!(f, "{name:8}{first_ms:9.1} ms{call_us:11.1} µs{graph_us:11.1} µs")?;
            writeln!(f, "{moved:>12}{gb_per_s:10.1}{percent:8.0}%")?;
        }
        if let Some(unfused) = self.unfused {
            let (call, device) =
                (unfused.call_us / self.fused.call_us, unfused.graph_us / self.fused.graph_us);
            writeln!(f, "speed-up{call:23.2} ×{device:12.2} ×")?;
        }
        if let Some(transfer_us) = self.transfer_us {
            writeln!(f, "transfer{transfer_us:23.1} µs")?;
        }
        let Limits { copy_gb_per_s, launch_us } = self.limits;
        writeln!(
            f,
            "\nlimits: a copy moves {copy_gb_per_s:.0} GB/s, and the smallest call takes {launch_us:.1} µs"
        )?;
        writeln!(f, "the rates count the {} that the inputs and outputs need", Bytes(self.fused.bytes))?;
        writeln!(f, "{}", self.check)?;
        write!(f, "bound by {}: {}", self.verdict(), self.verdict().advice())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_names_the_largest_cost() {
        let limits = Limits { copy_gb_per_s: 3000.0, launch_us: 3.0 };
        let verdict = |call_us, graph_us, bytes, transfer_us| {
            let fused = Timing::new(50.0, call_us, graph_us, [bytes; 2], limits);
            Report { limits, check: Check::Unfused, fused, unfused: None, transfer_us }.verdict()
        };
        assert_eq!(verdict(3.2, 1.1, 16 << 10, None), Verdict::Launch);
        assert_eq!(verdict(9.0, 1.5, 16 << 10, None), Verdict::Launch);
        assert_eq!(verdict(340.0, 338.0, 1 << 30, None), Verdict::Bandwidth);
        assert_eq!(verdict(700.0, 698.0, 1 << 20, Some(80.0)), Verdict::Compute);
        assert_eq!(verdict(340.0, 338.0, 1 << 30, Some(40_000.0)), Verdict::Transfer);
    }
}
