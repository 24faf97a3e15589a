//! The remedies for habits from Python, Rust and written mathematics that the language does not share.

use proc_macro2::{Ident, TokenTree};
use syn::parse::ParseStream;

use super::Mistake;
use super::code::{Action, Extent};
use super::tokens::{name_of, symbol_at};
use crate::error::did_you_mean;
use crate::graph::notation::from_identifier;
use crate::{Error, Function};

/// Symbols that mean something elsewhere. Longer ones come first.
const SYMBOLS: &[(&str, &str)] = &[
    ("**", "write a power as `pow(x, 2)` or `x * x`"),
    ("...", "`...` is a subscript of its own, as in `x[..., 0]`; a range is written `a..b`"),
    ("..=", "a range leaves out its end: write `0..4` for `0..=3`"),
    ("..", "ranges belong in slices, as in `x[1..3]`; `arange(n)` counts from 0"),
    (
        "::",
        "there are no paths in text, so pass a constant as an input; slices are written `x[start..end;step]`",
    ),
    ("->", "closures have no declared types: convert with `as`"),
    (":", "slices are written `x[start..end;step]`, and variables have no declared types"),
    ("@", "write a matrix product as `matmul(a, b)`"),
    ("~", "write `!` for bitwise not"),
    ("?", "write `if c { a } else { b }` to choose, and put `?` after the whole `fuse!`"),
    ("&", "write the bare name: inputs are borrowed for you"),
    ("*", "write the bare name: references are followed for you"),
    ("#", "comments start with `//`, and `#![fast_math]` comes first in a program"),
    ("=", "compare with `==`; an assignment is a statement"),
    (".", "a number needs a digit before its point, as in `0.5`"),
];

const QUOTES: &str =
    "a string takes straight double quotes, as in `mode = \"edge\"`; so does a whole program in Windows' cmd";

/// Characters that come with text pasted from a paper, a web page or a shell.
const CHARACTERS: &[(&str, &str)] = &[
    ("−–—", "write `-`"),
    ("×·⋅∗", "write `*`"),
    ("÷", "write `/`"),
    ("≤≥≠", "write `<=`, `>=` or `!=`"),
    ("²³", "write a power as `pow(x, 2)` or `x * x`"),
    ("'\"`‘’“”", QUOTES),
    ("\\", "a program goes on over lines with no `\\`"),
];

const WORDS: &[(&[&str], &str)] = &[
    (&["and"], "write `&&`"),
    (&["or"], "write `||`"),
    (&["if", "else"], "write `if c { a } else { b }`"),
    (&["while", "loop"], "write `for _ in 0..most { if done { break; } ... }`, which always ends"),
    (&["for"], "a loop is a statement: end the one before it with `;`, and assign `mut` variables in it"),
    (&["break"], "write `if condition { break; }` among the statements of a `for`"),
    (&["match"], "use `if` and `else if`"),
    (&["fn"], "define a closure: `let f = |a, b| ...;`"),
    (&["return"], "a program's last expression is its result"),
    (&["let"], "end the statement before it with `;`"),
];

/// How Python spells the constants. Here these are ordinary names.
const CONSTANTS: &[(&[&str], &str)] = &[
    (&["True"], "write `true`"),
    (&["False"], "write `false`"),
    (&["pi", "π"], "the constant is `PI`"),
    (&["inf", "Inf", "INFINITY"], "the constant is `INF`"),
    (&["nan", "NaN"], "the constant is `NAN`"),
];

const MODULES: &[&str] = &["np", "numpy", "jnp", "torch", "math"];

/// What NumPy, PyTorch and Rust call things. A function that is missing here is listed too, where the
/// nearest name would mislead: `median` is no typo for `mean`.
const FUNCTIONS: &[(&[&str], &str)] = &[
    (&["where", "select"], "write `if c { a } else { b }`"),
    (&["to", "cast", "float", "double", "half", "long", "int"], "convert with `as`, as in `x as f32`"),
    (&["square"], "write `x * x`"),
    (&["recip", "reciprocal"], "write `1.0 / x`"),
    (&["dot", "inner", "vdot"], "write `sum(a * b)`"),
    (&["mm", "bmm", "einsum", "tensordot"], "write `matmul(a, b)`, with `transpose` to order the axes"),
    (&["unsqueeze", "expand_dims"], "add an axis with `None`, as in `x[.., None]`"),
    (&["squeeze"], "drop an axis with an index, as in `x[.., 0]`"),
    (&["flatten", "ravel"], "write `reshape(x, [-1])`"),
    (&["zeros", "ones"], "write `full(shape, value)`"),
    (&["clip"], "use `clamp`"),
    (&["ln"], "use `log`"),
    (&["power", "powf", "powi"], "use `pow`"),
    (&["mul_add"], "use `fma`"),
    (&["signum"], "use `sign`"),
    (&["absolute", "fabs"], "use `abs`"),
    (&["amax"], "use `max`"),
    (&["amin"], "use `min`"),
    (&["average", "avg"], "use `mean`"),
    (&["product"], "use `prod`"),
    (&["fold"], "use `reduce`"),
    (&["len", "numel"], "use `size`"),
    (&["asarray", "tensor"], "use `array`"),
    (&["hstack", "vstack", "dstack", "column_stack"], "use `concatenate` or `stack`, with an `axis`"),
    (&["sliding_window_view", "unfold", "rolling"], "use `windows`"),
    (
        &["convolve", "correlate", "conv1d", "conv2d"],
        "sum over windows, as in `sum(windows(x, size(w)) * w, axis = -1)`; `convolve` flips `w` first",
    ),
    (
        &["max_pool1d", "max_pool2d", "avg_pool1d", "avg_pool2d"],
        "reduce over windows, as in `max(windows(x, [2, 2], step = 2), axis = [-2, -1])`",
    ),
    (&["cat", "concat"], "use `concatenate`"),
    (&["permute", "t"], "use `transpose`"),
    (&["view"], "use `reshape`"),
    (&["expand"], "use `broadcast_to`"),
    (&["gather"], "use `take_along_axis`"),
    (&["index_select"], "write `x[index]`"),
    (
        &["index_add", "scatter_add", "index_put", "index_copy", "scatter"],
        "write `y[index] += v;` or `y[index] = v;`",
    ),
    (&["segment_sum", "scatter_reduce", "groupby"], "use a reduction with `groups = key, length = n`"),
    (&["nonzero"], "use `flatnonzero`"),
    (&["masked_select", "compress"], "use `filter`"),
    (&["rand"], "use `uniform`"),
    (&["randn"], "use `normal`"),
    (&["mod"], "use `remainder`"),
    (&["not", "logical_not"], "write `!x`"),
    (&["logical_and"], "write `a && b`"),
    (&["logical_or"], "write `a || b`"),
    (&["diff"], "write `x[1..] - x[..-1]`"),
    (&["lerp"], "write `a + t * (b - a)`"),
    (&["cross"], "write `roll(a * roll(b, -1, axis = -1) - roll(a, -1, axis = -1) * b, -1, axis = -1)`"),
    (&["repeat", "tile"], "add an axis with `None`, then use `broadcast_to` and `reshape`"),
    (&["popcount", "bitwise_count"], "use `count_ones`"),
    (&["gammaln"], "use `lgamma`"),
    (&["psi"], "use `digamma`"),
    (&["outer"], "write `a[.., None] * b`"),
    (&["linspace"], "write `start + step * arange(n)`"),
    (&["fmax", "fmin"], "use `maximum` or `minimum`, which pass NaN on"),
    (
        &["nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmin", "nanmax", "nanargmin", "nanargmax"],
        "leave NaN out yourself, as in `mean(filter(x, !isnan(x)))` or `sum(if isnan(x) { 0 } else { x })`",
    ),
    (
        &["unique"],
        "sort, and keep each element that differs from the one before: `let s = sort(x); filter(s, arange(size(s)) == 0 || s != roll(s, 1))`",
    ),
    (&["percentile"], "write `quantile(x, p / 100.0)`"),
    (&["partition", "argpartition", "kthvalue"], "use `topk`, or `quantile` for one element"),
    (&["bucketize", "digitize"], "write `searchsorted(edges, x)`"),
];

fn lookup(table: &[(&[&str], &str)], word: &str) -> Option<String> {
    table.iter().find(|(words, _)| words.contains(&word)).map(|&(_, help)| help.to_owned())
}

/// The error for finding the next token where `wanted` belongs.
pub(super) fn expected(input: ParseStream, wanted: &str) -> Mistake {
    let cursor = input.cursor();
    let Some((token, _)) = cursor.token_tree() else {
        return Extent::of(cursor.prev_span()).blame(Error::syntax(format!("expected {wanted} after this")));
    };
    let known = SYMBOLS.iter().find_map(|&(symbol, help)| Some((symbol_at(cursor, symbol)?.0, symbol, help)));
    let (extent, found, help) = match (known, token) {
        (Some((extent, symbol, help)), _) => (extent, symbol.to_owned(), Some(help.to_owned())),
        (None, TokenTree::Group(group)) => {
            (Extent::of(group.span_open()), group.to_string().chars().take(1).collect(), None)
        }
        (None, token) => {
            (Extent::of(token.span()), from_identifier(&token.to_string()), lookup(WORDS, &token.to_string()))
        }
    };
    let error = Error::syntax(format!("expected {wanted}, found `{}`", found.escape_debug()));
    extent.blame(help.into_iter().fold(error, Error::with_help))
}

/// What to write in place of a character that is no token.
pub(super) fn for_character(character: char) -> &'static str {
    let known = CHARACTERS.iter().find(|(characters, _)| characters.contains(character));
    known.map_or("programs are written in Rust's tokens", |&(_, help)| help)
}

/// What to write, if the input `name` was probably meant as a constant.
pub fn constant_meant(name: &str) -> Option<String> {
    lookup(CONSTANTS, name)
}

/// What to write in place of `name`, which is neither a function nor one of `variables`.
pub(crate) fn function_meant<'a>(name: &str, variables: impl Iterator<Item = &'a str>) -> Option<String> {
    let functions = Function::all().map(|function| -> &'a str { function.name() });
    let named = functions.filter(|name| name.starts_with(char::is_alphabetic));
    lookup(FUNCTIONS, name).or_else(|| did_you_mean(name, named.chain(variables)))
}

/// Each named function, with what other libraries call it.
pub fn function_aliases() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    let named = Function::all().map(Function::name).filter(|name| name.starts_with(char::is_alphabetic));
    named.map(|name| {
        let rows = FUNCTIONS.iter().filter(|(_, help)| help.starts_with(&format!("use `{name}`")));
        (name, rows.flat_map(|(aliases, _)| aliases.iter().copied()).collect())
    })
}

/// The error for calling `ident`, which is neither a function nor one of `variables`.
pub(super) fn unknown_function<'a>(ident: &Ident, variables: impl Iterator<Item = &'a str>) -> Mistake {
    let name = name_of(ident);
    let help = function_meant(&name, variables.chain(["map"]))
        .unwrap_or_else(|| format!("define it first: `let {name} = |x| ...;`"));
    Extent::of(ident.span()).mistake(format!("unknown function `{name}`"), help)
}

/// The better error for `name.…` that is wrong anyway, if `name` is a Python module's.
pub(super) fn module_prefix(name: &str, extent: Extent) -> Option<Mistake> {
    let help = "functions and constants have no prefix: write `sum(x)` and `PI`";
    MODULES.contains(&name).then(|| extent.mistake(format!("there is no module `{name}`"), help))
}

/// The error for `owner.field`, or with no `field` for `owner.0`.
pub(super) fn no_fields(owner: Option<&Action>, field: Option<&Ident>, extent: Extent) -> Mistake {
    if let Some(Action::Input(name)) = owner
        && let Some(mistake) = module_prefix(name, extent)
    {
        return mistake;
    }
    let help = match field.map(name_of) {
        None => "take a tuple apart with `let (a, b) = ...;`".to_owned(),
        Some(name) if Function::named(&name).is_some() => format!("to call it, write `.{name}()`"),
        Some(_) if matches!(owner, Some(Action::Number(..))) => {
            return extent.mistake("this number is malformed", "put a digit after its point, as in `1.0e3`");
        }
        Some(name) if name == "T" => "write `transpose(x)`".to_owned(),
        Some(name) => {
            format!("make it an input of its own; before a `fuse!`, write `let {name} = &owner.{name};`")
        }
    };
    extent.mistake("values have no fields", help)
}
