//! Encodes an image with all that is known about it. This is a part of two released formats: the
//! compile cache's entries, and saved images.

use super::code::Image;
use super::names::{CppType, Field, Layout, Name, Passing};
use crate::wire::{Reader, Writer};

/// A [`Passing`] is stored as its index in this list.
const PASSINGS: [Passing; 3] = [Passing::Value, Passing::Read, Passing::Write];

/// Appends the code, the log and the names of `image`, and then its layouts if it has any.
pub fn write_image(file: &mut Writer, image: &Image) {
    file.bytes(image.as_bytes());
    file.bytes(image.log());
    file.list(image.names.iter(), write_name);
    if !image.layouts.is_empty() {
        file.list(image.layouts.iter(), write_layout);
    }
}

/// Decodes an image, which takes up the rest of `file`.
///
/// # Safety
///
/// [`write_image`] must have produced these bytes.
pub unsafe fn read_image(mut file: Reader) -> Option<Image> {
    let code = file.bytes()?;
    // The image appends a NUL.
    let mut bytes = Vec::with_capacity(code.len() + 1);
    bytes.extend_from_slice(code);
    // SAFETY: the caller guarantees that the bytes came from an `Image`.
    let mut image = unsafe { Image::from_code(bytes) }.ok()?;
    image.log = file.text()?;
    image.names = file.list(read_name)?;
    if !file.0.is_empty() {
        image.layouts = file.list(read_layout)?;
    }
    Some(image)
}

fn write_layout(file: &mut Writer, layout: &Layout) {
    file.bytes(&layout.name);
    write_type(file, &layout.cpp_type);
    file.list(layout.fields.iter(), |file, field| {
        file.bytes(&field.name);
        file.number(field.offset);
        write_type(file, &field.cpp_type);
    });
}

fn read_layout(file: &mut Reader) -> Option<Layout> {
    let read_field = |file: &mut Reader| {
        Some(Field { name: file.text()?, offset: file.number()?, cpp_type: read_type(file)? })
    };
    Some(Layout { name: file.text()?, cpp_type: read_type(file)?, fields: file.list(read_field)? })
}

fn write_name(file: &mut Writer, name: &Name) {
    file.bytes(&name.name);
    file.bytes(&name.symbol);
    // The `Option` is stored as a list of at most one element.
    file.list(name.types.iter(), |file, types| file.list(types.iter(), write_type));
}

fn read_name(file: &mut Reader) -> Option<Name> {
    Some(Name {
        name: file.text()?,
        symbol: file.text()?,
        types: file.list(|file| file.list(read_type))?.pop(),
    })
}

fn write_type(file: &mut Writer, cpp_type: &CppType) {
    let passing = PASSINGS.iter().position(|&passing| passing == cpp_type.passing);
    file.bytes(&cpp_type.name);
    file.number(passing.expect("the list has every variant") as u64);
    file.number(cpp_type.bytes);
    file.bytes(&cpp_type.element);
    file.number(cpp_type.element_bytes);
    file.number(cpp_type.is_enum.into());
}

fn read_type(file: &mut Reader) -> Option<CppType> {
    Some(CppType {
        name: file.text()?,
        passing: *PASSINGS.get(file.number()? as usize)?,
        bytes: file.number()?,
        element: file.text()?,
        element_bytes: file.number()?,
        is_enum: file.number()? != 0,
    })
}
