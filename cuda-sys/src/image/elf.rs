//! Reads a cubin, which is a 64-bit, little-endian ELF file. Any input is safe: a damaged file
//! gives `None` or fewer results.

use std::collections::HashMap;

use object::elf::{EM_CUDA, FileHeader64, SHT_SYMTAB, STB_GLOBAL, STB_WEAK, STT_FUNC};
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
    /// Whether several inputs may define the symbol, as they do for an inline function.
    pub is_weak: bool,
    /// Whether the symbol is a function or a kernel.
    pub is_function: bool,
    /// The symbol's `st_other`, in which a cubin marks a kernel and a variable's memory space.
    pub flags: u8,
    /// The size in bytes, or 0 if it is unknown.
    pub size: u64,
    /// A function's return and parameter types in the assembler's encoding, such as `#ii`.
    pub prototype: Option<&'a str>,
}

/// The bit of a symbol's `st_other` that marks a function as a kernel.
const KERNEL: u8 = 0x10;

impl Symbol<'_> {
    /// Whether the symbol is a kernel.
    pub fn is_kernel(&self) -> bool {
        self.is_function && self.flags & KERNEL != 0
    }
}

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

    /// Returns the global and weak symbols, or `None` if the symbol table cannot be read.
    pub fn symbols(self) -> Option<Vec<Symbol<'a>>> {
        let table = self.section_table()?.symbols(LE, self.0, SHT_SYMTAB).ok()?;
        let string_at = |offset| str::from_utf8(table.strings().get(offset).ok()?).ok();
        let prototypes = self.prototype_offsets();
        let mut symbols = Vec::new();
        for (index, symbol) in (0..).zip(table.iter()) {
            if [STB_GLOBAL, STB_WEAK].contains(&symbol.st_bind()) {
                symbols.push(Symbol {
                    name: string_at(symbol.st_name(LE))?,
                    is_defined: !symbol.is_undefined(LE),
                    is_weak: symbol.st_bind() == STB_WEAK,
                    is_function: symbol.st_type() == STT_FUNC,
                    flags: symbol.st_other().0,
                    size: symbol.st_size(LE),
                    prototype: prototypes.get(&index).and_then(|&offset| string_at(offset)),
                });
            }
        }
        Some(symbols)
    }

    /// Maps the index of each function's symbol to the offset of its prototype in the string table.
    fn prototype_offsets(self) -> HashMap<u32, u32> {
        let section = self.sections().find(|(name, _)| *name == ".nv.prototype");
        let (words, _) = section.unwrap_or_default().1.as_chunks();
        let (pairs, _) = words.as_chunks();
        pairs.iter().map(|pair| pair.map(u32::from_le_bytes).into()).collect()
    }

    /// Returns the symbols of the kernels that the file defines, whatever their linkage.
    pub fn kernels(self) -> Vec<&'a str> {
        let sections = self.section_table().unwrap_or_default();
        let table = sections.symbols(LE, self.0, SHT_SYMTAB).unwrap_or_default();
        table
            .iter()
            .filter(|symbol| symbol.st_other().0 & KERNEL != 0 && !symbol.is_undefined(LE))
            .filter_map(|symbol| str::from_utf8(table.symbol_name(LE, symbol).ok()?).ok())
            .collect()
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
