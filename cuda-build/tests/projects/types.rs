//! Tests the Rust types and names that C++ types and names become.

use crate::project::Project;

#[test]
fn each_cpp_type_becomes_the_rust_type_that_the_guide_lists() {
    let build = r#"Build::new(["sm_80", "sm_90a"])
        .program("types", program
            .option(CompileOption::MaxRegisters(64))
            .kernels(["scalars", "halves", "pointers", "structs", "bindings", "many", "move"])
            .kernels(["module", "ops::sum<float, 4>", "(void(*)(int))twice", "paint"])
            .global("ops::table").global("load")
            .fields("Brush", ["type", "colour", "tile", "is_wet", "pixels"])
            .fields("ops::Tile<short, 3>", ["cells", "tag"])
            .fields("Packed", ["small", "large"])
            .fields("Camera", ["zoom"]))
        .rust_name("(void(*)(int))twice", "twice")
        .rust_name("ops::Tile<short,3>", "Tile")
        .parameter_type("bindings", 0, "cuda_core::Texture")
        .parameter_type("bindings", 1, "*mut f32")
        .parameter_type("bindings", 2, "crate::Camera")
        .rust_name("Packed::large", "big")
        .program("empty", Program::new(""))"#;
    let project =
        Project::new(include_str!("types/kernels.cu"), build, include_str!("types/main.rs"));
    // Another crate may have the library's own name.
    project.replace("Cargo.toml", "cuda-core-rs = {", r#"gpu = { package = "cuda-core-rs","#);
    project
        .build_and_run(&[])
        .assert_succeeded()
        .assert_says("painted")
        .assert_does_not_say("warning");
}
