//! Reads a cubin, which is a 64-bit, little-endian ELF file. Any input is safe: a damaged file
//! gives `None` or fewer results.

use object::elf::{EM_CUDA, FileHeader64, SHT_SYMTAB, STB_GLOBAL};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, ReadRef};

use crate::arch::Arch;

type Header = FileHeader64<LE>;

/// The bytes of an ELF file.
#[derive(Clone, Copy)]
pub struct Elf<'a>(pub &'a [u8]);

/// A symbol that is visible to the other inputs of a link.
#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    /// The mangled name.
    pub name: &'a str,
    /// Whether this input defines the symbol. Otherwise another input must define it.
    pub is_defined: bool,
}

/// The bits of a symbol's `st_other` in which a cubin stores a variable's memory space.
const MEMORY_SPACE_MASK: u8 = 0xe0;
const SHARED_MEMORY: u8 = 0x40;

impl<'a> Elf<'a> {
    /// Returns whether the file is a cubin rather than a host object.
    pub(super) fn is_cubin(self) -> bool {
        self.header().is_some_and(|header| header.e_machine(LE) == EM_CUDA)
    }

    /// Returns the architecture that a cubin was compiled for.
    pub fn arch(self) -> Option<Arch> {
        let header = self.header()?;
        let flags = header.e_flags(LE).0.to_le_bytes();
        // The ABI version decides which byte of the flags holds the 90 of `sm_90`.
        let number = match header.e_ident.abi_version {
            7 => flags[0],
            8 => flags[1],
            _ => return None,
        };
        Some(Arch::new(number / 10, number % 10))
    }

    /// Returns the length that the header implies. The tables of segments and sections come last in
    /// a file, so this is where they end.
    pub(super) fn declared_len(self) -> Option<usize> {
        let header = self.header()?;
        let table_end = |start: u64, count: u16, entry_size: u16| {
            start.checked_add(u64::from(count) * u64::from(entry_size))
        };
        let segments = table_end(header.e_phoff(LE), header.e_phnum(LE), header.e_phentsize(LE))?;
        let sections = table_end(header.e_shoff(LE), header.e_shnum(LE), header.e_shentsize(LE))?;
        segments.max(sections).try_into().ok()
    }

    /// Returns the global symbols, except weak symbols and variables in shared memory. Returns
    /// `None` if the symbol table cannot be read.
    pub fn symbols(self) -> Option<Vec<Symbol<'a>>> {
        let table = self.section_table()?.symbols(LE, self.0, SHT_SYMTAB).ok()?;
        let mut symbols = Vec::new();
        for symbol in table.iter() {
            let is_shared = symbol.st_other().0 & MEMORY_SPACE_MASK == SHARED_MEMORY;
            if symbol.st_bind() == STB_GLOBAL && !is_shared {
                let name = str::from_utf8(table.symbol_name(LE, symbol).ok()?).ok()?;
                symbols.push(Symbol { name, is_defined: !symbol.is_undefined(LE) });
            }
        }
        Some(symbols)
    }

    /// Returns the name and the contents of each section that can be read.
    pub(super) fn sections(self) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        let table = self.section_table().unwrap_or_default();
        table.iter().filter_map(move |section| {
            let name = str::from_utf8(table.section_name(LE, section).ok()?).ok()?;
            Some((name, section.data(LE, self.0).ok()?))
        })
    }

    /// Returns the header without validating it, which is left to the driver and the linker.
    fn header(self) -> Option<&'a Header> {
        self.0.read_at(0).ok()
    }

    fn section_table(self) -> Option<SectionTable<'a, Header>> {
        self.header()?.sections(LE, self.0).ok()
    }
}
