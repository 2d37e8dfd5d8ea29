//! Finding a log's header and delimiter, and reading the rows below it.

use std::io::Read;

use csv_core::{ReadRecordResult, ReaderBuilder};
use cuda_driver::ext::base::invalid;
use cuda_sys::Result;

use super::cells::{self, Action};
use super::lines::{Lines, MAX_LINE_LEN, line_error};

/// The columns that are read. A log can have them in any order, and among any others.
const COLUMNS: [&str; 4] = ["Action", "Pointer", "Size", "Stream"];
const DELIMITERS: &[u8] = b",;\t|";
/// An error message quotes at most this many characters of a cell.
const MAX_QUOTED_CHARS: usize = 40;

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) line: u32,
    pub(super) action: Action,
    pub(super) address: u64,
    pub(super) size: usize,
    pub(super) stream: u64,
}

pub(super) struct Table<R> {
    lines: Lines<R>,
    /// The cells of the current line.
    record: Record,
    /// The position of each of `COLUMNS`.
    columns: [usize; 4],
    /// The number of columns in the header.
    width: usize,
}

impl<R: Read> Table<R> {
    /// Reads up to and including the header. Also returns the first line of text above the header.
    pub(super) fn open(source: R) -> Result<(Self, Option<String>)> {
        let no_header = || format!("there is no header with the columns {}", COLUMNS.join(", "));
        let mut lines = Lines::new(source);
        let mut title = None;
        // The delimiter is not known yet, so each line is split by all of them.
        let mut records = Vec::from_iter(DELIMITERS.iter().copied().map(Record::new));
        while lines.advance()? {
            for index in 0..records.len() {
                records[index].split(&lines.text);
                if let Some(columns) = records[index].as_header() {
                    let record = records.swap_remove(index);
                    return Ok((Self { lines, columns, width: record.width(), record }, title));
                }
            }
            // Skipping a row as if it were a title would lose it silently.
            if records.iter().any(Record::looks_like_a_row) {
                return Err(line_error(lines.number, &format!("{} above this row", no_header())));
            }
            title = title.or_else(|| as_title(&lines.text));
        }
        Err(invalid(no_header()))
    }

    /// Returns the next row, or `None` at the end of the log.
    pub(super) fn next_row(&mut self) -> Result<Option<Row>> {
        while self.lines.advance()? {
            self.record.split(&self.lines.text);
            let cause = match self.parse_row() {
                Ok(row) => return Ok(Some(row)),
                Err(cause) => cause,
            };
            let is_blank = self.record.width() == 0;
            // Logs that have been concatenated have a header each.
            let is_header = self.record.as_header() == Some(self.columns);
            if !is_blank && !is_header {
                return Err(line_error(self.lines.number, &cause));
            }
        }
        Ok(None)
    }

    fn parse_row(&self) -> Result<Row, String> {
        let Self { record, columns, width, .. } = self;
        if record.len < *width || record.width() > *width {
            return Err(format!(
                "the row has {} cells, and the header has {width}",
                record.width()
            ));
        }
        let [action, pointer, size, stream] = columns.map(|column| record.cell(column));
        Ok(Row {
            line: self.lines.number,
            action: cells::action(action).map_err(cell_error("action", action))?,
            address: cells::hexadecimal(pointer).map_err(cell_error("pointer", pointer))?,
            size: cells::size(size, record.delimiter).map_err(cell_error("size", size))?,
            stream: cells::hexadecimal(stream).map_err(cell_error("stream", stream))?,
        })
    }
}

/// Returns a function that makes a whole message out of the cause of an error in `cell`.
fn cell_error(column: &str, cell: &[u8]) -> impl FnOnce(&str) -> String {
    move |cause| {
        let cell = String::from_iter(String::from_utf8_lossy(cell).chars().take(MAX_QUOTED_CHARS));
        format!("the {column} {cell:?} {cause}")
    }
}

/// Returns the text of a line above the header, unless it is blank or is Excel's `sep=` line.
fn as_title(line: &[u8]) -> Option<String> {
    let line = String::from_utf8_lossy(line);
    let text = line.trim_matches(|c: char| c.is_whitespace() || "\",;|".contains(c));
    (!text.is_empty() && !text.starts_with("sep=")).then(|| text.into())
}

/// The cells of one line. No cell of a log spans lines, so a stray quote affects only its own line.
struct Record {
    delimiter: u8,
    parser: csv_core::Reader,
    /// The contents of the cells, one after another.
    text: Vec<u8>,
    /// The end of each cell in `text`.
    ends: Vec<usize>,
    /// The number of cells.
    len: usize,
}

impl Record {
    fn new(delimiter: u8) -> Self {
        Self {
            delimiter,
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            text: vec![0; MAX_LINE_LEN + 1],
            ends: vec![0; MAX_LINE_LEN + 2],
            len: 0,
        }
    }

    /// Replaces the cells with those of `line`.
    fn split(&mut self, line: &[u8]) {
        self.parser.reset();
        let (result, _, written, cells) =
            self.parser.read_record(line, &mut self.text, &mut self.ends);
        self.len = cells;
        if result == ReadRecordResult::InputEmpty {
            // Empty input tells the parser that the last cell has ended.
            let (_, _, _, more_cells) =
                self.parser.read_record(&[], &mut self.text[written..], &mut self.ends[cells..]);
            self.len += more_cells;
        }
    }

    fn cell(&self, index: usize) -> &[u8] {
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        cells::trim(&self.text[start..self.ends[index]])
    }

    fn cells(&self) -> impl DoubleEndedIterator<Item = &[u8]> + ExactSizeIterator {
        (0..self.len).map(|index| self.cell(index))
    }

    /// Returns the number of cells, not counting empty ones at the end.
    fn width(&self) -> usize {
        self.cells().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    /// Returns the position of each of `COLUMNS`, if this line names them all.
    fn as_header(&self) -> Option<[usize; 4]> {
        let [action, pointer, size, stream] = COLUMNS
            .map(|name| self.cells().position(|cell| cell.eq_ignore_ascii_case(name.as_bytes())));
        Some([action?, pointer?, size?, stream?])
    }

    fn looks_like_a_row(&self) -> bool {
        self.width() >= COLUMNS.len() && self.cells().any(|cell| cells::action(cell).is_ok())
    }
}
