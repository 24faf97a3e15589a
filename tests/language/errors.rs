//! Each mistake gets an error that underlines its tokens and says what to do.

use gpu_fuse::{Device, ErrorKind, Program};

use crate::{refusal, underlined};

/// A program, the text that its error underlines, and words that the error holds.
const MISTAKES: &[(&str, &str, &str)] = &[
    ("sum(abz(x))", "abz", "did you mean `abs`?"),
    ("x.softmx()", "softmx", "did you mean `softmax`?"),
    ("let scale = |v| v * 2; sacle(x)", "sacle", "did you mean `scale`?"),
    ("let f = |v| nonesuch(v); x", "nonesuch", "define it first"),
    ("where(c, a, b)", "where", "if c { a } else { b }"),
    ("x.clip(0, 1)", "clip", "use `clamp`"),
    ("percentile(x, 5)", "percentile", "quantile(x, p / 100.0)"),
    ("nanmean(x)", "nanmean", "filter(x, !isnan(x))"),
    ("arcsinh(x)", "arcsinh", "`asinh`"),
    ("from_bits(x, 3)", "3", "such as `f32`"),
    ("np.sum(x)", "np", "no module `np`"),
    ("x * np.pi", "np.pi", "no module `np`"),
    ("torch.linalg.norm(x)", "torch.linalg", "no prefix"),
    ("x.reshape(3, 2)", "reshape", "`reshape(x, [2, 3])`"),
    ("arange(1, 5)", "arange", "counts from 0"),
    ("roll(x, [1, 1])", "[1, 1]", "found a list"),
    ("not mask", "not", "write `!x`"),
    ("not (x > 0)", "not", "write `!x`"),
    ("2x + 1", "2x", "`2 * x`"),
    ("x * 0.5f", "0.5f", "`0.5f32`"),
    ("x * 1.e-3", "1.e", "`1.0e3`"),
    ("x − 1", "−", "write `-`"),
    ("x × 2", "×", "write `*`"),
    ("'sum(x)'", "'", "straight double quotes"),
    ("max(x, y)", "max", "`maximum(a, b)`"),
    ("minimum(x)", "minimum", "`min(x)`"),
    ("sum(x, 0)", "sum", "options are given by name"),
    ("clamp(x, 0)", "clamp", "takes 3 arguments, not 2"),
    ("sum(x, keepdim = true)", "keepdim", "did you mean `keepdims`?"),
    ("sum(x, dim = 0)", "dim", "did you mean `axis`?"),
    ("abs(x, axis = 0)", "axis", "`abs` has no option `axis`"),
    ("sum(x, axis = 0, axis = 1)", "axis", "given twice"),
    ("roll(x, axis = 0, 1)", "1", "put the options last"),
    ("histogram(x, bins = 4, min = 0)", "histogram", "needs the option `max`"),
    ("bincount(i, length = None)", "bincount(i, length = None)", "needs the option `length`"),
    ("x ** 2", "**", "pow(x, 2)"),
    ("(x + y) // 2", "//", "`floor_divide(a, b)`"),
    ("let half = x[1..] // 2;\nhalf", "//", "`floor_divide(a, b)`"),
    ("let n = size(x); /* a */ sum(x//n)", "//", "`floor_divide(a, b)`"),
    ("x * n // (n + 1) as f32  # scaled", "//", "`floor_divide(a, b)`"),
    ("x // size(x, axis = 0) // rows", "//", "`floor_divide(a, b)`"),
    ("x //= 0x10;", "//", "`floor_divide(a, b)`"),
    ("a @ b", "@", "matmul(a, b)"),
    ("a and b", "and", "write `&&`"),
    ("~x", "~", "write `!`"),
    ("sum(&x)", "&", "bare name"),
    ("x * .5", ".", "0.5"),
    ("a if c else b", "if", "if c { a } else { b }"),
    ("f32::MAX", "::", "no paths"),
    ("a < b <= c", "<=", "a < b && b < c"),
    ("x +", "+", "expected an expression after this"),
    ("x y", "y", "expected an operator"),
    ("x, y", ",", "(a, b)"),
    ("x[1:3]", ":", "x[start..end;step]"),
    ("x[::2]", "::", "x[start..end;step]"),
    ("x[0..=3]", "..=", "leaves out its end"),
    ("x[..., 0, ...]", "x[..., 0, ...]", "only one `...`"),
    ("x[1...3]", "...", "`a..b`"),
    ("x.shape[0]", "x.shape", "`.shape()`"),
    ("shape(x) * 2", "shape(x)", "`shape(x)[0]`"),
    ("shape(x)[1..]", "shape(x)[1..]", "`array(shape(x))`"),
    ("shape(x)[0, 1]", "shape(x)[0, 1]", "a list takes one subscript"),
    ("shape(x)[None]", "shape(x)[None]", "a list takes one subscript"),
    ("[[1], [2]][0]", "[[1], [2]][0]", "takes no subscript"),
    ("let [a, b] = [x]; a", "[a, b]", "has 2 parts, but its value has 1"),
    ("let [a, b, c, d, e, f, g, h, i] = shape(x); a", "[a, b, c, d, e, f, g, h, i]", "at most 8"),
    ("stack(x)", "x", "expected a list of arrays"),
    ("stack(x, y)", "stack", "`stack([a, b])`"),
    ("array(x)", "x", "expected a list of items"),
    ("array([1, None])", "None", "found `None`"),
    ("array([\"one\"])", "\"one\"", "found a string"),
    ("reduce([x, y], 0, |a, b| a)", "[x, y]", "found a list"),
    ("pad(x, 1, mode = \"reflct\")", "\"reflct\"", "did you mean `reflect`?"),
    ("pad(x, 1, mode = \"circular\")", "\"circular\"", "did you mean `wrap`?"),
    ("pad(x, 1, mode = \"a\\n#error\")", "\"a\\n#error\"", "there is no `mode` \"a\\n#error\""),
    ("pad(x, 1, mode = edge)", "edge", "\"constant\", \"edge\", \"reflect\", \"wrap\""),
    ("pad(x, 1, mode = b\"edge\")", "b\"edge\"", "expected a number or a string"),
    ("pad(x, 1, mode = 'edge')", "'", "straight double quotes"),
    ("pad(x, 1, constant_values = 2)", "constant_values", "did you mean `value`?"),
    ("windows(x, 2, stride = 2)", "stride", "did you mean `step`?"),
    ("windows(x, [[2]])", "[[2]]", "a list of lists"),
    ("x.unfold(0, 2, 1)", "unfold", "use `windows`"),
    ("x[]", "x[]", "needs a subscript"),
    ("sum(0..n)", "..", "arange"),
    ("x * self.weight", "self.weight", "let weight = &owner.weight;"),
    ("x.sum", "x.sum", "`.sum()`"),
    ("x.T", "x.T", "transpose"),
    ("let p = (x, y); p.0", "p.0", "let (a, b)"),
    ("x as float32", "float32", "did you mean `f32`?"),
    ("x as usize", "usize", "did you mean `u64`?"),
    ("x as complex", "complex", "the dtypes are bool, i8"),
    ("x + 256u8", "256u8", "holds 0 to 255"),
    ("x + -1u8", "-1u8", "holds 0 to 255"),
    ("x + 1.5i32", "1.5i32", "`as i32`"),
    ("x + 18446744073709551616", "18446744073709551616", "does not fit in 64 bits"),
    ("x + 1e999", "1e999", "too large"),
    ("x + 1e39f32", "1e39f32", "too large"),
    ("x + \"one\"", "\"one\"", "found a string"),
    ("x + 'a", "'", "expected an expression"),
    ("sum(x", "(", "never closed"),
    ("sum(x]", "]", "closes nothing"),
    ("x /* y", "/", "comment is never closed"),
    ("x \\ y", "\\", "unexpected character"),
    ("x + [1, 2]", "[1, 2]", "`array([a, b])`"),
    ("[x, y]", "[x, y]", "found a list"),
    ("reshape(x, [[1], 2])", "[[1], 2]", "found a list of lists"),
    ("concatenate(x)", "x", "expected a list of arrays"),
    ("x + None", "None", "found `None`"),
    ("sum(x, axis = (0, 1))", "(0, 1)", "[a, b]"),
    ("(x, (y, z))", "(y, z)", "found a tuple"),
    ("let f = |v| v; x + f", "f", "found a closure"),
    ("let k = 2; k(x + 1)", "k", "not a closure"),
    ("let f = |a, b| a; f(x)", "f", "takes 2 arguments, but is given 1"),
    ("let f = |a| a; f(x, k = 1)", "k", "take no options"),
    ("map(x, abs)", "abs", "`|x| abs(x)`"),
    ("map(x, f)", "f", "Rust closures cannot be used"),
    ("map(x)", "map", "takes 2 arguments"),
    ("map(x, |v| 1.0)", "1.0", "full(shape, value)"),
    ("map(x, |v: f32| v)", ":", "no declared types"),
    ("reduce(x, 0, |a| a)", "|a| a", "takes 1 argument, but is given 2"),
    ("reduce(x, 0, |a, b| (a, b))", "(a, b)", "returns 2 values, but the state has 1 part"),
    ("scan((x, y), 0, |a, b| a)", "scan((x, y), 0, |a, b| a)", "2 arrays from 1 initial value"),
    ("reduce(x, 0, |a, b| scan(y, 0, |c, d| a))", "scan(y, 0, |c, d| a)", "compute this one first"),
    ("let (a, b) = -x; a", "(a, b)", "is no tuple"),
    ("let (a, b) = (x, y, z); a", "(a, b)", "has 2 parts, but its value has 3"),
    ("let (a, a) = (x, y); a", "a", "bound twice"),
    ("let a = x; for _ in 0..n { a += 1; } a", "a", "let mut a"),
    ("let mut a = x; for _ in 0..n { let b = a; } a", "for _ in 0..n", "assigns nothing"),
    ("let mut a = x; for _ in 0..n { a + 1 } a", "a + 1", "gives no value"),
    ("let mut a = x; for _ in 0..=n { a += 1; } a", "..=", "leaves out its end"),
    ("let mut a = x; for _ in 0..n { a = { break; a }; } a", "break", "no loop's statements"),
    ("let mut a = x; for _ in 0..n { break; a += 1; } a", "a", "never runs"),
    ("let mut a = x; (a, a) = (x, x); a", "a", "assigned twice"),
    ("let a: f32 = x; a", ":", "no declared types"),
    ("let PI = 3; PI", "PI", "expected a name"),
    ("let a = x let b = a; b", "let", "with `;`"),
    ("let a = x; a = y; a", "a", "is not `mut`"),
    ("if c { y = x; y } else { y }", "y", "assign it outside"),
    ("y[0][1] += x;", "y[0][1]", "`y[i, j] = v;`"),
    ("if x = 1 { a } else { b }", "=", "compare with `==`"),
    ("if c { a }", "if c { a }", "has no `else`"),
    ("x + { let a = x; }", "{ let a = x; }", "has no value"),
    ("sum(x);", "sum(x)", "remove the `;`"),
    ("let a = x;", "let a = x", "neither returns nor assigns"),
    ("", "", "neither returns nor assigns"),
    ("for i in x { i }", "{", "0..n"),
    ("while x { }", "while", "always ends"),
    ("#![fastmath] x", "#![fastmath]", "`#![fast_math]`"),
    ("let a = x; #![fast_math] a", "#", "comes first"),
];

#[test]
fn mistakes_are_underlined_and_explained() {
    let failures: Vec<_> = MISTAKES
        .iter()
        .filter_map(|&(program, tokens, words)| {
            let error = refusal(program);
            let fits = error.kind() == ErrorKind::Syntax
                && underlined(&error) == tokens
                && error.to_string().contains(words);
            (!fits).then(|| format!("`{program}` should blame `{tokens}` and say `{words}`:\n{error}"))
        })
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

/// The same for mistakes that show only at a call, with `x` a vector of `f32`.
const MISTAKES_AT_A_CALL: &[(&str, &str, &str)] = &[
    ("sum(x, keepdims = True)", "True", "write `true`"),
    ("x ^ 2", "x", "`pow(x, 2)`"),
    ("x * pi", "pi", "the constant is `PI`"),
    ("let total = sum(x); x / totl", "totl", "`totl` is not given"),
    ("y = x * 2; sum(y)", "y", "`let y = ...;`"),
    ("x[x > 0]", "x > 0", "`filter(x, mask)`"),
    ("sum(x, groups = argmax(x))", "sum(x, groups = argmax(x))", "`length = n`"),
    ("arange(argmax(x))", "argmax(x)", "known before the program runs"),
    ("cumsum(x, axis = [0])", "[0]", "one axis at a time"),
    ("x[..., 0, 0]", "x", "2 subscripts are too many"),
    ("shape(x)[1]", "shape(x)[1]", "out of range for a list of 1 item"),
    ("let (m, n) = shape(x); n", "shape(x)", "a pattern has 2 parts, but this list has 1"),
    ("stack([x, x[1..]])", "x[1..]", "cannot stack [2] and [1]"),
    ("stack([x, x], axis = 2)", "stack([x, x], axis = 2)", "from -2 to 1"),
    ("x + stack([])", "stack([])", "at least one item"),
    ("x + array([[1, 2], [3]])", "array([[1, 2], [3]])", "differ in length"),
    ("x + array([[1], 2])", "array([[1], 2])", "differ in length or in depth"),
    ("pad(x, -1)", "-1", "a width cannot be -1"),
    ("pad(x, [1, 1, 1, 1])", "[1, 1, 1, 1]", "gives 4 widths"),
    ("pad(x, [[1, 1], [2, 2]])", "[[1, 1], [2, 2]]", "2 items for 1 axis"),
    ("pad(x, [[1, 1], 2])", "[[1, 1], 2]", "mix pairs"),
    ("pad(x, [[[1]]])", "[[[1]]]", "nest too deep"),
    ("pad(x, 1, value = -x)", "-x", "a single value"),
    ("pad(x as i32, 1, value = 0.5)", "0.5", "a value that i32 can hold"),
    ("pad(x as u8, 1, value = 256)", "pad(x as u8, 1, value = 256)", "does not fit in u8"),
    ("pad(x, 1, mode = \"edge\", value = 2)", "2", "takes a `value`"),
    ("pad(x[..0], 1, mode = \"wrap\")", "x[..0]", "axis 0 is empty"),
    ("pad(filter(x, x > 0), 1)", "filter(x, x > 0)", "this is filtered"),
    ("windows(x, 3)", "x", "a window of 3 is longer than axis 0"),
    ("windows(x, [1, 1])", "windows(x, [1, 1])", "an array of rank 1"),
    ("windows(x, 1, step = [1, 2])", "[1, 2]", "2 items for 1 axis"),
    ("windows(x, 1, step = 0)", "windows(x, 1, step = 0)", "cannot be 0"),
    ("pow(x, 1 / 3)", "pow(x, 1 / 3)", "`1.0 / 3`"),
    ("x[..pow(2, 128) + 1]", "x[..pow(2, 128) + 1]", "past 128 bits"),
];

#[test]
fn mistakes_at_a_call_are_underlined_and_explained() {
    let x = Device::auto().unwrap().upload(&[1.0f32, 2.0]).unwrap();
    for &(program, tokens, words) in MISTAKES_AT_A_CALL {
        let error = Program::parse(program).unwrap().run(&[("x", (&x).into())]).unwrap_err();
        assert!(underlined(&error) == tokens && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn names_that_get_a_hint_are_still_names() {
    assert_eq!(crate::graph("np.maximum(not as f32) * pi").inputs(), ["np", "not", "pi"]);
}

#[test]
fn a_shape_error_points_at_the_text() {
    let x = Device::auto().unwrap().zeros(gpu_fuse::DType::F32, &[8, 4096]).unwrap();
    let program = Program::parse("let x = abs(x);\r\n\tx - max(x, axis = -1)\r\n").unwrap();
    assert_eq!(
        program.call(&[(&x).into()]).unwrap_err().to_string(),
        "cannot broadcast [8, 4096] with [8]
 --> 2:6
  | x - max(x, axis = -1)
  |     ^^^^^^^^^^^^^^^^^ this has shape [8]
help: add `keepdims = true` to get [8, 1]"
    );
}

#[test]
fn a_shape_error_points_at_the_use_that_failed() {
    let device = Device::auto().unwrap();
    let [x, y] = [2, 3].map(|n| device.zeros(gpu_fuse::DType::F32, &[n]).unwrap());
    let error = |text| {
        Program::parse(text).unwrap().run(&[("x", (&x).into()), ("y", (&y).into())]).unwrap_err().to_string()
    };

    let of_input = error("let total = sum(y);\nx * y + total");
    assert!(of_input.contains(" --> 2:5\n") && !of_input.contains(" --> 1:"), "{of_input}");

    let of_variable = error("let size = abs(y);\nx * size");
    let excerpts = "
 --> 2:5
  | x * size
  |     ^^^^ this has shape [3]
 --> 1:12
  | let size = abs(y);
  |            ^^^^^^ it comes from here
";
    assert!(of_variable.contains(excerpts), "{of_variable}");
}

#[test]
fn any_line_ending_ends_a_comment() {
    for ending in ["\n", "\r\n", "\r"] {
        assert_eq!(crate::graph(&format!("x // and{ending}+ y")), crate::graph("x + y"));
        assert!(refusal(&format!("x +{ending}abz(x)")).to_string().contains(" --> 2:1\n"));
    }
}

#[test]
fn carets_line_up_under_wide_characters() {
    assert!(refusal("速度 + abz(x)").to_string().contains("1:6\n  | 速度 + abz(x)\n  |        ^^^\n"));
}

#[test]
fn an_excerpt_is_short_and_holds_no_control_characters() {
    let padding = "x + ".repeat(1000);
    let error = refusal(&format!("{padding}/* \u{1b}[2J */ abz(x) + {padding}x"));
    assert_eq!(underlined(&error), "abz");
    assert!(error.to_string().len() < 300 && !error.to_string().contains('\u{1b}'), "{error}");
}

#[test]
fn scalar_arguments_are_checked_at_every_call() {
    let x = Device::auto().unwrap().upload(&[6.0f64]).unwrap();
    let run = |program: &Program, n: i64| program.run(&[("x", (&x).into()), ("n", n.into())]);
    let halved = Program::parse("x * (n / 2)").unwrap();
    assert_eq!(run(&halved, 4).unwrap()[0].to_vec::<f64>().unwrap(), [12.0]);
    assert_eq!(underlined(&run(&halved, 5).unwrap_err()), "x * (n / 2)");

    let guarded = Program::parse("x * (if n % 2 == 0 { n / 2 } else { 0.5 })").unwrap();
    assert_eq!(run(&guarded, 5).unwrap()[0].to_vec::<f64>().unwrap(), [3.0]);

    // A hash may pass 128 bits, since a cast or a mask keeps only the low ones.
    let hashed = Program::parse("x as u64 + (n * n * n + 1) as u64 + (n * n * n + 2 & 0xff)").unwrap();
    assert_eq!(run(&hashed, 1 << 62).unwrap()[0].to_vec::<u64>().unwrap(), [9]);
}
