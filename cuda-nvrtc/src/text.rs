//! Turns the bytes of a source or a header into text that NVRTC reads correctly.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memchr_iter;

/// Returns `bytes` without a byte order mark, converted to UTF-8 if the mark says UTF-16, and with
/// line ends that NVRTC knows. Bytes that are not valid UTF-8 stay as they are.
pub(crate) fn decode(bytes: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(bytes.len());
    let mut decoder =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    decoder.read_to_end(&mut text).expect("reading from a slice cannot fail");
    if has_cr_line_ends(&text) {
        for position in Vec::from_iter(lone_crs(&text)) {
            text[position] = b'\n';
        }
    }
    text
}

/// Returns whether at least half of the lines of `text` end with a lone CR.
///
/// NVRTC does not end a line there, so the first `//` comment would swallow the rest of such a
/// text. In any other text, a lone CR is a stray byte that may be part of a comment.
pub(crate) fn has_cr_line_ends(text: &[u8]) -> bool {
    let count = lone_crs(text).count();
    count > 0 && count >= memchr_iter(b'\n', text).count()
}

/// Returns the position of each CR that is not part of a line end such as CR LF or CR CR LF.
fn lone_crs(text: &[u8]) -> impl Iterator<Item = usize> {
    let mut next_in_line_end = None;
    memchr_iter(b'\r', text).rev().filter(move |&position| {
        let next = position + 1;
        let is_in_line_end = text.get(next) == Some(&b'\n') || next_in_line_end == Some(next);
        next_in_line_end = is_in_line_end.then_some(position);
        !is_in_line_end
    })
}
