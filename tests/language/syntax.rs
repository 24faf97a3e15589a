//! What text means: pairs that must be one graph, pairs that must not, and the encoding itself.

use gpu_fuse_core::graph::{Node, Subscript};
use gpu_fuse_core::{DType, Function, Graph, NodeId, Scalar};

use crate::graph;

#[track_caller]
fn assert_same(pairs: &[(&str, &str)]) {
    for (text, plain) in pairs {
        assert!(graph(text) == graph(plain), "`{text}` is `{}`, not `{plain}`", graph(text));
    }
}

fn root(graph: &Graph) -> (&Node, &[NodeId]) {
    (graph.node(graph.outputs()[0]), graph.operands(graph.outputs()[0]))
}

#[test]
fn every_pair_of_operators_groups_as_in_rust() {
    // The levels of the Rust Reference's table, tightest first.
    let levels = ["* / %", "+ -", "<< >>", "&", "^", "|", "== != < > <= >=", "&&", "||"];
    let operators =
        || levels.iter().enumerate().flat_map(|(n, level)| level.split(' ').map(move |op| (n, op)));
    for (first_level, first) in operators() {
        for (second_level, second) in operators() {
            let text = format!("a {first} b {second} c");
            if first_level == 6 && second_level == 6 {
                assert_eq!(crate::refusal(&text).message(), "comparisons cannot be chained");
            } else if first_level <= second_level {
                assert_same(&[(&text, &format!("(a {first} b) {second} c"))]);
            } else {
                assert_same(&[(&text, &format!("a {first} (b {second} c)"))]);
            }
        }
    }
}

#[test]
fn prefixes_casts_and_methods_bind_as_in_rust() {
    assert_same(&[
        ("-x as u8", "(-x) as u8"),
        ("a * b as f16 as f32", "a * ((b as f16) as f32)"),
        ("x as i32 < y", "(x as i32) < y"),
        ("-x.abs()", "-(abs(x))"),
        ("-2.0.abs()", "-(abs(2.0))"),
        ("!a == b", "(!a) == b"),
        ("-x[0]", "-(x[0])"),
        ("x.pow(2).sum(axis = 0)[1]", "(sum(pow(x, 2), axis = 0))[1]"),
        ("a*-b<-1", "(a * (-b)) < (-1)"),
        ("a&&!b", "a && (!b)"),
        ("1 + if c { a } else { b } * 2", "1 + ((if c { a } else { b }) * 2)"),
        ("if a { 1 } else if b { 2 } else { 3 }", "if a { 1 } else { if b { 2 } else { 3 } }"),
    ]);
}

#[test]
fn variables_and_closures_expand_away() {
    assert_same(&[
        ("let a = x + 1; a * a", "(x + 1) * (x + 1)"),
        ("let x = x + 1; let x = x * 2; x", "(x + 1) * 2"),
        ("let (a, (_, b)) = (x, (y, z)); a - b", "x - z"),
        ("let (a, b) = (x, y); let (a, b) = (b, a); a - b", "y - x"),
        ("let (a) = x; let (b,) = (y,); a - b", "x - y"),
        ("let a = { let x = y; x * x }; a + x", "y * y + x"),
        ("let pair = (x, y); pair", "(x, y)"),
        ("let unused = z; x", "x"),
        ("let k = a; let f = |v| v * k; let k = b; f(k)", "b * a"),
        ("let f = |v| v + x; let g = |x| f(x * 2); g(y)", "y * 2 + x"),
        ("let adder = |a| move |b| a + b; let f = adder(x); let g = adder(y); f(g(z))", "x + (y + z)"),
        ("let twice = |f, v| f(f(v)); twice(|v| v * v, x)", "(x * x) * (x * x)"),
        ("let f = || x; let g = |a, b,| a - b; f().g(y)", "x - y"),
        ("let abs = |v| abs(v) + 1; abs(x)", "abs(x) + 1"),
        ("let max = max(x); max(y) - max", "max(y) - max(x)"),
        ("let axes = [0, 1]; sum(x, axis = axes)", "sum(x, axis = [0, 1])"),
        ("map(x, |v| v * v)", "x * x"),
        ("map((x, y), |(a, b)| a - b)", "x - y"),
        ("(x, y).map(|a, b| (a - b, b))", "(x - y, y)"),
        ("let add = |a, b| a + b; x.reduce(0, add)", "reduce(x, 0, |p, q| p + q)"),
        ("scan((x,), (0,), |(a,), (b,)| (a + b,))", "scan(x, 0, |a, b| a + b)"),
        ("sum(x, keepdims = true, axis = 1)", "sum(x, axis = 1, keepdims = true)"),
        ("sum(x, axis = None)", "sum(x)"),
    ]);
}

#[test]
fn assignments_take_effect_in_order() {
    for operator in ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"] {
        assert_same(&[(&format!("y {operator}= a + b;"), &format!("y = y {operator} (a + b)"))]);
    }
    assert_same(&[("y = a; y = b;", "y = b;"), ("let f = || y; y = x; f()", "let old = y; y = x; old")]);
    let swap = graph("let t = a; a = b; b = t;");
    let values: Vec<_> = swap.assignments().iter().map(|&(_, id)| swap.node(swap.operands(id)[1])).collect();
    assert_eq!(values, [&Node::Input(1), &Node::Input(0)]);
    assert!(swap.outputs().is_empty());

    let read_back = graph("y += x; y");
    assert_eq!(read_back.assignments(), [(0, read_back.outputs()[0])]);
}

#[test]
fn layout_and_comments_mean_nothing() {
    assert_same(&[
        ("\u{feff}let a = x;\r\n// one\r\n/* two /* three */ */ a\r\n", "x"),
        ("//! head\n/// doc\nlet a = /** inner */ x; a /// tail", "x"),
        ("x * 2 // x is doubled\n + 1 // 2 passes\n + x // y\n + x // ----", "x * 2 + 1 + x + x"),
        ("let a = x; // 1\n// 2\nsum(a, // a\n axis = 0) + // 3\n 1 /* // 4 */", "sum(x, axis = 0) + 1"),
        (";;(sum(x, axis = [0, 1,],), y[0, 1,],)", "(sum(x, axis = [0, 1]), y[0, 1])"),
        ("r#x + r#abs(x)", "x + abs(x)"),
        ("# ! [ fast_math ] x", "#![fast_math]\nx"),
    ]);
    assert_eq!(graph("r#if + größe * 速度 - r#PI + _x").inputs(), ["if", "größe", "速度", "PI", "_x"]);
    assert!(graph("#![fast_math] x").fast_math() && !graph("x").fast_math());
}

#[test]
fn literals_have_their_rust_values() {
    let cases: &[(&str, Scalar)] = &[
        ("1e-6", 1e-6.into()),
        ("1.", 1.0.into()),
        ("1_000.5E+2", 100050.0.into()),
        ("0xff", 255.into()),
        ("0x1f32", 0x1f32.into()),
        ("0b101", 5.into()),
        ("0o17", 15.into()),
        ("-1", (-1).into()),
        ("-(1)", (-1).into()),
        ("- -1", 1.into()),
        ("-0.0", (-0.0).into()),
        ("18446744073709551615", u64::MAX.into()),
        ("-9223372036854775808", i64::MIN.into()),
        ("true", true.into()),
        ("-INF", f64::NEG_INFINITY.into()),
        ("NAN", f64::NAN.into()),
        ("PI", std::f64::consts::PI.into()),
    ];
    for &(text, value) in cases {
        assert_eq!(root(&graph(text)).0, &Node::Literal(value), "{text}");
    }
    assert_same(&[
        ("2u8", "2 as u8"),
        ("-128i8", "-128 as i8"),
        ("0.5f32", "0.5 as f32"),
        ("1f64", "1.0 as f64"),
        ("1.5_bf16", "1.5 as bf16"),
        ("2f8e4m3", "2.0 as f8e4m3"),
        // Just over half way between two f32s, and exactly half way once rounded to f64.
        ("1.00000005960464477539062501f32", "1.00000011920928955078125 as f32"),
    ]);
}

#[test]
fn different_programs_are_different_graphs() {
    let programs = [
        "x - y",
        "y - x",
        "(x, y)",
        "x + 0",
        "x + 0.0",
        "x + -0.0",
        "x + false",
        "#![fast_math] x + 0",
        "x = y;",
    ];
    for (position, first) in programs.iter().enumerate() {
        programs[..position]
            .iter()
            .for_each(|second| assert!(graph(first) != graph(second), "{first}, {second}"));
    }
}

#[test]
fn nodes_are_shared_and_numbered_from_the_outputs() {
    let graph = graph("let early = z; let late = abs(y); w = v; (late - x, abs(y) * early)");
    assert_eq!(graph.inputs(), ["y", "x", "z", "w", "v"]);
    let nodes: Vec<_> = graph.ids().map(|id| graph.describe(id)).collect();
    assert_eq!(nodes, ["y", "abs(y)", "x", "abs(y) - x", "z", "abs(y) * z", "w", "v", "w = v"]);
    let shared = graph.ids().nth(1).unwrap();
    assert_eq!(graph.users(shared).map(NodeId::index).collect::<Vec<_>>(), [5, 3]);
}

#[test]
fn slices_calls_and_folds_are_encoded_as_documented() {
    let described =
        |graph: &Graph, ids: &[NodeId]| ids.iter().map(|&id| graph.describe(id)).collect::<Vec<_>>();

    let slice = graph("x[1..-1, None, k, ..;2]");
    let subscripts = vec![Subscript::Range, Subscript::NewAxis, Subscript::At, Subscript::Range];
    assert_eq!(root(&slice).0, &Node::Slice(subscripts));
    assert_eq!(described(&slice, root(&slice).1), ["x", "1", "-1", "None", "k", "None", "None", "2"]);

    let call = graph("var(x, ddof = 1, axis = [0])");
    assert_eq!(root(&call).0, &Node::Call(Function::named("var").unwrap()));
    assert_eq!(described(&call, root(&call).1), ["x", "[0]", "None", "None", "1", "None", "None"]);

    let fold = graph("let (_, h) = scan((p, q), (1, 0), |(a, b), (c, d)| (a * c, b * c + d)); h");
    assert_eq!(root(&fold).0, &Node::Part(1));
    assert_eq!(
        described(&fold, &fold.operands(root(&fold).1[0])[..3]),
        ["[p, q]", "[1, 0]", "[a0 * b0, a1 * b0 + b1]"]
    );

    for &dtype in DType::ALL {
        assert_eq!(root(&graph(&format!("x as {dtype}"))).0, &Node::Cast(dtype));
    }
}
