//! The little that is read of a cubin, which is a 64-bit, little-endian ELF file.

use crate::Arch;

/// Bytes that start as an ELF file does.
#[derive(Clone, Copy)]
pub struct Elf<'a>(pub &'a [u8]);

/// A symbol that other inputs of a link can see.
#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    /// Mangled.
    pub name: &'a str,
    /// If not, another input must define it.
    pub is_defined: bool,
}

const EM_CUDA: usize = 190;
const SHT_SYMTAB: usize = 2;
const STB_GLOBAL: u8 = 1;
/// The bits of `st_other` that give a variable's memory space, and their value for shared memory.
const SPACE: u8 = 0xe0;
const SHARED: u8 = 0x40;

/// The little-endian number of `len` bytes at `at`.
pub(super) fn number(bytes: &[u8], at: usize, len: usize) -> Option<usize> {
    Some(bytes.get(at..)?.get(..len)?.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

impl<'a> Elf<'a> {
    pub(super) fn is_for_a_gpu(self) -> bool {
        number(self.0, 18, 2) == Some(EM_CUDA)
    }

    /// What a cubin is for. It is in a byte of the flags that depends on the ABI's version.
    pub fn arch(self) -> Option<Arch> {
        let number = match self.0.get(8)? {
            7 => self.0.get(48)?,
            8 => self.0.get(49)?,
            _ => return None,
        };
        Some(Arch::new(number / 10, number % 10))
    }

    /// Where its tables of segments and sections end. They come last.
    pub(super) fn end(self) -> Option<usize> {
        let field = |at, len| number(self.0, at, len);
        let end = |start, size| field(start, 8)?.checked_add(field(size, 2)? * field(size + 2, 2)?);
        Some(end(32, 54)?.max(end(40, 58)?).max(64))
    }

    /// Its global symbols, leaving out weak ones and shared memory. None if it has no table of
    /// them.
    pub fn symbols(self) -> Option<Vec<Symbol<'a>>> {
        let table = self.headers().find(|header| number(header, 4, 4) == Some(SHT_SYMTAB))?;
        let names = self.contents(self.headers().nth(number(table, 40, 4)?)?)?;
        let global = |entry: &&[u8]| entry[4] >> 4 == STB_GLOBAL && entry[5] & SPACE != SHARED;
        let symbol = |entry| {
            let name = string(names, number(entry, 0, 4)?)?;
            Some(Symbol { name, is_defined: number(entry, 6, 2)? != 0 })
        };
        self.contents(table)?.chunks_exact(24).filter(global).map(symbol).collect()
    }

    /// The name and the contents of each section that can be read.
    pub(super) fn sections(self) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        let names = number(self.0, 62, 2).and_then(|at| self.contents(self.headers().nth(at)?));
        self.headers().filter_map(move |header| {
            Some((string(names?, number(header, 0, 4)?)?, self.contents(header)?))
        })
    }

    /// The header of each section.
    fn headers(self) -> impl Iterator<Item = &'a [u8]> {
        let table = number(self.0, 40, 8).and_then(|start| self.0.get(start..));
        table.unwrap_or_default().chunks_exact(64).take(number(self.0, 60, 2).unwrap_or(0))
    }

    fn contents(self, header: &[u8]) -> Option<&'a [u8]> {
        let (start, len) = (number(header, 24, 8)?, number(header, 32, 8)?);
        self.0.get(start..)?.get(..len)
    }
}

/// The string that starts at `at` in a string table.
fn string(table: &[u8], at: usize) -> Option<&str> {
    str::from_utf8(table.get(at..)?.split(|&byte| byte == 0).next()?).ok()
}
