//! `printf`, `assert` and `cudaGraphSetConditional`, which the driver supplies to kernels.

use std::ffi::{CString, c_int};
use std::io::{Write, stdout};

use super::Launch;
use super::spaces::{Spaces, load};
use super::warp::Stop;
use crate::ptx::program::Body;
use crate::ptx::{Access, Cause};

struct Caller<'a> {
    spaces: Spaces<'a>,
    lane: usize,
}

pub(super) fn call(
    body: Body,
    arguments: &[u64],
    launch: &Launch,
    spaces: Spaces,
    lane: usize,
) -> Result<u64, Stop> {
    if body == Body::SetCondition {
        let mut values = launch.conditions.as_deref().map(crate::process::lock);
        let value =
            values.as_mut().and_then(|all| all.get_mut(arguments[0].wrapping_sub(1) as usize));
        let stray = (lane, Cause::Undefined("sets a conditional that its graph does not have"));
        return value.map(|value| *value = arguments[1] as u32).map(|()| 0).ok_or(stray);
    }
    let mut caller = Caller { spaces, lane };
    if body == Body::Print {
        let (text, count) = caller.format(arguments[0], arguments[1])?;
        let _ = stdout().write_all(&text).and_then(|()| stdout().flush());
        return Ok(count);
    }
    let mut text = |at| caller.text(at).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let (condition, file, line) = (text(arguments[0])?, text(arguments[1])?, arguments[2]);
    Err((lane, Cause::Assertion(format!("`{condition}` at {file}:{line}"))))
}

impl Caller<'_> {
    fn read(&mut self, address: u64, size: usize) -> Result<u64, Stop> {
        self.spaces.reach(self.lane, address, size, Access::Read).map(|bytes| load(bytes))
    }

    fn text(&mut self, address: u64) -> Result<Vec<u8>, Stop> {
        let bytes =
            (0..).map(|index| self.read(address.wrapping_add(index), 1).map(|byte| byte as u8));
        bytes.take_while(|byte| !matches!(byte, Ok(0))).collect()
    }

    /// What `printf` prints, and how many arguments it took from the buffer at `next`.
    fn format(&mut self, format: u64, mut next: u64) -> Result<(Vec<u8>, u64), Stop> {
        let (format, mut text, mut count) = (self.text(format)?, Vec::new(), 0);
        let mut rest = &format[..];
        while let Some(start) = rest.iter().position(|&byte| byte == b'%') {
            text.extend(&rest[..start]);
            rest = &rest[start..];
            let span = |from: usize, set: &[u8]| {
                from + rest[from..].iter().take_while(|b| set.contains(b)).count()
            };
            let flags_end = span(1, b"-+ #.0123456789");
            let end = span(flags_end, b"hl");
            let (flags, length) = (&rest[..flags_end], &rest[flags_end..end]);
            let Some(&kind) = rest.get(end) else { break };

            let is_wide = length.contains(&b'l') || b"spaAeEfFgG".contains(&kind);
            let mut argument = |caller: &mut Self| {
                let size = if is_wide { 8 } else { 4 };
                let at = next.wrapping_add(size - 1) & !(size - 1);
                (next, count) = (at.wrapping_add(size), count + 1);
                caller.read(at, size as usize)
            };
            let value = match kind {
                b'%' => Value::Verbatim(b"%"),
                b's' => argument(self).and_then(|at| self.text(at)).map(Value::Text)?,
                b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' => {
                    Value::Float(f64::from_bits(argument(self)?))
                }
                b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'p' if is_wide => {
                    Value::Long(argument(self)?)
                }
                b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'c' => {
                    Value::Int(argument(self)? as c_int)
                }
                _ => Value::Verbatim(&rest[..=end]),
            };
            text.extend(value.print(flags, kind));
            rest = &rest[end + 1..];
        }
        text.extend(rest);
        Ok((text, count))
    }
}

enum Value<'a> {
    Verbatim(&'a [u8]),
    Text(Vec<u8>),
    Float(f64),
    Long(u64),
    Int(c_int),
}

impl Value<'_> {
    /// `flags` is a `%` with flags, width and precision, and `kind` a conversion for this variant.
    fn print(self, flags: &[u8], kind: u8) -> Vec<u8> {
        let length: &[u8] = if matches!(self, Self::Long(_)) && kind != b'p' { b"ll" } else { b"" };
        let c_string = |bytes| CString::new(bytes).expect("it ended at its first NUL");
        let format = c_string([flags, length, &[kind]].concat());
        let mut text = vec![0u8; 4096];
        let (to, room, format) = (text.as_mut_ptr().cast(), text.len(), format.as_ptr());
        // SAFETY: the format has one conversion, which takes the one argument, and there is `room`.
        let len = unsafe {
            match self {
                Self::Verbatim(bytes) => return bytes.to_vec(),
                Self::Text(bytes) => libc::snprintf(to, room, format, c_string(bytes).as_ptr()),
                Self::Float(value) => libc::snprintf(to, room, format, value),
                Self::Long(value) => libc::snprintf(to, room, format, value),
                Self::Int(value) => libc::snprintf(to, room, format, value),
            }
        };
        text.truncate(usize::try_from(len).unwrap_or(0).min(room - 1));
        text
    }
}
