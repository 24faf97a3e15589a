//! Finds the items that have given ranks in each row, without sorting it.
//!
//! A row that fits on chip is one step. A longer one takes a radix selection from the first digit to the last: each
//! pass is a histogram of one digit, among the keys that have the digits found so far. Its bins may hold weights.

use super::{Items, Order, Uses, positions_in, row_sums, running_sums};
use crate::DType;
use crate::action::Sorting;
use crate::library::monoids::{self, End};
use crate::target::{LONGEST_BLOCK_ROW, LONGEST_SORTED_ROW};
use crate::term::{Expr, Neighbour, Scatter};

/// On a GPU, a row of up to this many items is sorted instead. A selection takes a warp, which would have too little to do.
const LONGEST_SORTED_INSTEAD: usize = 64;
/// With more ranks than these, sorting a row is quicker than selecting each: one that fits on chip, and a longer one.
const MOST_RANKS_ON_CHIP: usize = 3;
const MOST_RANKS: usize = 8;
/// The CPU's selection ends by sorting a few hundred items, so it gains only on longer rows, and only for one rank.
const LONGEST_SORTED_ON_CPU: usize = 256;
/// The first digit's bins fit a block's shared memory with this many bits, or with one fewer if they hold weights.
const FIRST_DIGIT_BITS: u32 = 13;
/// Few keys reach a later digit's bins, so those may lie in global memory. They stay in its cache up to this many bits.
const MOST_DIGIT_BITS: u32 = 19;
/// A histogram has at most one bin for 2 to this power of its row's items.
const ITEMS_PER_BIN_BITS: u32 = 5;

/// Where a rank falls in its row. Both have the rank's shape.
#[derive(Clone, Copy)]
pub struct Found<'t> {
    pub key: Expr<'t>,
    /// How many equal keys precede the one of that rank.
    pub earlier_equals: Expr<'t>,
}

/// `x` with a further axis before its last, along which it repeats `count` times.
fn repeated(x: Expr<'_>, count: usize) -> Expr<'_> {
    let shape = |count| [x.shape_with_rows_of(count), vec![x.row_len()]].concat();
    if count == 1 { x } else { x.reshape(&shape(1)).broadcast(&shape(count)) }
}

/// Each item of `x` as a row of its own, to go with rows that are [`repeated`] for them.
fn one_to_a_row(x: Expr<'_>) -> Expr<'_> {
    if x.row_len() == 1 { x } else { x.reshape(&[x.shape(), vec![1]].concat()) }
}

impl Order {
    pub(super) fn ranked<'t>(self, x: Expr<'t>, ranks: Expr<'t>, neighbour: Neighbour) -> Items<'t> {
        let (len, count, key) = (x.row_len(), ranks.row_len(), self.keys.encode(x));
        let next = (ranks + 1).min(x.terms.number(len - 1));
        let most = match len {
            _ if len > LONGEST_SORTED_ROW => MOST_RANKS,
            _ if self.options.many_threads => MOST_RANKS_ON_CHIP,
            _ => usize::from(len > LONGEST_SORTED_ON_CPU),
        };
        if count > most {
            let ranks = if neighbour == Neighbour::Upper { next } else { ranks };
            return self.sorted(x, positions_in(x)).map(|all| all.pick(ranks));
        }
        let found = if len <= LONGEST_BLOCK_ROW || count == 1 && self.is_held_by_cluster(len) {
            let (key, rank) = (repeated(key, count), one_to_a_row(ranks));
            let found = self.select(key, rank);
            if neighbour == Neighbour::Upper { found.next(key, rank) } else { found }
        } else if neighbour == Neighbour::Alone {
            self.by_histograms(key, None, count, |_| ranks)
        } else {
            let (last, first) = (x.rank() - 1, if neighbour == Neighbour::Upper { count } else { 0 });
            let both = self.by_histograms(key, None, 2 * count, |_| Expr::join(&[ranks, next], last));
            both.map(|both| both.slice(last, first, count))
        };
        self.items(key, found, &ranks.shape())
    }

    pub(super) fn weighted<'t>(self, x: Expr<'t>, shares: Expr<'t>, weights: Expr<'t>) -> Items<'t> {
        let (len, count, unit) = (x.row_len(), shares.row_len(), 2f64.powi(31));
        let own_shares = weights.dtype().is_float().then_some(weights);
        // Of the units of weight, the last that the share needs. A share is meant as a decimal fraction, so it is
        // allowed the rounding of that and of its product.
        let unbounded = |total: Expr<'t>| {
            let units = (shares * total * (1.0 - 2.0 * f64::EPSILON)).floor();
            shares.eq(1).select(total * 1.5, units).cast(DType::I64)
        };
        let rank = |total: Expr<'t>| {
            let meant = if own_shares.is_some() { shares.like(unit) } else { total.cast(DType::F64) };
            unbounded(meant).min(total - 1).max(0)
        };
        let first_of_equals = |key: Expr<'t>, found: Expr<'t>| {
            let earlier_equals = found.like(0).broadcast(&found.shape());
            self.items(key, Found { key: found, earlier_equals }, &shares.shape())
        };
        if let Some(own) = own_shares.filter(|_| count == 1 && self.is_held_by_cluster(len)) {
            let (key, rank) = (self.keys.encode(x), unbounded(shares.like(unit)).cast(DType::U32));
            return first_of_equals(key, key.sorting(Sorting::Select, &[rank, own])[0]);
        }
        let weights =
            own_shares.map_or(weights, |own| (own * unit).round().cast(DType::U32).cast(DType::I64));
        if len > LONGEST_SORTED_ROW && count <= MOST_RANKS {
            let key = self.keys.encode(x);
            return first_of_equals(key, self.by_histograms(key, Some(weights), count, rank).key);
        }
        let order = Order { uses: Uses { values: false, positions: true }, ..self };
        let sorted = order.sorted(x, positions_in(x)).positions.expect("they are used").cast(DType::I64);
        let sums = repeated(running_sums(weights.pick(sorted), false), count);
        let places = row_sums(sums.le(one_to_a_row(rank(row_sums(weights)))).cast(DType::I64));
        let positions = sorted.pick(places.min(x.terms.number(len - 1)).reshape(&shares.shape()));
        Items { values: Some(x.pick(positions)), positions: Some(positions) }
    }

    fn items<'t>(self, key: Expr<'t>, found: Found<'t>, shape: &[usize]) -> Items<'t> {
        let found = found.map(|part| part.reshape(shape));
        let positions = self.uses.positions.then(|| {
            let (key, found) = (repeated(key, found.key.row_len()), found.map(one_to_a_row));
            let (positions, is_equal) = (positions_in(key), key.eq(found.key));
            let earlier = running_sums(is_equal.cast(positions.dtype()), true);
            let is_it = is_equal & earlier.eq(found.earlier_equals.cast(earlier.dtype()));
            row_sums(is_it.select(positions, 0)).reshape(shape)
        });
        Items { values: Some(self.keys.decode(found.key)), positions }
    }

    /// Whether a row is too long for a block, but not for the back end to hold. If the program turns out to need
    /// other stages, it is planned again with shorter rows.
    fn is_held_by_cluster(self, len: usize) -> bool {
        self.options.many_threads && (LONGEST_BLOCK_ROW + 1..=self.options.longest_row).contains(&len)
    }

    /// One `rank` of each row.
    pub(super) fn select<'t>(self, key: Expr<'t>, rank: Expr<'t>) -> Found<'t> {
        if key.row_len() > LONGEST_BLOCK_ROW && !self.is_held_by_cluster(key.row_len()) {
            return self.by_histograms(key, None, 1, |_| rank);
        }
        let rank = rank.cast(DType::U32);
        if key.row_len() > LONGEST_SORTED_INSTEAD || !self.options.many_threads {
            let parts = key.sorting(Sorting::Select, &[rank]);
            return Found { key: parts[0], earlier_equals: parts[1] };
        }
        let found = row_sums(positions_in(key).eq(rank).select(key.sorting(Sorting::Sort, &[])[0], 0));
        Found { key: found, earlier_equals: rank - row_sums(key.lt(found).cast(DType::U32)) }
    }

    /// The widths of the digits that a row of `len` items is selected by, from the first.
    fn digit_widths(self, len: usize, is_weighted: bool) -> Vec<u32> {
        let (bits, most) = (self.keys.bits().len() as u32, len.ilog2() - ITEMS_PER_BIN_BITS);
        let first = most.min(FIRST_DIGIT_BITS - u32::from(is_weighted)).min(bits);
        let later = (bits - first).div_ceil(most.min(MOST_DIGIT_BITS));
        let shares = (0..later).map(|pass| (bits - first + pass) / later);
        [first].into_iter().chain(shares).collect()
    }

    /// `count` ranks of each row, which `ranks` gives for the row's total weight.
    fn by_histograms<'t>(
        self,
        key: Expr<'t>,
        weights: Option<Expr<'t>>,
        count: usize,
        ranks: impl Fn(Expr<'t>) -> Expr<'t>,
    ) -> Found<'t> {
        let (terms, last, shape) = (key.terms, key.rank() - 1, key.shape_with_rows_of(count));
        let (weight, mut shift) =
            (weights.unwrap_or(terms.literal(1).cast(DType::I64)), self.keys.bits().end);
        let counts = if weights.is_some() { DType::I64 } else { positions_in(key).dtype() };
        // The digits found so far, and the rank among the keys that have them.
        let mut found: Option<Found<'t>> = None;
        for width in self.digit_widths(key.row_len(), weights.is_some()) {
            let (known, bins) = (shift, 1usize << width);
            shift -= width;
            let digit = (key >> shift).cast(DType::U32) & (bins - 1);
            // All ranks share the first histogram.
            let tables = if found.is_some() { count } else { 1 };
            let write = |table: usize| {
                let is_inside = found.map_or(terms.literal(true).strong(), |found| {
                    (key >> known).eq(found.key.slice(last, table, 1))
                });
                [(digit + table * bins).cast(DType::I64), weight, is_inside]
            };
            let writes: Vec<_> = (0..tables).map(write).collect();
            let table = key.scatter_in_rows(Scatter::AddToZeros, tables * bins, &writes).cast(counts);
            let table = match found {
                Some(found) => table.reshape(&one_to_a_row(found.key).shape_with_rows_of(bins)),
                None => repeated(table, count),
            };
            let rank = found.map_or_else(
                || ranks(row_sums(table).reshape(&shape)).cast(counts),
                |found| found.earlier_equals,
            );
            let is_passed = running_sums(table, false).le(one_to_a_row(rank));
            let [bin, passed] = [is_passed.cast(key.dtype()), is_passed.select(table, 0)];
            let (bin, passed) =
                (row_sums(bin).min(bins - 1).reshape(&shape), row_sums(passed).reshape(&shape));
            let key = found.map_or(bin, |found| found.key << width | bin);
            found = Some(Found { key, earlier_equals: rank - passed });
        }
        let found = found.expect("a key has a digit");
        Found { key: found.key << shift, ..found }
    }
}

impl<'t> Found<'t> {
    fn map(self, f: impl Fn(Expr<'t>) -> Expr<'t>) -> Found<'t> {
        Found { key: f(self.key), earlier_equals: f(self.earlier_equals) }
    }

    /// Where the rank after `rank` falls. It has an equal key, or else the least of the greater ones.
    fn next(self, keys: Expr<'t>, rank: Expr<'t>) -> Found<'t> {
        let (is_greater, least) = (keys.gt(self.key), monoids::extreme(keys, End::Least));
        let greater = least.fold(&[is_greater.select(keys, least.identity[0])], &[keys.rank() - 1])[0];
        let is_equal = row_sums((!is_greater).cast(DType::U32)).gt(rank.cast(DType::U32) + 1);
        Found {
            key: is_equal.select(self.key, greater),
            earlier_equals: is_equal.select(self.earlier_equals + 1, 0),
        }
    }
}
