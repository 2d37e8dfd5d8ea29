//! Continues a prompt with the likeliest tokens of a Hugging Face GPT-2.

mod checkpoint;
mod model;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use cuda_core::{Buffer, Device, PinnedMemory, Pool, Steps, Stream};
use model::Model;
use tokenizers::Tokenizer;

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
    /// Launch each kernel by itself, and not each token as a graph
    #[arg(long)]
    eager: bool,
    /// Write each position's logits there, as rows of f32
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
    let mut dump = options.logits.as_ref().map(create).transpose()?;
    let (device, end) = (stream.device(), prompt.len() + options.tokens as usize);
    let mut steps = (!options.eager).then(|| Steps::new(device));
    // Tokens are in pinned memory, so the host reads one while the device works on the next.
    let pinned = Pool::builder(device).upstream(PinnedMemory::new(device)).build()?;
    let mut token = Buffer::from_slice_in(stream, &prompt[..1], pinned.clone())?;

    for position in 0..end {
        let mut next = Buffer::uninit_in(stream, 1, pinned.clone())?;
        if position + 1 < end {
            let mut step = |stream: &Stream| model.step(stream, position, &token, &mut next);
            let logits = match &mut steps {
                Some(steps) => steps.run(stream, step),
                None => step(stream),
            }?;
            if let Some(file) = &mut dump {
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
        if let Some(&given) = prompt.get(position + 1) {
            next.fill(stream, given)?;
        }
        token = next;
    }
    Ok(end - prompt.len())
}

fn run(options: &Options) -> Result<()> {
    let failed = |error| anyhow!("tokenizer.json: {error}");
    let tokenizer = checkpoint::read(&options.folder, "tokenizer.json")?;
    let tokenizer = Tokenizer::from_bytes(&tokenizer).map_err(failed)?;
    let prompt = tokenizer.encode(&*options.prompt, false).map_err(failed)?.get_ids().to_vec();
    ensure!(!prompt.is_empty(), "the prompt has no tokens");

    let stream = Device::open(0)?.new_stream()?;
    let mut model = Model::load(&stream, &options.folder)?;
    let (known, most) = (model.config.vocab_size, model.config.n_positions);
    ensure!(prompt.iter().all(|&id| (id as usize) < known), "the tokenizer is another model's");
    let (given, more) = (prompt.len(), options.tokens as usize);
    ensure!(given + more <= most, "the model has {most} positions, and not {given} + {more}");
    stream.synchronize()?;

    let (mut out, mut text) = (io::stdout(), tokenizer.decode_stream(false));
    write!(out, "{}", options.prompt)?;
    let start = Instant::now();
    let count = generate(&stream, &mut model, &prompt, options, |id| {
        write!(out, "{}", text.step(id).map_err(failed)?.unwrap_or_default())?;
        Ok(out.flush()?)
    })?;
    let seconds = start.elapsed().as_secs_f64();
    writeln!(out)?;
    eprintln!("{count} tokens in {seconds:.4} s: {:.1} tokens/s", count as f64 / seconds);
    Ok(())
}

fn main() -> ExitCode {
    run(&Options::parse()).map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
