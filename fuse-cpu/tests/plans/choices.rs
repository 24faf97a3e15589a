//! Folds that choose one of their states, and selections whose condition is alike over whole tiles.

use gpu_fuse_core::DType;

use crate::{SHAPES, View, assert_same, run, words};

/// The position of the first NaN, or of the first item that nothing beats.
fn first_best<T: PartialOrd>(row: &[T], beats: fn(&T, &T) -> bool) -> i64 {
    let nan = row.iter().position(|x| x.partial_cmp(x).is_none());
    nan.unwrap_or_else(|| (0..row.len()).fold(0, |best, k| if beats(&row[k], &row[best]) { k } else { best }))
        as i64
}

fn check_extremes<T: bytemuck::Pod + PartialOrd>(dtype: DType, x: &[T], [rows, items]: [usize; 2]) {
    for mut view in View::layouts(dtype, x, [rows, items]).into_iter().take(2) {
        let found = run("(argmax(a, axis = -1), argmin(a, axis = -1))", &mut [&mut view]);
        for (found, beats) in found.iter().zip([T::gt, T::lt]) {
            let wanted: Vec<i64> = x.chunks(items).map(|row| first_best(row, beats)).collect();
            assert_same(found, &wanted, &view);
        }
    }
}

#[test]
fn the_first_extreme_wins_among_ties_zeros_and_nans() {
    let palettes: [&[f32]; 4] = [
        &[0.0, -0.0],
        &[-1.0, -0.0, 0.0, -1e-45],
        &[f32::NEG_INFINITY, f32::MIN],
        &[1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -f32::NAN, f32::from_bits(0x7fff_ffff)],
    ];
    for &[rows, items] in SHAPES {
        for palette in palettes {
            // Mostly the first colour, so that a winner may lie anywhere in its row.
            let colour = |word: u32| *palette.get(word as usize % items.max(6)).unwrap_or(&palette[0]);
            let x: Vec<f32> = words(1, rows * items).into_iter().map(colour).collect();
            check_extremes(DType::F32, &x, [rows, items]);
            check_extremes(DType::F64, &x.into_iter().map(f64::from).collect::<Vec<_>>(), [rows, items]);
        }
    }
}

#[test]
fn the_first_extreme_integer_wins() {
    for shape in [[40, 64], [7, 1001], [2, 70_001]] {
        let x = words(2, shape[0] * shape[1]);
        check_extremes(DType::U32, &x, shape);
        check_extremes(DType::I32, bytemuck::cast_slice::<_, i32>(&x), shape);
        check_extremes(DType::U8, &x.iter().map(|&x| x as u8).collect::<Vec<_>>(), shape);
        check_extremes(DType::I64, &x.iter().map(|&x| i64::from(x as i32) << 32).collect::<Vec<_>>(), shape);
        check_extremes(DType::I32, &vec![i32::MIN; x.len()], shape);
    }
}

#[test]
fn a_closure_that_chooses_takes_every_part_of_the_winner() {
    let program = "let choose = |(p, q, r), (s, t, u)| {
            let right = !(p >= s) & (p == p);
            (if right { s } else { p }, if right { t } else { q }, if right { u } else { r })
        };
        reduce((a >> 24 | 1, a, 7u32), (0, 0, 0), choose, axis = -1)";
    for &[rows, items] in SHAPES {
        let x = words(3, rows * items);
        let winner = |row: &[u32]| *row.iter().rev().max_by_key(|x| *x >> 24 | 1).unwrap();
        let wanted: Vec<u32> = x.chunks(items).map(winner).collect();
        let mut view = View::dense(DType::U32, &x, &[rows, items]);
        let parts = run::<u32>(program, &mut [&mut view]);
        assert_same(&parts[0], &wanted.iter().map(|x| x >> 24 | 1).collect::<Vec<_>>(), &view);
        assert_same(&parts[1], &wanted, &view);
        assert_same(&parts[2], &vec![7; rows], &view);
    }
}

#[test]
fn conditions_and_quotients_may_be_alike_in_some_tiles_and_not_in_others() {
    // Each branch is last named long before the selection's result is read, and others want its home.
    let program = "let (odd, high) = (a & 1 == 1, a & 2 == 2);
        let inner = if odd { a * 3 } else { a ^ 5 };
        let outer = if high { inner } else { a / 1024 };
        let later = (a + 7) * (a + 9) ^ (a + 11) * (a + 13);
        let flag = if odd { 1u32 } else { 2u32 };
        (later + outer, inner, cumsum(flag, axis = -1) as u32, outer ^ max(inner, axis = -1, keepdims = true))";
    for &[rows, items] in SHAPES {
        // Long stretches of one value, some with a single exception.
        let noise = words(4, rows * items);
        let x: Vec<u32> =
            (0..noise.len()).map(|k| (k / 5000) as u32 * 1021 + u32::from(noise[k] < 1 << 20)).collect();
        let inner = |a: u32| if a & 1 == 1 { a * 3 } else { a ^ 5 };
        let outer = |a: u32| if a & 2 == 2 { inner(a) } else { a / 1024 };
        let mut wanted = vec![Vec::new(); 4];
        for row in x.chunks(items) {
            let (top, mut flags) = (row.iter().map(|&a| inner(a)).max().unwrap(), 0);
            for &a in row {
                flags += 2 - a % 2;
                let later = (a + 7).wrapping_mul(a + 9) ^ (a + 11).wrapping_mul(a + 13);
                let values = [later.wrapping_add(outer(a)), inner(a), flags, outer(a) ^ top];
                wanted.iter_mut().zip(values).for_each(|(wanted, value)| wanted.push(value));
            }
        }
        for mut view in View::layouts(DType::U32, &x, [rows, items]).into_iter().take(2) {
            let outputs = run(program, &mut [&mut view]);
            outputs.iter().zip(&wanted).for_each(|(got, wanted)| assert_same(got, wanted, &view));
        }
    }
}
