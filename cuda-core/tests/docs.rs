//! Checks that every Rust example in the README and the guide is tested.
//!
//! A few pages show example programs, which `cargo xtask test` runs. The examples on all other
//! pages are doctests, through `src/guide.rs`.

use std::fs;
use std::path::Path;

/// The pages that show a program from `examples`.
const README: &str = "README.md";
const TUTORIAL: &str = "docs/tutorial.md";
const EMBEDDING: &str = "docs/embedding.md";

/// The ways to open a Rust block that make rustdoc compile it.
const COMPILED_TAGS: [&str; 3] = ["rust", "rust,no_run", "rust,test_harness"];

/// A fenced block of code on a page.
struct Block<'a> {
    /// What follows the opening fence, such as `rust,no_run`.
    tag: &'a str,
    code: &'a str,
}

impl Block<'_> {
    /// Rustdoc also takes a block for Rust if it names no language.
    fn is_rust(&self) -> bool {
        self.tag.is_empty() || self.tag.contains("rust") || self.tag.contains("ignore")
    }
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Reads a file, given its path in the repository.
fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

/// The paths of the README and of the pages in `docs`. The release pages are left out, since their
/// examples may show an older API.
fn pages() -> Vec<String> {
    let mut pages = vec![README.to_owned()];
    for entry in fs::read_dir(repository().join("docs")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if name.ends_with(".md") {
            pages.push(format!("docs/{name}"));
        }
    }
    pages
}

fn rust_blocks(page: &str) -> Vec<Block<'_>> {
    // Every second part lies between an opening fence and a closing one.
    let fenced = page.split("```").skip(1).step_by(2);
    let blocks = fenced.map(|text| {
        let (tag, code) = text.split_once('\n').expect("a fence ends its line");
        Block { tag, code }
    });
    blocks.filter(Block::is_rust).collect()
}

/// Asserts that the Rust blocks of `page`, taken together, are the `files` of an example.
/// Whitespace, the files' `//!` lines and their `unshown_lines` do not count.
fn assert_page_shows(page: &str, files: &[&str], unshown_lines: &[&str]) {
    let page = read(page);
    let blocks = rust_blocks(&page);
    let shown: Vec<_> = blocks.iter().flat_map(|block| block.code.split_whitespace()).collect();

    let program = String::from_iter(files.iter().copied().map(read));
    let lines =
        program.lines().filter(|line| !line.starts_with("//!") && !unshown_lines.contains(line));
    let run: Vec<_> = lines.flat_map(str::split_whitespace).collect();
    assert_eq!(shown, run);
}

#[test]
fn the_readme_shows_the_first_program() {
    assert_page_shows(README, &["cuda-core/examples/saxpy.rs"], &[]);
}

#[test]
fn the_tutorial_shows_all_of_its_program_and_nothing_else() {
    let lines_of_main = ["fn main() -> cuda_core::Result<()> {", "    Ok(())", "}"];
    assert_page_shows(TUTORIAL, &["cuda-core/examples/tutorial.rs"], &lines_of_main);
}

#[test]
fn the_page_on_embedding_shows_its_example_crate() {
    let files = ["examples/embedded/build.rs", "examples/embedded/src/main.rs"];
    assert_page_shows(EMBEDDING, &files, &[]);
}

#[test]
fn the_page_on_ci_shows_its_example_crate() {
    let page = read("docs/ci.md");
    for file in ["src/sum.cu", "tests/sum.rs", ".github/workflows/test.yml"] {
        let text = read(&format!("examples/reduction/{file}"));
        let shown = Vec::from_iter(text.lines().filter(|line| !line.starts_with("//!")));
        assert!(page.contains(shown.join("\n").trim()), "the page does not show {file}");
    }
}

#[test]
fn every_other_page_with_rust_is_a_doctest() {
    let doctests = read("cuda-core/src/guide.rs");
    for page in pages() {
        if [README, TUTORIAL, EMBEDDING].contains(&page.as_str())
            || rust_blocks(&read(&page)).is_empty()
        {
            continue;
        }
        let attribute = format!("#[doc = include_str!(\"../../{page}\")]");
        assert!(
            doctests.lines().any(|line| line == attribute),
            "{page} has a Rust block, so add it to cuda-core/src/guide.rs. If the block is not \
             Rust, name its language, as in ```text"
        );
    }
}

#[test]
fn no_rust_block_is_ignored() {
    for page in pages() {
        for Block { tag, .. } in rust_blocks(&read(&page)) {
            assert!(
                COMPILED_TAGS.contains(&tag),
                "{page} has a block tagged {tag:?}: expected one of {COMPILED_TAGS:?}, or another \
                 language such as \"text\""
            );
        }
    }
}
