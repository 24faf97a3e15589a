//! Random numbers from Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
//!
//! The key is the seed. Element `i` uses the block whose counter is `i / 4` in the first two words
//! and the distribution's number in the third, so a value depends on seed and position alone.

use std::f64::consts::TAU;

use super::selection::position_dtype;
use super::{Call, Tensor};
use crate::term::{Expr, element_count};
use crate::{DType, Result};

const MULTIPLIERS: [u32; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];

fn halves(x: Expr<'_>) -> [Expr<'_>; 2] {
    [x, x >> 32].map(|half| half.cast(DType::U32))
}

/// Each element's position, and the four words of its block.
fn blocks<'t>(call: &Call<'t>, distribution: u32) -> Result<(Expr<'t>, [Expr<'t>; 4])> {
    let shape = call.get("shape").shape()?;
    let mut key =
        halves(call.get("seed").single()?.expect("an integer", DType::is_integer)?.x.cast(DType::U64));
    let len = element_count(&shape);
    let position = call.terms.iota(len, position_dtype(len)).reshape(&shape);
    // A division has the planner take the four elements of a block together. A GPU's thread has them in one vector anyway.
    let block = if call.terms.options.few_threads { position / 4 } else { position >> 2 };
    let [low, high] = halves(block.cast(DType::U64));
    let mut words = [low, high, low.like(distribution), low.like(0)];
    for _ in 0..10 {
        let [first, second] = [0, 1].map(|k| halves(words[2 * k].cast(DType::U64) * MULTIPLIERS[k]));
        words = [second[1] ^ words[1] ^ key[0], second[0], first[1] ^ words[3] ^ key[1], first[0]];
        key = [0, 1].map(|k| key[k] + KEY_STEPS[k]);
    }
    Ok((position, words))
}

/// The two words of the half of the block that the element falls in.
fn own_pair<'t>(position: Expr<'t>, words: [Expr<'t>; 4]) -> [Expr<'t>; 2] {
    [0, 1].map(|k| (position & 2).eq(0).select(words[k], words[2 + k]))
}

fn unit_interval(word: Expr<'_>) -> Expr<'_> {
    (word >> 8).cast(DType::F32) * 2f64.powi(-24)
}

pub(crate) fn uniform<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let (position, words) = blocks(call, 0)?;
    let [even, odd] = own_pair(position, words);
    Ok(Tensor::new(unit_interval((position & 1).eq(0).select(even, odd))))
}

/// Box and Muller's transform: two neighbours are the two coordinates of one point.
pub(crate) fn normal<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let (position, words) = blocks(call, 1)?;
    let [radius, turn] = own_pair(position, words);
    let radius = (((radius.cast(DType::F32) + 0.5) * 2f64.powi(-32)).log() * -2).sqrt();
    let turns = unit_interval(turn) - 0.5 - (position & 1).eq(0).select(0.0, 0.25);
    Ok(Tensor::new(radius * cosine_of_turns(turns)))
}

/// `cos(2π × turns)`. Whole turns drop out exactly, which leaves a short series for the sine within a quarter turn.
fn cosine_of_turns(turns: Expr<'_>) -> Expr<'_> {
    let angle = (turns.like(0.25) - (turns - turns.round()).abs()) * TAU;
    let factor = |k: i32| f64::from(-1i32).powi(k) / (1..=2 * k + 1).map(f64::from).product::<f64>();
    angle
        * (0..6)
            .rev()
            .fold(angle.like(factor(6)), |series, k| series.fma(angle * angle, angle.like(factor(k))))
}
