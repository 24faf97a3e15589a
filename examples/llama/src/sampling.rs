//! Chooses each sequence's next token from its logits, on the device.

use clap::Args;
use gpu_fuse::{Array, Result, define, fuse};

#[derive(Args, Clone, Copy)]
pub struct Sampling {
    /// Flattens the odds; 0 always takes the likeliest token
    #[arg(long, default_value_t = 0.0, value_parser = not_negative)]
    pub temperature: f32,
    /// Draws from only this many of the likeliest tokens
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    pub top_k: u32,
    /// And of those, from the fewest that have this share of the odds
    #[arg(long, default_value_t = 0.9, value_parser = not_negative)]
    pub top_p: f32,
    /// The same seed gives the same text
    #[arg(long, default_value_t = 0)]
    pub seed: u32,
}

fn not_negative(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|number| *number >= 0.0).ok_or("give a number from 0 up")
}

define! {
    /// A position in each row, drawn in proportion to the row's `odds`.
    fn draw(odds, seed) {
        let running = cumsum(odds, axis = -1);
        let total = max(running, axis = -1, keepdims = true);
        argmax(running > total * uniform(seed, shape(total)), axis = -1, keepdims = true)
    }
}

impl Sampling {
    /// A token for each row of `logits`. Each `position` has its own random numbers.
    pub fn choose(&self, logits: &Array, position: &Array) -> Result<Array> {
        if self.temperature == 0.0 {
            return fuse! { argmax(logits, axis = -1) };
        }
        fuse! {
            let (best, tokens) = topk(logits, minimum(self.top_k, shape(logits)[-1]));
            let odds = softmax(best / self.temperature);
            let is_kept = cumsum(odds, axis = -1, exclusive = true) <= self.top_p;
            let drawn = draw(if is_kept { odds } else { 0.0 }, (self.seed << 31) + position);
            take_along_axis(tokens, drawn)[.., 0]
        }
    }
}
