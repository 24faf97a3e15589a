//! `fuse!` as Rust sees it: captures, results, hygiene, and where its errors point.

use gpu_fuse::{Array, DType, Device, Result, fuse, program};

use crate::{array, graph, underlined, values};

#[test]
fn any_bracket_will_do() {
    let x = array(&[1.0, -2.0]);
    for result in [fuse! { -x }, fuse!(-x), fuse![-x]] {
        assert_eq!(values(result), [-1.0, 2.0]);
    }
}

#[test]
fn it_captures_arrays_references_and_scalars() {
    const SCALE: f32 = 2.0;
    let (owned, mut other) = (array(&[1.0, 2.0]), array(&[10.0, 20.0]));
    let (shared, twice, unique) = (&owned, &&owned, &mut other);
    let (inferred, count, by_reference, flag) = (0.5, 3usize, &100u8, true);
    let result = fuse! { if flag { (owned + shared + twice + unique) * SCALE + inferred } else { count + by_reference } };
    assert_eq!(values(result), [26.5, 52.5]);
    assert_eq!(values(fuse! { owned + unique }), [11.0, 22.0], "nothing was moved");
}

#[test]
fn names_may_be_keywords_constants_or_functions() {
    use std::f64::consts::PI;
    let (r#type, max, größe) = (array(&[1.0, 2.0]), 10.0, 100.0);
    assert_eq!(values(fuse! { max(r#type) + max + größe + floor(r#PI) }), [115.0]);

    trait Doubled {
        fn doubled(&self) -> Result<Array>;
    }
    impl Doubled for Array {
        fn doubled(&self) -> Result<Array> {
            fuse! { self * 2 }
        }
    }
    assert_eq!(values(r#type.doubled()), [2.0, 4.0]);
}

#[test]
fn the_result_has_the_form_of_the_outputs() -> Result<()> {
    let x = array(&[1.0, 2.0]);
    let (single,) = fuse! { (x + 1,) }?;
    let (low, high, again) = fuse! { let low = min(x); (low, max(x), low) }?;
    assert_eq!(single.to_vec::<f32>()?, [2.0, 3.0]);
    assert_eq!([low.item::<f32>()?, high.item()?, again.item()?], [1.0, 2.0, 1.0]);
    assert_eq!(fuse! { sum(arange(5)) }?.item::<i64>()?, 10);
    Ok(())
}

#[test]
fn it_assigns_to_arrays_and_mutable_references() -> Result<()> {
    fn step(y: &mut Array, x: &Array) -> Result<()> {
        fuse! { y += x; }?;
        fuse! { y *= 2; }
    }
    let (x, mut y) = (array(&[1.0, 2.0]), array(&[10.0, 20.0]));
    step(&mut y, &x)?;
    assert_eq!(fuse! { y -= 1; sum(y) }?.item::<f32>()?, 64.0);
    assert_eq!(y.to_vec::<f32>()?, [21.0, 43.0]);
    Ok(())
}

#[test]
fn one_call_site_serves_every_type_shape_and_thread() {
    fn total(x: &Array, scale: impl gpu_fuse::AsArg) -> f64 {
        fuse! { sum(x * scale) as f64 }.unwrap().item().unwrap()
    }
    let device = Device::auto().unwrap();
    std::thread::scope(|scope| {
        for n in 1..5 {
            let device = &device;
            scope.spawn(move || {
                assert_eq!(total(&device.upload(&vec![1.0f32; n]).unwrap(), 0.5), n as f64 / 2.0);
                assert_eq!(total(&device.upload(&vec![1i32; n]).unwrap(), 3), n as f64 * 3.0);
            });
        }
    });
}

#[test]
#[deny(unused_variables)]
fn a_variable_that_no_result_needs_still_counts_as_used() {
    let (x, spare) = (array(&[1.0]), 2.0);
    assert_eq!(values(fuse! { let dropped = spare; x }), [1.0]);
}

#[test]
#[expect(non_snake_case, dead_code)]
fn the_expansion_uses_none_of_the_users_names() {
    mod gpu_fuse {}
    struct Ok;
    struct Array;
    struct AsArg;
    let (SITE, __output_0) = (array(&[1.0]), 2.0);
    assert_eq!(values(fuse! { SITE + __output_0 }), [3.0]);
}

#[test]
fn fragments_are_substituted_whole() {
    macro_rules! scaled {
        ($e:expr, $n:literal, $f:ident, $option:ident, $t:ty, $op:tt) => {
            program! { $f($e * $n.abs(), $option = $n) as $t $op 1 }
        };
    }
    let program = scaled!(a + b, -1, sum, axis, f64, <<).unwrap();
    assert!(
        *program.graph() == graph("sum((a + b) * abs(-1), axis = -1) as f64 << 1"),
        "{}",
        program.graph()
    );

    macro_rules! steps {
        ($x:ident, $p:pat, $s:stmt, $b:block, $($term:expr),*) => {
            program! { let $p = ($x, 2); $s; $b $(- $term)* }
        };
    }
    let program = steps!(x, (a, b), let c = a * b, { c + 1 }, a - 1, 2).unwrap();
    assert!(*program.graph() == graph("(x * 2 + 1) - (x - 1) - 2"), "{}", program.graph());
}

#[test]
fn a_macros_variables_and_its_callers_stay_apart() {
    let (h, k) = (array(&[1.0, 2.0]), 100.0);
    macro_rules! tripled {
        ($v:expr) => {
            fuse! { let h = $v * 2; let abs = |k| abs(k); abs(h) + $v + k }
        };
    }
    let k = array(&[-1.0]);
    assert_eq!(values(tripled!(h)), [103.0, 106.0]);
    assert_eq!(values(tripled!(k)), [101.0]);

    macro_rules! bump {
        ($target:ident) => {{
            let y = 5.0;
            fuse! { $target += y; }
        }};
    }
    let mut y = array(&[1.0]);
    bump!(y).unwrap();
    assert_eq!(y.to_vec::<f32>().unwrap(), [6.0]);
}

#[test]
fn an_error_points_at_the_file_line_and_tokens() {
    let x = Device::auto().unwrap().zeros(DType::F32, &[8, 4096]).unwrap();
    let line = line!() + 6;
    let result = fuse! {
        /// A doc comment is a comment,
        let x = abs(x); // and so is this.

        let y =
            x - max(x, axis = -1);
        y
    };
    let expected = format!(
        "cannot broadcast [8, 4096] with [8]
 --> {}:{line}
  | x - max(x, axis = -1);
  |     ^^^^^^^^^^^^^^^^^ this has shape [8]
help: add `keepdims = true` to get [8, 1]",
        file!()
    );
    assert_eq!(result.unwrap_err().to_string(), expected);
}

#[test]
fn an_error_inside_a_macro_shows_what_was_substituted() {
    let line = line!() + 3;
    macro_rules! centred {
        ($v:ident, $axis:literal) => {
            fuse! { $v - mean($v, axis = $axis) }
        };
    }
    let data = Device::auto().unwrap().zeros(DType::F32, &[2, 3]).unwrap();
    let error = centred!(data, 1).unwrap_err();
    assert_eq!(underlined(&error), "mean(data, axis = 1)");
    assert!(error.to_string().contains(&format!("{}:{line}\n", file!())), "{error}");
}

#[test]
fn an_error_in_the_data_points_at_its_tokens() {
    let device = Device::auto().unwrap();
    let (a, b) = (device.upload(&[1, 2]).unwrap(), device.upload(&[1, 0]).unwrap());
    let error = fuse! { 1 + a / b }.and_then(|result| result.to_vec::<i32>()).unwrap_err();
    assert_eq!(underlined(&error), "a / b");
}
