//! Programs as parts of a library: `define!`, fields, dtypes and shapes from Rust, and tuples in an `if`.

use gpu_fuse::{Array, DType, Element, ErrorKind, Program, Result, bf16, define, fuse, program};

use self::layers::{ends, rope, unit as normalised};
use crate::{array, graph, refusal, underlined, values};

mod layers {
    /// The line of `rope`'s result.
    pub const ROPE_LINE: u32 = line!() + 11;

    gpu_fuse::define! {
        fn halves(x) {
            let half = shape(x)[-1] / 2;
            (x[..., ..half], x[..., half..])
        }

        /// Turns each pair of a low and a high half.
        pub fn rope(x, cos, sin) {
            let (low, high) = halves(x);
            concatenate([low * cos - high * sin, high * cos + low * sin], axis = -1)
        }

        pub(crate) fn unit(x) { x / norm(x) }
        pub fn ends(x) { (min(x), max(x)) }
        pub fn doubled(x) { x + x }
    }
}

define! {
    /// Another function than that of `layers`.
    fn halves(x) { x / 2 }
    fn compose((a, b), (c, d)) { (a * c, b * c + d) }
    fn twice(f, x) { f(f(x)) }
    fn second(_, y) { y }
    fn table() { array([1.0, 2.0]) }
    fn rounded(x, dtype) { x as dtype as f32 }
    fn flat(x) { [size(x)] }
    fn forever(x) { forever(x) }
    fn ends_again(x) { ends(x) }
}

#[test]
fn a_defined_function_is_its_body_written_out() -> Result<()> {
    let written = graph(
        "let half = shape(q)[-1] / 2; let (low, high) = (q[..., ..half], q[..., half..]);
         concatenate([low * c - high * s, high * c + low * s], axis = -1) / 2",
    );
    assert_eq!(*program! { halves(rope(q, c, s)) }?.graph(), written);
    assert_eq!(*program! { layers::rope(q, c, s).halves() }?.graph(), written);
    let built = Program::build(|b| b.output(halves(rope(b.input("q"), b.input("c"), b.input("s")))))?;
    assert_eq!(*built.graph(), written);
    Ok(())
}

#[test]
fn it_follows_rusts_names() {
    let (x, zero, one) = (array(&[3.0, 4.0]), 0.0, 1.0);
    assert_eq!(values(fuse! { rope(x, zero, one) }), [-4.0, 3.0]);
    assert_eq!(values(fuse! { normalised(x) * 5 + self::layers::doubled(x) }), [9.0, 12.0]);
    // A closure of the program comes first.
    assert_eq!(values(fuse! { let halves = |x| x; halves(x) }), [3.0, 4.0]);
    define! { fn local(x) { -halves(x) } }
    assert_eq!(values(fuse! { local(x) }), [-1.5, -2.0]);
}

#[test]
fn it_takes_and_gives_what_a_closure_does() -> Result<()> {
    let (x, decay, mut y) = (array(&[8.0, 2.0]), array(&[0.5, 0.5]), array(&[0.0, 0.0]));
    let (low, high) = fuse! { ends(x) }?;
    assert_eq!((low.item::<f32>()?, high.item::<f32>()?), (2.0, 8.0));
    assert_eq!(
        values(fuse! { let (_, h) = scan((decay, x), (1.0, 0.0), |l, r| compose(l, r)); h }),
        [8.0, 6.0]
    );
    assert_eq!(values(fuse! { map(x, |v| twice(|u| u * decay, v)) + table() }), [3.0, 2.5]);
    assert_eq!(values(fuse! { reshape(x[None], flat(x)) }), [8.0, 2.0]);
    assert_eq!(values(fuse! { let (a, b) = if x > 4 { ends(x) } else { (0, 1) }; a + b }), [10.0, 1.0]);
    fuse! { y += second(decay, x); }?;
    assert_eq!(y.to_vec::<f32>()?, [8.0, 2.0]);

    let built = Program::build(|b| {
        let [low, high] = ends(b.input("x")).unpack();
        b.output(second(low, 2) * high + table(b));
    })?;
    assert_eq!(*built.graph(), graph("2 * max(x) + array([1.0, 2.0])"));
    Ok(())
}

#[test]
fn an_error_shows_the_functions_line_and_the_calls() {
    let (x, wrong) = (array(&[1.0; 4]), array(&[1.0; 3]));
    let line = line!() + 1;
    let error = fuse! { 1 + rope(x, wrong, 0.0) }.unwrap_err();
    let expected = format!(
        "cannot broadcast [2] with [3]
 --> {file}:{}
  | concatenate([low * cos - high * sin, high * cos + low * sin], axis = -1)
  |                    ^^^ this has shape [3]
 --> {file}:{line}
  | 1 + rope(x, wrong, 0.0)
  |     ^^^^^^^^^^^^^^^^^^^ in this call
 --> {file}:{line}
  | 1 + rope(x, wrong, 0.0)
  |             ^^^^^ it comes from here
help: counted from the right, extents must be equal or 1",
        layers::ROPE_LINE,
        file = file!()
    );
    assert_eq!(error.to_string(), expected);

    let built = Program::build(|b| b.output(rope(b.input("x"), b.input("wrong"), 0.0))).unwrap();
    let error = built.call(&[(&x).into(), (&wrong).into()]).unwrap_err().to_string();
    assert!(error.contains(&format!("{}:{}\n", file!(), layers::ROPE_LINE)), "{error}");

    let error = fuse! { twice(x, x) }.unwrap_err().to_string();
    assert!(error.contains("not a closure") && error.contains("in this call"), "{error}");
    assert_eq!(fuse! { forever(x) }.unwrap_err().kind(), ErrorKind::Limit);
    assert!(fuse! { ends_again(x) }.unwrap_err().help().unwrap().contains("let (a, b)"));
}

#[test]
fn fields_and_constants_are_inputs() -> Result<()> {
    struct Layer {
        norm: Array,
        state: (Array, (f32, u8)),
    }
    impl Layer {
        const SHIFT: f32 = 100.0;

        fn step(&mut self, x: &Array) -> Result<Array> {
            fuse! {
                self.state.0 += self.norm.abs() * x[..self.state.1.1] * self.state.1.0;
                self.state.0 + Self::SHIFT + floor(std::f64::consts::E)
            }
        }
    }
    let mut layer = Layer { norm: array(&[1.0, -2.0]), state: (array(&[10.0, 20.0]), (0.5, 2)) };
    assert_eq!(values(layer.step(&array(&[2.0, 4.0, 8.0]))), [113.0, 126.0]);
    assert_eq!(layer.state.0.to_vec::<f32>()?, [11.0, 24.0]);

    macro_rules! scaled {
        ($owner:ident) => {{
            let layer = (2.0,);
            fuse! { layer.0 * $owner.norm }
        }};
    }
    assert_eq!(values(scaled!(layer)), [2.0, -4.0]);
    let long = array(&[1.0; 3]);
    assert_eq!(underlined(&fuse! { long + layer.norm }.unwrap_err()), "layer.norm");

    let named = program! { layer.norm * f32::MAX }?;
    assert_eq!(named.inputs(), ["layer.norm", "f32::MAX"]);
    assert_eq!(graph(&named.graph().to_string()), *named.graph());
    Ok(())
}

#[test]
fn a_dtype_may_be_generic_or_chosen_at_run_time() -> Result<()> {
    fn total<T: Element>(x: &Array) -> Result<T> {
        fuse! { sum(x) as T }?.item()
    }
    let x = array(&[1.5, 256.0]);
    assert_eq!((total::<i32>(&x)?, total::<f64>(&x)?), (257, 257.5));
    type Half = bf16;
    assert_eq!(fuse! { x as Half }?.dtype(), DType::BF16);

    let text = Program::parse("astype(x, dtype)")?;
    for dtype in [DType::U8, DType::F16, DType::U8] {
        assert_eq!(fuse! { x as dtype }?.dtype(), dtype);
        assert_eq!(text.call(&[(&x).into(), dtype.into()])?[0].dtype(), dtype);
    }
    let narrow = DType::U8;
    assert_eq!(
        values(fuse! { rounded(x, i32) + rounded(x, narrow) + rounded(x, Half::DTYPE) }),
        [3.5, 767.0]
    );
    assert_eq!(graph("astype(x, f16)"), graph("x as f16"));

    assert_eq!(fuse! { x + narrow }.unwrap_err().message(), "expected a value, found a dtype");
    let number = 3;
    assert_eq!(fuse! { x as number }.unwrap_err().message(), "expected a dtype");
    Ok(())
}

#[test]
fn a_slice_of_integers_is_a_list() -> Result<()> {
    let x = array(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let reshaped = |dims: &[usize]| fuse! { reshape(x, dims) };
    for dims in [&[2, 3][..], &[3, 2], &[1, 6, 1]] {
        assert_eq!(reshaped(dims)?.shape(), dims);
    }
    assert_eq!(reshaped(&[4]).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(reshaped(&[usize::MAX]).unwrap_err().kind(), ErrorKind::Limit);

    let (dims, axes) = (vec![2usize, 3], [-1]);
    let result = fuse! {
        let [rows, _] = dims;
        let [columns] = dims[1..];
        sum(reshape(x, dims), axis = axes) * rows + columns * dims[-1]
    };
    assert_eq!(values(result), [21.0, 39.0]);
    assert!(fuse! { dims[0, 1] + x }.unwrap_err().message().contains("one subscript"));
    assert!(fuse! { let [a, b, c] = dims; a + b + c }.unwrap_err().message().contains("has 2"));
    assert!(fuse! { let [a] = x; a }.unwrap_err().message().contains("no tuple or list"));
    assert!(fuse! { dims }.unwrap_err().message().contains("found a list"));
    Ok(())
}

#[test]
fn an_if_chooses_each_part_of_a_tuple() {
    assert_eq!(
        graph(
            "let (a, (b, c)) = if p { (x, (y, 1)) } else if q { (y, (x, 2)) } else { (0, (0, 3)) }; (a + b, c)"
        ),
        graph(
            "let f = |a, b, c| if p { a } else if q { b } else { c }; (f(x, y, 0) + f(y, x, 0), f(1, 2, 3))"
        )
    );
    let error = refusal("if p { (x, y) } else { x }");
    assert_eq!(error.message(), "the first branch gives a tuple of 2 parts, but this one gives one value");
}
