//! Short segments, which are folded straight from memory.

use gpu_fuse_core::{DType, ErrorKind};

use crate::{View, assert_same, floats, run, try_run, words};

const SHAPES: [[usize; 2]; 4] = [[1, 16], [3, 47], [2, 5000], [1, 400_003]];

/// Offsets from 1 to `len`. Most segments are short, and some are empty or take several runs.
fn offsets(len: usize) -> Vec<u32> {
    let rare = [15, 16, 17, 511, 512, 513, 1024, 1537, 4096, 30_001];
    let mut offsets = vec![1];
    for (number, word) in words(1, len).into_iter().enumerate() {
        let end =
            offsets[number] + if number % 50 == 49 { rare[number / 50 % rare.len()] } else { word % 20 };
        offsets.push(end.min(len as u32));
        if end >= len as u32 {
            break;
        }
    }
    offsets
}

fn segments<'a, T>(x: &'a [T], items: usize, offsets: &'a [u32]) -> impl Iterator<Item = &'a [T]> {
    x.chunks(items).flat_map(|row| offsets.windows(2).map(|ends| &row[ends[0] as usize..ends[1] as usize]))
}

#[test]
fn each_item_counts_once_in_any_layout() {
    for [rows, items] in SHAPES {
        let (x, offsets) = (words(2, rows * items), offsets(items));
        let mut b = View::dense(DType::U32, &offsets, &[offsets.len()]);
        let sum = |own: &[u32]| own.iter().map(|&x| u64::from(x)).sum();
        let wanted: Vec<u64> = segments(&x, items, &offsets).map(sum).collect();
        let wide = Vec::from_iter(x.iter().map(|&x| u64::from(x)));
        for mut a in View::layouts(DType::U64, &wide, [rows, items]) {
            for program in [
                "sum(a, axis = 1, segments = b)",
                "transpose(sum(transpose(a), segments = b))",
                "sum(a ^ 5 ^ 4 ^ 1, axis = 1, segments = b)",
                "sum(flip(flip(a)[.., None, ..], axis = [0, 2]), axis = 2, segments = b)",
            ] {
                assert_same(&run(program, &mut [&mut a, &mut b])[0], &wanted, &a);
            }
        }
    }
}

#[test]
fn a_float_sum_is_accurate_and_has_the_same_bits_in_any_layout() {
    for [rows, items] in SHAPES {
        let (x, offsets) = (floats(3, rows * items), offsets(items));
        let (mut b, mut first) = (View::dense(DType::U32, &offsets, &[offsets.len()]), None);
        for mut a in View::layouts(DType::F32, &x, [rows, items]) {
            let sums = run::<f32>("sum(a, axis = 1, segments = b)", &mut [&mut a, &mut b]).remove(0);
            assert_same(&sums, first.get_or_insert_with(|| sums.clone()), &a);
        }
        for (own, sum) in segments(&x, items, &offsets).zip(first.unwrap()) {
            let [exact, size] = [|x| x, f64::abs].map(|f| own.iter().map(|&x| f(x.into())).sum::<f64>());
            let depth = own.len().min(64) as f64;
            assert!((f64::from(sum) - exact).abs() <= depth * 2f64.powi(-24) * size, "{} items", own.len());
        }
    }
}

#[test]
fn extremes_ignore_their_neighbours() {
    for [rows, items] in SHAPES {
        let (x, mut offsets) = (bytemuck::cast_vec::<u32, i32>(words(4, rows * items)), offsets(items));
        offsets.dedup();
        let mut b = View::dense(DType::U32, &offsets, &[offsets.len()]);
        let least: Vec<i32> = segments(&x, items, &offsets).map(|own| *own.iter().min().unwrap()).collect();
        let most: Vec<i32> = segments(&x, items, &offsets).map(|own| *own.iter().max().unwrap()).collect();
        for mut a in View::layouts(DType::I32, &x, [rows, items]) {
            let program = "(min(a, axis = 1, segments = b), max(a, axis = 1, segments = b))";
            assert_same(&run(program, &mut [&mut a, &mut b]).concat(), &[&least[..], &most].concat(), &a);
        }
    }
}

/// Read as they are, these segments would have 2^43 items.
#[test]
fn overlapping_segments_are_refused_unread() {
    let len = 1 << 22;
    let offsets = Vec::from_iter((0..len as u32).map(|k| k % 2 * len as u32));
    let mut a = View::dense(DType::F32, &floats(5, len), &[len]);
    let mut b = View::dense(DType::U32, &offsets, &[len]);
    let result = try_run("sum(a, segments = b)", &mut [&mut a, &mut b], 2);
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Data);
}
