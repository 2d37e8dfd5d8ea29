//! Tests of reading allocation logs. They need no driver.

use std::io::{self, Read};

use cuda_mem::{AllocationLog, ErrorKind};

const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream\n";
const ROWS: &str = "\
1,10:00:00.000001,allocate,0x7f00a000,1234567,0
1,10:00:00.000002,allocate,0x7f00b000,300,0x55d0
2,10:00:00.000003,allocate failure,(nil),99999999999,0
2,10:00:00.000004,free,0x7f00a000,1234567,55d0
1,10:00:00.000005,allocate,0x7f00a000,1500,0x0
";

/// Asserts that `text` reads as the operations of `ROWS`.
#[track_caller]
fn assert_reads(text: impl AsRef<[u8]>) -> AllocationLog {
    let log = AllocationLog::read(text.as_ref()).unwrap();
    let operations = log.operations().iter();
    assert_eq!(
        Vec::from_iter(operations.clone().map(|it| it.size)),
        [1_234_567, 300, 1_234_567, 1500]
    );
    assert_eq!(Vec::from_iter(operations.clone().map(|it| it.slot)), [0, 1, 0, 0]);
    assert_eq!(Vec::from_iter(operations.clone().map(|it| it.stream)), [0, 1, 1, 0]);
    assert_eq!(Vec::from_iter(operations.map(|it| it.is_free)), [false, false, true, false]);
    assert_eq!(log.peak_live_bytes(), 1_234_867);
    assert_eq!(log.slots(), 2);
    assert_eq!(log.streams(), 2);
    assert_eq!(log.failures(), 1);
    log
}

/// Asserts that reading `source` fails with a message that contains all of `words`.
#[track_caller]
fn assert_invalid(source: impl Read, words: &[&str]) {
    let error = AllocationLog::read(source).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

/// Returns the log with another delimiter, after applying `change` to the cells of each line.
fn with_cells(delimiter: &str, change: impl Fn(&mut Vec<String>)) -> String {
    let line = |line: &str| {
        let mut cells = Vec::from_iter(line.split(',').map(String::from));
        change(&mut cells);
        cells.join(delimiter) + "\n"
    };
    HEADER.lines().chain(ROWS.lines()).map(line).collect()
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let plain = [HEADER, ROWS].concat();
    let quote =
        |cells: &mut Vec<String>| cells.iter_mut().for_each(|cell| *cell = format!("\"{cell}\""));
    let variants = [
        plain.clone(),
        plain.trim_end().into(),
        format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        plain.replace('\n', "\r"),
        plain.replace('\n', "\n\n,,,,,\n  \n"),
        plain.to_uppercase(),
        format!("sep=;\n{}", plain.replace(',', ";").replace('.', ",")),
        plain.replace("\n2,10:00:00.000004", &format!("\n{HEADER}2,10:00:00.000004")),
        with_cells("\t", |_| {}),
        with_cells(" , ", quote),
        with_cells(";", quote),
        with_cells(",", |cells| cells.reverse()),
        with_cells(",", |cells| cells.extend(["\"a, \"\"b\"\"\"".into(), String::new()])),
        with_cells(",", |cells| cells.insert(0, String::new())),
        plain.replace("1234567", "\"1,234,567\"").replace("1500", "1500.00"),
        plain.replace(',', ";").replace("1234567", "1.234.567,0").replace("1500", "1\u{a0}500"),
    ];
    for text in variants {
        println!("{text}");
        assert_eq!(assert_reads(&text).title(), None);
    }
    assert_reads(Vec::from_iter(
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes),
    ));
}

#[test]
fn rows_above_the_header_are_a_title_and_count_as_lines() {
    let log = assert_reads(
        [b"\r\n\"Caf\xe9, run 3\",,,\r\nsecond\r\n", HEADER.as_bytes(), ROWS.as_bytes()].concat(),
    );
    assert_eq!(log.title(), Some("Caf\u{fffd}, run 3"));
    assert_eq!(Vec::from_iter(log.operations().iter().map(|it| it.line)), [5, 6, 8, 9]);
}

#[test]
fn a_bad_row_is_named_with_its_line_and_cause() {
    for (row, cause) in [
        ("1,t,alloc,0x10,8,0", "the action \"alloc\" is not `allocate`"),
        ("1,t,allocate,xyz,8,0", "the pointer \"xyz\" is not a hexadecimal"),
        ("1,t,allocate,0x10000000000000000,8,0", "at most 64 bits"),
        ("1,t,allocate,0x10,-8,0", "the size \"-8\" is not a whole number"),
        ("1,t,allocate,0x10,8.5,0", "not a whole number"),
        ("1,t,allocate,0x10,\"1,23\",0", "not a whole number"),
        ("1,t,allocate,0x10,,0", "the size \"\""),
        ("1,t,allocate,0x10,1.07E+09,0", "rounded by a spreadsheet"),
        ("1,t,allocate,0x10,8,5.50E+11", "the stream \"5.50E+11\" has been rounded"),
        ("1,t,allocate,0x10,8", "5 cells, and the header has 6"),
        ("1,t,allocate,0x10,1,024,0", "7 cells"),
        ("1,\"t,allocate,0x10,8,0", "2 cells"),
        ("1,t,free,0x10,8,0", "0x10 is freed, but is not live"),
        ("1,t,free,0x7f00b000,8,0", "line 3 allocated 300"),
        ("1,t,free,0x7f00b000,0,0", "line 3 allocated 300"),
        ("1,t,allocate,0x7f00b000,8,0", "still live from line 3"),
        ("1,t,allocate,0x10,18446744073709551615,0", "more bytes are live"),
        ("1,t,\x1b[2J,0x10,8,0", "\\u{1b}"),
    ] {
        assert_invalid(format!("{HEADER}{ROWS}{row}\n{ROWS}").as_bytes(), &["line 7: ", cause]);
    }
    let ambiguous = "Action;Pointer;Size;Stream\nallocate;10;4.000;0";
    assert_invalid(ambiguous.as_bytes(), &["line 2: ", "decimals or thousands"]);
}

#[test]
fn a_log_needs_a_header_but_no_rows() {
    assert_invalid(ROWS.as_bytes(), &["line 1: ", "no header"]);
    assert_invalid([ROWS, HEADER].concat().as_bytes(), &["line 1: ", "no header"]);
    for text in ["", "Thread,Time,Action,Pointer,Bytes,Stream\n", "\u{fd}7zXZ\0\0"] {
        assert_invalid(text.as_bytes(), &["no header", "Size"]);
    }
    assert_eq!(AllocationLog::read(HEADER.as_bytes()).unwrap().operations(), []);
}

#[test]
fn a_log_that_rmm_wrote_reads_with_its_empty_blocks_and_its_failure() {
    // RMM 26.10's logging adaptor wrote this.
    let text = "Thread,Time,Action,Pointer,Size,Stream
23919,18:10:07.313776,allocate,0x5556d6bc4c00,1000,0
23919,18:10:07.313811,allocate,0x5556d6bc5300,4096,0x55d0e1a0
23919,18:10:07.313814,allocate,(nil),0,0x55d0e1a0
23919,18:10:07.313945,allocate failure,(nil),1125899906842624,0
23919,18:10:07.313963,free,0x5556d6bc4c00,1000,0x55d0e1a0
23919,18:10:07.313967,free,(nil),0,0x55d0e1a0
23919,18:10:07.313970,free,0x5556d6bc5300,4096,0x55d0e1a0
";
    let log = AllocationLog::read(text.as_bytes()).unwrap();
    let sizes = Vec::from_iter(log.operations().iter().map(|it| it.size));
    assert_eq!(sizes, [1000, 4096, 0, 1000, 0, 4096]);
    assert_eq!(log.peak_live_bytes(), 5096);
    assert_eq!(log.slots(), 2);
    assert_eq!(log.streams(), 2);
    assert_eq!(log.failures(), 1);
}

#[test]
fn a_line_may_have_64_kib_and_an_endless_one_is_an_error() {
    // Returns the log with its last line padded to `len` bytes by empty cells.
    let padded = |len: usize| {
        let last = ROWS.lines().last().unwrap();
        let padding = ",".repeat(len - last.len());
        format!("{HEADER}{}{padding}\n", ROWS.trim_end())
    };
    assert_reads(padded(64 << 10));
    assert_invalid(padded((64 << 10) + 1).as_bytes(), &["line 6: ", "64 KiB"]);
    assert_invalid(HEADER.as_bytes().chain(io::repeat(b'x')), &["line 2: ", "64 KiB"]);
}

proptest::proptest! {
    #[test]
    fn a_damaged_log_reads_or_fails_without_a_panic(edits: Vec<(usize, u8)>) {
        let mut text = [HEADER, ROWS].concat().into_bytes();
        // Half of the edits write a character that means something to the parser.
        let syntax = b"\",;.0x \r\n";
        for (index, byte) in edits.into_iter().take(4) {
            let index = index % text.len();
            text[index] = if byte < 128 { syntax[usize::from(byte) % syntax.len()] } else { byte };
        }
        match AllocationLog::read(&text[..]) {
            Ok(log) => {
                let mut blocks = log.operations().iter().filter(|it| it.size > 0);
                assert!(blocks.all(|it| (it.slot as usize) < log.slots()));
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidArgument),
        }
    }
}
