//! Thin products, against the general routine and against exact sums.

use gpu_fuse_core::DType;
use half::{bf16, f16};

use crate::{View, assert_same, floats, run};

/// Rows, terms and columns: whole and ragged chains, squares and blocks.
const SHAPES: [[usize; 3]; 6] =
    [[1, 37, 39], [2, 256, 4200], [3, 8500, 33], [7, 777, 1100], [16, 515, 290], [31, 300, 301]];

/// So many copies of the rows are too many for a thin product.
const COPIES: usize = 17;

#[test]
fn a_thin_product_has_the_bits_of_a_general_one() {
    let dtypes = [DType::BF16, DType::F16, DType::F32, DType::F64];
    for ([m, k, n], dtype) in SHAPES.into_iter().flat_map(|shape| dtypes.map(|dtype| (shape, dtype))) {
        let layouts = |values: &[f32], shape| {
            let values = values.iter().copied();
            match dtype {
                DType::BF16 => {
                    View::layouts(dtype, &Vec::from_iter(values.map(|x| bf16::from_f32(x).to_bits())), shape)
                }
                DType::F16 => {
                    View::layouts(dtype, &Vec::from_iter(values.map(|x| f16::from_f32(x).to_bits())), shape)
                }
                DType::F32 => View::layouts(dtype, &Vec::from_iter(values), shape),
                _ => View::layouts(dtype, &Vec::from_iter(values.map(|x| f64::from(x) / 3.0)), shape),
            }
        };
        let (left, right) = (floats(1, m * k), floats(2, k * n));
        let [[mut many, ..], [mut b, ..]] =
            [layouts(&left.repeat(COPIES), [m * COPIES, k]), layouts(&right, [k, n])];
        let mut wanted = run::<u64>("matmul(a, b) as f64", &mut [&mut many, &mut b]).remove(0);
        wanted.truncate(m * n);
        for (mut a, mut b) in layouts(&left, [m, k]).into_iter().rev().zip(layouts(&right, [k, n])) {
            let programs = ["matmul(a, b) as f64", "transpose(matmul(transpose(b), transpose(a))) as f64"];
            // An `f16` matrix times one column is a fold, which has an order of its own.
            let is_fold = dtype == DType::F16 && m == 1;
            for program in &programs[..if is_fold { 1 } else { 2 }] {
                assert_same(&run(program, &mut [&mut a, &mut b])[0], &wanted, &b);
            }
        }
    }
}

#[test]
fn a_matrix_times_a_vector_is_exact_for_small_integers() {
    for [rows, terms] in [[1, 32], [5, 31], [3, 70_000], [17, 9001], [2500, 300]] {
        let small = |seed, len| Vec::from_iter(floats(seed, len).into_iter().map(|x| (8.0 * x).round()));
        let (matrix, vector) = (small(3, rows * terms), small(4, terms));
        let dot = |row: &[f32]| row.iter().zip(&vector).map(|(a, b)| a * b).sum::<f32>();
        let wanted: Vec<f32> = matrix.chunks(terms).map(dot).collect();
        let mut b = View::dense(DType::F32, &vector, &[terms]);
        for mut a in View::layouts(DType::F32, &matrix, [rows, terms]) {
            assert_same(&run("matmul(a, b)", &mut [&mut a, &mut b])[0], &wanted, &a);
        }
    }
}

/// Both strides of such an operand are 1.
#[test]
fn an_operand_may_be_overlapping_windows() {
    let x: Vec<f32> = floats(5, 1000).into_iter().map(|x| (8.0 * x).round()).collect();
    let wanted: Vec<f32> = x.windows(300).map(|own| own.iter().zip(&x).map(|(a, b)| a * b).sum()).collect();
    let halves = Vec::from_iter(x.iter().map(|&x| f16::from_f32(x).to_bits()));
    for mut a in [View::dense(DType::F32, &x, &[1000]), View::dense(DType::F16, &halves, &[1000])] {
        assert_same(&run("matmul(a[..300], windows(a, 701)) as f32", &mut [&mut a])[0], &wanted, &a);
    }
}
