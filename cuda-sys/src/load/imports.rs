//! Finds the pointers through which a loaded library calls the functions of other libraries.

use std::ffi::{CStr, c_char, c_void};
use std::slice;
use std::sync::atomic::AtomicPtr;

use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Sym, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD};

use super::{Loaded, describe};

// These are the tags of the dynamic section, from `elf.h`.
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_JMPREL: usize = 23;

/// `Elf64_Rela` of `elf.h`.
#[repr(C)]
struct Relocation {
    offset: usize,
    /// The upper half is the index of the symbol.
    info: usize,
    _addend: isize,
}

/// The entry for the function `import` in the global offset table of `library`, which defines the
/// function `export`. Returns `None` if there is no such entry, or if the entry is read-only.
pub(super) fn slot(
    library: &Loaded,
    export: &CStr,
    import: &CStr,
) -> Option<&'static AtomicPtr<c_void>> {
    let start = describe(library.symbol(export))?.dli_fbase.cast::<u8>();
    // SAFETY: a loaded library starts with its ELF header, and its table of segments is mapped with
    // that header. A `Loaded` is never unloaded.
    let segments: &[Elf64_Phdr] = unsafe {
        let header = &*start.cast::<Elf64_Ehdr>();
        slice::from_raw_parts(start.add(header.e_phoff as usize).cast(), header.e_phnum.into())
    };
    let segment = |type_| {
        let found = segments.iter().find(|segment| segment.p_type == type_)?;
        Some(found.p_vaddr as usize..(found.p_vaddr + found.p_memsz) as usize)
    };
    // Only then is each address in the file an offset from `start`.
    segment(PT_LOAD).filter(|first| first.start == 0)?;

    let dynamic = segment(PT_DYNAMIC)?;
    // SAFETY: the dynamic segment is mapped, and consists of pairs of a tag and a value.
    let entries: &[[usize; 2]] =
        unsafe { slice::from_raw_parts(start.add(dynamic.start).cast(), dynamic.len() / 16) };
    let value = |tag| entries.iter().find(|entry| entry[0] == tag).map(|entry| entry[1]);
    // Some loaders turn these offsets into addresses, and others leave them.
    let table = |tag| {
        let value = value(tag)?;
        Some(start.wrapping_add(value.checked_sub(start.addr()).unwrap_or(value)))
    };
    let (symbols, names) = (table(DT_SYMTAB)?.cast::<Elf64_Sym>(), table(DT_STRTAB)?);
    let count = value(DT_PLTRELSZ)? / size_of::<Relocation>();
    // SAFETY: the loader uses these same tables and indices to resolve the library's imports.
    let relocation = unsafe {
        let relocations = slice::from_raw_parts(table(DT_JMPREL)?.cast::<Relocation>(), count);
        relocations.iter().find(|relocation| {
            let name = (*symbols.add(relocation.info >> 32)).st_name as usize;
            CStr::from_ptr(names.add(name).cast::<c_char>()) == import
        })
    }?;

    if segment(PT_GNU_RELRO).is_some_and(|read_only| read_only.contains(&relocation.offset)) {
        return None;
    }
    // SAFETY: the entry is an aligned, writable pointer. The loader also replaces such entries with
    // single stores while other threads run.
    Some(unsafe { AtomicPtr::from_ptr(start.add(relocation.offset).cast()) })
}
