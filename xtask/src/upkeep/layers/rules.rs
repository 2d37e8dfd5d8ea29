//! The three module rules, and the messages for what breaks them.
//!
//! 1. A top-level module uses only those that the crate's root declares before it.
//! 2. No files use each other in a cycle.
//! 3. Nothing imports from the crate's root.
//!
//! A re-export does not count as a use for the first two rules. The check also requires a comment
//! above the declaration of each top-level module.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use super::parse::{Mention, MentionKind, ModuleId, ROOT, Tree};
use super::resolve::resolve;

/// For each file, the files that it uses, each with the first path that does so.
type FileGraph<'a> = BTreeMap<&'a Path, BTreeMap<&'a Path, &'a Mention>>;

/// Returns one message for each place in `tree` that breaks a rule.
pub(super) fn violations(tree: &Tree) -> Vec<String> {
    let root_file = tree.modules[ROOT].file.display();
    let mut messages = Vec::new();
    let mut graph = FileGraph::new();
    for (id, module) in tree.modules.iter().enumerate() {
        if module.parent == Some(ROOT) && !module.has_comment {
            let name = &module.name;
            messages.push(format!("{root_file}: `mod {name}` needs a comment on what it holds"));
        }
        // A module is reported once for each later module that it uses, however often it does.
        let mut reported = BTreeSet::new();
        for mention in &module.mentions {
            let resolution = resolve(tree, id, mention);
            if resolution.is_from_root && id != ROOT {
                messages.push(format!(
                    "{} from the crate's root, {root_file}; import it from the module that defines it",
                    describe(&module.file, mention),
                ));
            }
            if mention.kind == MentionKind::Reexport {
                continue;
            }
            let mut used = resolution.defined_in.iter().chain(&resolution.passes_through);
            if let Some(own_layer) = layer(tree, id)
                && let Some(&later) = used.find(|&&used| layer(tree, used) > Some(own_layer))
                && let Some(later_layer) = layer(tree, later)
                && reported.insert(later)
            {
                messages.push(format!(
                    "{} from {}, against the order: {root_file} declares `{}` after `{}`",
                    describe(&module.file, mention),
                    tree.modules[later].file.display(),
                    tree.modules[later_layer].name,
                    tree.modules[own_layer].name,
                ));
            }
            if let Some(definer) = resolution.defined_in
                && tree.modules[definer].file != module.file
            {
                let uses = graph.entry(&module.file).or_default();
                uses.entry(&tree.modules[definer].file).or_insert(mention);
            }
        }
    }
    let cycles = BTreeSet::from_iter(graph.keys().filter_map(|file| shortest_cycle(&graph, file)));
    messages.extend(cycles.iter().map(|cycle| describe_cycle(&graph, cycle)));
    messages
}

/// The top-level module that contains `module`. A module that is declared later has a higher id.
fn layer(tree: &Tree, module: ModuleId) -> Option<ModuleId> {
    tree.ancestors(module).find(|&id| tree.modules[id].parent == Some(ROOT))
}

/// The shortest cycle through `start`. It begins at the file whose name sorts first, so that a
/// cycle is the same from whichever of its files it is found.
fn shortest_cycle<'a>(graph: &FileGraph<'a>, start: &'a Path) -> Option<Vec<&'a Path>> {
    let mut seen = BTreeSet::new();
    let mut routes = VecDeque::from([vec![start]]);
    while let Some(mut route) = routes.pop_front() {
        let Some(uses) = graph.get(route[route.len() - 1]) else { continue };
        if uses.contains_key(start) {
            let first = (0..route.len()).min_by_key(|&index| route[index])?;
            route.rotate_left(first);
            return Some(route);
        }
        for &next in uses.keys() {
            if seen.insert(next) {
                routes.push_back([route.as_slice(), &[next]].concat());
            }
        }
    }
    None
}

fn describe(file: &Path, mention: &Mention) -> String {
    format!("{}:{} uses `{}`", file.display(), mention.line, mention.path.join("::"))
}

/// The cycle as a path, and then a line for each of its steps.
fn describe_cycle(graph: &FileGraph, cycle: &[&Path]) -> String {
    let closed = [cycle, &cycle[..1]].concat();
    let names = Vec::from_iter(closed.iter().map(|file| file.display().to_string()));
    let mut message = format!("cycle: {}", names.join(" -> "));
    for step in closed.windows(2) {
        message += &format!("\n    {}", describe(step[0], graph[step[0]][step[1]]));
    }
    message
}
