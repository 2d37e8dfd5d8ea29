//! Prints the texts in the order of their prompts, although they are generated at the same time.

use std::fs::File;
use std::io::{self, Write};
use std::mem;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use tokenizers::{
    DecodeStream, DecoderWrapper, ModelWrapper, NormalizerWrapper, PostProcessorWrapper,
    PreTokenizerWrapper, Tokenizer,
};

type Decoder<'a> = DecodeStream<
    'a,
    ModelWrapper,
    NormalizerWrapper,
    PreTokenizerWrapper,
    PostProcessorWrapper,
    DecoderWrapper,
>;

struct Text<'a> {
    decoder: Decoder<'a>,
    unprinted: String,
    /// The bytes of the logits, once the text has ended.
    logits: Option<Vec<u8>>,
}

/// The first text that has not ended is printed as it grows, and the later ones are held back.
pub(crate) struct Output<'a> {
    texts: Vec<Text<'a>>,
    /// How many texts have been printed in full.
    printed: usize,
    logits_file: Option<File>,
    /// How many tokens have been added to all the texts together.
    pub(crate) token_count: usize,
    pub(crate) first_token_time: Option<Instant>,
}

impl<'a> Output<'a> {
    pub(crate) fn new(tokenizer: &'a Tokenizer, prompts: &[String], logits: Option<File>) -> Self {
        let texts = prompts.iter().enumerate().map(|(index, prompt)| Text {
            decoder: tokenizer.decode_stream(false),
            unprinted: if index == 0 { prompt.clone() } else { format!("---\n{prompt}") },
            logits: None,
        });
        Self {
            texts: texts.collect(),
            printed: 0,
            logits_file: logits,
            token_count: 0,
            first_token_time: None,
        }
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.printed == self.texts.len()
    }

    pub(crate) fn add_token(&mut self, index: usize, token: u32) -> Result<()> {
        let text = &mut self.texts[index];
        let piece = text.decoder.step(token).map_err(|error| anyhow!("tokenizer.json: {error}"))?;
        text.unprinted.extend(piece);
        self.token_count += 1;
        self.first_token_time.get_or_insert_with(Instant::now);
        self.print()
    }

    pub(crate) fn end_text(&mut self, index: usize, logits: Vec<u8>) -> Result<()> {
        self.texts[index].unprinted.push('\n');
        self.texts[index].logits = Some(logits);
        self.print()
    }

    fn print(&mut self) -> Result<()> {
        let mut out = io::stdout();
        while let Some(text) = self.texts.get_mut(self.printed) {
            out.write_all(mem::take(&mut text.unprinted).as_bytes())?;
            let Some(logits) = text.logits.take() else { break };
            if let Some(file) = &mut self.logits_file {
                file.write_all(&logits).context("cannot write the logits")?;
            }
            self.printed += 1;
        }
        Ok(out.flush()?)
    }
}
