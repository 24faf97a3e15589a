//! Generates text from a Llama-style model. `model.rs` has the model, and README.md says how to run it.

mod checkpoint;
mod config;
mod model;
mod sampling;
mod weights;

use std::io::Write;
use std::time::Instant;

use anyhow::{Error, Result, ensure};
use clap::Parser;
use gpu_fuse::{DType, Device};
use tokenizers::{DecodeOptions, EncodeOptions};

use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::model::Decoder;
use crate::sampling::Sampling;
use crate::weights::Weights;

/// Continues each prompt with a Llama-style model, on the GPU if there is one. FUSE_DEVICE=cpu chooses the CPU.
#[derive(Parser)]
struct Options {
    /// The texts to continue, as one batch
    #[arg(default_value = "The capital of France is")]
    prompts: Vec<String>,
    /// A model on the Hugging Face hub, or a folder with its files
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// The most tokens to add to each prompt
    #[arg(long, short = 'n', default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..))]
    tokens: u32,
    /// The dtype of the weights and the cache: bf16, f16 or f32
    #[arg(long, default_value = "bf16")]
    dtype: DType,
    /// Prints the new tokens' numbers in place of their text
    #[arg(long)]
    ids: bool,
    #[command(flatten)]
    sampling: Sampling,
    /// Times a model of this shape with random weights
    #[arg(long, value_name = "LAYERS,HIDDEN,HEADS,GROUPS,INTERMEDIATE,VOCABULARY", conflicts_with_all = ["model", "prompts"])]
    random: Option<Config>,
    /// With --random, the number of sequences
    #[arg(long, default_value_t = 1, requires = "random", value_parser = clap::value_parser!(u32).range(1..))]
    batch: u32,
    /// With --random, the tokens that are in the cache when the timing starts
    #[arg(long, default_value_t = 1024, requires = "random")]
    context: u32,
}

fn main() -> Result<()> {
    let (options, device) = (Options::parse(), Device::auto()?);
    ensure!(matches!(options.dtype, DType::BF16 | DType::F16 | DType::F32), "--dtype is bf16, f16 or f32");
    match &options.random {
        Some(config) => time(&options, config, &device),
        None => generate(&options, &device),
    }
}

fn generate(options: &Options, device: &Device) -> Result<()> {
    let checkpoint = Checkpoint::open(&options.model)?;
    let (config, tokenizer) = (checkpoint.config()?, checkpoint.tokenizer()?);
    let weights = Weights::load(&checkpoint, &config, device, options.dtype)?;
    let mut prompts = Vec::new();
    for text in &options.prompts {
        let encoded =
            tokenizer.encode(text.as_str(), &EncodeOptions::default()).wait().map_err(Error::from_boxed)?;
        ensure!(!encoded[0].ids().is_empty(), "a prompt is empty");
        prompts.push(encoded[0].ids().to_vec());
    }

    let (start, most) = (Instant::now(), options.tokens as usize);
    let capacity = prompts.iter().map(Vec::len).max().unwrap_or(0) + most;
    let mut decoder = Decoder::new(&config, &weights, options.sampling, &prompts, capacity)?;
    // Capturing also takes the first step.
    let (step, ()) = device.capture(|| decoder.step())?;
    device.synchronize()?;
    let (first_step, kernels, start) = (start.elapsed(), device.stats().kernels, Instant::now());

    let mut replies = vec![Vec::new(); prompts.len()];
    let is_done =
        |reply: &Vec<u32>| reply.len() == most || reply.last().is_some_and(|&last| config.ends_text(last));
    for position in 1.. {
        let column = decoder.tokens.index(1, position as isize)?.to_vec::<u32>()?;
        for ((reply, prompt), token) in replies.iter_mut().zip(&prompts).zip(column) {
            if position >= prompt.len() && !is_done(reply) {
                reply.push(token);
            }
        }
        if replies.iter().all(is_done) {
            break;
        }
        step.launch()?;
    }
    let (later_steps, stats) = (start.elapsed(), device.stats());

    for (prompt, reply) in prompts.iter().zip(&replies) {
        let text = match options.ids {
            true => format!("{reply:?}"),
            false => tokenizer
                .decode(&[&prompt[..], reply].concat(), &DecodeOptions::default())
                .map_err(Error::from_boxed)?,
        };
        writeln!(std::io::stdout(), "{text}")?;
    }
    eprintln!(
        "{device:?}: the first step took {first_step:.2?}. The other {} took {later_steps:.2?}, and needed {} new kernels.",
        stats.replays - 1,
        stats.kernels - kernels
    );
    Ok(())
}

fn time(options: &Options, config: &Config, device: &Device) -> Result<()> {
    let weights = Weights::random(config, device, options.dtype)?;
    let (prompts, steps) = (vec![vec![0]; options.batch as usize], options.tokens);
    let capacity = options.context as usize + steps as usize + 2;
    let mut decoder = Decoder::new(config, &weights, options.sampling, &prompts, capacity)?;
    decoder.position.upload_from(&[i64::from(options.context)])?;
    let (step, ()) = device.capture(|| decoder.step())?;
    device.synchronize()?;
    let start = Instant::now();
    (0..steps).try_for_each(|_| step.launch())?;
    device.synchronize()?;
    println!("{device:?}: {} µs a token", (start.elapsed() / steps).as_micros());
    Ok(())
}
