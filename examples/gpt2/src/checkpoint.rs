//! Reads a model's configuration and weights from a Hugging Face folder.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cuda_core::{Buffer, Stream};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// The sizes of an attention head that the kernels support.
const HEAD_SIZES: [usize; 6] = [4, 8, 16, 32, 64, 128];

// The kernels index with 32 bits, and keep a row of weights in a warp's registers.
const MAX_VOCABULARY: usize = (1 << 24) - 1;
const MAX_ROW_LENGTH: usize = (1 << 15) - 1;

/// The contents of `config.json`. The fields have Hugging Face's names.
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
    other_fields: Map<String, Value>,
}

pub(crate) fn read(folder: &Path, name: &str) -> Result<Vec<u8>> {
    let path = folder.join(name);
    fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
}

impl Config {
    /// Fails if the kernels cannot run such a model.
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let config: Self = serde_json::from_slice(&read(folder, "config.json")?)
            .context("config.json is not the configuration of a GPT-2")?;
        for (name, supported) in [
            ("model_type", json!("gpt2")),
            ("activation_function", json!("gelu_new")),
            ("scale_attn_weights", json!(true)),
            ("scale_attn_by_inverse_layer_idx", json!(false)),
        ] {
            let value = config.other_fields.get(name).unwrap_or(&supported);
            ensure!(
                *value == supported,
                "config.json has {name} {value}, but only {supported} is supported"
            );
        }
        let Self { n_embd, n_head, vocab_size, .. } = config;
        let inner = config.inner_width();
        ensure!(
            n_head > 0 && HEAD_SIZES.iter().any(|&size| n_head.checked_mul(size) == Some(n_embd)),
            "config.json's n_embd divided by n_head must be a power of two from 4 to 128"
        );
        ensure!(inner.is_multiple_of(4), "config.json's n_inner must be a multiple of 4");
        ensure!(
            (1..=MAX_VOCABULARY).contains(&vocab_size)
                && (1..=MAX_ROW_LENGTH).contains(&inner)
                && n_embd <= MAX_ROW_LENGTH,
            "config.json's vocab_size, n_embd or n_inner is out of range"
        );
        Ok(config)
    }

    /// The width of the hidden layer in each feed-forward network.
    pub(crate) fn inner_width(&self) -> usize {
        self.n_inner.unwrap_or(self.n_embd.saturating_mul(4))
    }
}

/// The tensors of `model.safetensors`, borrowed from the bytes of that file.
pub(crate) struct Weights<'a>(SafeTensors<'a>);

impl<'a> Weights<'a> {
    pub(crate) fn new(file: &'a [u8]) -> Result<Self> {
        SafeTensors::deserialize(file).map(Self).context("model.safetensors is damaged")
    }

    /// Copies the tensor `name` to the device. Fails unless it has `f32` elements and this `shape`,
    /// because the kernels rely on both.
    pub(crate) fn upload(
        &self,
        stream: &Stream,
        name: &str,
        shape: &[usize],
    ) -> Result<Buffer<f32>> {
        // Some checkpoints put a prefix on the names.
        let tensor = self.0.tensor(name).or_else(|_| self.0.tensor(&format!("transformer.{name}")));
        let tensor = tensor.ok().with_context(|| format!("model.safetensors has no {name}"))?;
        let dtype = tensor.dtype();
        let found = tensor.shape();
        ensure!(
            dtype == Dtype::F32 && found == shape,
            "model.safetensors has {name} as {dtype} {found:?}, but F32 {shape:?} is expected"
        );
        Ok(Buffer::from_bytes(stream, tensor.data())?)
    }
}
