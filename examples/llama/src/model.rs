//! One step of a Llama: each sequence of a batch goes from one token to the next.
//!
//! All that changes between steps is on the device, the position included. So one captured graph serves every token.

use gpu_fuse::{Array, DType, Result, define, fuse};

use crate::config::Config;
use crate::sampling::Sampling;
use crate::weights::{Layer, Weights};

define! {
    fn linear(x, weight) {
        matmul(x, transpose(weight))
    }

    /// Rotary position embedding: turns each feature of a head's low half with its fellow in the high half.
    fn rope(x, cos, sin) {
        let half = size(cos);
        let (low, high) = (x[..., ..half], x[..., half..]);
        concatenate([low * cos - high * sin, high * cos + low * sin], axis = -1)
    }

    fn attention(q, keys, values) {
        let scores = matmul(q, transpose(keys, axes = [0, 1, 3, 2])) / sqrt(shape(q)[-1]);
        matmul(softmax(scores), values)
    }
}

/// The keys and values of one layer, each of shape `[batch, groups, capacity, width]`.
struct Cache {
    keys: Array,
    values: Array,
}

pub struct Decoder<'a> {
    config: &'a Config,
    weights: &'a Weights,
    sampling: Sampling,
    /// The dtype of the weights, and of whatever they multiply.
    dtype: DType,
    /// `[batch, capacity]`: each prompt, then what has been chosen to follow it.
    pub tokens: Array,
    prompt_lengths: Array,
    /// The position of the token that the next step reads.
    pub position: Array,
    /// `[capacity, width / 2]`: each position's rotation.
    cos: Array,
    sin: Array,
    caches: Vec<Cache>,
}

impl<'a> Decoder<'a> {
    /// A decoder at the start of `prompts`, with room for `capacity` tokens in each sequence.
    pub fn new(
        config: &'a Config,
        weights: &'a Weights,
        sampling: Sampling,
        prompts: &[Vec<u32>],
        capacity: usize,
    ) -> Result<Decoder<'a>> {
        let (device, dtype) = (weights.embedding.device(), weights.embedding.dtype());
        let padded = prompts
            .iter()
            .flat_map(|prompt| prompt.iter().copied().chain(std::iter::repeat(0)).take(capacity));
        let frequencies = device.upload(&config.frequencies())?;
        let (cos, sin) = fuse! {
            let angles = arange(capacity)[.., None] * frequencies;
            (cos(angles) as f32, sin(angles) as f32)
        }?;
        let zeros = || device.zeros(dtype, &[prompts.len(), config.groups(), capacity, config.width()]);
        Ok(Decoder {
            config,
            weights,
            sampling,
            dtype,
            tokens: device.upload_shaped(&Vec::from_iter(padded), &[prompts.len(), capacity])?,
            prompt_lengths: device
                .upload(&Vec::from_iter(prompts.iter().map(|prompt| prompt.len() as i64)))?,
            position: device.zeros(DType::I64, &[])?,
            cos,
            sin,
            caches: weights
                .layers
                .iter()
                .map(|_| Ok(Cache { keys: zeros()?, values: zeros()? }))
                .collect::<Result<_>>()?,
        })
    }

    /// Reads the token at `position` and chooses the next, unless the prompt has one there.
    pub fn step(&mut self) -> Result<()> {
        let (weights, eps) = (self.weights, self.config.rms_norm_eps);
        let (mut x, cos, sin) = fuse! {
            let token = self.tokens[.., self.position];
            (weights.embedding[token] as f32, self.cos[self.position], self.sin[self.position])
        }?;
        for (number, layer) in weights.layers.iter().enumerate() {
            self.attend(number, layer, &mut x, &cos, &sin)?;
            self.feed_forward(layer, &mut x)?;
        }
        let logits = fuse! { linear((rms_norm(x, eps = eps) * weights.norm) as self.dtype, weights.head) }?;
        let chosen = self.sampling.choose(&logits, &self.position)?;
        fuse! {
            self.position += 1;
            let given = self.tokens[.., self.position];
            self.tokens[.., self.position] = if self.position < self.prompt_lengths { given } else { chosen as u32 };
        }
    }

    fn attend(
        &mut self,
        number: usize,
        layer: &Layer,
        x: &mut Array,
        cos: &Array,
        sin: &Array,
    ) -> Result<()> {
        let (cache, eps, heads) =
            (&mut self.caches[number], self.config.rms_norm_eps, self.config.num_attention_heads);
        let q = fuse! {
            let [batch, groups, _, width] = shape(cache.keys);
            let h = (rms_norm(x, eps = eps) * layer.attention_norm) as self.dtype;
            let qkv = reshape(linear(h, layer.qkv), [batch, -1, width]);
            cache.keys[.., .., self.position] = rope(qkv[.., heads..heads + groups], cos, sin);
            cache.values[.., .., self.position] = qkv[.., heads + groups..];
            reshape(rope(qkv[.., ..heads], cos, sin), [batch, groups, -1, width]) as self.dtype
        }?;
        let mixed = fuse! {
            let length = self.position + 1;
            attention(q, cache.keys[.., .., ..length], cache.values[.., .., ..length])
        }?;
        fuse! { x += linear(reshape(mixed, [shape(x)[0], -1]), layer.out); }
    }

    fn feed_forward(&self, layer: &Layer, x: &mut Array) -> Result<()> {
        let inner = fuse! {
            let h = (rms_norm(x, eps = self.config.rms_norm_eps) * layer.mlp_norm) as self.dtype;
            silu(linear(h, layer.gate)) * linear(h, layer.up)
        }?;
        fuse! { x += linear(inner, layer.down); }
    }
}
