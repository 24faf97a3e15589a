//! Positions past 2^31 and 2^32, with results that are known in closed form.

use gpu_fuse::{Array, Program};
use gpu_fuse_core::DType;

use crate::backend::Backend;
use crate::case::Case;
use crate::oracle::random::uniform;
use crate::tensor::Tensor;
use crate::tools::{device, on_gpu, skipped};

const COLUMNS: i64 = 65_539;
const ROWS: i64 = 65_543;
const LEN: i64 = ROWS * COLUMNS;
/// The one element that is 255. The others are their position modulo 251.
const PEAK: i64 = (1 << 32) + 12_345;

fn element(position: i64) -> i64 {
    if position == PEAK { 255 } else { position % 251 }
}

/// The sum of the first `len` elements, if they are before the peak.
fn sum_below(len: i64) -> i64 {
    len / 251 * (250 * 251 / 2) + (0..len % 251).sum::<i64>()
}

fn integers(text: &str, x: &Array) -> Vec<Vec<i64>> {
    let results = Program::parse(text).unwrap().call(&[x.into()]).unwrap();
    results.iter().map(|result| result.to_vec().unwrap()).collect()
}

#[test]
fn positions_pass_two_to_the_thirty_two() {
    if !on_gpu() || device().free_memory().unwrap() < 16 << 30 {
        return skipped("arrays of more than 2^32 elements, which need a GPU with 16 GiB free");
    }
    let fill = Program::parse(&format!(
        "let i = arange({LEN}); (if i == {PEAK} {{ 255 }} else {{ i % 251 }}) as u8"
    ))
    .unwrap();
    let x = &fill.call_on(device(), &[]).unwrap()[0];
    for len in [(1 << 30) + 1, (1 << 31) - 1, 1 << 31, (1 << 32) - 1] {
        let program =
            format!("let x = x[..{len}]; (sum(x) as i64, max(cumsum(x)) as i64, (x + 1)[-1] as i64)");
        assert_eq!(
            integers(&program, x),
            [[sum_below(len)], [sum_below(len)], [element(len - 1) + 1]],
            "{len}"
        );
    }
    let total = sum_below(LEN) + 255 - PEAK % 251;
    assert_eq!(integers("(sum(x) as i64, argmax(x))", x), [[total], [PEAK]]);
    assert_eq!(integers("argmax(flip(x))", x), [[LEN - 1 - PEAK]]);
    assert_eq!(integers("max(cumsum(x)) as i64", x), [[total]]);
    let count = |value| LEN / 251 + i64::from(value < LEN % 251) - i64::from(value == PEAK % 251);
    let counts: Vec<_> = (0..251).map(count).chain([0, 0, 0, 0, 1]).collect();
    assert_eq!(integers("bincount(x, length = 256)", x), [counts]);
    assert_eq!(integers(&format!("take(x, arange(2) + {PEAK}) as i64"), x), [[255, element(PEAK + 1)]]);
    assert_eq!(integers("sum(filter(arange(size(x)), x == 255))", x), [[PEAK]]);

    let matrix = format!("reshape(x, [{ROWS}, {COLUMNS}])");
    let last_row: i64 = (LEN - COLUMNS..LEN).map(element).sum();
    let last_column: i64 = (1..=ROWS).map(|row| element(row * COLUMNS - 1)).sum();
    assert_eq!(integers(&format!("sum({matrix}, axis = 1) as i64"), x)[0].last(), Some(&last_row));
    assert_eq!(integers(&format!("sum({matrix}, axis = 0) as i64"), x)[0].last(), Some(&last_column));
    assert_eq!(
        integers(&format!("argmax(transpose({matrix}))"), x),
        [[PEAK % COLUMNS * ROWS + PEAK / COLUMNS]]
    );
}

/// Only lines this long bring a thread back to lines that it has been down already.
#[test]
fn the_first_of_equal_peaks_is_found_in_a_wide_stencil() {
    if !on_gpu() {
        return skipped("a stencil of 68 million points, which needs a GPU");
    }
    let zeros = Program::parse("full([34, 2000002], 0) as i32").unwrap();
    let program = "let s = x[.., ..-2] + x[.., 1..-1] + x[.., 2..];
        argmax(s[..-2] + s[1..-1] + s[2..] > 0 || arange(32)[.., None] > 0 || arange(2000000) >= 1999000)";
    assert_eq!(integers(program, &zeros.call_on(device(), &[]).unwrap()[0]), [[1_999_000]]);
}

/// A view takes a few elements of a source that needs no memory, so every back end can run this.
#[test]
fn a_view_of_a_huge_source_has_wide_positions() {
    let (start, step, len) = ((1u64 << 34) + 5, (1u64 << 22) + 3, 3000);
    let (extent, view) = (1u64 << 36, format!("[{start}..{};{step}]", start + len * step));
    let positions = format!("transpose(reshape(arange({extent}){view}, [60, 50]))");
    let case = Case::parse(&format!("(sum({positions}, axis = 1), uniform(9, [{extent}]){view})"));
    let position = |index: usize| start + index as u64 * step;
    let expected = [
        Tensor::from_fn(DType::I64, &[50], |column| {
            (0..60).map(|row| position(row * 50 + column)).sum::<u64>().into()
        }),
        Tensor::from_fn(DType::F32, &[len as usize], |index| uniform(9, position(index)).into()),
    ];
    for backend in Backend::both(0) {
        assert!(backend.run(&case).unwrap() == expected, "{backend:?}");
    }
}
