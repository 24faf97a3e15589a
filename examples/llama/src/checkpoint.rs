//! A model's files, from the Hugging Face hub or a folder, and the weights in them.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gpu_fuse::{Array, DType, Device};
use hf_hub::api::sync::{ApiBuilder, ApiRepo};
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use tokenizers::Tokenizer;

use crate::config::Config;

pub enum Checkpoint {
    Folder(PathBuf),
    Hub(Box<ApiRepo>),
}

/// The list of a large model's files.
#[derive(Deserialize)]
struct Index {
    weight_map: HashMap<String, String>,
}

impl Checkpoint {
    /// The folder `model` if there is one, or else the hub's model of that name.
    pub fn open(model: &str) -> Result<Checkpoint> {
        Ok(match Path::new(model).is_dir() {
            true => Checkpoint::Folder(model.into()),
            false => Checkpoint::Hub(Box::new(ApiBuilder::from_env().build()?.model(model.into()))),
        })
    }

    fn file(&self, name: &str) -> Result<PathBuf> {
        match self {
            Checkpoint::Folder(folder) => {
                let path = folder.join(name);
                path.canonicalize().with_context(|| format!("cannot find {}", path.display()))
            }
            Checkpoint::Hub(repo) => {
                repo.get(name).with_context(|| format!("cannot download {}", repo.url(name)))
            }
        }
    }

    pub fn config(&self) -> Result<Config> {
        Config::parse(&fs::read_to_string(self.file("config.json")?)?).context("cannot use config.json")
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        tokenizers::from_file(self.file("tokenizer.json")?).map_err(anyhow::Error::from_boxed)
    }

    /// Uploads every tensor, as it is stored.
    pub fn tensors(&self, device: &Device) -> Result<HashMap<String, Array>> {
        let mut tensors = HashMap::new();
        for path in self.weight_files()? {
            // SAFETY: nothing changes a model's files while it is loaded.
            let bytes = unsafe { Mmap::map(&File::open(&path)?) }?;
            let file = SafeTensors::deserialize(&bytes)
                .with_context(|| format!("cannot read {}", path.display()))?;
            for (name, tensor) in file.iter() {
                let dtype = match tensor.dtype() {
                    Dtype::BF16 => DType::BF16,
                    Dtype::F16 => DType::F16,
                    Dtype::F32 => DType::F32,
                    other => bail!("{name} is stored as {other}, but only BF16, F16 and F32 can be read"),
                };
                tensors.insert(name.to_owned(), device.upload_bytes(dtype, tensor.data(), tensor.shape())?);
            }
        }
        Ok(tensors)
    }

    fn weight_files(&self) -> Result<Vec<PathBuf>> {
        let whole = self.file("model.safetensors");
        let Some(index) = whole.is_err().then(|| self.file("model.safetensors.index.json").ok()).flatten()
        else {
            return Ok(vec![whole?]);
        };
        let index: Index = serde_json::from_slice(&fs::read(index)?)?;
        let names = BTreeSet::from_iter(index.weight_map.into_values());
        ensure!(
            names.iter().all(|name| Path::new(name).file_name() == Some(name.as_ref())),
            "the index names a file elsewhere"
        );
        names.iter().map(|name| self.file(name)).collect()
    }
}
