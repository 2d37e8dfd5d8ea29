//! A prompt and the tokens that have been added to it.

use anyhow::{Result, ensure};

use crate::batch::{MAX_PAGES, Row};
use crate::checkpoint::Config;

pub(crate) struct Sequence {
    /// The prompt's place on the command line.
    pub(crate) index: usize,
    /// The tokens that the host knows. While decoding, the device is one token ahead.
    pub(crate) tokens: Vec<u32>,
    /// The most tokens that the sequence may have, counting the prompt.
    limit: usize,
    /// How many positions have been in a step.
    queued: usize,
    /// The row that the last of those positions had in its step.
    pub(crate) last_row: usize,
    pub(crate) pages: Vec<u16>,
    /// The bytes of each position's logits, if they are kept.
    pub(crate) logits: Vec<u8>,
}

impl Sequence {
    /// Fails unless the model can add `count` tokens to `prompt`.
    pub(crate) fn new(index: usize, prompt: &[u32], count: usize, config: &Config) -> Result<Self> {
        let Config { vocab_size, n_positions, .. } = *config;
        let limit = prompt.len() + count;
        ensure!(!prompt.is_empty(), "the prompt has no tokens");
        ensure!(
            prompt.iter().all(|&id| (id as usize) < vocab_size),
            "the tokenizer gives tokens that are not in the model's vocabulary"
        );
        ensure!(
            limit <= n_positions,
            "the model has {n_positions} positions, too few for {} tokens and {count} more",
            prompt.len()
        );
        let tokens = prompt.to_vec();
        Ok(Self { index, tokens, limit, queued: 0, last_row: 0, pages: vec![], logits: vec![] })
    }

    pub(crate) fn pages_needed(&self, config: &Config) -> usize {
        self.limit.div_ceil(config.page_size())
    }

    pub(crate) fn is_full(&self) -> bool {
        self.tokens.len() == self.limit
    }

    /// Whether the steps so far predict fewer tokens than the sequence may have.
    pub(crate) fn needs_step(&self) -> bool {
        self.queued + 1 < self.limit
    }

    /// How many of the known tokens have not been in a step.
    pub(crate) fn unqueued_tokens(&self) -> usize {
        self.tokens.len() - self.queued
    }

    /// The row of the last step that predicts the next token, unless the host has read that token.
    pub(crate) fn unread_row(&self) -> Option<usize> {
        (self.unqueued_tokens() == 0).then_some(self.last_row)
    }

    /// Appends the next `count` positions to the `rows` of a step.
    pub(crate) fn add_rows(&mut self, count: usize, rows: &mut Vec<Row>) {
        let mut pages = [0; MAX_PAGES];
        pages[..self.pages.len()].copy_from_slice(&self.pages);
        let cached = self.queued as u32;
        for position in self.queued..self.queued + count {
            let (token, previous_row) = match self.tokens.get(position) {
                Some(&token) => (token, -1),
                None => (0, self.last_row as i32),
            };
            rows.push(Row { token, previous_row, position: position as u32, cached, pages });
        }
        self.queued += count;
        self.last_row = rows.len() - 1;
    }
}
