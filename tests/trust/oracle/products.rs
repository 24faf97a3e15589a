//! `matmul`, by NumPy's rules, an element at a time.

use gpu_fuse_core::graph::Node;
use gpu_fuse_core::{DType, Graph, NodeId};

use super::cell::Cell::{self, Float, Unknown};
use super::functions::{Meaning, on_floats, on_integers};
use super::reductions::accumulated;
use super::views::{broadcast, common_shape};
use super::{AXIS_BITS, Answer, Call, Value, check_size, elementwise, ensure, folds};

/// Whether `id` is a softmax, perhaps cast. A product may round such weights before it divides them by their sum.
pub fn is_softmax(graph: &Graph, id: NodeId) -> bool {
    match graph.node(id) {
        Node::Cast(_) => is_softmax(graph, graph.operands(id)[0]),
        node => matches!(node, Node::Call(function) if function.name() == "softmax"),
    }
}

pub fn matmul(call: &Call, of_softmax: bool) -> Answer<Value> {
    let (a, b) = (call.array("a")?, call.array("b")?);
    ensure(!a.shape.is_empty() && !b.shape.is_empty(), "a factor has an axis")?;
    // Each filter, with its axis counted from the end of a matrix.
    let filter = |x: &Value, shift: u64| x.filter.map(|own| own + if x.shape.len() == 1 { shift } else { 0 });
    let filter = match (filter(&a, 0), filter(&b, 1)) {
        (Some(left), Some(right)) if left & AXIS_BITS == 0 && right == left + 1 => None,
        (left, right) => {
            let is_inner =
                left.is_some_and(|own| own & AXIS_BITS == 0) || right.is_some_and(|own| own & AXIS_BITS == 1);
            ensure(
                !is_inner && left.zip(right).is_none_or(|(a, b)| a == b),
                "the lengths are known to agree",
            )?;
            let other = if left.is_some() { &b } else { &a };
            let from_end = left.or(right).map_or(0, |own| own & AXIS_BITS) as usize;
            let is_repeated =
                from_end < 2 || other.shape.iter().rev().nth(from_end).is_none_or(|&extent| extent == 1);
            ensure(is_repeated || left == right, "a filtered value meets another array")?;
            left.or(right).map(|own| own - u64::from(other.shape.len() == 1 && from_end > 0))
        }
    };
    let half = Some(a.dtype).filter(|dtype| *dtype == b.dtype && dtype.is_float() && dtype.size() == 2);
    let rounded = |x: &Value| half.map_or_else(|| accumulated(x), |dtype| x.cast(dtype));
    let [mut a, b] = [0, 1].map(|k| elementwise::meet(&[&a, &b]).map(|met| rounded(&met[k])));
    if let Some(dtype) = half.filter(|_| of_softmax) {
        a = a.map(|a| a.map(dtype, |weight| weight.loosened(2.0, dtype)));
    }
    let (mut a, mut b) = (a?, b?);
    let (has_rows, has_columns) = (a.shape.len() > 1, b.shape.len() > 1);
    a.shape.splice(..0, (!has_rows).then_some(1));
    b.shape.extend((!has_columns).then_some(1));
    let (left, &[m, k]) = a.shape.split_last_chunk().unwrap();
    let (right, &[inner, n]) = b.shape.split_last_chunk().unwrap();
    ensure(k == inner, "the inner extents agree")?;
    let batch = common_shape(left, right)?;
    let count: usize = batch.iter().product();
    check_size(&[count, m, k.max(1), n])?;
    let [a, b] = [(&a, [m, k]), (&b, [k, n])].map(|(x, own)| broadcast(x, &[&batch[..], &own].concat()));
    let (a, b) = (a?, b?);

    let (times, mut sum) = (factor(a.working()), folds::of_products(a.working()));
    let greatest = 0.99 * if a.working() == DType::F64 { f64::MAX } else { f32::MAX.into() };
    let element = |at: usize| {
        let (row, first) = (at / n, at / (m * n) * k * n + at % n);
        sum.clear();
        (0..k).for_each(|i| sum.push(times(&[a.cells[row * k + i], b.cells[first + i * n]])));
        let total = sum.total();
        // A GPU divides by the weights' total last, so until then each may be as great as 1.
        let unweighted =
            || (0..k).filter_map(|i| b.cells[first + i * n].ball()).map(|own| own.0.abs() + own.1);
        if of_softmax && !matches!(total, Cell::Fault) && unweighted().sum::<f64>() > greatest {
            Unknown
        } else {
            total
        }
    };
    let cells = (0..count * m * n).map(element).collect();
    let shape = batch.into_iter().chain(has_rows.then_some(m)).chain(has_columns.then_some(n)).collect();
    Ok(Value { filter, ..a.like(shape, cells).total() })
}

/// One term of the sum, which a device may or may not round before it adds it.
fn factor(dtype: DType) -> Meaning {
    if !dtype.is_float() {
        return on_integers("*", Some(dtype)).unwrap();
    }
    let times = on_floats("*", dtype).unwrap();
    Box::new(move |cells: &[Cell]| match (cells, times(cells)) {
        (&[Float(a), Float(b)], exact @ Float(c)) if !(a + b).is_finite() || a.mul_add(b, -c) == 0.0 => exact,
        (_, rounded) if rounded.ball().is_none() && cells.iter().all(|cell| cell.ball().is_some()) => Unknown,
        (_, rounded) => rounded.loosened(1.0, dtype),
    })
}
