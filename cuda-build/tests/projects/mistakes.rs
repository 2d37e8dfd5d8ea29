//! Tests the messages for mistakes in a build script or in its kernels.

use crate::project::Project;

const SOURCE: &str = "
template <class T> __global__ void k(T) {}
__global__ void k_int(int) {}
union Either { int number; float real; };
#if __CUDA_ARCH__ >= 900
__global__ void changing(long) {}
#else
__global__ void changing(int) {}
#endif
";
const MAIN: &str = "fn main() {}";

#[test]
fn a_mistake_fails_the_build_with_its_cause() {
    let project = Project::new(SOURCE, "", MAIN);
    let cases = [
        (r#"Build::new([""; 0])"#, "at least one architecture"),
        (r#"Build::new(["hopper"])"#, "\"hopper\" is not an architecture"),
        (r#"Build::new(["sm_20"]).program("a", program)"#, "cannot compile for sm_20"),
        (
            r#"Build::new([80]).program("a-b", program)"#,
            "`a-b` cannot be the name of a Rust module",
        ),
        (r#"Build::new([80]).program("a", program.clone()).program("a", program)"#, "two programs"),
        (r#"Build::new([80]).program("a", program.kernel("absent"))"#, "\"absent\" is undefined"),
        (
            r#"Build::new([80]).program("a", program.kernels(["k<int>", "k_int"]))"#,
            "`k<int>` and `k_int` would both be `k_int` in Rust",
        ),
        (
            r#"Build::new([80]).program("a", program.kernel("k_int")).rust_name("k_int", "fn")"#,
            "`fn` cannot be the Rust name of `k_int`",
        ),
        (r#"Build::new([80]).program("a", program).rust_name("j", "k")"#, "was given `j`"),
        (
            r#"Build::new([80]).program("a", program.kernel("k_int")).parameter_type("k_int", 1, "u8")"#,
            "`k_int` and the index 1",
        ),
        (
            r#"Build::new([80]).program("a", program.fields("Either", ["number", "real"]))"#,
            "the field `real` of `Either` overlaps",
        ),
        (
            r#"Build::new([80, 90]).program("a", program.kernel("changing"))"#,
            "the types of `changing` depend on the architecture",
        ),
    ];
    for (build, cause) in cases {
        project.set_build(build);
        project.cargo("check", &[]).assert_failed().assert_says(cause);
    }
}

#[test]
fn the_compilers_errors_and_warnings_are_shown_once_with_their_lines() {
    let build = r#"Build::new([80, 90]).program("a", program)"#;
    let project = Project::new("__global__ void k() {\n    int unused;\n}", build, MAIN);
    let check = project.cargo("check", &[]);
    assert_eq!(check.assert_succeeded().output.matches("test.cu(2): warning").count(), 1);

    project.replace("kernels/test.cu", "int unused", "nonsense");
    project.cargo("check", &[]).assert_failed().assert_says("test.cu(2): error");
}
