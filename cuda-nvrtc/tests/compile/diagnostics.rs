//! Tests errors and warnings, both as text and as parsed diagnostics.

use cuda_nvrtc::{CompileOption, Diagnostic, ErrorKind, Severity};

use crate::support::*;

/// Returns a diagnostic's file, line, severity and message, for comparing in one assertion.
fn parts(diagnostic: &Diagnostic) -> (Option<&str>, Option<u32>, Severity, &str) {
    (diagnostic.file(), diagnostic.line(), diagnostic.severity(), diagnostic.message())
}

/// Compiles `source`, which must fail, and returns the diagnostics.
fn errors_of(source: &str) -> Vec<Diagnostic> {
    uncached(source).kernel("k").to_cubin(ARCH).unwrap_err().diagnostics()
}

#[test]
fn an_error_displays_the_compilers_output() {
    let source = "\n__global__ void k() { not_a_real_symbol; }";
    let error = uncached(source).file_name("k.cu").kernel("k").to_cubin(ARCH).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Compile);
    let expected = r#"compiling k.cu failed:
k.cu(2): error: identifier "not_a_real_symbol" is undefined
  __global__ void k() { not_a_real_symbol; }
                        ^

1 error detected in the compilation of "k.cu"."#;
    assert_eq!(error.to_string(), expected);
    assert_eq!(error.call(), Some("nvrtcCompileProgram"));
}

#[test]
fn each_diagnostic_has_its_file_line_severity_and_message() {
    let name = "a b(1) error: c.cu";
    let source = "#include \"h.h\"\n__global__ void k() { int unused; }\n#error stop: now";
    let program = uncached(source).file_name(name).header("h.h", "\n\n__device__ int x = y;");
    let found = program.to_ptx(ARCH).unwrap_err().context("starting").diagnostics();
    let unused = r#"variable "unused" was declared but never referenced"#;
    let expected = [
        (Some("h.h"), Some(3), Severity::Error, r#"identifier "y" is undefined"#),
        (Some(name), Some(2), Severity::Warning, unused),
        (Some(name), Some(3), Severity::Error, "#error directive: stop: now"),
    ];
    assert_eq!(Vec::from_iter(found.iter().map(parts)), expected);
    assert_eq!(found[1].number(), Some(177));
    assert_eq!(found[1].to_string(), format!("{name}(2): warning: {unused}"));
}

#[test]
fn details_and_notes_are_kept() {
    let found = errors_of(
        "__device__ void f(int*), f(char*);\n__global__ void k() { f(1.0); /* error: */ }",
    );
    assert!(
        found[0].message().ends_with("argument list\nargument types are: (double)"),
        "{found:?}"
    );
    let rest = Vec::from_iter(found[1..].iter().map(|note| (note.severity(), note.line())));
    assert_eq!(rest, [(Severity::Note, Some(1)); 2]);
}

#[test]
fn the_assemblers_errors_are_parsed() {
    let found = errors_of(r#"__global__ void k() { asm("bad;"); }"#);
    assert_eq!(found[0].severity(), Severity::Error);
    assert_eq!(found[0].file(), Some("application ptx input"));
    assert_eq!(found[0].message(), "Not a name of any known instruction: 'bad'");
}

#[test]
fn recovering_types_adds_nothing_to_the_errors() {
    let unclosed = errors_of("__global__ void k() {");
    assert_eq!(parts(&unclosed[0]), (None, None, Severity::Error, r#"expected a "}""#));
    for source in ["__global__ void k() {", "/* k", "#if 0", "__global__ void other() {}"] {
        let error = uncached(source).kernel("k").to_cubin(ARCH).unwrap_err();
        assert!(!error.to_string().contains("__cuda_core"), "{error}");
    }
    assert_eq!(errors_of("")[0].message(), r#"identifier "k" is undefined"#);
}

#[test]
fn a_successful_compilation_keeps_its_warnings() {
    let image = uncached("__global__ void k() { int unused; }").kernel("k").to_cubin(ARCH).unwrap();
    assert!(image.log().starts_with("program.cu(1): warning #177-D: variable"), "{}", image.log());
    assert_eq!(
        Vec::from_iter(image.diagnostics().iter().map(Diagnostic::severity)),
        [Severity::Warning]
    );
    assert_eq!(uncached(CLEAR).kernel("clear").to_cubin(ARCH).unwrap().log(), "");
}

#[test]
fn optimisation_reports_are_notes() {
    let source =
        "__device__ int f(int a) { return a * 2; }\n__global__ void k(int* p) { *p = f(*p); }";
    let program = uncached(source).option(CompileOption::ReportInlining);
    let found =
        program.option(CompileOption::Ptxas("-v".into())).to_cubin(ARCH).unwrap().diagnostics();
    assert!(found.iter().all(|note| note.severity() == Severity::Note), "{found:?}");
    let containing = |words| found.iter().find(|note| note.message().contains(words)).expect(words);
    assert_eq!(containing("inlined into").file(), Some("program.cu"));
    assert_eq!(containing("inlined into").line(), Some(2));
    assert!(containing("Function properties").message().contains("\n0 bytes stack frame"));
}
