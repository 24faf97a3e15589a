//! The plan and the CUDA of each corpus program are what they were.
//!
//! A snapshot shows that code did not change. That it is right is for `corpus` and `large` to show.

use std::fmt::Write;

use gpu_fuse_codegen::{Arch, KERNEL_MARKER};

use crate::corpus::{all_entries, generate};
use crate::tools::{on_gpu, skipped};

#[test]
fn plans_and_kernels_are_unchanged() {
    if on_gpu() {
        return skipped("the snapshots, which do not depend on the device");
    }
    for (name, line) in all_entries() {
        let compiled = generate(line, Arch(90));
        let mut text = format!("{}\n", compiled.plan);
        for kernel in &compiled.kernels {
            let (_, own) =
                kernel.source.split_once(KERNEL_MARKER).expect("the marker follows the included files");
            write!(
                text,
                "{} blocks of {} threads, in clusters of {}\n{own}",
                kernel.grid, kernel.block, kernel.cluster
            )
            .unwrap();
        }
        insta::with_settings!({ prepend_module_to_snapshot => false }, { insta::assert_snapshot!(name, text, line) });
    }
}
