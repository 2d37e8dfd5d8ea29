//! Continues a prompt with the likeliest tokens of a Hugging Face GPT-2.

// Reading the model's files.
mod checkpoint;

// The forward pass.
mod model;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use cuda_core::{Buffer, Device, PinnedMemory, Pool, Steps, Stream};
use tokenizers::Tokenizer;

use crate::checkpoint::Config;
use crate::model::Model;

/// Continues a prompt with the likeliest tokens of a Hugging Face GPT-2.
#[derive(Parser)]
struct Options {
    /// A folder with config.json, model.safetensors and tokenizer.json
    folder: PathBuf,
    /// The text to continue
    prompt: String,
    /// The most tokens to add
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..))]
    tokens: u32,
    /// Launch each kernel separately, instead of one graph for each token
    #[arg(long)]
    eager: bool,
    /// Write each position's logits to FILE, as rows of f32
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
}

/// Calls `emit` with each new token, and returns how many there were.
fn generate(
    stream: &Stream,
    model: &mut Model,
    prompt: &[u32],
    options: &Options,
    mut emit: impl FnMut(u32) -> Result<()>,
) -> Result<usize> {
    let create = |path| File::create(path).context("cannot write the logits");
    let mut logits_file = options.logits.as_ref().map(create).transpose()?;
    let device = stream.device();
    let mut steps = (!options.eager).then(|| Steps::new(device));
    // Tokens are in pinned memory, so the host reads one while the device works on the next.
    let pinned = Pool::builder(device).upstream(PinnedMemory::new(device)).build()?;
    let mut token = Buffer::from_slice_in(stream, &prompt[..1], pinned.clone())?;

    let end = prompt.len() + options.tokens as usize;
    for position in 0..end {
        // Queue the step that predicts the next token, before waiting for the current one.
        let mut next = Buffer::uninit_in(stream, 1, pinned.clone())?;
        if position + 1 < end {
            let mut step = |stream: &Stream| model.step(stream, position, &token, &mut next);
            let logits = match &mut steps {
                Some(steps) => steps.run(stream, step)?,
                None => step(stream)?,
            };
            if let Some(file) = &mut logits_file {
                file.write_all(&logits.cast()?.to_vec(stream)?)?;
            }
        }
        if position >= prompt.len() {
            let id = token.read()?[0];
            if Some(id) == model.config.eos_token_id {
                return Ok(position - prompt.len());
            }
            emit(id)?;
        }
        // Within the prompt, the prompt's own token replaces the prediction.
        if let Some(&from_prompt) = prompt.get(position + 1) {
            next.fill(stream, from_prompt)?;
        }
        token = next;
    }
    Ok(end - prompt.len())
}

fn run(options: &Options) -> Result<()> {
    let tokenizer_error = |error| anyhow!("tokenizer.json: {error}");
    let tokenizer = checkpoint::read(&options.folder, "tokenizer.json")?;
    let tokenizer = Tokenizer::from_bytes(&tokenizer).map_err(tokenizer_error)?;
    let encoding = tokenizer.encode(&*options.prompt, false).map_err(tokenizer_error)?;
    let prompt = encoding.get_ids();
    ensure!(!prompt.is_empty(), "the prompt has no tokens");

    let stream = Device::open(0)?.new_stream()?;
    let mut model = Model::load(&stream, &options.folder)?;
    let Config { vocab_size, n_positions, .. } = model.config;
    ensure!(
        prompt.iter().all(|&id| (id as usize) < vocab_size),
        "the tokenizer gives tokens that are not in the model's vocabulary"
    );
    ensure!(
        prompt.len() + options.tokens as usize <= n_positions,
        "the model has {n_positions} positions, too few for {} tokens of prompt and {} more",
        prompt.len(),
        options.tokens
    );
    // Keep the uploads out of the time that is measured.
    stream.synchronize()?;

    let mut out = io::stdout();
    let mut decoder = tokenizer.decode_stream(false);
    write!(out, "{}", options.prompt)?;
    let start = Instant::now();
    let count = generate(&stream, &mut model, prompt, options, |id| {
        write!(out, "{}", decoder.step(id).map_err(tokenizer_error)?.unwrap_or_default())?;
        Ok(out.flush()?)
    })?;
    let seconds = start.elapsed().as_secs_f64();
    writeln!(out)?;
    eprintln!("{count} tokens in {seconds:.4} s: {:.1} tokens/s", count as f64 / seconds);
    Ok(())
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
