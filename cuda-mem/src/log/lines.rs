//! A text's lines, however it is encoded and they are ended.

use std::io::{self, BufRead, BufReader, Read};
use std::mem;

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use super::bad_line;
use crate::Result;

/// Keeps a file that is no log from being read into memory whole.
pub(super) const LONGEST: usize = 64 << 10;

pub(super) struct Lines<R> {
    source: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    /// The current line, without its end.
    pub(super) text: Vec<u8>,
    /// Its number, from 1.
    pub(super) number: u32,
    /// Whether it ended in a CR, to which a LF may belong.
    follows_return: bool,
}

impl<R: Read> Lines<R> {
    pub(super) fn new(source: R) -> Self {
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        Self {
            source: BufReader::with_capacity(LONGEST, decoded),
            text: vec![],
            number: 0,
            follows_return: false,
        }
    }

    /// Moves to the next line, and says whether there is one.
    pub(super) fn advance(&mut self) -> Result<bool> {
        self.text.clear();
        self.number = self
            .number
            .checked_add(1)
            .ok_or_else(|| bad_line(u32::MAX, "the log has too many lines"))?;
        loop {
            let bytes = match self.source.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok([]) => return Ok(!self.text.is_empty()),
                bytes => bytes?,
            };
            if mem::take(&mut self.follows_return) && bytes[0] == b'\n' {
                self.source.consume(1);
                continue;
            }
            let end = bytes.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let len = end.unwrap_or(bytes.len());
            self.text.extend_from_slice(&bytes[..len]);
            if self.text.len() > LONGEST {
                return Err(bad_line(self.number, "it is longer than 64 KiB"));
            }
            self.follows_return = bytes.get(len) == Some(&b'\r');
            self.source.consume(len + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}
