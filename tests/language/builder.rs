//! The builder reaches the whole language, and its mistakes are errors.

use std::cell::Cell;

use gpu_fuse::builder::{Builder, Expr, Index};
use gpu_fuse::{DType, Device, ErrorKind, Program};
use gpu_fuse_core::graph::Node;
use gpu_fuse_core::{Function, Graph};

use crate::{graph, underlined};

/// A function's or an option's method beside the text that it stands for.
type Case = (&'static str, for<'b> fn(Expr<'b>, Expr<'b>, Expr<'b>) -> Expr<'b>);

/// Cases whose Rust is also their text.
macro_rules! alike {
    ($x:ident $y:ident $z:ident: $($call:expr),* $(,)?) => {
        [$((stringify!($call), |$x, $y, $z| {
            let _ = ($x, $y, $z);
            $call
        })),*]
    };
}

const ALIKE: &[Case] = &alike! { x y z:
    x + y, x - y, x * y, x / y, x % y, -x, !x, x & y, x | y, x ^ y, x << y, x >> y,
    x + 1, 1 - x, 2.5 * x, x / 0.5, 7 % x, true & x, x | false, 1 << x, (2.0 * x).sum(), (1 + x).sum(),
    x.abs(), x.sign(), x.sqrt(), x.rsqrt(), x.cbrt(), x.exp(), x.exp2(), x.expm1(), x.log(), x.log2(), x.log10(),
    x.log1p(), x.sin(), x.cos(), x.tan(), x.asin(), x.acos(), x.atan(), x.sinh(), x.cosh(), x.tanh(), x.erf(),
    x.erfc(), x.floor(), x.ceil(), x.trunc(), x.round(), x.isnan(), x.isinf(), x.isfinite(), x.relu(), x.sigmoid(),
    x.silu(), x.gelu(), x.softplus(), x.logaddexp(y), x.atan2(y), x.pow(2), x.hypot(y), x.copysign(y),
    x.asinh(), x.acosh(), x.atanh(), x.erfinv(), x.lgamma(), x.digamma(), x.count_ones(), x.leading_zeros(), x.to_bits(),
    x.astype(y), x.divide(y),
    x.floor_divide(y), x.remainder(y), x.minimum(y), x.maximum(0.0), x.fma(y, z), x.clamp(-1, z),
    x.sum(), x.prod(), x.min(), x.max(), x.mean(), x.var(), x.std(), x.norm(), x.argmin(), x.argmax(), x.any(),
    x.all(), x.count_nonzero(), x.logsumexp(), x.softmax(), x.log_softmax(), x.layer_norm(), x.rms_norm(),
    x.cumsum(), x.cumprod(), x.cummin(), x.cummax(), x.size(), x.transpose(), x.flip(), x.reshape([2, -1]),
    x.broadcast_to([y, z]), x.roll(1), x.take(y), x.take_along_axis(y), x.filter(y), x.flatnonzero(),
    x.matmul(y), x.pad(1), x.pad([[1, 2], [0, 3]]), x.windows([y, z]), x.reshape(y.shape()),
    x.fmin(y), x.fmax(y), x.argsort(), x.median(), x.quantile(y),
    x.grad(y), x.stop_gradient(), x.vjp(y, z), x.jvp([y, z], [1, 2]),
    x.map(|v| v * y), x.reduce(0, |a, b| a - b), x.scan(y, |a, b| a * z + b),
};

const UNLIKE: &[Case] = &[
    ("x == y", |x, y, _| x.eq(y)),
    ("x != y", |x, y, _| x.ne(y)),
    ("x < y", |x, y, _| x.lt(y)),
    ("x <= y", |x, y, _| x.le(y)),
    ("x > y", |x, y, _| x.gt(y)),
    ("x >= y", |x, y, _| x.ge(y)),
    ("x && y", |x, y, _| x.and(y)),
    ("x || y", |x, y, _| x.or(y)),
    ("x * 0.5 + 3", |x, _, _| x * 0.5f32 + 3usize),
    ("x * -1", |x, _, _| x * -x.builder().literal(1)),
    ("x as bf16", |x, _, _| x.cast(DType::BF16)),
    ("from_bits(x, bf16)", |x, _, _| x.from_bits(DType::BF16)),
    ("if x { y } else { 0 }", |x, y, _| x.select(y, 0)),
    ("arange(x)", |x, _, _| x.builder().arange(x)),
    ("full([2, 3], x)", |x, _, _| x.builder().full(&[2usize, 3][..], x)),
    ("uniform(x, [4])", |x, _, _| x.builder().uniform(x, vec![4])),
    ("normal(7, [x])", |x, _, _| x.builder().normal(7, [x])),
    ("concatenate([x, y], axis = 1)", |x, y, _| x.builder().concatenate([x, y]).axis(1)),
    ("histogram(x, bins = 4, min = 0.0, max = y, weights = z)", |x, y, z| x.histogram(4, 0.0, y).weights(z)),
    ("bincount(x, length = y)", |x, y, _| x.bincount(y)),
    ("var(x, axis = [0, 1], keepdims = true, ddof = 1)", |x, _, _| {
        x.var().ddof(1).axis([0, 1]).keepdims(true)
    }),
    ("sum(x, segments = y)", |x, y, _| x.sum().segments(y)),
    ("max(x, groups = y, length = 3, initial = 0)", |x, y, _| x.max().groups(y).length(3).initial(0)),
    ("sort(x, descending = true)", |x, _, _| x.sort().descending(true)),
    ("let (_, i) = topk(x, y, largest = false); i", |x, y, _| x.topk(y).largest(false).unpack::<2>()[1]),
    ("searchsorted(x, y, right = true)", |x, y, _| x.searchsorted(y).right(true)),
    ("rms_norm(x, eps = y)", |x, y, _| x.rms_norm().eps(y)),
    ("transpose(x, axes = [1, 0])", |x, _, _| x.transpose().axes([1, 0])),
    ("cumsum(x, exclusive = true, reverse = y)", |x, y, _| x.cumsum().exclusive(true).reverse(y)),
    ("reduce(x, 0, |a, b| a ^ b, axis = 1)", |x, _, _| x.reduce(0, |a, b| a ^ b).axis(1)),
    ("max(x, axis = 0)", |x, _, _| x.builder().call("max", [x]).option("axis", 0)),
    ("stack([x, y], axis = -1)", |x, y, _| x.builder().stack([x, y]).axis(-1)),
    ("array([[0.5, 1.0], [2.0, 4.0]])", |x, _, _| x.builder().array([[0.5, 1.0], [2.0, 4.0]])),
    ("pad(x, [1, 2], mode = \"constant\", value = y)", |x, y, _| x.pad([1, 2]).mode("constant").value(y)),
    ("pad(x, y, mode = r\"edge\")", |x, y, _| x.pad(y).option("mode", "edge")),
    ("windows(x, 3, axis = [0, 1], step = [2, 1])", |x, _, _| x.windows(3).step([2, 1]).axis([0, 1])),
    ("full(shape(x)[1..], shape(x)[-1])", |x, _, _| {
        x.builder().full(x.shape().slice(1..), x.shape().slice(-1))
    }),
    ("let (_, n) = shape(x); n", |x, _, _| x.shape().unpack::<2>()[1]),
    ("let (_, dz) = grad(x, (y, z)); dz", |x, y, z| x.grad([y, z]).unpack::<2>()[1]),
    ("x[..., 0]", |x, _, _| x.slice((Index::ELLIPSIS, 0))),
    ("x[3]", |x, _, _| x.slice(3)),
    ("x[y..z, ..-1, 2.., .., None]", |x, y, z| x.slice((y..z, ..-1, 2.., .., Index::NEW_AXIS))),
    ("x[1..y;-2, z]", |x, y, z| x.slice(vec![Index::range(1, y).step(-2), z.into()])),
];

fn built(&(_, call): &Case) -> Graph {
    Graph::build(|b| b.output(call(b.input("x"), b.input("y"), b.input("z")))).unwrap()
}

#[test]
fn each_method_is_its_text() {
    for case in ALIKE.iter().chain(UNLIKE) {
        assert!(built(case) == graph(case.0), "`{}` was built as `{}`", case.0, built(case));
    }
}

#[test]
fn every_function_and_option_has_a_method() {
    let (mut functions, mut options) = (Vec::new(), Vec::new());
    for graph in ALIKE.iter().chain(UNLIKE).map(built) {
        for id in graph.ids() {
            let Node::Call(function) = *graph.node(id) else { continue };
            functions.push(function);
            let given = function.options().iter().zip(&graph.operands(id)[function.parameters().len()..]);
            options.extend(
                given.filter(|&(_, &value)| *graph.node(value) != Node::Absent).map(|(name, _)| *name),
            );
        }
    }
    for function in Function::all() {
        assert!(functions.contains(&function), "no case calls `{}`", function.name());
        function
            .options()
            .iter()
            .for_each(|option| assert!(options.contains(option), "no case gives `{option}`"));
    }
}

#[test]
fn an_input_is_read_as_last_assigned() {
    let built = Graph::build(|b| {
        let old = b.input("y");
        let new = b.assign(old, old + 1);
        b.assign(new, b.input("y") * 2);
        b.output(old);
        b.output(b.input("y"));
    });
    assert!(built.unwrap() == graph("let old = y; y += 1; y *= 2; (old, y)"));
}

#[test]
fn mistakes_are_errors() {
    type Describe = fn(&Builder);
    let cases: &[(&str, Describe)] = &[
        ("neither returns nor assigns", |_| {}),
        ("\"a b\" cannot name an input", |b| b.output(b.input("a b"))),
        ("\"x\\n#error\" cannot name an input", |b| b.output(b.input("x\n#error"))),
        ("\"\" cannot name an input", |b| b.output(b.input("").sum().axis(0))),
        ("does not fit in 64 bits", |b| b.output(i128::MIN)),
        ("`abs` has no option `axis`", |b| b.output(b.input("x").abs().axis(0))),
        ("give it to a function", |b| b.output((b.input("x") * 2).axis(0))),
        ("does not follow a call", |b| b.output(b.input("x").axis(0))),
        ("given twice", |b| b.output(b.input("x").sum().axis(0).axis(1))),
        ("found a list", |b| b.output(b.input("x").sum().option("keepdims", [true]))),
        ("there is no `mode` \"*/\\n\"", |b| b.output(b.input("x").pad(1).mode("*/\n"))),
        ("found a string", |b| b.output(b.input("x").sum().axis("edge"))),
        ("is no list", |b| b.output((-b.input("x")).unpack::<1>()[0])),
        ("did you mean `abs`?", |b| b.output(b.call("abz", [1]))),
        ("use `clamp`", |b| b.output(b.call("clip", [1, 2, 3]))),
        ("takes 2 arguments, not 1", |b| b.output(b.call("pow", [1]))),
        ("takes a closure", |b| b.output(b.call("reduce", [1, 2, 3]))),
        ("needs the option `length`", |b| b.output(b.call("bincount", [b.input("x")]))),
        ("only a range can have a step", |b| b.output(b.input("x").slice(Index::from(1).step(2)))),
        ("needs a subscript", |b| b.output(b.input("x").slice(Vec::new()))),
        ("only an input can be assigned", |b| _ = b.assign(b.input("x").abs(), 0)),
        ("does not depend on the elements", |b| b.output(b.input("x").map(|_| b.literal(1)))),
        ("cannot fold 0 arrays", |b| _ = b.reduce([], [0; 0], |a, _| a)),
        ("inside the closure of another", |b| b.output(b.input("x").reduce(0, |a, _| a.scan(0, |c, _| c)))),
        ("used outside it", |b| b.output(escaped_parameter(b))),
        ("used outside it", |b| b.output(escaped_parameter(b).reduce(0, |a, _| a))),
        ("used outside it", |b| {
            let foreign = escaped_parameter(b);
            b.output(b.input("y").reduce(0, |a, _| a + foreign));
        }),
    ];
    for (words, describe) in cases {
        let error = Graph::build(describe).expect_err(words);
        assert!(error.kind() == ErrorKind::Syntax && error.to_string().contains(words), "{words}: {error}");
    }
}

fn escaped_parameter(b: &Builder) -> Expr<'_> {
    let escaped = Cell::new(b.literal(0));
    b.input("x").reduce(0, |a, _| {
        escaped.set(a);
        a
    });
    escaped.get()
}

#[test]
fn an_expression_of_another_program_is_refused() {
    let outer = Graph::build(|outer| {
        let x = outer.input("x").abs().abs();
        let inner = Graph::build(|inner| inner.output(inner.input("y") + x));
        assert_eq!(inner.unwrap_err().message(), "an expression belongs to another program");
        outer.output(x);
    });
    assert!(outer.unwrap() == graph("abs(abs(x))"));
}

#[test]
fn a_shape_error_shows_the_expression() {
    let x = Device::auto().unwrap().zeros(DType::F32, &[2, 3]).unwrap();
    let program = Program::build(|b| b.output(b.input("x") - b.input("x").max().axis(-1))).unwrap();
    assert_eq!(underlined(&program.call(&[(&x).into()]).unwrap_err()), "max(x, axis = -1)");
}
