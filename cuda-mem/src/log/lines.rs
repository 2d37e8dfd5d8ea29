//! Splitting a log into lines. It may be UTF-8 or UTF-16, and its lines may end in LF, CR or CR LF.

use std::io::{self, BufRead, BufReader, Read};
use std::mem;

use cuda_driver::ext::base::invalid;
use cuda_sys::{Error, Result};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

/// Keeps a file that is not a log from being read into memory whole.
pub(super) const MAX_LINE_LEN: usize = 64 << 10;

/// Returns the error for a line that cannot be read.
pub(super) fn line_error(line: u32, cause: &str) -> Error {
    invalid(format!("line {line}: {cause}"))
}

pub(super) struct Lines<R> {
    source: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    /// The current line, without its line ending.
    pub(super) text: Vec<u8>,
    /// The number of the current line, counted from 1.
    pub(super) number: u32,
    /// Whether the current line ended in a CR, so that a following LF is part of the same ending.
    ended_in_cr: bool,
}

impl<R: Read> Lines<R> {
    pub(super) fn new(source: R) -> Self {
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        Self {
            source: BufReader::with_capacity(MAX_LINE_LEN, decoded),
            text: Vec::new(),
            number: 0,
            ended_in_cr: false,
        }
    }

    /// Moves to the next line. Returns false at the end of the log.
    pub(super) fn advance(&mut self) -> Result<bool> {
        if self.number == u32::MAX {
            return Err(line_error(self.number, "the log has too many lines"));
        }
        self.number += 1;
        self.text.clear();
        loop {
            let bytes = match self.source.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok([]) => return Ok(!self.text.is_empty()),
                bytes => bytes?,
            };
            if mem::take(&mut self.ended_in_cr) && bytes[0] == b'\n' {
                self.source.consume(1);
                continue;
            }
            let ending = bytes.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let len = ending.unwrap_or(bytes.len());
            self.text.extend_from_slice(&bytes[..len]);
            if self.text.len() > MAX_LINE_LEN {
                return Err(line_error(self.number, "the line is longer than 64 KiB"));
            }
            if ending.is_some() {
                self.ended_in_cr = bytes[len] == b'\r';
                self.source.consume(len + 1);
                return Ok(true);
            }
            self.source.consume(len);
        }
    }
}
