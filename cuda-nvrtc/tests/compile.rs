//! Compiling with the real NVRTC.

use cuda_nvrtc::{Arch, ErrorKind, Program, supported_archs};

const ARCH: Arch = Arch::new(9, 0);
const CLEAR: &str = r#"extern "C" __global__ void clear(int* p) { *p = 0; }"#;

fn ptx(program: Program) -> String {
    program.to_ptx(ARCH).unwrap().as_ptx().unwrap().into()
}

#[test]
fn a_cubin_is_an_elf_file() {
    let image = Program::new(CLEAR).to_cubin(ARCH).unwrap();
    assert!(image.as_bytes().starts_with(b"\x7fELF"));
    assert_eq!(image.as_ptx(), None);
}

#[test]
fn ptx_has_the_kernel_and_the_target() {
    let text = ptx(Program::new(CLEAR));
    assert!(text.contains(".entry clear") && text.contains(".target sm_90"), "{text}");
}

#[test]
fn an_error_shows_file_line_and_message() {
    let program = Program::new("\n__global__ void k() { not_a_real_symbol; }").file_name("k.cu");
    let error = program.to_cubin(ARCH).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Compile);
    let expected = r#"k.cu(2): error: identifier "not_a_real_symbol" is undefined"#;
    assert!(error.to_string().contains(expected), "{error}");
}

#[test]
fn a_template_is_found_by_its_cpp_name() {
    let source =
        "namespace ops { template <class T, int N> __global__ void set(T* p) { *p = N; } }";
    let image = Program::new(source).kernel("ops::set<float, 3>").to_ptx(ARCH).unwrap();
    let symbol = "_ZN3ops3setIfLi3EEEvPT_";
    assert_eq!(Vec::from_iter(image.names()), [("ops::set<float, 3>", symbol)]);
    assert!(image.as_ptx().unwrap().contains(symbol));
}

#[test]
fn naming_a_kernel_that_is_not_there_fails_to_compile() {
    let error = Program::new(CLEAR).kernel("claer").to_cubin(ARCH).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Compile);
    assert!(error.to_string().contains("claer"), "{error}");
}

#[test]
fn installed_headers_need_no_set_up() {
    let source = "#include <cuda_fp16.h>\n__global__ void k(__half* p) { p[0] = p[1] + p[2]; }";
    assert!(ptx(Program::new(source)).contains("add.f16"));
}

#[test]
fn flags_apply_or_are_refused() {
    let source = "__global__ void k(int* p) { *p = VALUE; }";
    assert!(ptx(Program::new(source).flag("-DVALUE=4711")).contains("4711"));

    let error = Program::new(CLEAR).flag("--no-such-flag").to_ptx(ARCH).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert!(error.to_string().contains("--no-such-flag"), "{error}");
}

#[test]
fn a_flag_that_suppresses_the_output_is_an_error() {
    let program = Program::new(CLEAR).flag("-dlto");
    assert_eq!(program.to_cubin(ARCH).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(program.to_ptx(ARCH).unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn a_bom_crlf_and_non_ascii_comments_compile() {
    let text = ptx(Program::new(format!("\u{feff}// größe 尺寸\r\n{CLEAR}\r\n")));
    assert!(text.contains(".entry clear"));
}

#[test]
fn a_nul_in_any_input_is_an_error() {
    let good = Program::new(CLEAR);
    let programs = [
        Program::new("int x;\0"),
        good.clone().file_name("a\0"),
        good.clone().kernel("clear\0"),
        good.flag("-DA\0"),
    ];
    for program in programs {
        let error = program.to_ptx(ARCH).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!(error.to_string().contains("NUL"), "{error}");
    }
}

#[test]
fn an_unknown_architecture_lists_the_known_ones() {
    assert!(supported_archs().unwrap().contains(&ARCH));
    let error = Program::new(CLEAR).to_cubin(Arch::new(99, 9)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("sm_90"), "{error}");
}
