//! Every operator and named function of the language: the primitives, then the library.

use super::derive::{self, Rule, rows, rules};
use super::{Call, Tensor, Value, order, quantiles};
use super::{
    elementwise, grouping, joins, norms, padding, products, random, reductions, scans, selection, softmax,
    sources, views, windows,
};
use crate::op::custom::{self, Custom};
use crate::op::present;
use crate::{Op, Result};

/// An operator or named function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// A row of the op table.
    Op(Op),
    /// A row of the library, which is written in primitives.
    Library(usize),
}

/// Which elements of its arguments an element of a function's result depends on. That decides whether the
/// function can run on arrays that are cut into shards along their first axis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Those at its own position.
    Element,
    /// Those along `axis`, by default every axis, through a monoid.
    Reduction,
    /// Those along `axis`, by default every axis.
    Axes,
    /// Those along `axis`, by default the last.
    Row,
    /// Its own index, and the slice of the source that this names.
    Take,
    /// Its own index, and the row of the source along `axis`, by default the last.
    TakeInRow,
    /// None, but only the extents along `axis`.
    Extents,
    /// None: it lists the extents.
    Shape,
    /// Those at its own position but for `axis`, by default the first, which only the result has.
    NewAxis,
    /// Those along the axes that a window slides on.
    Window,
    /// Its own row of the first argument, and its own column of the second.
    Product,
    /// Any of them.
    Anywhere,
}

/// The constant facts about a library function.
pub(crate) struct Row {
    name: &'static str,
    parameters: &'static [&'static str],
    options: &'static [&'static str],
    /// How many of the options, from the first, a call must give.
    required: usize,
    doc: &'static str,
    reach: Reach,
    expand: for<'t> fn(&Call<'t>) -> Result<Value<'t>>,
    /// Its derivative, unless that of its terms will do.
    rule: Option<Rule>,
}

impl<'t> From<Tensor<'t>> for Value<'t> {
    fn from(tensor: Tensor<'t>) -> Value<'t> {
        Value::Tensor(tensor)
    }
}

impl<'t> Call<'t> {
    /// The call, written in primitives.
    pub fn expand(&self) -> Result<Value<'t>> {
        match self.function {
            Function::Op(op) => elementwise::primitive(op, self).map(Value::from),
            Function::Library(row) => (LIBRARY[row].expand)(self),
        }
    }
}

impl Function {
    /// Every function.
    pub fn all() -> impl Iterator<Item = Function> {
        Op::ALL.iter().copied().map(Function::Op).chain((0..LIBRARY.len()).map(Function::Library))
    }

    /// The function with this name or operator symbol. `-` is subtraction; negation is [`Op::Neg`].
    pub fn named(name: &str) -> Option<Function> {
        if let Some(name) = name.strip_prefix(custom::PREFIX) {
            return Custom::named(name).ok().map(|custom| Function::Op(Op::Custom(custom)));
        }
        Function::all().find(|function| function.name() == name)
    }

    /// Its row of the op table, if it has one.
    pub(crate) fn op(self) -> Option<Op> {
        if let Function::Op(op) = self { Some(op) } else { None }
    }

    /// Its name, or its symbol if it is an operator.
    pub fn name(self) -> &'static str {
        match self {
            Function::Op(op) => op.row().name,
            Function::Library(row) => LIBRARY[row].name,
        }
    }

    /// The arguments that are given by position. All are required.
    pub fn parameters(self) -> &'static [&'static str] {
        match self {
            Function::Op(op) => op.row().parameters,
            Function::Library(row) => LIBRARY[row].parameters,
        }
    }

    /// The arguments that are given by name.
    pub fn options(self) -> &'static [&'static str] {
        match self {
            Function::Op(_) => &[],
            Function::Library(row) => LIBRARY[row].options,
        }
    }

    /// Whether a call must give `option`.
    pub fn requires(self, option: &str) -> bool {
        matches!(self, Function::Library(row) if self.options()[..LIBRARY[row].required].contains(&option))
    }

    pub(crate) fn reach(self) -> Reach {
        match self {
            Function::Op(_) => Reach::Element,
            Function::Library(row) => LIBRARY[row].reach,
        }
    }

    pub(super) fn rule(self) -> Option<Rule> {
        match self {
            // A small power is a product, whose derivative would be NaN at 0 if it has a root.
            Function::Op(op) => (op == Op::Pow).then_some(rules::pow),
            Function::Library(row) => LIBRARY[row].rule,
        }
    }

    /// One sentence for the manual.
    pub fn doc(self) -> &'static str {
        match self {
            Function::Op(op) => op.row().doc,
            Function::Library(row) => LIBRARY[row].doc,
        }
    }
}

macro_rules! library {
    ($(#[doc = $doc:literal] $name:literal ($($parameter:ident),* $(; $([$($required:ident),*])? $($option:ident),*)?) $reach:ident $expand:expr $(, $rule:path)?;)*) => {
        const LIBRARY: &[Row] = &[$(Row {
            name: $name,
            parameters: &[$(stringify!($parameter)),*],
            options: &[$($($(stringify!($required),)*)? $(stringify!($option)),*)?],
            required: <[&str]>::len(&[$($($(stringify!($required)),*)?)?]),
            reach: Reach::$reach,
            doc: $doc.trim_ascii(),
            expand: |call| $expand(call).map(Value::from),
            rule: present!($($rule as Rule)?),
        }),*];
    };
}

// A row is: name (parameters; [required options] other options) reach, the code that expands it, and any rule for its
// derivative.
library! {
    /// Logical not of a `bool`; bitwise not of an integer.
    "!" (a) Element elementwise::not;
    /// Logical and; `b` raises no error where `a` is false.
    "&&" (a, b) Element elementwise::and;
    /// Logical or; `b` raises no error where `a` is true.
    "||" (a, b) Element elementwise::or;
    /// -1, 0 or 1; NaN stays NaN.
    "sign" (x) Element elementwise::sign, rules::steps;
    /// `log(exp(a) + exp(b))`, with no overflow inside.
    "logaddexp" (a, b) Element elementwise::logaddexp, rules::logaddexp;
    /// `a / b`, with integers taken as floats.
    "divide" (a, b) Element elementwise::divide;
    /// Division rounded down.
    "floor_divide" (a, b) Element elementwise::floor_divide, rules::steps;
    /// The remainder of `floor_divide`, with the sign of `b`.
    "remainder" (a, b) Element elementwise::remainder, rules::remainder;
    /// `minimum(maximum(x, low), high)`.
    "clamp" (x, low, high) Element elementwise::clamp, rules::clamp;
    /// Whether `x` is NaN.
    "isnan" (x) Element elementwise::isnan;
    /// Whether `x` is infinite.
    "isinf" (x) Element elementwise::isinf;
    /// Whether `x` is neither infinite nor NaN.
    "isfinite" (x) Element elementwise::isfinite;
    /// `maximum(x, 0)`.
    "relu" (x) Element elementwise::relu, rules::relu;
    /// `1 / (1 + exp(-x))`.
    "sigmoid" (x) Element elementwise::sigmoid, rules::sigmoid;
    /// `x * sigmoid(x)`.
    "silu" (x) Element elementwise::silu, rules::silu;
    /// `x` times the normal distribution function of `x` (not the tanh approximation).
    "gelu" (x) Element elementwise::gelu;
    /// `log(1 + exp(x))`, with no overflow inside.
    "softplus" (x) Element elementwise::softplus, rules::softplus;
    /// The derivative of `lgamma`; NaN at a negative integer.
    "digamma" (x) Element super::special::digamma;
    /// The bits of `x`, as the unsigned integer of its width.
    "to_bits" (x) Element super::bits::to_bits;
    /// The number of `dtype` whose bits are those of the integer `x`, which must be as wide.
    "from_bits" (x, dtype) Element super::bits::from_bits;
    /// `x as dtype`, where the dtype may be an input.
    "astype" (x, dtype) Element super::bits::astype;

    /// The sum; 64-bit for integers and `bool`.
    "sum" (x; axis, keepdims, segments, groups, length) Reduction reductions::sum, rows::sum;
    /// The product; 64-bit for integers and `bool`.
    "prod" (x; axis, keepdims, segments, groups, length) Reduction reductions::prod;
    /// The least element; NaN wins.
    "min" (x; axis, keepdims, segments, groups, length, initial) Reduction reductions::min, rows::extreme;
    /// The greatest element; NaN wins.
    "max" (x; axis, keepdims, segments, groups, length, initial) Reduction reductions::max, rows::extreme;
    /// The average; `f64` for integers.
    "mean" (x; axis, keepdims, segments, groups, length) Reduction reductions::mean, rows::mean;
    /// The variance, dividing by the count less `ddof` (default 0); `f64` for integers.
    "var" (x; axis, keepdims, segments, ddof, groups, length) Reduction reductions::var, rows::var;
    /// The square root of `var`.
    "std" (x; axis, keepdims, segments, ddof, groups, length) Reduction reductions::std, rows::std;
    /// The square root of the sum of squares; `f64` for integers.
    "norm" (x; axis, keepdims, segments, groups, length) Reduction reductions::norm, rows::norm;
    /// The position of the first least element, or of the first NaN.
    "argmin" (x; axis, keepdims, segments, groups, length) Reduction reductions::argmin;
    /// The position of the first greatest element, or of the first NaN.
    "argmax" (x; axis, keepdims, segments, groups, length) Reduction reductions::argmax;
    /// Whether any element is not zero.
    "any" (x; axis, keepdims, segments, groups, length) Reduction reductions::any;
    /// Whether no element is zero.
    "all" (x; axis, keepdims, segments, groups, length) Reduction reductions::all;
    /// How many elements are not zero.
    "count_nonzero" (x; axis, keepdims, segments, groups, length) Reduction reductions::count_nonzero;
    /// `log(sum(exp(x)))`, in one pass and with no overflow inside.
    "logsumexp" (x; axis, keepdims, segments, groups, length) Reduction reductions::logsumexp, rows::logsumexp;
    /// Folds `x` in order with an associative closure whose identity is `init`.
    "reduce" (x, init, combine; axis, keepdims, segments, groups, length) Reduction reductions::reduce;

    /// `exp(x) / sum(exp(x))` along `axis` (default -1), with no overflow inside.
    "softmax" (x; axis, segments, groups, length) Row softmax::softmax, rows::softmax;
    /// The logarithm of `softmax`.
    "log_softmax" (x; axis, segments, groups, length) Row softmax::log_softmax, rows::log_softmax;
    /// `(x - mean(x)) / sqrt(var(x) + eps)` along `axis` (default -1); `eps` defaults to 1e-5.
    "layer_norm" (x; axis, eps, segments, groups, length) Row norms::layer_norm, rows::layer_norm;
    /// `x / sqrt(mean(x * x) + eps)` along `axis` (default -1); `eps` defaults to 1e-5.
    "rms_norm" (x; axis, eps, segments, groups, length) Row norms::rms_norm, rows::rms_norm;

    /// The matrix product over the last two axes. The others broadcast, and a vector is a row of `a` or a column of `b`.
    "matmul" (a, b) Product products::matmul;

    /// The derivative of the single value `loss` by each of `variables`.
    "grad" (loss, variables) Anywhere derive::grad;
    /// Reverse mode: for each of `variables`, the derivative of the sum of `outputs` times `cotangents`.
    "vjp" (outputs, variables, cotangents) Anywhere derive::vjp;
    /// Forward mode: the change in each of `outputs` as `variables` move along `tangents`.
    "jvp" (outputs, variables, tangents) Anywhere derive::jvp;
    /// `x`, as a constant to every derivative.
    "stop_gradient" (x) Element derive::stop_gradient;

    /// The axes in the order `axes`, or reversed.
    "transpose" (x; axes) Anywhere views::transpose;
    /// The same elements, in row-major order, in a new shape. One extent may be -1.
    "reshape" (x, shape) Anywhere views::reshape;
    /// `x` repeated along new leading axes and along axes of extent 1.
    "broadcast_to" (x, shape) Anywhere views::broadcast_to;
    /// `x` reversed along `axis`, or along every axis.
    "flip" (x; axis) Axes views::flip;
    /// `x` moved `shift` places along `axis`, or through its flattened order, wrapping round.
    "roll" (x, shift; axis) Axes views::roll;
    /// A list of arrays joined along `axis` (default 0).
    "concatenate" (arrays; axis) Axes joins::concatenate;
    /// A list of arrays of one shape, joined along a new `axis` (default 0).
    "stack" (arrays; axis) NewAxis joins::stack;
    /// `x` with `width` more elements at each end of `axis`, or of every axis.
    "pad" (x, width; axis, mode, value) Axes padding::pad;
    /// Every `step`th run of `size` elements along `axis` (default -1), with the run as a new last axis.
    "windows" (x, size; axis, step) Window windows::windows;
    /// The slices of `x` at `index` along `axis`, or the elements of its flattened order.
    "take" (x, index; axis) Take views::take;
    /// For each position of `index`, the element of `x` at that index along `axis` (default -1).
    "take_along_axis" (x, index; axis) TakeInRow views::take_along_axis;

    /// 0, 1, …, `n - 1`, as `i64`.
    "arange" (n) Anywhere sources::arange;
    /// An array of one value.
    "full" (shape, value) Anywhere sources::full;
    /// The array of a list's items. Lists inside it give further axes.
    "array" (items) Anywhere joins::array;
    /// The list of the extents, each a scalar.
    "shape" (x) Shape sources::shape;
    /// The number of elements, or the extent of `axis`, as a scalar.
    "size" (x; axis) Extents sources::size;
    /// Random `f32` values, uniform on [0, 1).
    "uniform" (seed, shape) Anywhere random::uniform;
    /// Random `f32` values, normal with mean 0 and standard deviation 1.
    "normal" (seed, shape) Anywhere random::normal;

    /// Running sums along `axis`, or through the flattened order.
    "cumsum" (x; axis, exclusive, reverse, segments) Axes scans::cumsum;
    /// Running products.
    "cumprod" (x; axis, exclusive, reverse, segments) Axes scans::cumprod;
    /// Running minima; NaN sticks.
    "cummin" (x; axis, exclusive, reverse, segments) Axes scans::cummin, rules::cummin;
    /// Running maxima; NaN sticks.
    "cummax" (x; axis, exclusive, reverse, segments) Axes scans::cummax, rules::cummax;
    /// The running results of `reduce`.
    "scan" (x, init, combine; axis, exclusive, reverse, segments) Axes scans::scan;

    /// `x` in order along `axis` (default -1); NaN is greatest, and ties keep their order.
    "sort" (x; axis, descending) Row order::sort;
    /// The positions that `sort` takes its elements from.
    "argsort" (x; axis, descending) Row order::argsort;
    /// The `k` greatest elements along `axis` (default -1) in order, and their positions; or the least, if not `largest`.
    "topk" (x, k; axis, largest) Row order::topk;
    /// The middle element, or the mean of the two; NaN wins; `f64` for integers.
    "median" (x; axis, keepdims, segments, groups, length) Axes quantiles::median;
    /// The value that has the share `q` of the elements, or of their `weights`, at or below it; NaN wins.
    "quantile" (x, q; axis, keepdims, weights, segments, groups, length) Axes quantiles::quantile;
    /// How many elements of `sorted` are below each of `v`, or with `right`, not above it.
    "searchsorted" (sorted, v; right) Take order::searchsorted;

    /// The elements of `values` where `mask` holds, in row-major order; or the slices along `axis` where it does.
    "filter" (values, mask; axis) Anywhere selection::filter;
    /// The flat positions of the elements that are not zero.
    "flatnonzero" (mask) Anywhere selection::flatnonzero;
    /// Counts, or sums of `weights`, in `bins` equal bins from `min` to `max`, with NumPy's edges.
    "histogram" (x; [bins, min, max] weights) Anywhere grouping::histogram;
    /// How often each index below `length` occurs, or the sum of its `weights`.
    "bincount" (index; [length] weights) Anywhere grouping::bincount;
}
