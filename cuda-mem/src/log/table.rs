//! A log's header and rows.

use std::io::Read;

use csv_core::{ReadRecordResult, ReaderBuilder};

use super::lines::{LONGEST, Lines};
use super::{bad_line, cells};
use crate::{Result, invalid};

/// The columns that are read. They can be in any order, among any others.
const COLUMNS: [&str; 4] = ["Action", "Pointer", "Size", "Stream"];
const DELIMITERS: &[u8] = b",;\t|";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Allocate,
    Free,
    Failure,
}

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
    record: Record,
    /// Where each of `COLUMNS` is, and how many columns the header has.
    columns: [usize; 4],
    width: usize,
}

impl<R: Read> Table<R> {
    /// Reads up to the header. Also returns the first text above that.
    pub(super) fn open(source: R) -> Result<(Self, Option<String>)> {
        let (mut lines, mut title) = (Lines::new(source), None);
        let mut records = Vec::from_iter(DELIMITERS.iter().copied().map(Record::new));
        while lines.advance()? {
            records.iter_mut().for_each(|record| record.split(&lines.text));
            let header =
                records.iter().enumerate().find_map(|(at, record)| Some((at, record.as_header()?)));
            if let Some((at, columns)) = header {
                let record = records.swap_remove(at);
                return Ok((Self { lines, columns, width: record.width(), record }, title));
            }
            // Passing over a row as a title would lose it.
            if records.iter().any(Record::looks_like_a_row) {
                let cause = format!(
                    "there is no header with the columns {} above this row",
                    COLUMNS.join(", ")
                );
                return Err(bad_line(lines.number, &cause));
            }
            let text = String::from_utf8_lossy(&lines.text);
            let text = text.trim_matches(|c: char| c.is_whitespace() || "\",;|".contains(c));
            title = title
                .or_else(|| (!text.is_empty() && !text.starts_with("sep=")).then(|| text.into()));
        }
        Err(invalid(format!("there is no header with the columns {}", COLUMNS.join(", "))))
    }

    pub(super) fn next_row(&mut self) -> Result<Option<Row>> {
        while self.lines.advance()? {
            self.record.split(&self.lines.text);
            match self.row() {
                Ok(row) => return Ok(Some(row)),
                // Logs that were joined have a header each.
                Err(_)
                    if self.record.width() == 0
                        || self.record.as_header() == Some(self.columns) => {}
                Err(cause) => return Err(bad_line(self.lines.number, &cause)),
            }
        }
        Ok(None)
    }

    fn row(&self) -> Result<Row, String> {
        let Self { record, columns, width, .. } = self;
        if record.count < *width || record.width() > *width {
            return Err(format!("it has {} cells, and the header has {width}", record.width()));
        }
        let [action, pointer, size, stream] = columns.map(|at| record.cell(at));
        let blame = |column: usize, cause: &str| {
            let cell = String::from_iter(
                String::from_utf8_lossy(record.cell(columns[column])).chars().take(40),
            );
            format!("the {} {cell:?} {cause}", COLUMNS[column].to_lowercase())
        };
        Ok(Row {
            line: self.lines.number,
            action: cells::action(action).map_err(|cause| blame(0, cause))?,
            address: cells::hexadecimal(pointer).map_err(|cause| blame(1, cause))?,
            size: cells::size(size, record.delimiter).map_err(|cause| blame(2, cause))?,
            stream: cells::hexadecimal(stream).map_err(|cause| blame(3, cause))?,
        })
    }
}

/// The cells of one line. No cell of a log spans lines, so a stray quote spoils only its own.
struct Record {
    delimiter: u8,
    parser: csv_core::Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
    count: usize,
}

impl Record {
    fn new(delimiter: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(delimiter).build();
        Self { delimiter, parser, text: vec![0; LONGEST + 1], ends: vec![0; LONGEST + 2], count: 0 }
    }

    fn split(&mut self, line: &[u8]) {
        self.parser.reset();
        let (outcome, _, written, count) =
            self.parser.read_record(line, &mut self.text, &mut self.ends);
        self.count = count;
        if outcome == ReadRecordResult::InputEmpty {
            // No more input ends the last cell.
            self.count +=
                self.parser.read_record(&[], &mut self.text[written..], &mut self.ends[count..]).3;
        }
    }

    fn cell(&self, at: usize) -> &[u8] {
        let start = at.checked_sub(1).map_or(0, |before| self.ends[before]);
        cells::trim(&self.text[start..self.ends[at]])
    }

    fn cells(&self) -> impl DoubleEndedIterator<Item = &[u8]> + ExactSizeIterator {
        (0..self.count).map(|at| self.cell(at))
    }

    /// Leaves out the empty cells at the end.
    fn width(&self) -> usize {
        self.cells().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn as_header(&self) -> Option<[usize; 4]> {
        let [a, b, c, d] = COLUMNS
            .map(|name| self.cells().position(|cell| cell.eq_ignore_ascii_case(name.as_bytes())));
        Some([a?, b?, c?, d?])
    }

    fn looks_like_a_row(&self) -> bool {
        self.width() >= COLUMNS.len() && self.cells().any(|cell| cells::action(cell).is_ok())
    }
}
