//! The kinds of output, and the architectures.

use cuda_nvrtc::{Arch, ErrorKind, Format, Image, supported_archs};

use crate::support::*;

#[test]
fn each_output_has_its_format() {
    let program = program(CLEAR);
    let outputs = [program.to_ptx(ARCH), program.to_cubin(ARCH), program.to_lto_ir(ARCH)];
    let [text, cubin, lto_ir] = outputs.map(Result::unwrap);
    assert_eq!(
        [&text, &cubin, &lto_ir].map(Image::format),
        [Format::Ptx, Format::Cubin, Format::LtoIr]
    );
    assert!(cubin.as_bytes().starts_with(b"\x7fELF"));
    assert_eq!((cubin.as_ptx(), lto_ir.as_ptx()), (None, None));
    let text = text.as_ptx().unwrap();
    assert!(text.contains(".entry clear") && text.contains(".target sm_90"), "{text}");
}

#[test]
fn every_listed_architecture_compiles() {
    let archs = supported_archs().unwrap();
    assert!(archs.contains(&ARCH) && archs.is_sorted());
    for arch in archs {
        let image = program(CLEAR).to_ptx(arch).unwrap();
        assert!(image.as_ptx().unwrap().contains(&format!(".target {arch}\n")), "{arch}");
    }
}

#[test]
fn a_specific_architecture_has_its_own_instructions() {
    let program = program(r#"__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }"#);
    assert_eq!(program.to_cubin("sm_90a".parse().unwrap()).unwrap().format(), Format::Cubin);
    assert_fails(program.to_cubin(ARCH), ErrorKind::Compile, &["wgmma.fence"]);
}

#[test]
fn an_unknown_architecture_lists_the_known_ones() {
    for arch in [Arch::new(99, 9), Arch::new(8, 0).specific(), ARCH.family()] {
        let words = [&arch.to_string(), "sm_80, ", "sm_90a"];
        assert_fails(program(CLEAR).to_cubin(arch), ErrorKind::Unsupported, &words);
    }
}

#[test]
fn a_template_is_found_by_its_cpp_name() {
    let source =
        "namespace ops { template <class T, int N> __global__ void set(T* p) { *p = N; } }";
    let image = program(source).kernel("ops::set<float, 3>").to_ptx(ARCH).unwrap();
    let symbol = "_ZN3ops3setIfLi3EEEvPT_";
    assert_eq!(Vec::from_iter(image.names()), [("ops::set<float, 3>", symbol)]);
    assert!(image.as_ptx().unwrap().contains(symbol));
}

#[test]
fn a_flag_that_suppresses_the_output_is_an_error() {
    let program = program(CLEAR).flag("-dlto");
    assert_fails(program.to_cubin(ARCH), ErrorKind::InvalidArgument, &["no cubin"]);
    assert_fails(program.to_ptx(ARCH), ErrorKind::InvalidArgument, &["no PTX"]);
}

#[test]
fn an_image_comes_back_from_its_file_unless_it_is_cut_short() {
    let (folder, program) = (Folder::new(), program(CLEAR));
    let compiled = [program.to_ptx(ARCH), program.to_cubin(ARCH), program.to_lto_ir(ARCH)];
    for image in compiled.map(Result::unwrap).into_iter().chain(crate::link::from_nvcc()) {
        let (bytes, format) = (image.as_bytes(), image.format());
        // SAFETY: the bytes are an image's.
        let read = unsafe { Image::from_file(folder.write("image", bytes)) }.unwrap();
        assert_eq!((read.format(), read.as_bytes()), (format, bytes));

        // A library that ends between two members is whole, so only its last is cut.
        let from = match format {
            Format::Ptx | Format::LtoIr => bytes.len(),
            Format::Library => 1000,
            _ => 0,
        };
        for len in (0..8).chain(from..bytes.len()) {
            // SAFETY: nothing uses the image.
            let cut = unsafe { Image::from_bytes(bytes[..len].into()) };
            assert_fails(cut, ErrorKind::InvalidImage, &[]);
        }
    }
    // SAFETY: there is no such file.
    assert_fails(
        unsafe { Image::from_file(folder.join("no.cubin")) },
        ErrorKind::Io,
        &["no.cubin"],
    );
}
