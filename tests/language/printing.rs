//! A graph prints as a program that parses back to it, and a node as one short line.

use proptest::prelude::*;

use crate::graph;

#[test]
fn a_program_prints_as_a_person_would_write_it() {
    for text in [
        "sum(abs(x - y), axis = [0, -1], keepdims = true)",
        "(a - (b - c), (a < b) == c, -(x as u8), (-1)[0], (if c { a } else { b }) * 2)",
        "x[1..-1, None, k, ..;2, ..n]",
        "pad(x[..., 0], [[1, 2]], mode = \"edge\")",
        "array([[1.0], [k]]) / shape(y)[1..][0]",
        "y[.., i] -= 2 * x;",
        "let t2 = x + y;\nt2 * t2",
        "let t_2 = t2 + y;\nt_2 * t_2",
        "#![fast_math]\ny = r#if * -NAN;",
    ] {
        assert_eq!(graph(text).to_string(), text);
    }
}

#[test]
fn assignments_to_parts_parse_back() {
    for text in [
        "y[i] = y[j];",
        "y[0] = 1; let a = y; y[1..] *= a[..-1]; z[i] += y; (a, y)",
        "let old = y; y = x; y[i] = old;",
    ] {
        assert_eq!(graph(&graph(text).to_string()), graph(text), "{}", graph(text));
    }
    let built = gpu_fuse_core::Graph::build(|b| {
        let y = b.input("y");
        b.assign_at(y, (.., 0), 1);
        b.combine_at(y, b.input("i"), "*", y);
    });
    assert_eq!(built.unwrap(), graph("let old = y; y[.., 0] = 1; y[i] *= old;"));
}

#[test]
fn a_description_elides_what_does_not_fit() {
    let describe = |text: &str| {
        let graph = graph(text);
        graph.describe(graph.outputs()[0])
    };
    assert_eq!(describe("let d = x - y; sum(d * d)"), "sum((x - y) * (x - y))");
    assert_eq!(describe("let [_, n] = shape(x); x[..., n]"), "x[..., shape(x)[1]]");
    assert_eq!(describe("reduce(x, 0, |p, q| p ^ q)"), "reduce(x, 0, |a0, b0| a0 ^ b0)");
    assert_eq!(
        describe(&format!("{} exp(x)", "let x = x * x;".repeat(100))),
        "exp(... * ... * (... * ...) * (... * ... * (... * ...)))"
    );
    assert_eq!(describe(&"é".repeat(100)), "é".repeat(36) + "...");
}

#[test]
fn dot_has_a_node_for_each_value_and_an_edge_for_each_operand() {
    let dot = graph("sum(x * x)").to_dot();
    assert_eq!((dot.matches("label").count(), dot.matches("->").count()), (6, 3), "{dot}");
    assert!(dot.contains("\"sum(x * x)\""), "{dot}");
}

/// Expressions of every form over `names`, with no regard for types.
fn expression(names: &'static [&'static str]) -> impl Strategy<Value = String> {
    const NUMBERS: &[&str] = &["1", "-2", "0.5", "-0.0", "1e300", "true", "-NAN", "3i8"];
    const FORMS: &[&str] = &[
        "($ + $)",
        "{ let mut u = $; u[$, 1..] += $; u }",
        "($ - $)",
        "($ * $)",
        "($ << $)",
        "($ < $)",
        "($ | $)",
        "($ && $)",
        "(-$)",
        "(!$)",
        "($ as f16)",
        "(if $ { $ } else { $ })",
        "fma($, $, $)",
        "sum($, axis = [$, $])",
        "concatenate([$, $])",
        "($)[$]",
        "($)[$, ..., $..]",
        "pad($, [[$, $]], mode = \"wrap\")",
        "array([[$, $], shape($)])",
        "{ let dims = shape($)[$..]; full(dims, dims[$]) }",
        "{ let (m, _, n) = shape($); m * n }",
        "[$, $][$]",
        "($)[$..$;$, None, ..$]",
        "{ let v = $; v * v }",
    ];
    let leaf = prop_oneof![3 => proptest::sample::select(names), 1 => proptest::sample::select(NUMBERS)];
    leaf.prop_map(str::to_owned).prop_recursive(8, 24, 3, |inner| {
        (proptest::sample::select(FORMS), [inner.clone(), inner.clone(), inner]).prop_map(|(form, parts)| {
            parts.iter().cycle().take(5).fold(form.to_owned(), |text, part| text.replacen('$', part, 1))
        })
    })
}

fn statement() -> impl Strategy<Value = String> {
    let (outer, inner) = (|| expression(&["x", "y", "s", "t3", "a0"]), || expression(&["x", "s", "p", "q"]));
    prop_oneof![
        outer().prop_map(|value| format!("let s = {value};")),
        outer().prop_map(|value| format!("x += {value};")),
        outer().prop_map(|value| format!("y = {value};")),
        (outer(), inner())
            .prop_map(|(data, body)| format!("let s = reduce({data}, 0, |p, q| {body}, axis = s);")),
        (outer(), inner(), inner()).prop_map(|(data, first, second)| {
            format!("let (s, t3) = scan(({data}, x), (0, s), |(p, _), (_, q)| ({first}, {second}));")
        }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_program_parses_back(statements in proptest::collection::vec(statement(), 0..6)) {
        let original = graph(&format!("{} (s, t3, y)", statements.concat()));
        prop_assert!(graph(&original.to_string()) == original, "{original}");
        for line in original.ids().map(|id| original.describe(id)) {
            prop_assert!(line.len() <= 80 && !line.contains(['\n', '\r', '\\', '?']), "{line}");
        }
    }
}
