//! Every generated struct and union has the layout that the C compiler gives it.

use std::mem::offset_of;
use std::path::Path;
use std::{env, fs};

/// C expressions, each with the value that Rust has for it.
type Facts = Vec<(String, usize)>;

macro_rules! layout {
    ($library:ident::$rust:ident, $c:literal, [$($($field:ident).+ = $c_field:literal,)*]) => {
        vec![
            (format!("sizeof({})", $c), size_of::<cuda_sys::$library::$rust>()),
            (format!("_Alignof({})", $c), align_of::<cuda_sys::$library::$rust>()),
            $((
                format!("offsetof({}, {})", $c, $c_field),
                offset_of!(cuda_sys::$library::$rust, $($field).+),
            ),)*
        ]
    };
}

/// `is_loud` shows the compiler's messages.
fn check_in_c(facts: &Facts, is_loud: bool) -> Result<(), cc::Error> {
    let headers = Path::new(env!("CARGO_MANIFEST_DIR")).join("../.cuda/headers/include");
    assert!(headers.exists(), "the pinned headers are missing: run `cargo xtask setup`");

    let includes = ["stddef", "cuda", "nvrtc", "nvJitLink"];
    let mut source = includes.map(|header| format!("#include <{header}.h>\n")).concat();
    for (expression, value) in facts {
        source += &format!("_Static_assert({expression} == {value}, \"Rust has {value}\");\n");
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("layout.c");
    fs::write(&file, source).unwrap();

    let target = format!("{}-unknown-linux-gnu", env::consts::ARCH);
    let mut build = cc::Build::new();
    build.host(&target).target(&target).opt_level(0).debug(false).cargo_metadata(false);
    build.cargo_warnings(is_loud);
    build.out_dir(folder.path()).include(headers).file(file).try_compile_intermediates().map(drop)
}

#[test]
fn layouts_match_the_c_compiler() {
    let facts = include!("generated/layouts.rs").concat();
    assert!(facts.len() > 500);
    check_in_c(&facts, true).unwrap();
}

#[test]
fn a_wrong_offset_is_noticed() {
    let facts = layout!(driver::CUDA_MEMCPY2D, "CUDA_MEMCPY2D", [srcY = "srcPitch",]);
    assert!(check_in_c(&facts[..2].to_vec(), true).is_ok());
    assert!(check_in_c(&facts, false).is_err());
}
