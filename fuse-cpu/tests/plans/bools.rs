//! Any byte but 0 is true in a `bool` input.

use gpu_fuse_core::DType;

use crate::{View, run, words};

#[test]
fn a_mask_of_any_bytes_acts_as_one_of_zeros_and_ones() {
    let programs = [
        "(a, !a, a ^ b, a & b, a == b, a < b, maximum(a, b), a as u8, a as f32)",
        "(sum(a), any(!a), all(a, axis = 0), max(a, axis = 1), argmax(a), cumsum(a, axis = 1))",
        // A mask with only these users is read as it is.
        "(if a { c } else { 0 }, !a, a & b, a | b, a ^ b, sum(a))",
        "(a as i16, a as u32, a as i64, a as f16, a as f32, a as f64)",
        "a as i8",
        "a as f8e5m2",
        "if a { b } else { a }",
        "(filter(c, a), filter(b, a), flatnonzero(a))",
        "(take(a, c % 2), roll(a, 1), bincount(a as u8, length = 2))",
    ];
    for shape in [[1, 2], [1, 9000], [33, 65], [300, 2049]] {
        let len = shape[0] * shape[1];
        let mask = |seed| -> Vec<u8> {
            words(seed, len).into_iter().map(|word| [0, 0, 1, 2, 128, 254, 255][word as usize % 7]).collect()
        };
        let plain = |bytes: &[u8]| {
            View::dense(DType::Bool, &bytes.iter().map(|&byte| byte.min(1)).collect::<Vec<_>>(), &shape)
        };
        let (a, b, mut c) = (mask(1), mask(2), View::dense(DType::U32, &words(3, len), &shape));
        for program in programs {
            let wanted = run::<u8>(program, &mut [&mut plain(&a), &mut plain(&b), &mut c]);
            let mut b = View::dense(DType::Bool, &b, &shape);
            for mut a in View::layouts(DType::Bool, &a, shape) {
                let got = run::<u8>(program, &mut [&mut a, &mut b, &mut c]);
                assert!(got == wanted, "`{program}` of {:?}", a.spec);
            }
        }
    }
}
