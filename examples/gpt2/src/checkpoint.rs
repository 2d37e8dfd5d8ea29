//! Reading a Hugging Face folder.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cuda_core::{Buffer, Stream};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use serde_json::{Map, Value, json};

#[derive(Deserialize)]
pub(crate) struct Config {
    pub(crate) vocab_size: usize,
    pub(crate) n_positions: usize,
    pub(crate) n_embd: usize,
    pub(crate) n_layer: usize,
    pub(crate) n_head: usize,
    pub(crate) n_inner: Option<usize>,
    pub(crate) layer_norm_epsilon: f32,
    pub(crate) eos_token_id: Option<u32>,
    pub(crate) tie_word_embeddings: Option<bool>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

pub(crate) fn read(folder: &Path, name: &str) -> Result<Vec<u8>> {
    let path = folder.join(name);
    fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
}

impl Config {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let config: Self = serde_json::from_slice(&read(folder, "config.json")?)
            .context("config.json is not that of a GPT-2")?;
        for (name, usual) in [
            ("model_type", json!("gpt2")),
            ("activation_function", json!("gelu_new")),
            ("scale_attn_weights", json!(true)),
            ("scale_attn_by_inverse_layer_idx", json!(false)),
        ] {
            let value = config.rest.get(name).unwrap_or(&usual);
            ensure!(
                *value == usual,
                "config.json has {name} {value}, and only {usual} is supported"
            );
        }
        let Self { n_embd, n_head, vocab_size, .. } = config;
        let inner = config.inner();
        ensure!(
            n_head > 0 && (2..8).any(|power| n_head.checked_mul(1 << power) == Some(n_embd)),
            "config.json's n_embd over n_head must be a power of two from 4 to 128"
        );
        ensure!(inner.is_multiple_of(4), "config.json's n_inner must be a multiple of 4");
        // The kernels index with 32 bits, and keep a row of weights in a warp's registers.
        ensure!(
            (1..1 << 24).contains(&vocab_size) && (1..1 << 15).contains(&inner) && n_embd < 1 << 15,
            "config.json's vocab_size, n_embd or n_inner is out of range"
        );
        Ok(config)
    }

    pub(crate) fn inner(&self) -> usize {
        self.n_inner.unwrap_or(self.n_embd.saturating_mul(4))
    }
}

pub(crate) struct Weights<'a>(SafeTensors<'a>);

impl<'a> Weights<'a> {
    pub(crate) fn new(file: &'a [u8]) -> Result<Self> {
        SafeTensors::deserialize(file).map(Self).context("model.safetensors is damaged")
    }

    /// Fails unless the tensor has that shape, which the kernels rely on.
    pub(crate) fn upload(
        &self,
        stream: &Stream,
        name: &str,
        shape: &[usize],
    ) -> Result<Buffer<f32>> {
        let tensor = self.0.tensor(name).or_else(|_| self.0.tensor(&format!("transformer.{name}")));
        let tensor = tensor.ok().with_context(|| format!("model.safetensors has no {name}"))?;
        let (dtype, found) = (tensor.dtype(), tensor.shape());
        ensure!(
            (dtype, found) == (Dtype::F32, shape),
            "model.safetensors has {name} as {dtype} {found:?}, and not F32 {shape:?}"
        );
        Ok(Buffer::from_bytes(stream, tensor.data())?)
    }
}
