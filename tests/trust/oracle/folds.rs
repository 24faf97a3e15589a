//! Running totals of one row, each with the error that any order of evaluation may have.

use gpu_fuse_core::DType;

use super::cell::Cell::{self, Between, Fault, Float, Int, Unknown};
use super::cell::spoiled;
use super::functions::{Meaning, on_floats, on_integers};
use crate::floats::{Format, two_to};

pub trait Fold {
    fn clear(&mut self);
    fn push(&mut self, cell: Cell);
    fn total(&self) -> Cell;

    fn over(&mut self, cells: &[Cell]) -> Cell {
        self.clear();
        cells.iter().for_each(|&cell| self.push(cell));
        self.total()
    }
}

/// The fold of `+`, `*`, `minimum`, `maximum` or a bitwise operator in a wide `dtype`.
pub fn of(name: &str, dtype: DType) -> Box<dyn Fold> {
    let (meaning, identity) = match (name, dtype.integer_range()) {
        ("+", None) => return Box::new(Sum::new(dtype)),
        ("*", None) => return Box::new(Product::new(dtype)),
        ("minimum", None) => (on_floats(name, dtype), Float(f64::INFINITY)),
        (_, None) => (on_floats(name, dtype), Float(f64::NEG_INFINITY)),
        (_, Some((low, high))) => {
            let identity = [
                ("+", 0),
                ("*", 1),
                ("minimum", high),
                ("maximum", low),
                ("|", 0),
                ("^", 0),
                ("&", if low < 0 { -1 } else { high }),
            ]
            .into_iter()
            .find(|op| op.0 == name);
            (on_integers(name, Some(dtype)), Int(identity.unwrap().1))
        }
    };
    Box::new(AnyOrder { meaning: meaning.unwrap(), identity, state: identity })
}

/// The sum in a matrix product. It may be one chain, of additions that round towards zero as tensor cores do.
pub fn of_products(dtype: DType) -> Box<dyn Fold> {
    let error = |count, dtype| (count + 1) as f64 * Format::of(dtype).epsilon();
    if dtype.is_float() { Box::new(Sum { error, ..Sum::new(dtype) }) } else { of("+", dtype) }
}

/// A fold whose result is the same in any order.
struct AnyOrder {
    meaning: Meaning,
    identity: Cell,
    state: Cell,
}

impl Fold for AnyOrder {
    fn clear(&mut self) {
        self.state = self.identity;
    }

    fn push(&mut self, cell: Cell) {
        self.state = (self.meaning)(&[self.state, cell]);
    }

    fn total(&self) -> Cell {
        self.state
    }
}

/// The error that a sum of `count` terms may have, as a share of the sum of their magnitudes.
///
/// A term that passes through `d` additions is off by `d` half epsilons at most. docs/promises.md
/// promises the accuracy of a pairwise sum over short runs.
pub fn sum_error(count: usize, dtype: DType) -> f64 {
    let depth = count.min(64 + 4 * count.max(1).ilog2() as usize);
    depth as f64 * Format::of(dtype).epsilon() / 2.0
}

/// The exponent of the lowest set bit of a finite `x` that is not zero, and the odd number that it scales.
fn odd_part(x: f64) -> (i32, u64) {
    let (exponent, fraction) = ((x.to_bits() >> 52 & 0x7ff) as i32, x.to_bits() & ((1 << 52) - 1));
    let significand = if exponent == 0 { fraction } else { fraction | 1 << 52 };
    (
        exponent.max(1) - 1075 + significand.trailing_zeros() as i32,
        significand >> significand.trailing_zeros(),
    )
}

struct Sum {
    dtype: DType,
    /// As [`sum_error`].
    error: fn(usize, DType) -> f64,
    count: usize,
    /// The sum of the finite terms, and what its additions lost.
    sum: f64,
    lost: f64,
    magnitude: f64,
    radius: f64,
    /// Every term is a multiple of 2 to this power.
    grain: i32,
    /// The sum of the infinities and NaNs.
    infinite: f64,
    spoiled: Option<Cell>,
}

impl Sum {
    fn new(dtype: DType) -> Sum {
        let (sum, lost, magnitude, radius, infinite) = (-0.0, 0.0, 0.0, 0.0, 0.0);
        Sum {
            dtype,
            error: sum_error,
            count: 0,
            sum,
            lost,
            magnitude,
            radius,
            grain: 1023,
            infinite,
            spoiled: None,
        }
    }
}

impl Fold for Sum {
    fn clear(&mut self) {
        *self = Sum { error: self.error, ..Sum::new(self.dtype) };
    }

    fn push(&mut self, cell: Cell) {
        self.count += 1;
        match (cell, cell.ball()) {
            (_, Some((term, radius))) => {
                let sum = self.sum + term;
                let (large, small) =
                    if self.sum.abs() > term.abs() { (self.sum, term) } else { (term, self.sum) };
                (self.sum, self.lost) = (sum, self.lost + (large - sum + small));
                self.magnitude += term.abs() + radius;
                self.radius += radius;
                if term != 0.0 {
                    self.grain = self.grain.min(odd_part(term).0);
                }
            }
            (Float(value), _) => self.infinite += value,
            _ => self.spoiled = spoiled(&[self.spoiled.unwrap_or(Unknown), cell]),
        }
    }

    fn total(&self) -> Cell {
        let format = Format::of(self.dtype);
        let exact = self.radius == 0.0 && self.magnitude * format.epsilon() < 2.0 * two_to(self.grain);
        match self.spoiled {
            Some(Fault) => Fault,
            _ if self.infinite.is_nan() => Float(f64::NAN),
            Some(_) => Unknown,
            _ if self.magnitude > format.greatest() * 0.99 => Unknown,
            _ if self.infinite != 0.0 => Float(self.infinite),
            _ if self.count == 0 => Float(0.0),
            // No partial sum rounds, in any order. Only the sign of a zero is left open.
            _ if exact && self.sum == 0.0 => Between(0.0, 0.0),
            _ if exact => Float(self.sum),
            _ => {
                let error = self.radius + (self.error)(self.count, self.dtype) * self.magnitude;
                Cell::near(self.sum + self.lost, error, self.dtype)
            }
        }
    }
}

struct Product {
    dtype: DType,
    /// The product of the finite factors that are not zero, and of the others.
    product: f64,
    special: f64,
    /// The largest and smallest magnitude that a partial product can have.
    largest: f64,
    smallest: f64,
    /// The product of the factors' odd parts: while it fits the format, nothing rounds.
    odd: f64,
    roundings: f64,
    /// The sum of the factors' relative radii.
    spread: f64,
    spoiled: Option<Cell>,
}

impl Product {
    fn new(dtype: DType) -> Product {
        let [product, special, largest, smallest, odd] = [1.0; 5];
        Product {
            dtype,
            product,
            special,
            largest,
            smallest,
            odd,
            roundings: 0.0,
            spread: 0.0,
            spoiled: None,
        }
    }
}

impl Fold for Product {
    fn clear(&mut self) {
        *self = Product::new(self.dtype);
    }

    fn push(&mut self, cell: Cell) {
        match (cell, cell.ball()) {
            (_, Some((factor, radius))) if radius < factor.abs() => {
                self.product *= factor;
                self.largest *= (factor.abs() + radius).max(1.0);
                self.smallest *= (factor.abs() - radius).min(1.0);
                self.odd *= odd_part(factor).1 as f64;
                self.roundings += 1.0;
                self.spread += radius / factor.abs();
            }
            (Float(value), _) => self.special *= value,
            _ => self.spoiled = spoiled(&[self.spoiled.unwrap_or(Unknown), cell]),
        }
    }

    fn total(&self) -> Cell {
        let format = Format::of(self.dtype);
        match self.spoiled {
            Some(Fault) => Fault,
            _ if self.special.is_nan() => Float(f64::NAN),
            Some(_) => Unknown,
            _ if self.largest > format.greatest() / 2.0 || self.smallest < format.least_normal() * 2.0 => {
                Unknown
            }
            _ if self.special != 1.0 => Float(self.special * self.product),
            _ if self.spread == 0.0 && self.odd * format.epsilon() < 2.0 => Float(self.product),
            _ => {
                let error = (self.spread + format.epsilon() * (self.roundings + 1.0)).exp_m1();
                Cell::near(self.product, error * self.product.abs(), self.dtype)
            }
        }
    }
}

/// The position of the first NaN or else the first greatest element, where the intervals decide it.
pub fn position_of_extreme(cells: &[Cell], greatest: bool) -> Cell {
    if let Some(spoiled) = spoiled(cells) {
        return spoiled;
    }
    let sign = if greatest { 1 } else { -1 };
    if let Some(nan) = cells.iter().position(|cell| cell.is_nan()) {
        return Int(nan as i128);
    }
    let key = |cell: &Cell| match (*cell, cell.ends()) {
        (Int(value), _) => (value * sign, value * sign),
        (_, ends) => {
            let ordinal = |x: f64| i128::from(x.abs().to_bits()) * if x < 0.0 { -sign } else { sign };
            let (a, b) = ends.map(|(low, high)| (ordinal(low), ordinal(high))).unwrap();
            (a.min(b), a.max(b))
        }
    };
    let keys: Vec<(i128, i128)> = cells.iter().map(key).collect();
    let best = keys.iter().map(|key| key.0).max().unwrap();
    let first = keys.iter().position(|key| key.0 == best).unwrap();
    let rivalled =
        keys[..first].iter().any(|key| key.1 >= best) || keys[first + 1..].iter().any(|key| key.1 > best);
    if rivalled { Unknown } else { Int(first as i128) }
}

pub fn accurate_sum(terms: impl Iterator<Item = f64>) -> f64 {
    let mut sum = Sum::new(DType::F64);
    terms.for_each(|term| sum.push(Float(term)));
    sum.sum + sum.lost
}

/// A row's `log(sum(exp(x)))`, as its greatest value plus a rest.
pub struct Exponentials {
    pub greatest: f64,
    pub rest: f64,
    /// The error that the sum of the two may have, before it is rounded.
    pub error: f64,
}

impl Exponentials {
    /// The `Err` is the whole of `logsumexp`, for a row whose greatest value is not finite or not known.
    pub fn of(cells: &[Cell], dtype: DType) -> Result<Exponentials, Cell> {
        let top = of("maximum", dtype).over(cells);
        let (greatest, _) = top.ball().ok_or(if matches!(top, Between(..)) { Unknown } else { top })?;
        let finite = cells.iter().filter(|cell| !matches!(cell, Float(f64::NEG_INFINITY)));
        let balls = finite.map(|cell| cell.ball()).collect::<Option<Vec<_>>>().ok_or(Unknown)?;
        let radius = balls.iter().map(|ball| ball.1).fold(0.0, f64::max);
        if radius > 1.0 {
            return Err(Unknown);
        }
        let rest = accurate_sum(balls.iter().map(|ball| (ball.0 - greatest).exp())).ln();
        // Each addition may rescale by an exponential, and the mean of `greatest - x` is below `log(n)`.
        let rounding =
            3.0 * sum_error(cells.len(), dtype) + (4.0 + 2.0 * rest.abs()) * Format::of(dtype).epsilon();
        Ok(Exponentials { greatest, rest, error: radius + rounding })
    }
}
