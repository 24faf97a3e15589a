//! A kernel reads any byte but 0 as true. The device's own tests of this are in `runtime::foreign`.

use gpu_fuse_codegen::Arch;
use gpu_fuse_core::DType;

use crate::backend::Backend;
use crate::case::{Case, Input};

/// Between them they load in packs, with a stride, through shared memory, by index, once for a row, and in place.
const PROGRAMS: &[&str] = &[
    "(m, !m, m as i32, m == n, sum(m), filter(n, m)) @ m=bool[1001] n=bool[1001]:stepped",
    "(m ^ n, m as u8) @ m=bool[130,70]:transposed n=bool[130,70]:+1",
    "(take(m, i), take(m, i) as i32, !m[3], m[5] as i32 + i) @ m=bool[200] i=u8[99]:small",
    "m ^= n; sum(m, axis = 0) @ m=bool[40,33]:flipped n=bool[40,1]",
];

#[test]
fn any_byte_but_zero_is_true() {
    let Some(emulator) = Backend::emulated(Arch(90), 0) else { return };
    for line in PROGRAMS {
        let mut case = Case::parse(line);
        let wanted = Backend::Cpu.run(&case).unwrap();
        for (_, input) in &mut case.inputs {
            if let Input::Array(array) = input
                && array.spec.dtype == DType::Bool
            {
                let truths = array.memory.iter_mut().filter(|byte| **byte != 0);
                truths.zip([255, 2, 254, 128, 1].into_iter().cycle()).for_each(|(byte, other)| *byte = other);
            }
        }
        assert!(emulator.run(&case).unwrap() == wanted, "{line}");
    }
}
