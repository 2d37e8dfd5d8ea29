//! Runs the program on the simulator, with a tiny random model.
//!
//! `compare.py tiny tests/tiny` wrote the model, along with the text and logits that
//! `transformers` gives for it.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::TempDir;

const PROMPT: &str = "The quick brown fox jumps over";
const VOCABULARY: usize = 131;

/// A copy of the model's folder.
fn tiny() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tiny")).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    folder
}

/// A copy of the model's folder, with one field of `config.json` changed.
fn tiny_with(key: &str, value: Value) -> TempDir {
    let folder = tiny();
    let path = folder.path().join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    config[key] = value;
    fs::write(path, config.to_string()).unwrap();
    folder
}

/// Runs the program on the model in `folder`. Returns its output, or its error message if it fails.
fn run(folder: &TempDir, arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_gpt2"))
        .current_dir(folder)
        .env("CUDA_CORE_DRIVER", env::current_exe().unwrap().with_file_name("libcuda_sim.so"))
        .arg(".")
        .args(arguments)
        .output()
        .unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(1) => Err(error),
        _ => panic!("the program ended with {}: {error}", output.status),
    }
}

/// Reads a file of logits, which has one row for each position.
fn read_logits(folder: &TempDir, name: &str) -> Vec<Vec<f32>> {
    let bytes = fs::read(folder.path().join(name)).unwrap();
    let values = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes));
    values.chunks(VOCABULARY).map(Vec::from).collect()
}

fn expected_text(folder: &TempDir) -> String {
    fs::read_to_string(folder.path().join("text.txt")).unwrap()
}

#[test]
fn logits_and_text_are_those_of_transformers() {
    let folder = tiny();
    for mode in [&[][..], &["--eager"]] {
        // With `--logits` the host waits for each step, and without it the steps overlap. Test
        // both.
        for dump in [&[][..], &["--logits", "ours.f32"]] {
            let text = run(&folder, &[&[PROMPT, "--tokens", "12"], mode, dump].concat());
            assert_eq!(text, Ok(expected_text(&folder)));
        }
        let ours = read_logits(&folder, "ours.f32");
        let theirs = read_logits(&folder, "logits.f32");
        assert!(ours.len() == theirs.len() && ours.len() > 12);
        for (position, (ours, theirs)) in ours.iter().zip(&theirs).enumerate() {
            let difference = ours.iter().zip(theirs).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
            let error = (difference / theirs.iter().map(|b| b * b).sum::<f32>()).sqrt();
            assert!(error < 1e-3, "{mode:?} has a relative error of {error} at {position}");
        }
    }
}

#[test]
fn generation_stops_at_the_end_token() {
    let logits = read_logits(&tiny(), "logits.f32");
    // The last 12 rows predict the 12 generated tokens. Make the first of those the end token.
    let first = &logits[logits.len() - 12];
    let likeliest = (0..VOCABULARY).max_by(|&a, &b| first[a].total_cmp(&first[b]));
    let text = run(&tiny_with("eos_token_id", json!(likeliest)), &[PROMPT, "--tokens", "12"]);
    assert_eq!(text, Ok(format!("{PROMPT}\n")));
}

#[test]
fn bad_files_and_options_give_errors_that_name_the_cause() {
    let damaged = |name: &str| {
        let folder = tiny();
        let bytes = fs::read(folder.path().join(name)).unwrap();
        fs::write(folder.path().join(name), &bytes[..bytes.len() / 2]).unwrap();
        folder
    };
    for (folder, arguments, words) in [
        (tempfile::tempdir().unwrap(), &["a"][..], "cannot read ./tokenizer.json"),
        (damaged("tokenizer.json"), &["a"], "tokenizer.json: "),
        (damaged("config.json"), &["a"], "config.json is not"),
        (damaged("model.safetensors"), &["a"], "model.safetensors is damaged"),
        (tiny(), &[""], "no tokens"),
        (tiny(), &["a", "--tokens", "48"], "48 positions"),
        (tiny(), &["a", "--logits", "no/such/folder"], "cannot write"),
        (tiny_with("activation_function", json!("relu")), &["a"], "activation_function \"relu\""),
        (tiny_with("n_head", json!(0)), &["a"], "n_head"),
        (tiny_with("n_head", json!(2)), &["a"], "power of two"),
        (tiny_with("n_inner", json!(null)), &["a"], "mlp.c_fc.weight as F32 [48, 136]"),
        (tiny_with("n_layer", json!(3)), &["a"], "no h.2.attn"),
        (tiny_with("tie_word_embeddings", json!(false)), &["a"], "no lm_head.weight"),
    ] {
        let error = run(&folder, arguments).unwrap_err();
        assert!(error.contains(words), "no `{words}` in: {error}");
    }
}
