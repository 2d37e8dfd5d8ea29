//! Tests the headers that stand in for the standard library and for some of CUDA's.

use cuda_nvrtc::{CompileOption, Installation, Program};

use crate::support::*;

const C_HEADERS: &str = "assert.h float.h inttypes.h limits.h math.h stdarg.h stdbool.h stddef.h \
    stdint.h stdio.h stdlib.h string.h time.h sys/types.h cuda.h cuda_runtime.h";
const CPP_HEADERS: &str = "cassert cfloat cinttypes climits cmath cstddef cstdint cstdio cstdlib \
    cstring algorithm array bit concepts functional initializer_list iterator limits new numbers \
    numeric type_traits utility iostream stdexcept string vector";
const INSTALLED_HEADERS: &str = "cuda_fp16.h cuda_bf16.h cuda_pipeline.h cooperative_groups.h \
    cuda/std/cstdint cuda/std/cmath cuda/std/limits cuda/std/tuple cuda/std/array cuda/barrier";
const CHECKS: &str = include_str!("standard_library.cu");

fn includes(headers: &str) -> String {
    headers.split_whitespace().map(|name| format!("#include <{name}>\n")).collect()
}

#[track_caller]
fn assert_compiles_silently(program: Program) {
    match program.to_ptx(ARCH) {
        Ok(image) => assert_eq!(image.log(), ""),
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn the_standard_library_is_right_in_every_standard_and_needs_no_other_headers() {
    Folder::new().isolate_with_bare_nvrtc(|| {
        let source = includes(C_HEADERS) + &includes(CPP_HEADERS) + CHECKS;
        for year in [11, 14, 17, 20] {
            assert_compiles_silently(uncached(&source).option(CompileOption::Standard(year)));
        }
    });
}

#[test]
fn each_header_compiles_alone_and_the_c_headers_in_cpp_03() {
    for header in C_HEADERS.split_whitespace().chain(CPP_HEADERS.split_whitespace()) {
        assert_compiles_silently(uncached(includes(header)));
    }
    assert_compiles_silently(uncached(includes(C_HEADERS)).option(CompileOption::Standard(3)));
}

#[test]
fn the_stand_ins_mix_with_cudas_headers_in_either_order_and_with_host_code() {
    let ours = includes(C_HEADERS) + &includes(CPP_HEADERS);
    let theirs = includes(INSTALLED_HEADERS);
    for start in [format!("{ours}{theirs}"), format!("{theirs}{ours}")] {
        for end in ["", "void launch() { use_functions<<<1, 1>>>(nullptr, 1); }"] {
            assert_compiles_silently(uncached(format!("{start}{CHECKS}{end}")));
        }
    }
}

#[test]
fn headers_from_libcudacxx_have_their_names_in_std() {
    let kernel = "__global__ void k(std::complex<float>* z, int* p) {
        auto [a, b] = std::make_tuple(p[0], 2.0f);
        std::tie(p[1], p[2]) = std::tuple<int, int>(a, std::get<0>(std::make_pair(1, 2)));
        static_assert(std::tuple_size_v<std::tuple<int, int>> == 2 && std::milli::den == 1000);
        z[0] = std::exp(z[1]) * std::abs(z[2]) + std::sqrt(b) + float(std::pow(a, 2) + std::sin(a));
        p[3] = std::optional<int>(std::span<int>(p, 4).back()).value_or(std::abs(a));
    }";
    assert_compiles_silently(uncached(includes("complex optional ratio span tuple") + kernel));
}

#[test]
fn cub_compiles_through_its_main_header() {
    let kernel = "__global__ void sum(float* p, int32_t) {
        __shared__ cub::BlockReduce<float, 64>::TempStorage storage;
        *p = cub::BlockReduce<float, 64>(storage).Sum(p[threadIdx.x]);
    }";
    let ours = includes(C_HEADERS) + &includes(CPP_HEADERS);
    let cub = includes("cub/cub.cuh");
    for start in [cub.clone(), format!("{ours}{cub}"), format!("{cub}{ours}")] {
        assert!(ptx(uncached(start + kernel)).contains("shfl.sync"));
    }
}

#[test]
fn names_that_nvcc_declares_by_itself_need_no_include() {
    for value in
        ["uint(M_PI)", "uint8_t(INT_MAX) / 85", "std::min(3, 4)", "std::is_same_v<int, int> + 2"]
    {
        assert_eq!(stored_value(&uncached(STORE).define("VALUE", value)), 3);
    }
}

#[test]
fn the_users_own_headers_win() {
    let folder = Folder::new();
    let program = |include| {
        uncached(format!("#include <math.h>\n#include {include}{STORE}"))
            .file_name(folder.join("src/main.cu"))
            .include_folder(folder.join("lib"))
    };
    folder.write("src/stdint.h", "#define VALUE 1");
    folder.write("lib/stdint.h", "#define VALUE 2");
    folder.write("lib/cub/cub.cuh", "#define VALUE 4");
    assert_eq!(stored_value(&program("\"stdint.h\"")), 1);
    assert_eq!(stored_value(&program("<stdint.h>")), 2);
    assert_eq!(stored_value(&program("<stdint.h>").header("stdint.h", "#define VALUE 3")), 3);
    assert_eq!(stored_value(&program("<cub/cub.cuh>")), 4);
}

#[test]
fn a_header_can_include_the_standard_header_of_its_own_name() {
    let folder = Folder::new();
    folder.write("src/math.h", "#include <math.h>\n#define THREE int(M_PI)");
    folder.write("lib/limits.h", "#include_next <limits.h>\n#define VALUE THREE * CHAR_BIT");
    let program = uncached(format!("#include \"math.h\"\n#include <limits.h>{STORE}"));
    let program = program.file_name(folder.join("src/main.cu")).include_folder(folder.join("lib"));
    assert_eq!(stored_value(&program), 24);
}

#[test]
fn a_macro_can_name_a_standard_header() {
    for include in
        ["#define NAME <limits.h>\n#include NAME", "#define TEXT(x) #x\n#include TEXT(climits)"]
    {
        let folder = Folder::new();
        let program = uncached(format!("{include}\n#define VALUE CHAR_BIT{STORE}"));
        assert_eq!(stored_value(&program.file_name(folder.join("main.cu"))), 8);
    }
}

#[test]
fn the_users_macros_do_not_reach_into_the_stand_ins() {
    let macros =
        ["T", "N", "a", "b", "n", "x", "i", "M_PI"].map(|name| format!("#define {name} 3\n"));
    let program = uncached(
        macros.concat()
            + &includes(&C_HEADERS.replace("cuda_runtime.h", ""))
            + &includes(CPP_HEADERS),
    );
    assert_compiles_silently(program);
}

#[test]
fn a_program_that_does_without_the_standard_headers_keeps_its_meaning() {
    let source = "#if __has_include(<stdint.h>)\n#include <stdint.h>\n#define VALUE 1\n#else
        typedef unsigned long uint64_t; typedef int uint32_t;
        namespace std { template <class T> struct numeric_limits; }
        #define VALUE 2\n#endif";
    assert_eq!(stored_value(&uncached(format!("{source}{STORE}"))), 2);

    let own_type = "#include <math.h>\n#include <stdio.h>\ntypedef unsigned long uint64_t;";
    assert_compiles_silently(uncached(own_type));
}

#[test]
fn the_hosts_headers_are_ignored_in_an_installation_that_has_them() {
    let folder = Folder::new();
    folder.write("bare/include/stdint.h", "#error this is the host's header");
    folder.isolate_with_bare_nvrtc(|| {
        assert_eq!(Installation::get().unwrap().include_folders(), [folder.join("bare/include")]);
        let program = uncached(format!("#include <stdint.h>\n#define VALUE INT8_MAX{STORE}"));
        assert_eq!(stored_value(&program), 127);
    });
}

#[test]
fn a_warning_about_the_users_own_macro_is_kept() {
    let source = "#include <stdint.h>\n#include <cuda/std/cstdint>\n#define A 1\n#define A 2";
    let found = uncached(source).to_ptx(ARCH).unwrap().diagnostics();
    assert_eq!(Vec::from_iter(found.iter().map(|warning| warning.line())), [Some(4)]);
}
