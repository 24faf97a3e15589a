//! The sizes of a model, as its `config.json` has them.

use std::f64::consts::TAU;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
pub struct Config {
    pub model_type: String,
    pub num_hidden_layers: usize,
    pub hidden_size: usize,
    pub num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    pub intermediate_size: usize,
    pub vocab_size: usize,
    pub rms_norm_eps: f64,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
    rope_theta: Option<f64>,
    #[serde(alias = "rope_scaling")]
    rope_parameters: Option<Rope>,
    eos_token_id: Option<Ids>,
}

#[derive(Clone, Debug, Deserialize)]
struct Rope {
    rope_theta: Option<f64>,
    #[serde(flatten)]
    scaling: Scaling,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(tag = "rope_type", rename_all = "lowercase")]
enum Scaling {
    Default,
    Llama3 { factor: f64, low_freq_factor: f64, high_freq_factor: f64, original_max_position_embeddings: f64 },
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
enum Ids {
    One(u32),
    Several(Vec<u32>),
}

impl Config {
    /// Reads `config.json`, and refuses a model that would give wrong text here.
    pub fn parse(json: &str) -> Result<Config> {
        let config: Config = serde_json::from_str(json)?;
        ensure!(config.model_type == "llama", "the model is a `{}`, not a `llama`", config.model_type);
        ensure!(
            !config.attention_bias && !config.mlp_bias,
            "the model's layers have biases, which Llama's lack"
        );
        ensure!(
            config.groups() > 0
                && config.num_attention_heads > 0
                && config.num_attention_heads.is_multiple_of(config.groups()),
            "the heads do not form equal groups"
        );
        ensure!(
            config.width() > 0 && config.width().is_multiple_of(2),
            "a head's width is not a positive even number"
        );
        Ok(config)
    }

    /// How many heads of keys and values there are. Each serves a group of the queries' heads.
    pub fn groups(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    /// The number of features in a head.
    pub fn width(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    pub fn ends_text(&self, token: u32) -> bool {
        match &self.eos_token_id {
            Some(Ids::One(end)) => token == *end,
            Some(Ids::Several(ends)) => ends.contains(&token),
            None => false,
        }
    }

    /// The angle by which each pair of a head's features turns from one position to the next.
    pub fn frequencies(&self) -> Vec<f64> {
        let rope = self.rope_parameters.as_ref();
        let theta = rope.and_then(|rope| rope.rope_theta).or(self.rope_theta).unwrap_or(10_000.0);
        let scale = |frequency: f64| match rope.map_or(Scaling::Default, |rope| rope.scaling) {
            Scaling::Default => frequency,
            // The pairs that turn only a few times in the original context are slowed, to reach further.
            Scaling::Llama3 {
                factor,
                low_freq_factor: low,
                high_freq_factor: high,
                original_max_position_embeddings,
            } => {
                let turns = original_max_position_embeddings * frequency / TAU;
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            }
        };
        let pairs = self.width() / 2;
        (0..pairs).map(|pair| scale(theta.powf(-(pair as f64) / pairs as f64))).collect()
    }
}

/// The shape for `--random`.
impl FromStr for Config {
    type Err = anyhow::Error;

    fn from_str(shape: &str) -> Result<Config> {
        let sizes = shape.split(',').map(str::parse).collect::<Result<Vec<usize>, _>>()?;
        let [layers, hidden, heads, groups, intermediate, vocabulary] = sizes[..] else {
            bail!("give six numbers, as in 16,2048,32,8,8192,128256");
        };
        let json = serde_json::json!({
            "model_type": "llama",
            "num_hidden_layers": layers,
            "hidden_size": hidden,
            "num_attention_heads": heads,
            "num_key_value_heads": groups,
            "intermediate_size": intermediate,
            "vocab_size": vocabulary,
            "rms_norm_eps": 1e-5,
            "tie_word_embeddings": true,
        });
        Config::parse(&json.to_string())
    }
}
