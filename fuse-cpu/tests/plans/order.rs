//! The order in which folds and scans combine.

use gpu_fuse_core::DType;

use crate::{SHAPES, View, assert_same, floats, run, try_run, words};

/// The balanced tree of neighbouring pairs.
fn tree_sum(items: &[f32]) -> f32 {
    match items {
        [only] => *only,
        _ => {
            let (left, right) = items.split_at(items.len().next_power_of_two() / 2);
            tree_sum(left) + tree_sum(right)
        }
    }
}

#[test]
fn a_rows_sum_is_the_balanced_tree_in_any_layout() {
    for &[rows, items] in SHAPES {
        let x = floats(1, rows * items);
        let wanted: Vec<f32> = x.chunks(items).map(tree_sum).collect();
        for mut view in View::layouts(DType::F32, &x, [rows, items]) {
            assert_same(&run("sum(a, axis = -1)", &mut [&mut view])[0], &wanted, &view);
        }
    }
}

#[test]
fn a_sum_of_products_is_the_same_tree() {
    for &[rows, items] in SHAPES {
        let (x, y) = (floats(1, rows * items), floats(2, items));
        let dot =
            |row: &[f32], other: &[f32]| tree_sum(&Vec::from_iter(row.iter().zip(other).map(|(a, b)| a * b)));
        let dots = x.chunks(items).map(|row| dot(row, &y));
        let squares = x.chunks(items).map(|row| dot(row, row));
        let scaled = x.chunks(items).map(|row| dot(row, &vec![0.3; items]));
        let wanted: Vec<f32> = dots.chain(squares).chain(scaled).collect();
        let mut b = View::dense(DType::F32, &y, &[items]);
        for mut a in View::layouts(DType::F32, &x, [rows, items]) {
            let program = "(sum(a * b, axis = -1), sum(a * a, axis = -1), sum(a * 0.3, axis = -1))";
            assert_same(&run(program, &mut [&mut a, &mut b]).concat(), &wanted, &a);
        }
    }
}

#[test]
fn a_float_scan_gives_the_same_bits_in_any_layout() {
    for &[rows, items] in SHAPES {
        let x = floats(2, rows * items);
        let mut first = None;
        for mut view in View::layouts(DType::F32, &x, [rows, items]) {
            run::<f32>("cumsum(a, axis = -1, exclusive = true)", &mut [&mut view]);
            let sums = run::<f32>("cumsum(a, axis = -1)", &mut [&mut view]).remove(0);
            assert_same(&sums, first.get_or_insert_with(|| sums.clone()), &view);
            let exact: f64 = x[..items].iter().map(|&x| f64::from(x)).sum();
            assert!((f64::from(sums[items - 1]) - exact).abs() < 1e-6 * (items as f64).sqrt());
        }
    }
}

#[test]
fn a_monoid_that_does_not_commute_keeps_its_order() {
    // Each item is the map `x => p * x + q`, and the monoid composes maps.
    let arguments = "(a | 1, a >> 7), (1, 0), |(p, q), (r, s)| (p * r, q * r + s), axis = -1";
    for &[rows, items] in SHAPES {
        let x = words(3, rows * items);
        let (mut before, mut after, mut last) = (Vec::new(), Vec::new(), Vec::new());
        for row in x.chunks(items) {
            last.push(row.iter().fold(0u32, |q, x| {
                before.push(q);
                *after.push_mut(q.wrapping_mul(x | 1).wrapping_add(x >> 7))
            }));
        }
        for mut view in View::layouts(DType::U32, &x, [rows, items]) {
            let calls =
                [("reduce", "", &last), ("scan", "", &after), ("scan", ", exclusive = true", &before)];
            for (function, option, wanted) in calls {
                let program = format!("let (p, q) = {function}({arguments}{option}); q");
                assert_same(&run(&program, &mut [&mut view])[0], wanted, &view);
            }
        }
    }
}

/// The machine spares such a part its loops, until some subtree is short of items.
#[test]
fn a_part_that_starts_as_a_constant_is_combined_like_any_other() {
    let program =
        "let (p, q) = reduce((3 as u32, a), (1, 0), |(p, q), (r, s)| (p * r, q * r + s), axis = -1); (p, q)";
    for &[rows, items] in SHAPES {
        let x = words(7, rows * items);
        let hash = |row: &[u32]| row.iter().fold(0u32, |q, &x| q.wrapping_mul(3).wrapping_add(x));
        let wanted = [vec![3u32.wrapping_pow(items as u32); rows], x.chunks(items).map(hash).collect()];
        for mut view in View::layouts(DType::U32, &x, [rows, items]) {
            let outputs = run(program, &mut [&mut view]);
            outputs.iter().zip(&wanted).for_each(|(got, wanted)| assert_same(got, wanted, &view));
        }
    }
}

#[test]
fn a_variance_counts_every_item_along_either_axis() {
    for &[rows, items] in SHAPES {
        let x = floats(8, rows * items);
        let variance = |row: &[f32]| {
            let mean = row.iter().map(|&x| f64::from(x)).sum::<f64>() / items as f64;
            row.iter().map(|&x| (f64::from(x) - mean).powi(2)).sum::<f64>() / items as f64
        };
        for mut view in View::layouts(DType::F32, &x, [rows, items]) {
            for program in ["var(a, axis = -1)", "var(transpose(a), axis = 0)"] {
                let got = try_run(program, &mut [&mut view], 5).unwrap().remove(0);
                for (got, row) in
                    bytemuck::pod_collect_to_vec::<_, f32>(&got).into_iter().zip(x.chunks(items))
                {
                    assert!((f64::from(got) - variance(row)).abs() < 1e-6, "{program} of {:?}", view.spec);
                }
            }
        }
    }
}

#[test]
fn later_sweeps_see_finished_folds_and_scans() {
    let program = "let best = cummax(a, axis = -1);
        let gap = max(best - a, axis = -1, keepdims = true);
        (best ^ gap, min(a ^ gap, axis = -1), cummin(best ^ a, axis = -1), argmax(a & 1023, axis = -1) as u32)";
    for &[rows, items] in SHAPES {
        let x = words(4, rows * items);
        let mut wanted = vec![Vec::new(); 4];
        for row in x.chunks(items) {
            let best: Vec<u32> = row.iter().scan(0, |best, &x| Some(*update(best, x.max(*best)))).collect();
            let gap = best.iter().zip(row).map(|(best, x)| best - x).max().unwrap();
            wanted[0].extend(best.iter().map(|best| best ^ gap));
            wanted[1].extend(row.iter().map(|x| x ^ gap).min());
            let mixed = best.iter().zip(row).map(|(best, x)| best ^ x);
            wanted[2].extend(mixed.scan(u32::MAX, |least, x| Some(*update(least, x.min(*least)))));
            wanted[3].extend((0..items as u32).rev().max_by_key(|&k| row[k as usize] & 1023));
        }
        for mut view in View::layouts(DType::U32, &x, [rows, items]) {
            let outputs = run(program, &mut [&mut view]);
            outputs.iter().zip(&wanted).for_each(|(got, wanted)| assert_same(got, wanted, &view));
        }
    }
}

fn update(place: &mut u32, value: u32) -> &u32 {
    *place = value;
    place
}

#[test]
fn rows_and_columns_fold_in_one_pass() {
    let program = "let top = max(a, axis = -1, keepdims = true); (a ^ top, sum(a ^ top, axis = 0) as u32)";
    for &[rows, items] in SHAPES {
        let x = words(5, rows * items);
        let mut columns = vec![0u32; items];
        for row in x.chunks(items) {
            let top = row.iter().max().unwrap();
            columns.iter_mut().zip(row).for_each(|(sum, x)| *sum = sum.wrapping_add(x ^ top));
        }
        for mut view in View::layouts(DType::U32, &x, [rows, items]) {
            assert_same(&run(program, &mut [&mut view])[1], &columns, &view);
        }
    }
}

#[test]
fn long_column_sums_are_as_accurate_as_pairwise_ones() {
    for [rows, columns] in [[1_000_000, 3], [20_000, 300]] {
        let mut view = View::dense(DType::F32, &vec![0.1f32; rows * columns], &[rows, columns]);
        let exact = f64::from(0.1f32) * rows as f64;
        for sum in run::<f32>("sum(a, axis = 0)", &mut [&mut view]).remove(0) {
            assert!((f64::from(sum) / exact - 1.0).abs() < 4e-7, "{sum} for {rows} rows");
        }
    }
}

#[test]
fn a_chain_of_sweeps_keeps_what_it_needs() {
    let round = "let b = b ^ (b / 3 + max(b, axis = -1, keepdims = true));";
    let program = format!("let b = a; let c = a / 7; {} b + c", round.repeat(5));
    for &[rows, items] in SHAPES {
        let x = words(6, rows * items);
        let mut wanted = x.clone();
        for row in wanted.chunks_mut(items) {
            for _ in 0..5 {
                let top = *row.iter().max().unwrap();
                row.iter_mut().for_each(|b| *b ^= (*b / 3).wrapping_add(top));
            }
        }
        wanted.iter_mut().zip(&x).for_each(|(b, a)| *b = b.wrapping_add(a / 7));
        for mut view in View::layouts(DType::U32, &x, [rows, items]).into_iter().take(2) {
            assert_same(&run(&program, &mut [&mut view])[0], &wanted, &view);
        }
    }
}
