//! Means, norms and spreads of one row, which are right wherever the result is in range.
//!
//! A row of extreme values is scaled by a power of two first, which rounds nothing that matters.

use gpu_fuse_core::DType;

use super::cell::Cell::{self, Float, Int, Unknown};
use super::cell::spoiled;
use super::folds::{self, accurate_sum, sum_error};
use super::functions::{Meaning, on_floats};
use crate::floats::{Format, two_to};

/// Rows whose greatest magnitude is within this many binades of 1 are taken as they are.
const ORDINARY: i32 = 40;

/// Up to this length, `layer_norm` takes a row or a column in two passes.
const LONGEST_IN_TWO_PASSES: usize = 1024;

/// Float arithmetic on cells.
pub struct Arithmetic {
    dtype: DType,
    meanings: [Meaning; 5],
}

/// `cell` times 2 to the power `exponent`, not rounded to its dtype.
fn scaled(cell: Cell, exponent: i32) -> Cell {
    let scale = |x: f64| x * two_to(exponent / 2) * two_to(exponent - exponent / 2);
    match cell {
        Float(x) => Float(scale(x)),
        _ => cell.ends().map_or(cell, |(low, high)| Cell::between(scale(low), scale(high))),
    }
}

/// The exponent of the greatest finite magnitude among `row` and `least`, or 0 if that is ordinary.
fn extreme_exponent(row: &[Cell], least: f64) -> i32 {
    let ends = row.iter().filter_map(|cell| cell.ends()).flat_map(<[f64; 2]>::from);
    let greatest = ends.chain([least]).map(f64::abs).filter(|x| x.is_finite()).fold(0.0, f64::max);
    Some(greatest.log2().floor()).filter(|e| e.is_finite() && e.abs() > ORDINARY.into()).unwrap_or(0.0) as i32
}

/// The distances of a row's elements from their mean, how well each element is known, and the sum of their squares.
struct Spread {
    deviations: Vec<f64>,
    radii: Vec<f64>,
    squares: f64,
}

impl Spread {
    /// The `Err` is every result of a row that holds something other than finite numbers.
    fn of(row: &[Cell]) -> Result<Spread, Cell> {
        let Some(balls) = row.iter().map(|cell| cell.ball()).collect::<Option<Vec<_>>>() else {
            let infinite = row.iter().any(|cell| matches!(cell, Float(value) if !value.is_finite()));
            return Err(spoiled(row).unwrap_or(if infinite { Float(f64::NAN) } else { Unknown }));
        };
        let (mut deviations, radii): (Vec<f64>, Vec<f64>) = balls.into_iter().unzip();
        // The second round takes away what the rounding of the first mean left.
        for _ in 0..2 {
            let mean = accurate_sum(deviations.iter().copied()) / row.len() as f64;
            deviations.iter_mut().for_each(|x| *x -= mean);
        }
        Ok(Spread { squares: accurate_sum(deviations.iter().map(|x| x * x)), deviations, radii })
    }
}

fn sum_of_squares(row: &[Cell]) -> f64 {
    row.iter().filter_map(|cell| cell.ball()).map(|(x, _)| x * x).sum()
}

impl Arithmetic {
    const NAMES: [&str; 5] = ["+", "*", "/", "sqrt", "rsqrt"];

    pub fn new(dtype: DType) -> Arithmetic {
        Arithmetic { dtype, meanings: Arithmetic::NAMES.map(|name| on_floats(name, dtype).unwrap()) }
    }

    fn apply(&self, name: &str, operands: &[Cell]) -> Cell {
        self.meanings[Arithmetic::NAMES.iter().position(|own| *own == name).unwrap()](operands)
    }

    fn scaled_row(&self, row: &[Cell], exponent: i32) -> Vec<Cell> {
        row.iter().map(|&cell| scaled(cell, -exponent).cast(self.dtype)).collect()
    }

    /// A result that was computed on a scaled row. The device's own scaling may cost it a rounding.
    fn unscaled(&self, cell: Cell, exponent: i32) -> Cell {
        if exponent == 0 {
            return cell;
        }
        scaled(cell.loosened(1.0, self.dtype), exponent).cast(self.dtype).loosened(1.0, self.dtype)
    }

    fn plain_mean(&self, row: &[Cell]) -> Cell {
        self.apply("/", &[folds::of("+", self.dtype).over(row), Int(row.len() as i128).cast(self.dtype)])
    }

    pub fn mean(&self, row: &[Cell]) -> Cell {
        match (self.plain_mean(row), extreme_exponent(row, 0.0)) {
            (Unknown, exponent) => self.unscaled(self.plain_mean(&self.scaled_row(row, exponent)), exponent),
            (mean, _) => mean,
        }
    }

    fn squares(&self, row: &[Cell]) -> Vec<Cell> {
        let magnitude = |cell: Cell| match cell.ends() {
            Some((low, high)) if low < 0.0 && high > 0.0 => Cell::between(0.0, high.max(-low)),
            _ => cell,
        };
        row.iter().map(|&cell| self.apply("*", &[magnitude(cell); 2])).collect()
    }

    pub fn norm(&self, row: &[Cell]) -> Cell {
        let exponent = extreme_exponent(row, 0.0);
        let sum = folds::of("+", self.dtype).over(&self.squares(&self.scaled_row(row, exponent)));
        self.unscaled(self.apply("sqrt", &[sum]), exponent)
    }

    /// What the subnormal values of a row that is scaled by `exponent` may lose on the way to their mean.
    fn subnormal_error(&self, len: usize, exponent: i32) -> f64 {
        let format = Format::of(self.dtype);
        let additions = 2.0 * sum_error(len, self.dtype) / format.epsilon();
        scaled(Float(format.ulp(0.0) * (additions + 2.0)), -exponent).ball().map_or(0.0, |ball| ball.0)
    }

    /// The variance, or its square root.
    ///
    /// An updating algorithm errs by the sum's error times `sqrt(squares × Σx²)` (Chan, Golub and LeVeque).
    /// The textbook formula, which errs by that times `Σx²`, does not pass.
    pub fn variance(&self, row: &[Cell], ddof: i128, root: bool) -> Cell {
        let (exponent, format, len) = (extreme_exponent(row, 0.0), Format::of(self.dtype), row.len());
        let row = self.scaled_row(row, exponent);
        let squares = match Spread::of(&row) {
            _ if len == 0 => Float(0.0),
            Err(cell) => cell,
            Ok(Spread { radii, squares, .. }) => {
                let moved = radii.iter().map(|radius| radius * radius).sum::<f64>().sqrt()
                    + self.subnormal_error(len, exponent) * (len as f64).sqrt();
                let rounding = sum_error(len, self.dtype) + 2.0 * format.epsilon();
                let slack = moved + rounding * sum_of_squares(&row).sqrt();
                let error = 2.0 * squares.sqrt() * slack + slack * slack;
                Cell::between((squares - error).max(0.0), squares + error).cast(self.dtype)
            }
        };
        let variance = self.apply("/", &[squares, Int((len as i128 - ddof).max(0)).cast(self.dtype)]);
        if root {
            self.unscaled(self.apply("sqrt", &[variance]), exponent)
        } else {
            self.unscaled(variance, 2 * exponent)
        }
    }

    /// `layer_norm` if `centred`, and otherwise `rms_norm`.
    pub fn normalised(&self, row: &[Cell], eps: Cell, centred: bool) -> Vec<Cell> {
        let format = Format::of(self.dtype);
        let exponent = extreme_exponent(row, eps.ball().map_or(0.0, |(eps, _)| eps.abs().sqrt()));
        let row = self.scaled_row(row, exponent);
        let (values, mean_square) = match centred.then(|| Spread::of(&row)) {
            None => (row.clone(), self.plain_mean(&self.squares(&row))),
            Some(Err(cell)) => return vec![cell; row.len()],
            Some(Ok(spread)) => self.centred(&row, &spread, exponent),
        };
        let eps = match (eps, scaled(eps, -2 * exponent).cast(self.dtype)) {
            (Float(given), Float(0.0)) if given > 0.0 => Float(format.ulp(0.0)),
            (_, eps) => eps,
        };
        let scale = self.apply("rsqrt", &[self.apply("+", &[mean_square, eps])]);
        // An element far below the greatest of an extreme row may underflow when it is scaled.
        let lost = if exponent == 0 { 0.0 } else { format.ulp(0.0) * two_to(70) };
        let result = |value: &Cell| match self.apply("*", &[*value, scale]) {
            result if lost == 0.0 => result,
            result => result
                .loosened(2.0, self.dtype)
                .ends()
                .map_or(result, |(low, high)| Cell::between(low - lost, high + lost).cast(self.dtype)),
        };
        values.iter().map(result).collect()
    }

    /// The distances from the mean, and the mean of their squares, by two passes with a correction. The
    /// error of the first mean counts only to second order, so a large mean does not cancel the spread.
    fn centred(&self, row: &[Cell], spread: &Spread, exponent: i32) -> (Vec<Cell>, Cell) {
        let (count, epsilon) = (row.len() as f64, Format::of(self.dtype).epsilon());
        let rounding = sum_error(row.len(), self.dtype) + 2.0 * epsilon;
        let subnormal = self.subnormal_error(row.len(), exponent);
        let radius = spread.radii.iter().fold(0.0, |most: f64, &radius| most.max(radius)) + subnormal;
        let deviation = (spread.squares / count).sqrt();
        let reach = deviation + radius + rounding * (sum_of_squares(row) / count).sqrt() + subnormal * count;
        // A long row may be taken in one pass, as offsets from its first element, whose rounding then counts.
        let radius = radius
            + if row.len() > LONGEST_IN_TWO_PASSES { rounding * spread.deviations[0].abs() } else { 0.0 };
        let error = 2.0 * deviation * radius + radius * radius + 3.0 * rounding * reach * reach;
        let centred =
            |x: &f64| Cell::near(*x, 2.0 * radius + rounding * reach + epsilon * x.abs(), self.dtype);
        let variance = Cell::between((deviation * deviation - error).max(0.0), deviation * deviation + error);
        (spread.deviations.iter().map(centred).collect(), variance.cast(self.dtype))
    }
}
