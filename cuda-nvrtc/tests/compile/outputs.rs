//! Tests the output formats and the target architectures.

use cuda_nvrtc::{Arch, CompileOption, ErrorKind, Format, Image, supported_archs};
use cuda_sys::ext::{Elf, parameter_counts};

use crate::support::*;

#[test]
fn each_output_has_its_format() {
    let program = uncached(CLEAR);
    let outputs = [program.to_ptx(ARCH), program.to_cubin(ARCH), program.to_lto_ir(ARCH)];
    let [text, cubin, lto_ir] = outputs.map(Result::unwrap);
    assert_eq!(
        [&text, &cubin, &lto_ir].map(Image::format),
        [Format::Ptx, Format::Cubin, Format::LtoIr]
    );
    assert!(cubin.as_bytes().starts_with(b"\x7fELF"));
    assert_eq!(cubin.as_ptx(), None);
    assert_eq!(lto_ir.as_ptx(), None);
    let text = text.as_ptx().unwrap();
    assert!(text.contains(".entry clear") && text.contains(".target sm_90"), "{text}");
}

#[test]
fn every_listed_architecture_compiles() {
    let archs = supported_archs().unwrap();
    assert!(archs.contains(&ARCH) && archs.is_sorted());
    for arch in archs {
        let image = uncached(CLEAR).to_ptx(arch).unwrap();
        assert!(image.as_ptx().unwrap().contains(&format!(".target {arch}\n")), "{arch}");
    }
}

#[test]
fn a_specific_architecture_has_its_own_instructions() {
    let program = uncached(r#"__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }"#);
    assert_eq!(program.to_cubin("sm_90a".parse().unwrap()).unwrap().format(), Format::Cubin);
    assert_fails(program.to_cubin(ARCH), ErrorKind::Compile, &["wgmma.fence"]);
}

#[test]
fn an_unknown_architecture_lists_the_known_ones() {
    for arch in [Arch::new(99, 9), Arch::new(8, 0).specific(), ARCH.family()] {
        let words = [&arch.to_string(), "sm_80, ", "sm_90a"];
        assert_fails(uncached(CLEAR).to_cubin(arch), ErrorKind::Unsupported, &words);
    }
}

#[test]
fn a_template_is_found_by_its_cpp_name() {
    let source =
        "namespace ops { template <class T, int N> __global__ void set(T* p) { *p = N; } }";
    let image = uncached(source).kernel("ops::set<float, 3>").to_ptx(ARCH).unwrap();
    let symbol = "_ZN3ops3setIfLi3EEEvPT_";
    assert_eq!(Vec::from_iter(image.names()), [("ops::set<float, 3>", symbol)]);
    assert!(image.as_ptx().unwrap().contains(symbol));
}

#[test]
fn a_flag_that_suppresses_the_output_is_an_error() {
    let program = uncached(CLEAR).flag("-dlto");
    assert_fails(program.to_cubin(ARCH), ErrorKind::InvalidArgument, &["no cubin"]);
    assert_fails(program.to_ptx(ARCH), ErrorKind::InvalidArgument, &["no PTX"]);
}

#[test]
fn an_image_is_read_back_from_a_file_unless_it_is_truncated() {
    let folder = Folder::new();
    let program = uncached(CLEAR);
    let compiled = [program.to_ptx(ARCH), program.to_cubin(ARCH), program.to_lto_ir(ARCH)];
    for image in compiled.map(Result::unwrap).into_iter().chain(crate::link::from_nvcc()) {
        let bytes = image.as_bytes();
        let format = image.format();
        // SAFETY: the file holds the bytes of a valid image.
        let read = unsafe { Image::from_file(folder.write("image", bytes)) }.unwrap();
        assert_eq!(read.format(), format);
        assert_eq!(read.as_bytes(), bytes);

        // PTX and LTO-IR declare no length. A library that ends between two members is valid, so
        // only its last member is truncated.
        let min_len = match format {
            Format::Ptx | Format::LtoIr => bytes.len(),
            Format::Library => 1000,
            _ => 0,
        };
        for len in (0..8).chain(min_len..bytes.len()) {
            // SAFETY: the image is never passed to the driver or the linker.
            let truncated = unsafe { Image::from_bytes(bytes[..len].into()) };
            assert_fails(truncated, ErrorKind::InvalidImage, &[]);
        }
    }
    // SAFETY: there is no such file.
    let missing = unsafe { Image::from_file(folder.join("no.cubin")) };
    assert_fails(missing, ErrorKind::Io, &["no.cubin"]);
}

#[test]
fn reading_a_damaged_cubin_never_panics() {
    let cubin = uncached(CLEAR).option(CompileOption::Relocatable).to_cubin(ARCH).unwrap();
    for position in 0..cubin.as_bytes().len() {
        for value in [0, 0x7f, 0xff] {
            let mut bytes = cubin.as_bytes().to_vec();
            bytes[position] = value;
            Elf(&bytes).arch();
            Elf(&bytes).symbols();
            // SAFETY: the image is never passed to the driver or the linker.
            match unsafe { Image::from_bytes(bytes) } {
                Ok(image) => drop(parameter_counts(&image)),
                Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidImage),
            }
        }
    }
}
