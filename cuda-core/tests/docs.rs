//! What the README and the tutorial show is what the examples run.

/// The words of the Rust blocks of a page.
fn shown(page: &str) -> Vec<&str> {
    let blocks = page.split("```").filter_map(|part| part.strip_prefix("rust\n"));
    blocks.flat_map(str::split_whitespace).collect()
}

/// The words of a program, but for its `//!` lines and those that are in `frame`.
fn run<'a>(program: &'a str, frame: &[&str]) -> Vec<&'a str> {
    let lines = program.lines().filter(|line| !line.starts_with("//!") && !frame.contains(line));
    lines.flat_map(str::split_whitespace).collect()
}

#[test]
fn the_readme_shows_the_first_program() {
    let program = run(include_str!("../examples/saxpy.rs"), &[]);
    assert_eq!(shown(include_str!("../../README.md")), program);
}

#[test]
fn the_tutorial_shows_all_of_its_program_and_nothing_else() {
    let frame = ["fn main() -> cuda_core::Result<()> {", "    Ok(())", "}"];
    let program = run(include_str!("../examples/tutorial.rs"), &frame);
    assert_eq!(shown(include_str!("../../docs/tutorial.md")), program);
}
