//! A model's weights on a device.

use anyhow::{Context, Result, ensure};
use gpu_fuse::{Array, DType, Device, fuse};

use crate::checkpoint::Checkpoint;
use crate::config::Config;

pub struct Weights {
    pub embedding: Array,
    pub layers: Vec<Layer>,
    pub norm: Array,
    pub head: Array,
}

/// Each matrix has a row for each of its outputs.
pub struct Layer {
    pub attention_norm: Array,
    /// The matrices of the queries, the keys and the values, end to end.
    pub qkv: Array,
    pub out: Array,
    pub mlp_norm: Array,
    pub gate: Array,
    pub up: Array,
    pub down: Array,
}

impl Weights {
    pub fn load(checkpoint: &Checkpoint, config: &Config, device: &Device, dtype: DType) -> Result<Weights> {
        let mut tensors = checkpoint.tensors(device)?;
        Weights::new(config, |name, shape| {
            let tensor = tensors.remove(name).with_context(|| format!("the model has no {name}"))?;
            ensure!(
                tensor.shape() == shape,
                "{name} has shape {:?}, but config.json says {shape:?}",
                tensor.shape()
            );
            Ok(if tensor.dtype() == dtype { tensor } else { fuse! { tensor as dtype }? })
        })
    }

    pub fn random(config: &Config, device: &Device, dtype: DType) -> Result<Weights> {
        let mut seed = device.upload_shaped(&[0u64], &[])?;
        Weights::new(config, |_, shape| Ok(fuse! { seed += 1; (0.02 * normal(seed, shape)) as dtype }?))
    }

    /// `get` gives the tensor with a name and a shape.
    fn new(config: &Config, mut get: impl FnMut(&str, &[usize]) -> Result<Array>) -> Result<Weights> {
        let (hidden, inner, vocabulary) = (config.hidden_size, config.intermediate_size, config.vocab_size);
        let [queries, keys] =
            [config.num_attention_heads, config.groups()].map(|heads| heads * config.width());
        let layer = |number| {
            let mut get = |name, shape: &[usize]| get(&format!("model.layers.{number}.{name}.weight"), shape);
            let q = get("self_attn.q_proj", &[queries, hidden])?;
            let k = get("self_attn.k_proj", &[keys, hidden])?;
            let v = get("self_attn.v_proj", &[keys, hidden])?;
            Ok(Layer {
                attention_norm: get("input_layernorm", &[hidden])?,
                qkv: fuse! { concatenate([q, k, v]) }?,
                out: get("self_attn.o_proj", &[hidden, queries])?,
                mlp_norm: get("post_attention_layernorm", &[hidden])?,
                gate: get("mlp.gate_proj", &[inner, hidden])?,
                up: get("mlp.up_proj", &[inner, hidden])?,
                down: get("mlp.down_proj", &[hidden, inner])?,
            })
        };
        let layers = (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?;
        let embedding = get("model.embed_tokens.weight", &[vocabulary, hidden])?;
        let head = match config.tie_word_embeddings {
            true => embedding.clone(),
            false => get("lm_head.weight", &[vocabulary, hidden])?,
        };
        Ok(Weights { embedding, layers, norm: get("model.norm.weight", &[hidden])?, head })
    }
}
