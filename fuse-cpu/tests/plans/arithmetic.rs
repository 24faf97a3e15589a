//! Arithmetic that must agree with Rust's, bit for bit.

use gpu_fuse_core::scalar::Constant;
use gpu_fuse_core::{DType, Scalar};

use crate::{View, assert_same, floats, run, try_run};

fn bytes(values: &[Constant]) -> Vec<u8> {
    values.iter().flat_map(|value| value.bits.to_le_bytes().into_iter().take(value.dtype.size())).collect()
}

#[test]
#[cfg(target_endian = "little")]
fn casts_are_rusts() {
    let near_powers = (0..=64).flat_map(|bit| [-1, 0, 1].map(|step| Scalar::Int((1 << bit) + step)));
    let negated = near_powers.clone().map(|value| Scalar::Int(-value.to_i128()));
    let floats = [-0.0, 0.5, -0.9, 255.9, -128.9, 1e30, -1e300, f64::INFINITY, f64::NAN].map(Scalar::Float);
    let samples: Vec<Scalar> = near_powers.chain(negated).chain(floats).collect();
    let dtypes = DType::ALL.iter().copied().filter(|dtype| dtype.wide() == *dtype);
    for from in dtypes.clone() {
        let values: Vec<Constant> = samples.iter().map(|sample| sample.cast(from)).collect();
        let mut view = View::dense(from, &bytes(&values), &[values.len()]);
        for to in dtypes.clone() {
            let wanted: Vec<Constant> = values.iter().map(|value| value.value().cast(to)).collect();
            assert_same(&run(&format!("a as {to}"), &mut [&mut view])[0], &bytes(&wanted), &view);
        }
    }
}

/// An odd length cannot be cut into the blocks of four that share their work.
#[test]
fn random_numbers_are_the_same_a_block_at_a_time() {
    for function in ["uniform", "normal"] {
        let [blocks, singles] = ["100, 2000", "200001"]
            .map(|shape| try_run(&format!("{function}(7, [{shape}])"), &mut [], 2).unwrap().remove(0));
        assert!(singles.starts_with(&blocks), "{function}");
    }
}

#[test]
fn two_ops_in_one_kernel_round_twice() {
    type Binary = (&'static str, fn(f32, f32) -> f32);
    let ops: [Binary; 3] = [("+", |a, b| a + b), ("-", |a, b| a - b), ("*", |a, b| a * b)];
    let [a, b, c] = [1, 2, 3].map(|seed| floats(seed, 1000));
    let mut views = [&a, &b, &c].map(|values| View::dense(DType::F32, values, &[1000]));
    let mut check = |program: String, meaning: &dyn Fn(usize) -> f32| {
        let wanted: Vec<f32> = (0..1000).map(meaning).collect();
        assert_eq!(run::<f32>(&program, &mut views.each_mut())[0], wanted, "{program}");
    };
    for (first, f) in ops {
        for (second, g) in ops {
            check(format!("(a {first} b) {second} c"), &|k| g(f(a[k], b[k]), c[k]));
            check(format!("c {second} (a {first} b)"), &|k| g(c[k], f(a[k], b[k])));
            check(format!("(a {first} b) {second} (a {first} b)"), &|k| g(f(a[k], b[k]), f(a[k], b[k])));
        }
        check(format!("abs(a {first} b)"), &|k| f(a[k], b[k]).abs());
    }
    check("(!(a >= b) & (b < c)) as f32".into(), &|k| (a[k] < b[k] && b[k] < c[k]).into());
}

#[test]
fn division_by_one_divisor_is_exact_beside_every_multiple() {
    for divisor in [1i64, -1, 3, -7, 49, 3600, 1_000_003, (1 << 31) - 1, (1 << 49) + 1] {
        // The greatest dividends that go by way of `f64` have the least room for error.
        let top = ((1 << 50) - 2) / divisor.abs();
        let multiples = (0..200).flat_map(|k| [k.min(top), (top - k).max(0)]).map(|k| k * divisor);
        let x: Vec<i64> = multiples.flat_map(|x| [x - 1, x, x + 1, -x - 1, -x, -x + 1]).collect();
        let mut view = View::dense(DType::I64, &x, &[x.len()]);
        let outputs = run(&format!("(a / {divisor}, a % {divisor})"), &mut [&mut view]);
        assert_same(&outputs[0], &x.iter().map(|x| x / divisor).collect::<Vec<_>>(), &view);
        assert_same(&outputs[1], &x.iter().map(|x| x % divisor).collect::<Vec<_>>(), &view);
    }
}
