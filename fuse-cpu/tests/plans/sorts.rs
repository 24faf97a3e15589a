//! Sorts and selections, in bands of short rows and in long rows that threads share.

use gpu_fuse_core::DType;

use crate::{View, assert_same, run, words};

const SHAPES: &[[usize; 2]] = &[[5000, 7], [700, 100], [20, 3001], [2, 200_003]];

/// The first `k` positions of each row, in the stable order of `key`.
fn order<K: Ord>(rows: usize, items: usize, k: usize, key: impl Fn(usize) -> K) -> Vec<usize> {
    let of_row = |row: usize| {
        let mut positions = Vec::from_iter(row * items..(row + 1) * items);
        positions.sort_by_key(|&position| key(position));
        positions.into_iter().take(k)
    };
    (0..rows).flat_map(of_row).collect()
}

#[test]
fn zeros_keep_their_order_and_nan_is_greatest() {
    let specials = [0.0, -0.0, f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e-45, -1e-45];
    for &[rows, items] in SHAPES {
        let value = |word: u32| specials.get(word as usize % 32).copied().unwrap_or(word as i32 as f32);
        let x: Vec<f32> = words(1, rows * items).into_iter().map(value).collect();
        let rank =
            |x: f32| if x.is_nan() { i64::MAX } else { x.signum() as i64 * i64::from(x.abs().to_bits()) };
        let bits = |x: f32| if x.is_nan() { u32::MAX } else { x.to_bits() };
        let k = items * 3 / 5;
        let top = format!("let (values, _) = topk(a, {k}); values");
        for (program, k, sign) in
            [("sort(a)", items, 1), ("sort(a, descending = true)", items, -1), (&top, k, -1)]
        {
            let wanted = order(rows, items, k, |at| sign * rank(x[at])).into_iter().map(|at| bits(x[at]));
            let mut view = View::dense(DType::F32, &x, &[rows, items]);
            let program = format!("let y = {{ {program} }}; if isnan(y) {{ !0u32 }} else {{ to_bits(y) }}");
            assert_same(&run(&program, &mut [&mut view])[0], &Vec::from_iter(wanted), &view);
        }
    }
}

/// Such keys do not fit one integer with their positions.
#[test]
fn wide_keys_that_differ_only_in_their_last_bits_are_ordered() {
    for &[rows, items] in SHAPES {
        let x: Vec<u64> =
            words(2, rows * items).into_iter().map(|word| (word as u64) << 62 | word as u64 >> 24).collect();
        let mut view = View::dense(DType::U64, &x, &[rows, items]);
        for k in [1, items / 3, items] {
            let wanted = order(rows, items, k, |at| x[at]);
            let got = run::<u64>(&format!("topk(a, {k}, largest = false)"), &mut [&mut view]);
            assert_same(&got[0], &Vec::from_iter(wanted.iter().map(|&at| x[at])), &view);
            assert_same(&got[1], &Vec::from_iter(wanted.iter().map(|&at| (at % items) as u64)), &view);
        }
    }
}
