//! Each option has its effect, or is refused.

use std::fs;

use cuda_nvrtc::CompileOption::{self, *};
use cuda_nvrtc::{Arch, ErrorKind, Program};

use crate::support::*;

const MATH: &str =
    "__global__ void k(float* p) { p[0] = sqrtf(p[1]) / p[2]; p[3] += p[4] * p[5]; }";
const UNUSED: &str = "__global__ void k() { int unused; }";
pub(crate) const HUNGRY: &str = "__global__ void k(float* p) {
    float a[64];
    for (int i = 0; i < 64; i++) a[i] = p[i + threadIdx.x];
    __syncthreads();
    for (int i = 0; i < 64; i++) p[i] = a[63 - i];
}";

/// The PTX and the log, or else the error.
fn outcome(program: Program) -> String {
    match program.to_ptx(ARCH) {
        Ok(image) => format!("{}{}", image.as_ptx().unwrap(), image.log()),
        Err(error) => format!("{error:?}"),
    }
}

/// Asserts that `mark` is in the outcome with `option` and not without it. With a leading `!`, the
/// reverse.
#[track_caller]
fn assert_changes(program: Program, option: CompileOption, mark: &str) {
    let (mark, appears) = mark.strip_prefix('!').map_or((mark, true), |mark| (mark, false));
    let (without, with) = (outcome(program.clone()), outcome(program.option(option.clone())));
    assert!(!with.starts_with("InvalidArgument"), "{option:?}: {with}");
    assert_eq!(without.contains(mark), !appears, "without {option:?}, `{mark}`: {without}");
    assert_eq!(with.contains(mark), appears, "with {option:?}, `{mark}`: {with}");
}

/// Whether this NVRTC is new enough for `option`. If not, asserts that it is refused.
#[track_caller]
fn is_known(option: &CompileOption) -> bool {
    let is_new = nvrtc_is_at_least(12, 9);
    if !is_new {
        let refused = program(CLEAR).option(option.clone()).to_cubin(ARCH);
        assert_fails(refused, ErrorKind::InvalidArgument, &["option"]);
    }
    is_new
}

#[test]
fn floating_point_options_choose_the_instructions() {
    let cases = [
        (FastMath, "div.approx"),
        (FlushToZero(true), ".ftz"),
        (PreciseDivision(false), "div.full"),
        (PreciseSqrt(false), "sqrt.approx"),
        (FusedMultiplyAdd(false), "!fma."),
    ];
    for (option, mark) in cases {
        assert_changes(program(MATH), option, mark);
    }
    assert_changes(program(MATH).option(FastMath), PreciseDivision(true), "div.rn");
}

#[test]
fn code_generation_options_change_the_code() {
    let cases = Vec::from_iter((0..20).map(|n| format!("case {n}: p[{}] = {n}; break;", n * n)));
    let switch = format!("__global__ void k(int* p) {{ switch (*p) {{ {} }} }}", cases.concat());
    let aliased = "__global__ void k(const int* a, int* b) { b[0] = a[0]; b[1] = a[0]; }";
    let visible = "__device__ int f() { return 1; }";
    assert_changes(program(switch), JumpTableDensity(10), "brx.idx");
    assert_changes(program(aliased), Restrict, "ld.global.nc");
    assert_changes(program(visible), Relocatable, ".visible .func");

    let runtime = "__global__ void k(int* p) { cudaGetDevice(p); }";
    assert_changes(program(runtime), ExtensibleWholeProgram, "!failed:");

    let lto_ir = |program: Program| program.to_lto_ir(ARCH).unwrap().as_bytes().len();
    assert!(lto_ir(program(MATH).option(OptimizeLtoIr)) < lto_ir(program(MATH)));
}

#[test]
fn options_that_need_not_change_the_code_are_taken() {
    for option in [ExtraVectorization, SplitCompile(2)] {
        let plain = program(MATH).option(option.clone());
        assert!(plain.to_lto_ir(ARCH).is_ok(), "{option:?}");
        if option == ExtraVectorization || is_known(&option) {
            assert_eq!(plain.to_cubin(ARCH).unwrap().log(), "", "{option:?}");
        }
    }
}

#[test]
fn newer_code_generation_options_apply_or_are_refused() {
    if [1, 2, 3].map(|level| is_known(&FastCompile(level))) == [true; 3] {
        assert_changes(program(HUNGRY), FastCompile(3), ".local");
        assert!(
            [1, 2].iter().all(|&l| program(HUNGRY).option(FastCompile(l)).to_ptx(ARCH).is_ok())
        );
    }
    if is_known(&StackProtector) {
        let protected = program(CLEAR).option(StackProtector);
        let assembled = protected.to_cubin(ARCH).unwrap();
        assert!(String::from_utf8_lossy(assembled.as_bytes()).contains("stack-protector true"));
        assert_fails(protected.to_ptx(ARCH), ErrorKind::InvalidArgument, &["no effect on PTX"]);
    }
    if is_known(&RandomSeed(1)) {
        let hidden = program("namespace { __device__ int g; __global__ void k() { g++; } }");
        let seeded =
            |seed| ptx(hidden.clone().kernel("k").option(Relocatable).option(RandomSeed(seed)));
        assert_eq!(seeded(1), seeded(1));
        assert_ne!(seeded(1), seeded(2));
    }
}

#[test]
fn two_assembler_options_both_apply() {
    let verbose = program(HUNGRY).option(Ptxas("-v".into()));
    let log = |program: Program| program.to_cubin(ARCH).unwrap().log().to_owned();
    assert!(log(verbose.clone()).contains(" 0 bytes spill stores"));
    for limit in [Ptxas("--maxrregcount=32".into()), MaxRegisters(32)] {
        assert!(log(verbose.clone().option(limit)).contains("Used 32 registers"));
    }
    let joined = program(HUNGRY).option(Ptxas("-v,-O1".into())).to_cubin(ARCH);
    assert_fails(joined, ErrorKind::Compile, &["Unknown option 'v,-O1'"]);
}

#[test]
fn preprocessor_options_apply() {
    assert_eq!(
        stored(&program(STORE).define("TWICE(x)", "(x + x)").define("VALUE", "TWICE(4)")),
        8
    );
    assert_changes(program(STORE).define("VALUE", 1), Undefine("VALUE".into()), "is undefined");
    let program = program(STORE).header("a.h", "#define A 40").header("b.h", "#define VALUE A + 2");
    assert_eq!(
        stored(&program.option(PreInclude("a.h".into())).option(PreInclude("b.h".into()))),
        42
    );

    let folder = Folder::new();
    folder.write("beside.h", "");
    let file = Program::from_file(folder.write("k.cu", "#include \"beside.h\"")).unwrap();
    assert_changes(file, NoSourceInclude, "open source file");
}

#[test]
fn language_options_apply() {
    for (year, value) in [(3, 199711), (11, 201103), (14, 201402), (17, 201703), (20, 202002)] {
        let program = program(STORE).define("VALUE", "__cplusplus").option(Standard(11));
        assert_eq!(stored(&program.option(Standard(year))), value);
    }
    let cases = [
        ("__device__ int f(int a) { return std::move(a); }", BuiltinMoveForward(false), "failed:"),
        (
            "__device__ void f(std::initializer_list<int>);",
            BuiltinInitializerList(false),
            "failed:",
        ),
        ("int f() { return 1; }", DefaultDevice, "!failed:"),
        ("__global__ void k(__int128* p) { *p *= 3; }", Int128, "!failed:"),
        ("__global__ void k(cudaTextureObject_t) {}", Minimal, "failed:"),
    ];
    for (source, option, mark) in cases {
        assert_changes(program(source), option, mark);
    }

    let wide = program("__global__ void k(__float128* p) { p[0] += p[1]; }");
    assert_fails(
        wide.clone().option(Float128).to_ptx(ARCH),
        ErrorKind::InvalidArgument,
        &["float128"],
    );
    if nvrtc_is_at_least(12, 9) {
        assert!(wide.to_ptx(Arch::new(10, 0)).is_err());
        assert!(wide.option(Float128).to_ptx(Arch::new(10, 0)).is_ok());
    }
}

#[test]
fn diagnostic_options_apply() {
    let cases = [
        (NoWarnings, "!warning"),
        (Suppress(177), "!warning"),
        (AsError(177), "failed:"),
        (BriefDiagnostics, "!^"),
        (NoDiagnosticNumbers, "!#177"),
        (Time("-".into()), "phase name"),
    ];
    for (option, mark) in cases {
        assert_changes(program(UNUSED), option, mark);
    }
    assert_changes(program("#pragma message(\"hello\")"), AsWarning(20200), "warning #20200");
    let inlined = "__device__ int f() { return 1; } __global__ void k(int* p) { *p = f(); }";
    assert_changes(program(inlined), ReportInlining, "inlined into");
    assert_eq!(program(inlined).to_ptx(ARCH).unwrap().log(), "", "the reports end");
}

#[test]
fn timing_files_are_written_each_time() {
    let folder = Folder::new();
    let (times, trace) = (Time(folder.join("times.csv")), TimeTrace(folder.join("trace")));
    let both = [Some((times, "times.csv")), is_known(&trace).then_some((trace, "trace.json"))];
    for (option, file) in both.into_iter().flatten() {
        let program = Program::new(CLEAR).option(option).cache(&folder.cache());
        for _ in 0..2 {
            program.to_cubin(ARCH).unwrap();
            assert!(fs::read_to_string(folder.join(file)).unwrap().contains("name"));
            fs::remove_file(folder.join(file)).unwrap();
        }
    }
}

#[test]
fn debug_options_apply() {
    assert_changes(program(MATH), LineInfo, ".loc");
    assert_changes(program(MATH), DebugInfo, ".debug_info");
    assert_changes(program(HUNGRY).option(DebugInfo), Optimize, "!.local");
}

#[test]
fn a_precompiled_header_is_used_until_its_header_changes() {
    let folder = Folder::new();
    if !is_known(&Pch) {
        return;
    }
    let source = format!("#include <value.h>\n#include <more.h>{STORE}");
    let program = program(source).include_folder(&folder.path).header("more.h", "#define MORE 0");
    let program = program.option(Pch).option(PchFolder(folder.path.clone()));
    for value in [1, 2] {
        folder.write("value.h", format!("#define VALUE {value} + MORE"));
        let log = || program.to_ptx(ARCH).unwrap().log().to_owned();
        assert!(log().contains("creating precompiled header"));
        assert!(
            log().contains(&format!("using precompiled header file \"{}", folder.path.display()))
        );
        assert_eq!(stored(&program), value);
    }
    assert_eq!(stored(&program.header("more.h", "#define MORE 10")), 12);
}

#[test]
fn an_explicit_precompiled_header_is_written_and_read() {
    let folder = Folder::new();
    let file = folder.join("k.pch");
    let options = [CreatePch(file.clone()), UsePch(file.clone()), InstantiateTemplatesInPch(false)];
    if options.each_ref().map(is_known) != [true; 3] {
        return;
    }
    let [create, read, lazily] = options;
    let header =
        "template <int N> struct S { static __device__ int f() { return N + S<N - 1>::f(); } };
        template <> struct S<0> { static __device__ int f() { return 0; } };
        inline __device__ int g() { return S<99>::f(); }";
    let program = Program::new(format!("#include \"h.h\"\n{CLEAR}")).header("h.h", header);
    let program = program.cache(&folder.cache());
    let size = |program: Program| {
        program.option(create.clone()).to_ptx(ARCH).unwrap();
        file.metadata().unwrap().len()
    };
    assert!(size(program.clone().option(lazily)) < size(program.clone()));
    assert!(outcome(program.option(read)).contains("using precompiled header"));
    assert!(folder.entries().is_empty());
}

#[test]
fn an_option_that_the_output_would_ignore_is_refused() {
    let kind = ErrorKind::InvalidArgument;
    let raw = program(CLEAR).flag("-Xptxas").flag("-v");
    for program in
        [program(CLEAR).option(MaxRegisters(32)), program(CLEAR).option(Ptxas("-v".into())), raw]
    {
        assert!(program.to_cubin(ARCH).is_ok());
        assert_fails(program.to_ptx(ARCH), kind, &["no effect on PTX"]);
        assert_fails(program.to_lto_ir(ARCH), kind, &["no effect on LTO-IR"]);
    }
    assert_fails(program(CLEAR).option(OptimizeLtoIr).to_cubin(ARCH), kind, &["--gen-opt-lto"]);
    assert_fails(program(CLEAR).option(ExtensibleWholeProgram).to_lto_ir(ARCH), kind, &["whole"]);
    assert_fails(program(CLEAR).flag("-arch=sm_80").to_cubin(ARCH), kind, &["-arch=sm_80"]);
    let retargeted = program(CLEAR).option(Ptxas("--gpu-name=sm_90a".into()));
    assert_fails(retargeted.to_cubin(ARCH), kind, &["--gpu-name"]);
}

#[test]
fn an_option_about_precompiled_headers_is_refused_without_them() {
    for option in [PchFolder(".".into()), InstantiateTemplatesInPch(false)] {
        let refused = program(CLEAR).option(option).to_cubin(ARCH);
        assert_fails(refused, ErrorKind::InvalidArgument, &["no precompiled header"]);
    }
}

#[test]
fn a_value_out_of_range_is_refused() {
    for option in [Standard(98), JumpTableDensity(200), FastCompile(4)] {
        assert_fails(
            program(CLEAR).option(option).to_ptx(ARCH),
            ErrorKind::InvalidArgument,
            &["nvrtc"],
        );
    }
}

#[test]
fn raw_flags_apply_or_are_refused() {
    assert_eq!(stored(&program(STORE).flag("-DVALUE=4711").flag("-w")), 4711);
    let refused = program(CLEAR).flag("--no-such-flag").to_ptx(ARCH);
    assert_fails(refused, ErrorKind::InvalidArgument, &["--no-such-flag"]);
}
