//! Checks that a search for a C function's name finds its wrapper.

use std::collections::BTreeSet;

use anyhow::Result;
use regex::Regex;

use crate::command::root;
use crate::upkeep::crates::Crate;
use crate::upkeep::{files, rustdoc};

/// They declare and define the C functions, and wrap none.
const NO_LAYERS: [&str; 2] = ["cuda_sys", "cuda_sim"];

/// The layers call these for their own ends, and offer nothing that does what they do.
const UNWRAPPED: [&str; 8] = [
    "cuDevicePrimaryCtxGetState",
    "cuGraphChildGraphNodeGetGraph",
    "cuGraphHostNodeGetParams",
    "cuKernelGetFunction",
    "cuOccupancyMaxPotentialClusterSize",
    "cuStreamUpdateCaptureDependencies",
    "cuThreadExchangeStreamCaptureMode",
    "nvJitLinkVersion",
];

/// A line for each function that a layer uses, and that no public item has as an alias.
pub(super) fn missing(crates: &[Crate]) -> Result<Vec<String>> {
    let function = Regex::new(r"\b((?:cu|nvrtc|nvJitLink)[A-Z][A-Za-z0-9]*)(?:_v\d)?\b")?;
    let alias = Regex::new(r#"alias = \\"(\w+)\\""#)?;
    let declaration = Regex::new(r"\bfn (\w+?)(?:_v\d)?\(")?;
    let comment = Regex::new("//.*")?;
    let names = |pattern: &Regex, text: &str| {
        Vec::from_iter(pattern.captures_iter(text).map(|found| found[1].to_owned()))
    };

    let (mut declared, mut used) = (BTreeSet::new(), BTreeSet::new());
    let mut found = BTreeSet::from(UNWRAPPED.map(String::from));
    for one in crates {
        let is_layer = !NO_LAYERS.contains(&&*one.library);
        for file in files::under(&root().join(&one.folder).join("src"))? {
            let text = files::read(&file)?;
            match is_layer {
                true => used.extend(names(&function, &comment.replace_all(&text, ""))),
                false => declared.extend(names(&declaration, &text)),
            }
        }
        found.extend(names(&alias, &files::read(&rustdoc::json(one)?)?));
    }
    let missing = used.intersection(&declared).filter(|name| !found.contains(*name));
    Ok(missing.map(|name| format!("no public item has #[doc(alias = \"{name}\")]")).collect())
}
