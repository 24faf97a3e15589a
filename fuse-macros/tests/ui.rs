//! Mistakes in `fuse!` are compile errors on the offending token. This test needs cargo.
//!
//! After a change of wording, `TRYBUILD=overwrite cargo test -p gpu-fuse-macros --test ui` rewrites the expected errors.

#[test]
fn mistakes_are_compile_errors() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
