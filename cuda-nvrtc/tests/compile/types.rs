//! Tests recovering C++ types. Checking Rust types against them needs a loaded module, so
//! `cuda-core` tests that part.

use cuda_nvrtc::{CompileOption, Severity};

use crate::support::*;

const SOURCE: &str = r#"
struct Point { float x, y; };
struct Opaque;
enum class Mode : short { A };
namespace ops {
template <class T, int N> struct Row { T cells[N]; };
template <class T, int N> __global__ void reduce(const T* __restrict__ in, Row<T, N>* out) {}
__constant__ float table[4][2];
}
typedef unsigned long long size;
extern "C" __global__ void every(float a, const Point p, Mode m, size n, bool b, void* v, Opaque* o,
    const float* const* rows, volatile int* flag, float (*tiles)[4], int& r, void (*f)(int)) {}
__global__ void none() {}
__global__ void twice(int) {}
__global__ void twice(float) {}
__device__ Point* origin;
"#;

#[test]
fn the_types_of_kernels_and_globals_are_recovered() {
    let all = "float, Point, Mode, unsigned long long, bool, void*, Opaque*, \
        float const* const*, int volatile*, float (*) [4], int&, void (*)(int)";
    let kernels = [
        ("every", all),
        ("&none", ""),
        ("ops::reduce<double, 256>", "const double*, ops::Row<double, 256>*"),
        ("(void(*)(float))twice", "float"),
    ];
    let globals = [("ops::table", "float [4][2]"), ("origin", "Point*")];
    let named = kernels.iter().fold(uncached(SOURCE), |program, (name, _)| program.kernel(*name));
    let named = globals.iter().fold(named, |program, (name, _)| program.global(*name));
    for standard in [11, 14, 17, 20] {
        let image = named.clone().option(CompileOption::Standard(standard)).to_ptx(ARCH).unwrap();
        assert_eq!(image.log(), "");
        for (name, types) in kernels.iter().chain(&globals) {
            assert_eq!(image.types(name).expect(name).join(", "), *types, "C++{standard}");
        }
        assert_eq!(image.types("ops::reduce<double,256>"), image.types("ops::reduce<double, 256>"));
        assert_eq!(image.types("twice"), None);
    }
}

#[test]
fn recovering_types_does_not_change_the_code() {
    let compiled = [uncached(CLEAR), uncached(CLEAR).kernel("clear")]
        .map(|program| program.to_cubin(ARCH).unwrap());
    assert_eq!(compiled[0].as_bytes(), compiled[1].as_bytes());
    assert_eq!(compiled.each_ref().map(|image| image.types("clear")), [None, Some(vec!["int*"])]);
}

#[test]
fn types_are_recovered_despite_macros_or_an_unfinished_last_line() {
    for end in
        ["\n#define T 1\n#define N 2\n#define size 3\n#define type 4", " // no newline", " // \\"]
    {
        let image = uncached(format!("{CLEAR}{end}")).kernel("clear").to_ptx(ARCH).unwrap();
        assert_eq!(image.types("clear"), Some(vec!["int*"]), "{end}");
    }
}

#[test]
fn types_that_cannot_be_recovered_are_a_warning() {
    let never_complete = "template <class T> struct Handle { typename T::missing field; };
                          __global__ void clear(Handle<int>* p) {}";
    for program in [uncached(CLEAR).option(CompileOption::Standard(3)), uncached(never_complete)] {
        let image = program.kernel("clear").to_ptx(ARCH).unwrap();
        assert_eq!(image.types("clear"), None);
        assert_eq!(image.names().count(), 1);
        let [warning] = &image.diagnostics()[..] else { panic!("{}", image.log()) };
        assert_eq!(warning.severity(), Severity::Warning);
        assert!(warning.message().contains("`clear` could not be recovered"));
    }
}

const STRUCTS: &str = "
struct Base { char tag; };
namespace ops {
template <class T, int N> struct Tile : Base { T cells[N]; const T* __restrict__ source; };
}
typedef struct { int count; float4 colour; ops::Tile<short, 3> tile; } Brush;
class Odd { int hidden; public: int bits : 3; };
__global__ void paint(Brush brush) {}
";

#[test]
fn the_offsets_and_types_of_named_fields_are_recovered_and_cached() {
    let folder = Folder::new();
    let program = cuda_nvrtc::Program::new(STRUCTS)
        .fields("Brush", ["count", "colour", "tile"])
        .fields("ops::Tile<short,3>", ["tag", "cells", "source"]);
    for program in [program.clone().kernel("paint"), program] {
        for expected_hits in [0, 1] {
            let cache = folder.open_cache();
            let image = program.clone().cache(&cache).to_ptx(ARCH).unwrap();
            assert_eq!((cache.statistics().disk_hits, image.log()), (expected_hits, ""));
            let described = Vec::from_iter(cuda_sys::ext::layouts(&image).iter().map(|layout| {
                let fields = layout.fields.iter().map(|field| {
                    format!("; {} {} at {}", field.cpp_type.name, field.name, field.offset)
                });
                let cpp = &layout.cpp_type;
                format!("{} of {}{}", cpp.element, cpp.bytes, String::from_iter(fields))
            }));
            let expected = [
                "Brush of 48; int count at 0; float4 colour at 16; ops::Tile<short, 3> tile at 32",
                "ops::Tile<short, 3> of 16; char tag at 0; short [3] cells at 2; \
                 const short* source at 8",
            ];
            assert_eq!(described, expected);
        }
    }
}

#[test]
fn a_field_that_cannot_be_described_is_an_error_that_names_it() {
    let cases = [
        ("Brush", "color", "no member \"color\""),
        ("Pencil", "count", "\"Pencil\" is undefined"),
        ("Brush", "count", "Brush has more fields than were named"),
        ("Odd", "hidden", "inaccessible"),
        ("Odd", "bits", "bit field"),
    ];
    for (name, field, cause) in cases {
        let error =
            uncached(STRUCTS).kernel("paint").fields(name, [field]).to_ptx(ARCH).unwrap_err();
        let first = &error.diagnostics()[0];
        assert_eq!(first.file(), Some(format!("<fields of {name}>").as_str()), "{error}");
        assert!(first.message().contains(cause), "{error}");
    }
}

#[test]
fn fields_can_be_left_out_on_purpose() {
    let image = uncached(STRUCTS).fields("Brush", ["tile", ".."]).to_ptx(ARCH).unwrap();
    let [layout] = cuda_sys::ext::layouts(&image) else { panic!("expected one layout") };
    assert_eq!(Vec::from_iter(layout.fields.iter().map(|field| field.offset)), [32]);
}
