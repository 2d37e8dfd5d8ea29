//! Tests the linker's inputs, options and errors.

use cuda_nvrtc::LinkOption::*;
use cuda_nvrtc::{Arch, Cache, CompileOption, ErrorKind, Format, Image, Linker, Program, Severity};

use crate::support::*;

/// A kernel that calls `apply`, which another input must define.
pub(crate) const LIBRARY: &str = "__device__ float apply(float);
    template <class T> __global__ void map(T* p) { p[0] = apply(p[1]) / sqrtf(p[2]); p[3] += p[4] * p[5]; }";
/// A definition of `apply`.
pub(crate) const APPLY: &str = "__device__ float apply(float x) { return x + 4096; }";

/// Returns a fatbin, an object and a library that nvcc built. Each defines `apply`.
pub(crate) fn from_nvcc() -> [Image; 3] {
    let files: [&[u8]; 3] = [
        include_bytes!("nvcc/twice.fatbin"),
        include_bytes!("nvcc/twice.o"),
        include_bytes!("nvcc/libtwice.a"),
    ];
    // SAFETY: the files are nvcc's unmodified output.
    files.map(|bytes| unsafe { Image::from_bytes(bytes.into()) }.unwrap())
}

/// Returns a cubin that nvJitLink reports as a "bad input", after which it keeps a lock.
pub(crate) fn bad_input_cubin() -> Image {
    const ELF_CLASS_OFFSET: usize = 4;
    const ELF_CLASS_32_BIT: u8 = 1;
    let relocatable = uncached(APPLY).option(CompileOption::Relocatable);
    let mut cubin = relocatable.to_cubin(ARCH).unwrap().as_bytes().to_vec();
    cubin[ELF_CLASS_OFFSET] = ELF_CLASS_32_BIT;
    // SAFETY: every offset in the cubin is still valid.
    unsafe { Image::from_bytes(cubin) }.unwrap()
}

fn library() -> Program {
    uncached(LIBRARY).kernel("map<float>")
}

/// Returns a linker of `images` that bypasses the cache.
fn linker(images: &[&Image]) -> Linker {
    images
        .iter()
        .fold(Linker::new().cache(&Cache::off()), |linker, &image| linker.image(image.clone()))
}

/// Compiles `program` to relocatable PTX, a relocatable cubin and LTO-IR.
fn in_each_format(program: Program) -> [Image; 3] {
    let program = program.option(CompileOption::Relocatable);
    [program.to_ptx(ARCH), program.to_cubin(ARCH), program.to_lto_ir(ARCH)].map(Result::unwrap)
}

fn contains_text(image: &Image, text: &str) -> bool {
    image.as_bytes().windows(text.len()).any(|part| part == text.as_bytes())
}

#[test]
fn lto_inlines_a_function_of_another_program() {
    let linker = linker(&[]).program(library()).program(uncached(APPLY));
    let image = linker.to_ptx(ARCH).unwrap();
    let text = image.as_ptx().unwrap();
    // This is how PTX writes the constant 4096.0.
    assert!(text.contains("0f45800000") && !text.contains("apply"), "{text}");
    assert!(!contains_text(&linker.to_cubin(ARCH).unwrap(), "apply"));
}

#[test]
fn every_kind_of_input_links_with_every_other() {
    let definitions =
        Vec::from_iter(in_each_format(uncached(APPLY)).into_iter().chain(from_nvcc()));
    let formats = Vec::from_iter(definitions.iter().map(|image| image.format().to_string()));
    assert_eq!(formats, ["PTX", "cubin", "LTO-IR", "fatbin", "object", "library"]);
    for library in in_each_format(library()) {
        for definition in &definitions {
            let image = linker(&[&library, definition]).to_cubin(ARCH).unwrap();
            assert_eq!(image.format(), Format::Cubin);
            assert!(contains_text(&image, ".text._Z3mapIfEvPT_"), "{library:?} {definition:?}");
            let is_inlined = [&library, definition].map(Image::format) == [Format::LtoIr; 2];
            assert_eq!(
                contains_text(&image, ".text._Z5applyf"),
                !is_inlined,
                "{library:?} {definition:?}"
            );
        }
    }
}

#[test]
fn the_result_keeps_names_types_and_warnings() {
    let apply =
        uncached("__device__ int calls; __device__ float apply(float x) { int unused; return x; }");
    let image =
        linker(&[]).program(library()).program(apply.global("calls")).to_cubin(ARCH).unwrap();
    assert_eq!(
        Vec::from_iter(image.names()),
        [("map<float>", "_Z3mapIfEvPT_"), ("calls", "calls")]
    );
    assert_eq!(image.types("map<float>"), Some(vec!["float*"]));
    assert_eq!(image.types("calls"), Some(vec!["int"]));
    assert_eq!(image.diagnostics()[0].number(), Some(177));
}

#[test]
fn an_undefined_function_is_named_and_gives_no_image() {
    let words = ["'_Z5applyf' (apply(float))"];
    for library in in_each_format(library()) {
        assert_fails(linker(&[&library]).to_cubin(ARCH), ErrorKind::Compile, &words);
    }
    let to_ptx = linker(&[]).program(library()).to_ptx(ARCH);
    assert_eq!(to_ptx.as_ref().unwrap_err().diagnostics()[0].severity(), Severity::Error);
    assert_fails(to_ptx, ErrorKind::Compile, &words);
}

#[test]
fn an_undefined_variable_is_named_and_gives_no_image() {
    let user =
        uncached("extern __device__ int missing; __global__ void k(int* p) { *p = missing; }");
    for image in in_each_format(user.clone()) {
        assert_fails(linker(&[&image]).to_cubin(ARCH), ErrorKind::Compile, &["'missing'"]);
    }
    assert_fails(linker(&[]).program(user).to_ptx(ARCH), ErrorKind::Compile, &["'missing'"]);
}

#[test]
fn driver_functions_and_inline_definitions_are_not_errors() {
    let shared = "inline __device__ __noinline__ int both() { return 1; }
        static __device__ int own; extern __shared__ int dynamic[];
        __global__ void NAME(int* p) { printf(\"%d\", both() + own++ + dynamic[*p]); assert(*p); }";
    let [a, b] = ["a", "b"]
        .map(|name| in_each_format(uncached(shared).define("NAME", name).file_name(name)));
    for (a, b) in a.iter().zip(&b) {
        assert!(contains_text(&linker(&[a, b]).to_cubin(ARCH).unwrap(), "vprintf"));
    }
    assert!(contains_text(&linker(&[&a[2], &b[2]]).to_ptx(ARCH).unwrap(), "vprintf"));
}

#[test]
fn a_second_definition_is_named_and_gives_no_image() {
    for (source, name) in [(APPLY, "'_Z5applyf'"), ("__device__ int twin = 1;", "'twin'")] {
        let images = in_each_format(uncached(source));
        for (first, second) in images.iter().flat_map(|a| images.iter().map(move |b| (a, b))) {
            // If exactly one of the inputs is LTO-IR, nvJitLink 12 names the symbol only on stderr.
            let is_mixed = (first.format() == Format::LtoIr) != (second.format() == Format::LtoIr);
            let words = if is_mixed && !nvrtc_is_at_least(13, 0) { "twice" } else { name };
            assert_fails(linker(&[first, second]).to_cubin(ARCH), ErrorKind::Compile, &[words]);
        }
    }
}

#[test]
fn an_unsuitable_input_is_named_in_the_error() {
    let old = uncached(APPLY).option(CompileOption::Relocatable).to_cubin(Arch::new(8, 0)).unwrap();
    let linked = linker(&[]).program(library()).image(old).to_cubin(ARCH);
    assert_fails(linked, ErrorKind::InvalidArgument, &["input 2 (cubin) is for sm_80"]);
    let broken = Image::from_ptx(".version 8.0\n.target sm_80\nnonsense;").unwrap();
    assert_fails(
        linker(&[&broken]).to_cubin(ARCH),
        ErrorKind::Compile,
        &["input 1 (PTX)", "line 3"],
    );
    let wrong = linker(&[]).program(uncached("oops").file_name("user.cu")).to_cubin(ARCH);
    assert_fails(wrong, ErrorKind::Compile, &["user.cu"]);

    let [ptx, ..] = in_each_format(uncached(APPLY));
    assert_fails(linker(&[&ptx]).to_ptx(ARCH), ErrorKind::InvalidArgument, &["input 1 (PTX)"]);
    assert_fails(linker(&[&ptx]).to_cubin(Arch::new(99, 9)), ErrorKind::Unsupported, &["sm_90"]);
    assert_fails(linker(&[]).to_cubin(ARCH), ErrorKind::InvalidArgument, &["nothing to link"]);
}

#[test]
fn each_link_option_has_its_effect() {
    let plain = linker(&[]).program(library()).program(uncached(APPLY));
    let cases = [
        (FlushToZero(true), ".ftz"),
        (PreciseDivision(false), "div.full"),
        (FusedMultiplyAdd(false), "mul.rn"),
    ];
    for (option, mark) in cases {
        let outputs =
            [&plain, &plain.clone().option(option)].map(|linker| linker.to_ptx(ARCH).unwrap());
        assert_eq!(outputs.map(|image| contains_text(&image, mark)), [false, true], "{mark}");
    }
    let cases = [
        (LineInfo, CompileOption::LineInfo, "debug_line"),
        (DebugInfo, CompileOption::DebugInfo, "debug_info"),
    ];
    for (option, compiled_with, section) in cases {
        let plain = linker(&[]).program(uncached(CLEAR).option(compiled_with));
        assert!(contains_text(&plain.option(option).to_cubin(ARCH).unwrap(), section));
    }
    let heavy =
        linker(&[]).program(uncached(crate::options::REGISTER_HEAVY)).option(Ptxas("-v".into()));
    let limited = heavy.option(MaxRegisters(40)).option(MaxRegisters(32)).to_cubin(ARCH).unwrap();
    assert!(limited.log().contains("Used 32 registers"), "{}", limited.log());
}

#[test]
fn a_programs_floating_point_options_apply_to_the_link_or_are_rejected() {
    // A program's option, the same and the opposite option of the linker, and the effect on PTX.
    let cases = [
        (CompileOption::FlushToZero(true), FlushToZero(true), FlushToZero(false), "fma.rn.ftz"),
        (
            CompileOption::PreciseDivision(false),
            PreciseDivision(false),
            PreciseDivision(true),
            "div.full",
        ),
        (
            CompileOption::FusedMultiplyAdd(false),
            FusedMultiplyAdd(false),
            FusedMultiplyAdd(true),
            "mul.rn",
        ),
    ];
    for (option, same, opposite, mark) in cases {
        let library = library().option(option.clone());
        let kind = ErrorKind::InvalidArgument;
        assert_fails(library.to_lto_ir(ARCH), kind, &["lost"]);
        let both = linker(&[]).program(library.clone()).program(uncached(APPLY).option(option));
        assert!(contains_text(&both.to_ptx(ARCH).unwrap(), mark));
        assert_fails(both.option(opposite).to_ptx(ARCH), kind, &["whole link"]);

        let one = linker(&[]).program(library).program(uncached(APPLY));
        assert_fails(one.to_ptx(ARCH), kind, &["whole link"]);
        assert!(contains_text(&one.option(same).to_ptx(ARCH).unwrap(), mark));
    }
}

#[test]
fn an_option_that_would_have_no_effect_is_rejected() {
    let [ptx, cubin, lto_ir] = in_each_format(uncached(APPLY));
    let kind = ErrorKind::InvalidArgument;
    assert_fails(
        linker(&[&ptx]).option(FlushToZero(true)).to_cubin(ARCH),
        kind,
        &["-ftz=1", "LTO-IR"],
    );
    assert_fails(
        linker(&[&lto_ir]).option(MaxRegisters(32)).to_ptx(ARCH),
        kind,
        &["-maxrregcount"],
    );
    assert_fails(linker(&[&cubin]).option(MaxRegisters(32)).to_cubin(ARCH), kind, &["every input"]);
    assert_fails(linker(&[&ptx]).flag("-no-such-flag").to_cubin(ARCH), kind, &["-no-such-flag"]);
    assert_fails(linker(&[&ptx]).flag("-arch=sm_80").to_cubin(ARCH), kind, &["-arch=sm_80"]);
    assert_fails(linker(&[&ptx]).flag("-g\0").to_cubin(ARCH), kind, &["NUL"]);
    assert_fails(linker(&[&ptx]).option(Lto).to_cubin(ARCH), ErrorKind::Compile, &["NO_MODULE"]);
}

#[test]
fn a_link_is_cached_by_its_inputs_and_options() {
    let folder = Folder::new();
    let link = |apply: &str, flush| {
        let cache = folder.open_cache();
        let library = Program::new(LIBRARY).kernel("map<float>");
        let linker = Linker::new().cache(&cache).program(library).program(Program::new(apply));
        let image = linker.option(FlushToZero(flush)).to_ptx(ARCH).unwrap();
        assert_eq!(contains_text(&image, ".ftz"), flush);
        assert_eq!(image.types("map<float>"), Some(vec!["float*"]));
        counts(&cache)
    };
    assert_eq!(link(APPLY, false), Counts { misses: 3, disk_hits: 0, memory_hits: 0 });
    assert_eq!(link(APPLY, false), Counts { misses: 0, disk_hits: 3, memory_hits: 0 });
    assert_eq!(link(APPLY, true), Counts { misses: 1, disk_hits: 2, memory_hits: 0 });
    assert_eq!(
        link(&APPLY.replace("4096", "2"), true),
        Counts { misses: 2, disk_hits: 1, memory_hits: 0 }
    );
}

#[test]
fn linking_works_from_any_thread_after_a_bad_input() {
    Folder::new().isolate(&[], || {
        let bad = bad_input_cubin();
        let link_good_inputs =
            || linker(&[]).program(library()).program(uncached(APPLY)).to_cubin(ARCH).unwrap();
        link_good_inputs();
        assert_fails(linker(&[&bad]).to_cubin(ARCH), ErrorKind::Compile, &["input 1 (cubin)"]);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(link_good_inputs);
            }
        });
    });
}
