//! The statements that a random program is made of. Each proposes text that builds on the value `x`.

use std::sync::LazyLock;

use gpu_fuse_core::{DType, Function};

use super::author::{Author, Named};
use super::sketch::list;
use super::windows;
use crate::oracle::is_elementwise;

pub type Step = fn(&mut Author, &Named) -> Option<String>;

/// Each family of programs, as steps with their weights.
pub const FLAT: &[(usize, Step)] =
    &[(10, function), (5, arithmetic), (3, cast), (2, choice), (4, whole), (1, source), (1, assignment)];
pub const AXES: &[(usize, Step)] = &[
    (3, function),
    (7, arithmetic),
    (1, cast),
    (1, choice),
    (1, whole),
    (7, reduction),
    (3, centred),
    (2, row_function),
    (2, custom),
    (4, slice),
    (5, view),
    (3, gather),
    (3, with_itself),
    (2, pairs),
    (1, super::products::matmul),
    (2, rows_and_columns),
    (1, source),
    (2, assignment),
];
pub const SCANS: &[(usize, Step)] = &[
    (2, function),
    (5, arithmetic),
    (1, cast),
    (1, choice),
    (2, whole),
    (2, reduction),
    (1, centred),
    (1, row_function),
    (3, custom),
    (1, slice),
    (2, view),
    (1, gather),
    (2, with_itself),
    (1, source),
    (1, assignment),
    (6, running),
    (4, filter),
    (3, binned),
    (5, segments),
];
pub const WINDOWS: &[(usize, Step)] = &[
    (2, function),
    (4, arithmetic),
    (1, cast),
    (1, choice),
    (2, reduction),
    (1, row_function),
    (1, running),
    (2, slice),
    (2, view),
    (1, gather),
    (1, with_itself),
    (1, assignment),
    (4, windows::pad),
    (7, windows::windows),
    (4, windows::stack),
    (2, windows::shape),
];
pub const LOOPS: &[(usize, Step)] =
    &[(2, arithmetic), (1, cast), (1, reduction), (1, view), (1, assignment), (6, super::loops::repeat)];
pub const PRODUCTS: &[(usize, Step)] = &[
    (2, function),
    (4, arithmetic),
    (2, cast),
    (1, choice),
    (2, reduction),
    (1, row_function),
    (2, slice),
    (2, view),
    (1, gather),
    (1, with_itself),
    (1, assignment),
    (12, super::products::matmul),
];
pub const ORDER: &[(usize, Step)] = &[
    (1, function),
    (3, arithmetic),
    (1, cast),
    (1, choice),
    (1, reduction),
    (1, centred),
    (1, running),
    (1, slice),
    (2, view),
    (1, filter),
    (1, assignment),
    (7, super::order::sort),
    (4, super::order::quantile),
    (1, super::order::search),
];
pub const INDICES: &[(usize, Step)] = &[
    (1, function),
    (4, arithmetic),
    (1, cast),
    (1, choice),
    (3, reduction),
    (1, centred),
    (1, row_function),
    (1, running),
    (1, slice),
    (2, view),
    (1, filter),
    (1, binned),
    (1, assignment),
    (4, super::indices::subscript),
    (3, super::indices::prefix),
    (9, super::indices::update),
    (6, super::indices::groups),
    (1, super::indices::initial),
    (2, super::indices::filter_slices),
];
pub const FAMILIES: [&[(usize, Step)]; 6] = [INDICES, ORDER, FLAT, AXES, SCANS, WINDOWS];
/// Every step, so that forms of different families meet.
pub static MIXED: LazyLock<Vec<(usize, Step)>> =
    LazyLock::new(|| [INDICES, ORDER, SCANS, WINDOWS, PRODUCTS, LOOPS, AXES].concat());

pub const REDUCTIONS: &[&str] = &[
    "sum",
    "sum",
    "sum",
    "prod",
    "min",
    "max",
    "max",
    "mean",
    "var",
    "std",
    "norm",
    "argmin",
    "argmax",
    "any",
    "all",
    "count_nonzero",
    "logsumexp",
];

fn function(author: &mut Author, x: &Named) -> Option<String> {
    let function =
        author.pick(&Function::all().filter(|function| is_elementwise(*function)).collect::<Vec<_>>());
    let mut operands: Vec<String> = function.parameters()[1..].iter().map(|_| author.partner(x)).collect();
    operands.insert(author.rng.usize(..=operands.len()), x.name.clone());
    Some(match (function.name(), &operands[..]) {
        (name, _) if name.starts_with(char::is_alphabetic) => format!("{name}({})", operands.join(", ")),
        (symbol, [a]) => format!("{symbol}{a}"),
        (symbol, _) => operands.join(&format!(" {symbol} ")),
    })
}

fn arithmetic(author: &mut Author, x: &Named) -> Option<String> {
    let (operator, partner) = (author.pick(&["+", "-", "*"]), author.partner(x));
    Some(if author.one_in(2) {
        format!("{x} {operator} {partner}")
    } else {
        format!("{partner} {operator} {x}")
    })
}

fn cast(author: &mut Author, x: &Named) -> Option<String> {
    let dtype = author.pick(DType::ALL);
    Some(match author.rng.usize(..6) {
        0 if dtype.size() == x.value.dtype.size() => format!("from_bits(to_bits({x}) ^ 5, {dtype})"),
        2 => format!("astype({x}, {dtype})"),
        1 => format!("to_bits({x})"),
        _ => format!("{x} as {dtype}"),
    })
}

fn choice(author: &mut Author, x: &Named) -> Option<String> {
    let (condition, partner) = (author.condition(x), author.partner(x));
    Some(match author.rng.usize(..6) {
        0 => format!("if {x} != 0 {{ {partner} / {x} }} else {{ {x} }}"),
        1 => format!("{x} != 0 && {partner} % {x} == 0 || {condition}"),
        2 if !x.value.weak => {
            format!("{x} * (if {condition} {{ {} }} else {{ 3 }})", author.pick(&["0.1", "2"]))
        }
        3 => format!("map({x}, |e| if e < {partner} {{ e * e }} else {{ e }})"),
        _ if x.value.weak => return None,
        4 => format!("pair if {condition} {{ ({x}, {partner}) }} else {{ ({partner}, {x}) }}"),
        _ => format!("if {condition} {{ {x} }} else {{ {partner} }}"),
    })
}

/// An axis of `x`, counted from either end.
pub fn axis(author: &mut Author, x: &Named) -> Option<(usize, String)> {
    let rank = x.value.shape.len();
    let axis = if author.one_in(4) { rank.checked_sub(1) } else { author.rng.choice(0..rank) }?;
    Some((axis, format!(", axis = {}", axis as isize - if author.one_in(3) { rank as isize } else { 0 })))
}

fn axis_or_none(author: &mut Author, x: &Named) -> String {
    axis(author, x).filter(|_| !author.one_in(4)).map_or(String::new(), |(_, option)| option)
}

fn axes(author: &mut Author, x: &Named) -> Option<String> {
    let mut axes: Vec<usize> = (0..x.value.shape.len()).filter(|_| author.rng.bool()).collect();
    author.rng.shuffle(&mut axes);
    if axes.len() > 1 { Some(format!(", axis = [{}]", list(axes, ", "))) } else { Some(axis(author, x)?.1) }
}

pub fn reduce_with(author: &mut Author, x: &Named, options: &str) -> Option<String> {
    let name = author.pick(REDUCTIONS);
    let ddof = if ["var", "std"].contains(&name) { author.maybe(2, ", ddof = 1") } else { String::new() };
    Some(format!("{name}({x}{options}{ddof})"))
}

fn whole(author: &mut Author, x: &Named) -> Option<String> {
    reduce_with(author, x, "")
}

fn reduction(author: &mut Author, x: &Named) -> Option<String> {
    let options = axes(author, x)? + &author.maybe(2, ", keepdims = true");
    reduce_with(author, x, &options)
}

/// A value that needs a finished reduction of itself.
fn centred(author: &mut Author, x: &Named) -> Option<String> {
    let options = if author.one_in(4) { String::new() } else { axes(author, x)? } + ", keepdims = true";
    Some(format!("{x} {} {}", author.pick(&["-", "*", "+"]), reduce_with(author, x, &options)?))
}

/// One value read at two positions.
fn with_itself(author: &mut Author, x: &Named) -> Option<String> {
    let (axis, option) = axis(author, x)?;
    let before = ".., ".repeat(axis);
    Some(match author.rng.usize(..6) {
        0 => format!("{x} - flip({x}{option})"),
        1 => format!("{x} + reshape(transpose({x}), [{}])", list(&x.value.shape, ", ")),
        2 => format!("{x} - {x}[{before}{}, None]", author.pick(&[0, -1])),
        3 => format!("{x} * roll({x}, 1{option})"),
        4 => format!("{x}[{before}..-1;2] + {x}[{before}1..;2]"),
        _ => format!("{x}[{before}1..] - {x}[{before}..-1]"),
    })
}

/// A reduction over every pair of a row of `x` and a row of another array.
fn pairs(author: &mut Author, x: &Named) -> Option<String> {
    let rest = x.value.shape.get(1..).filter(|rest| rest.len() < 3)?;
    let shape = [
        &[author.extent(
            (4 * author.budget / x.value.volume()).max(40_000 / x.value.volume()).min(author.budget),
        )],
        rest,
    ]
    .concat();
    let other = author.array(x.value.dtype, &shape);
    let inner = match rest.len() {
        0 => format!("abs({x}[.., None] - {other})"),
        _ => format!("{}({x}[.., None] * {other}, axis = -1)", author.pick(&["sum", "sum", "max"])),
    };
    Some(format!("{}({inner}, axis = {})", author.pick(REDUCTIONS), author.pick(&[1, 1, 0])))
}

/// A reduction down the columns of a value that needs a reduction along the rows.
fn rows_and_columns(author: &mut Author, x: &Named) -> Option<String> {
    let rank = Some(x.value.shape.len()).filter(|&rank| rank > 1)?;
    let rows = reduce_with(author, x, ", axis = -1, keepdims = true")?;
    let columns = if author.one_in(2) { list(0..rank - 1, ", ") } else { "0".into() };
    Some(format!("{}({x} * {rows}, axis = [{columns}])", author.pick(REDUCTIONS)))
}

fn row_function(author: &mut Author, x: &Named) -> Option<String> {
    let options = if author.one_in(3) { String::new() } else { axes(author, x)? };
    Some(row_function_with(author, x, &options))
}

pub fn row_function_with(author: &mut Author, x: &Named, options: &str) -> String {
    let name = author.pick(&["softmax", "log_softmax", "layer_norm", "rms_norm"]);
    let eps = if name.ends_with("norm") { author.maybe(2, ", eps = 0.25") } else { String::new() };
    format!("{name}({x}{options}{eps})")
}

const RUNNING: &[&str] = &["cumsum", "cumsum", "cumprod", "cummin", "cummax"];

fn scan_options(author: &mut Author, x: &Named) -> String {
    axis_or_none(author, x) + &scan_flags(author)
}

fn scan_flags(author: &mut Author) -> String {
    author.maybe(3, ", exclusive = true") + &author.maybe(3, ", reverse = true")
}

fn running(author: &mut Author, x: &Named) -> Option<String> {
    Some(format!("{}({x}{})", author.pick(RUNNING), scan_options(author, x)))
}

/// A `reduce` or `scan`. Every closure is exactly associative, and most do not commute.
pub fn fold_with(author: &mut Author, x: &Named, name: &str, options: &str) -> Option<String> {
    let (partner, word) = (author.partner(x), author.pick(&["u8", "i16", "u32", "u32", "i64"]));
    let (pair, arguments) = match author.rng.usize(..7) {
        0 => ("", format!("{x} as {word}, 0, |a, b| if b != 0 {{ b }} else {{ a }}")),
        1 => ("", format!("{x} as {word}, 0, |a, b| a ^ b")),
        2 => ("", format!("{x}, -INF, |a, b| maximum(a, b)")),
        3 => (
            "pair ",
            format!(
                "({x} != 0, if {x} != 0 {{ {x} }} else {{ 0 }}), (false, 0), \
                 |(p, a), (q, b)| (p || q, if p {{ a }} else {{ b }})"
            ),
        ),
        _ => (
            "pair ",
            format!("({x} as {word} | 1, {partner} as {word}), (1, 0), |(a, b), (c, d)| (a * c, b * c + d)"),
        ),
    };
    (!x.value.weak).then(|| format!("{pair}{name}({arguments}{options})"))
}

fn custom(author: &mut Author, x: &Named) -> Option<String> {
    let (name, options) = match author.rng.usize(..5) {
        0 => ("reduce", String::new()),
        1 | 2 => ("reduce", axes(author, x)? + &author.maybe(2, ", keepdims = true")),
        _ => ("scan", scan_options(author, x)),
    };
    fold_with(author, x, name, &options)
}

fn segments(author: &mut Author, x: &Named) -> Option<String> {
    let (axis, option) = if author.one_in(2) { axis(author, x)? } else { (0, String::new()) };
    let len = *x.value.shape.get(axis)?;
    let (count, dtype) = (author.extent(len + 2) + 1, author.pick(&[DType::I32, DType::I64, DType::U32]));
    let fill = format!("{}={len}", if author.one_in(12) { "around" } else { "offsets" });
    let options = format!("{option}, segments = {}", author.filled(dtype, &[count], &fill));
    let flagged = options.clone() + &scan_flags(author);
    match author.rng.usize(..10) {
        0 => fold_with(author, x, "reduce", &options),
        1 => fold_with(author, x, "scan", &flagged),
        2 | 3 => Some(format!("{}({x}{flagged})", author.pick(RUNNING))),
        4 | 5 => Some(row_function_with(author, x, &options)),
        _ => reduce_with(author, x, &options),
    }
}

fn slice(author: &mut Author, x: &Named) -> Option<String> {
    let mut subscripts = Vec::new();
    let used = author.rng.choice(1..x.value.shape.len() + 1)?;
    for &extent in &x.value.shape[..used] {
        let (extent, near) = (extent as i64, author.rng.i64(1..5));
        let anywhere = [0; 2].map(|_| author.rng.i64(-extent - 1..=extent + 1));
        if author.one_in(8) {
            subscripts.push("None".into());
        }
        subscripts.push(match author.rng.usize(..12) {
            0 => author.scalar(anywhere[0]),
            1 => format!("{}..{}", anywhere[0], anywhere[1]),
            2 => format!("{}..{};{}", anywhere[0], anywhere[1], author.pick(&[2, -1, -3, 7])),
            3 => format!("..;{}", author.pick(&[2, 3, -1, -2])),
            4 | 5 => format!("{}..", author.scalar(near)),
            6 => format!("..-{near}"),
            7 => format!("{near}..-{near}"),
            _ => "..".into(),
        });
    }
    Some(format!("{x}[{}{}]", subscripts.join(", "), author.maybe(6, ", None")))
}

fn view(author: &mut Author, x: &Named) -> Option<String> {
    let (mut shape, len) = (x.value.shape.clone(), x.value.cells.len());
    Some(match author.rng.usize(..10) {
        0 => format!("transpose({x})"),
        1 | 2 => {
            let mut order: Vec<usize> = (0..shape.len()).collect();
            author.rng.shuffle(&mut order);
            (!order.is_empty()).then(|| format!("transpose({x}, axes = [{}])", list(order, ", ")))?
        }
        3 | 4 => {
            let divisors: Vec<usize> = (1..=len.clamp(1, 600)).filter(|divisor| len % divisor == 0).collect();
            let mut asked = vec![author.pick(&divisors) as i64, -1];
            asked
                .extend(author.rng.choice(divisors).filter(|_| author.one_in(3)).map(|extent| extent as i64));
            author.rng.shuffle(&mut asked);
            format!("reshape({x}, [{}])", if author.one_in(4) { "-1".into() } else { list(asked, ", ") })
        }
        5 => {
            let repeats = author.extent(author.budget / x.value.volume());
            match shape.iter().position(|&extent| extent == 1) {
                Some(axis) => shape[axis] = repeats,
                None => shape.insert(0, repeats),
            }
            format!("broadcast_to({x}, [{}])", list(shape, ", "))
        }
        6 => format!("flip({x}{})", if author.one_in(3) { String::new() } else { axes(author, x)? }),
        7 => {
            let shift = author.pick(&[1, -1, 4, -37, len as i64 + 1]);
            format!("roll({x}, {}{})", author.scalar(shift), axis_or_none(author, x))
        }
        _ => {
            let (axis, option) = axis(author, x)?;
            shape[axis] = author.extent(shape[axis] + 3);
            let dtype = if author.one_in(4) { author.any_dtype() } else { x.value.dtype };
            let mut arrays = vec![x.name.clone(), author.array(dtype, &shape).name];
            arrays.extend(
                author
                    .earlier(|other| other.value.shape == x.value.shape)
                    .filter(|_| author.one_in(3))
                    .map(|other| other.name),
            );
            author.rng.shuffle(&mut arrays);
            format!("concatenate([{}]{option})", arrays.join(", "))
        }
    })
}

/// An input of indices below `extent`, or now and then a little past it.
pub fn indices(author: &mut Author, shape: &[usize], fill: &str, extent: usize) -> Named {
    let dtype =
        author.pick(&[DType::I64, DType::I64, DType::I32, DType::I32, DType::U8, DType::U64, DType::I16]);
    let limit = extent + usize::from(author.one_in(10));
    author.filled(dtype, shape, &format!("{fill}={limit}"))
}

fn gather(author: &mut Author, x: &Named) -> Option<String> {
    let ((axis, option), mut shape, len) = (axis(author, x)?, x.value.shape.clone(), x.value.cells.len());
    let (extent, room) = (shape[axis], author.budget * shape[axis].max(1) / x.value.volume());
    let count = author.extent(room.min(author.budget));
    Some(match author.rng.usize(..8) {
        0 => format!("take({x}, {})", indices(author, &[count, 2], "around", len)),
        1 => format!("take({}, {x} as i32 % 7)", author.array(DType::F32, &[7])),
        2 => format!("take_along_axis({x}, argmax({x}{option}, keepdims = true){option})"),
        3 => format!(
            "if {0} < {len} {{ take({x}, {0}) }} else {{ 0 }}",
            indices(author, &[count], "below", 2 * len)
        ),
        4 | 5 => format!("take({x}, {}{option})", indices(author, &[count], "around", extent)),
        _ => {
            shape[axis] = author.pick(&[1, count, extent]);
            format!("take_along_axis({x}, {}{option})", indices(author, &shape, "around", extent))
        }
    })
}

fn source(author: &mut Author, x: &Named) -> Option<String> {
    let seed = author.pick(&[0, 7, -1, 0x1234_5678_9abc_def0i64]);
    let (seed, shape) = (author.scalar(seed), list(&x.value.shape, ", "));
    let source = match author.rng.usize(..6) {
        0 => format!("arange(size({x}, axis = -1))"),
        1 => format!("size({x})"),
        2 => format!("full([{shape}], {})", author.number(x.value.dtype.is_float())),
        3 => format!("normal({seed}, [{shape}])"),
        _ => format!("uniform({seed}, [{shape}])"),
    };
    Some(format!("{x} + {source}"))
}

fn assignment(author: &mut Author, x: &Named) -> Option<String> {
    let earlier =
        author.earlier(|target| target.name.starts_with('x') && target.value.shape.ends_with(&x.value.shape));
    let target = match earlier {
        Some(target) if !author.one_in(3) => target,
        _ => author.array(x.value.dtype, &x.value.shape),
    };
    let value = if author.one_in(5) { format!("flip({x})") } else { x.name.clone() };
    author
        .is_assignable(&target)
        .then(|| format!("{target} {} {value};", author.pick(&["=", "+=", "*=", "-="])))
}

fn filter(author: &mut Author, x: &Named) -> Option<String> {
    let condition = author.condition(x);
    Some(match author.rng.usize(..4) {
        0 => format!("flatnonzero({})", author.pick(&[&x.name, &condition])),
        _ => format!("filter({x}, {condition})"),
    })
}

fn binned(author: &mut Author, x: &Named) -> Option<String> {
    let bins = author.extent(author.budget);
    let weights = if author.one_in(2) { format!(", weights = {}", author.partner(x)) } else { String::new() };
    Some(match author.rng.usize(..5) {
        0 => format!("bincount({x} as u8, length = 256{weights})"),
        1 | 2 => {
            let used = if author.one_in(4) { bins.min(2) } else { bins };
            let weights = author.maybe(2, &format!(", weights = {x}"));
            format!("bincount({}, length = {bins}{weights})", indices(author, &x.value.shape, "below", used))
        }
        _ => {
            let (low, high) =
                author.pick(&[("-4.0", "4.0"), ("0", "1"), ("-0.3", "2.1"), ("1", "1"), ("-1000.0", "7e4")]);
            format!(
                "histogram({x}, bins = {bins}, min = {}, max = {}{weights})",
                author.scalar(low),
                author.scalar(high)
            )
        }
    })
}
