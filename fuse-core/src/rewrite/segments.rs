//! Gives a fold of segments a form whose time does not depend on how uneven they are.
//!
//! With loops, a thread folds its own segment. It takes the items at either end one by one, and the middle from
//! the totals of aligned chunks. Those totals are a shorter array, whose segments are folded in the same way. So no
//! loop is long, each level stores a [`CHUNK`]th of the one below, and the order of a sum follows from the offsets alone.
//!
//! The CPU has no loops. It takes a sum, a minimum or a maximum of short segments straight from memory, as a
//! [span](crate::plan::Action::Span). For long segments it folds the whole chunk at either end, with the items outside masked.
//!
//! Otherwise, and for little data on a GPU, it is a scan that restarts at each segment.

use super::rebuild::Site;
use crate::DType;
use crate::action::{Monoid, MonoidId};
use crate::target::{PlanOptions, SHORTEST_SPANNED_AXIS};
use crate::term::{AxisMap, Combiner, Expr, Lengths, Primitive, Terms, element_count};

/// The items of a chunk. A level adds at most 18 to the depth of a sum (10 inside a chunk, and 8 for a tail), where the
/// documented bound allows 20.
const CHUNK: usize = 1 << CHUNK_BITS;
const CHUNK_BITS: u32 = 5;
/// An axis of up to this many items needs no chunks.
const LONGEST_LOOP: usize = 4 * CHUNK;
/// Nor does one of up to this many, if its segments are mostly this short. Their loops then take one stage, where a scan takes four.
const LONGEST_SPARSE_LOOP: usize = 1024;
const SHORT_SEGMENT: usize = 2;
/// The loops take more stages than the scan, so on a GPU they pay only from this many elements. A scan along the last
/// axis is much quicker than one down columns. On an H100, the two forms tie for a sum of 2^19 elements in 8 columns.
const FEWEST_IN_ROW: usize = 1 << 23;
const FEWEST_IN_COLUMNS: usize = 1 << 20;

/// The items of a chunk whose ends are masked. Each segment costs two of them, so they are shorter.
const MASKED_CHUNK: usize = 16;
/// From this usual length, those cost less than a scan does, if there are enough elements to repay the further stages.
const SHORTEST_MASKED_SEGMENT: usize = 3 * MASKED_CHUNK;
const FEWEST_MASKED: usize = 1 << 12;
/// Longer segments go by chunks, which threads can share and which need no stored operand.
const LONGEST_SPAN: usize = 256;
/// A span takes one column at a time. The other forms are quicker for more columns than this.
const MOST_SPANNED_COLUMNS: usize = 4;

/// The rule for each part of such a fold. All its parts share the terms that the first one builds.
pub(super) fn expand<'t>(site: &Site<'t>, options: PlanOptions) -> Option<Expr<'t>> {
    let (Primitive::Part(part), &[whole]) = (&site.primitive, &site.operands[..]) else { return None };
    let Primitive::Segments { monoid, axis, .. } = whole.primitive() else { return None };
    let operands = whole.operands();
    let (states, &bounds) = operands.split_last_chunk().expect("the bounds come last");
    // Until now, only the identity precedes a segment.
    let (parts, identity) = states.split_at(states.len() / 2);
    Some(Fold::new(whole.terms, monoid, axis, None).totals([parts, identity], bounds, options)[*part])
}

pub(super) struct Fold<'t> {
    monoid: MonoidId,
    pub combiner: Combiner<'t>,
    axis: usize,
    /// If the segments are the runs of sorted keys, those keys.
    keys: Option<Expr<'t>>,
}

impl<'t> Fold<'t> {
    pub fn new(terms: &'t Terms, monoid: MonoidId, axis: usize, keys: Option<Expr<'t>>) -> Fold<'t> {
        Fold { monoid, combiner: Combiner::of(terms, monoid), axis, keys }
    }

    /// Each segment's total, in the form that suits the back end.
    pub fn totals(
        &self,
        [parts, identity]: [&[Expr<'t>]; 2],
        bounds: [Expr<'t>; 2],
        options: PlanOptions,
    ) -> Vec<Expr<'t>> {
        // Leading axes do not count, so a row has the same order in any batch.
        let shape = &parts[0].shape()[self.axis..];
        let fewest = if element_count(&shape[1..]) == 1 { FEWEST_IN_ROW } else { FEWEST_IN_COLUMNS };
        let usual = shape[0].div_ceil(bounds[0].len());
        if options.loops && shape[0] <= LONGEST_SPARSE_LOOP && usual <= SHORT_SEGMENT {
            self.in_loop([parts, identity], bounds, Lengths { longest: shape[0], usual })
        } else if options.loops && element_count(shape) >= fewest {
            self.by_loops(parts, identity, bounds, true)
        } else if !options.loops && usual <= LONGEST_SPAN && self.suits_a_span(parts[0]) {
            self.in_loop([parts, identity], bounds, Lengths { longest: shape[0], usual })
        } else if !options.loops && usual >= SHORTEST_MASKED_SEGMENT && element_count(shape) >= FEWEST_MASKED
        {
            self.by_masks([parts, identity], bounds, options)
        } else {
            self.combiner.fold_segments_by_scan(parts, self.axis, bounds)
        }
    }

    fn suits_a_span(&self, items: Expr<'t>) -> bool {
        let shape = &items.shape()[self.axis..];
        items.terms.monoid_at(self.monoid).only_op().is_some()
            && items.dtype().size() >= 4
            && shape[0] >= SHORTEST_SPANNED_AXIS
            && element_count(&shape[1..]) <= MOST_SPANNED_COLUMNS
    }

    fn by_masks(
        &self,
        [parts, identity]: [&[Expr<'t>]; 2],
        [starts, ends]: [Expr<'t>; 2],
        options: PlanOptions,
    ) -> Vec<Expr<'t>> {
        let (terms, axis, shape) = (starts.terms, self.axis, parts[0].shape());
        // The items `from..to` of each segment, which are at most a chunk.
        let end = |from: Expr<'t>, to: Expr<'t>| {
            let first = from.min(terms.number(shape[axis] - MASKED_CHUNK));
            let column = |bound: Expr<'t>| bound.reshape(&[starts.len(), 1]);
            let [from, to] = [from, to].map(|bound| column((bound - first).cast(DType::I32)));
            let (item, positions) =
                (terms.iota(MASKED_CHUNK, DType::I32), terms.iota(MASKED_CHUNK, DType::I64));
            let exists = (item.ge(from) & item.lt(to))
                .reshape(&[&[starts.len(), MASKED_CHUNK], &vec![1; shape.len() - axis - 1][..]].concat());
            let masked = |(part, &identity): (&Expr<'t>, _)| {
                exists.select(part.take(axis, column(first) + positions), identity)
            };
            self.fold_chunks(&Vec::from_iter(parts.iter().zip(&self.combiner.identity).map(masked)))
        };
        // The segment has the whole chunks `first..last`, and the items from `head_end` to `tail_start` in them.
        let bits = MASKED_CHUNK.ilog2();
        let (first, last) = ((starts + (MASKED_CHUNK - 1)) >> bits, ends >> bits);
        let head_end = (first << bits).min(ends);
        let tail_start = (last << bits).max(head_end);
        // Unrolled in the stage that uses it, the fold of the chunks would read each of their items by itself.
        let alone = terms.monoid(Monoid { stands_alone: true, ..terms.monoid_at(self.monoid) });
        let chunks = Fold::new(terms, alone, axis, None).whole_chunks(parts, MASKED_CHUNK);
        let middle = self.totals([&chunks, identity], [first.min(last), last], options);
        self.combiner.apply(&self.combiner.apply(&end(starts, head_end), &middle), &end(tail_start, ends))
    }

    /// The total of each whole chunk of `len` items, by an ordinary fold.
    fn whole_chunks(&self, parts: &[Expr<'t>], len: usize) -> Vec<Expr<'t>> {
        let (mut shape, axis) = (parts[0].shape(), self.axis);
        let count = shape[axis] / len;
        shape.splice(axis..=axis, [count, len]);
        self.fold_chunks(&Vec::from_iter(parts.iter().map(|x| x.slice(axis, 0, count * len).reshape(&shape))))
    }

    /// Folds `chunks` along the axis after the segments', and drops that.
    fn fold_chunks(&self, chunks: &[Expr<'t>]) -> Vec<Expr<'t>> {
        let (mut shape, axis) = (chunks[0].shape(), self.axis + 1);
        shape[axis] = 1;
        let totals = chunks[0].terms.push(
            Primitive::Fold { monoid: self.monoid, axes: vec![axis] },
            chunks,
            DType::Bool,
            &shape,
        );
        shape.remove(axis);
        totals.parts().into_iter().map(|x| x.reshape(&shape)).collect()
    }

    /// `is_data` says that `parts` are the program's own, and no totals of chunks.
    fn by_loops(
        &self,
        parts: &[Expr<'t>],
        before: &[Expr<'t>],
        [starts, ends]: [Expr<'t>; 2],
        is_data: bool,
    ) -> Vec<Expr<'t>> {
        let len = parts[0].shape()[self.axis];
        let usual = len.div_ceil(starts.len());
        if len <= LONGEST_LOOP {
            return self.in_loop([parts, before], [starts, ends], Lengths { longest: len, usual });
        }
        // The segment has the whole chunks `first..last`. If it has none, it is all head.
        let last = ends >> CHUNK_BITS;
        let first = ((starts + (CHUNK - 1)) >> CHUNK_BITS).min(last);
        let [head_end, tail_start] =
            [first, last].map(|chunk| first.lt(last).select(chunk << CHUNK_BITS, ends));
        let chunks = if is_data { self.needed_chunks(parts, ends) } else { self.chunks(parts, None, CHUNK) };
        let (usual_head, usual_tail) = if usual < CHUNK { (usual, 0) } else { (CHUNK / 2, CHUNK / 2) };
        let head = self.in_loop(
            [parts, before],
            [starts, head_end],
            Lengths { longest: 2 * CHUNK, usual: usual_head },
        );
        let middle = self.by_loops(&chunks, &head, [first, last], false);
        self.in_loop([parts, &middle], [tail_start, ends], Lengths { longest: CHUNK, usual: usual_tail })
    }

    fn in_loop(&self, states: [&[Expr<'t>]; 2], bounds: [Expr<'t>; 2], lengths: Lengths) -> Vec<Expr<'t>> {
        Expr::segments(self.monoid, states, self.axis, bounds, lengths)
    }

    /// The totals of at least those chunks that lie inside one of the segments that have these `ends`.
    fn needed_chunks(&self, parts: &[Expr<'t>], ends: Expr<'t>) -> Vec<Expr<'t>> {
        let (shape, axis) = (parts[0].shape(), self.axis);
        let count = shape[axis] / CHUNK;
        if element_count(&shape[axis + 1..]) > 1 || count < ends.len() {
            let marked = || {
                let chunk = ends >> CHUNK_BITS;
                chunk.marks((ends & (CHUNK - 1)).ne(0) & chunk.lt(ends.terms.number(count)), count)
            };
            // Keys show which chunks are cut without a wait for the bounds.
            let key = |keys: Expr<'t>, item: usize| {
                keys.view(vec![AxisMap::strided(0, item as i64, CHUNK as i64)], &[count])
            };
            let are_cut = self.keys.map_or_else(marked, |keys| key(keys, 0).ne(key(keys, CHUNK - 1)));
            let usual = CHUNK * count.saturating_sub(ends.len()) / count;
            return self.chunks(parts, Some(are_cut), usual);
        }
        // Neighbouring threads would be a chunk apart in memory, and the segments are long enough to need many of
        // the chunks. So an ordinary fold takes them all.
        self.whole_chunks(parts, CHUNK)
    }

    /// The total of each whole chunk, or the identity for one that is `skipped`.
    fn chunks(&self, parts: &[Expr<'t>], skipped: Option<Expr<'t>>, usual: usize) -> Vec<Expr<'t>> {
        let starts = parts[0].terms.iota(parts[0].shape()[self.axis] / CHUNK, DType::I64) << CHUNK_BITS;
        let ends = skipped.map_or(starts + CHUNK, |skipped| skipped.select(starts, starts + CHUNK));
        self.in_loop([parts, &self.combiner.identity], [starts, ends], Lengths { longest: CHUNK, usual })
    }
}
