//! Follows a path through imports and re-exports to the module that defines what it names.

use super::parse::{Meaning, Mention, MentionKind, ModuleId, ROOT, Tree};

/// What a path, or the start of a path, stands for.
#[derive(Clone, Copy)]
enum Target {
    Module(ModuleId),
    /// An item that is defined in this module.
    ItemIn(ModuleId),
    /// Something in another crate, or in generated code.
    Outside,
}

/// What a [`Mention`] depends on.
#[derive(Default)]
pub(super) struct Resolution {
    /// The modules that the path names on its way.
    pub(super) passes_through: Vec<ModuleId>,
    /// The module that defines the item, or whose names a glob imports. There is none if the path
    /// names a module or leaves the crate.
    pub(super) defined_in: Option<ModuleId>,
    /// Whether the path takes something other than a module from the crate's root.
    pub(super) is_from_root: bool,
}

/// Resolves `mention`, which is in the module `from`.
pub(super) fn resolve(tree: &Tree, from: ModuleId, mention: &Mention) -> Resolution {
    if mention.kind == MentionKind::MacroCall
        && let [name] | [_, name] = mention.path.as_slice()
        && (mention.path.len() == 1 || mention.path[0] == "crate")
    {
        return Resolution { defined_in: tree.macros.get(name).copied(), ..Resolution::default() };
    }
    let mut resolution = Resolution::default();
    let mut resolver = Resolver { tree, in_progress: Vec::new() };
    if let Target::ItemIn(module) = resolver.follow(from, &mention.path, false, &mut resolution) {
        resolution.defined_in = Some(module);
    }
    resolution
}

struct Resolver<'a> {
    tree: &'a Tree,
    /// The lookups that have not returned yet. Globs can import each other, so a lookup may lead
    /// back to itself.
    in_progress: Vec<(ModuleId, &'a str)>,
}

impl<'a> Resolver<'a> {
    /// Follows `path` from the module `from`, and notes the steps in `resolution`.
    ///
    /// A module and a function may share a name. `wants_module` says which of them the last
    /// segment means in that case.
    fn follow(
        &mut self,
        from: ModuleId,
        path: &'a [String],
        wants_module: bool,
        resolution: &mut Resolution,
    ) -> Target {
        let mut module = from;
        for (index, segment) in path.iter().enumerate() {
            let is_last = index + 1 == path.len();
            let target = match segment.as_str() {
                "crate" => Target::Module(ROOT),
                "self" => Target::Module(module),
                "super" => Target::Module(self.tree.modules[module].parent.unwrap_or(ROOT)),
                "*" => {
                    resolution.is_from_root |= module == ROOT;
                    Target::ItemIn(module)
                }
                name => {
                    let found = self.look_up(module, name, from, wants_module || !is_last);
                    let target = match found {
                        Some(target) => target,
                        // Another crate, a local variable, or a name from the prelude.
                        None if index == 0 => Target::Outside,
                        None => self.guess(module),
                    };
                    let is_top_level_module = matches!(
                        target,
                        Target::Module(id) if self.tree.modules[id].parent == Some(ROOT)
                    );
                    resolution.is_from_root |= module == ROOT && !is_top_level_module;
                    target
                }
            };
            match target {
                Target::Module(id) if self.tree.modules[id].is_generated => return Target::Outside,
                Target::Module(id) => module = id,
                // Any further segments name variants or associated items.
                _ => return target,
            }
            // A lone name in code is a local variable, even if a module has the same name.
            if path.len() > 1 {
                resolution.passes_through.push(module);
            }
        }
        Target::Module(module)
    }

    /// Finds `name` among those names of `module` that the module `from` can see.
    fn look_up(
        &mut self,
        module: ModuleId,
        name: &'a str,
        from: ModuleId,
        wants_module: bool,
    ) -> Option<Target> {
        if self.in_progress.contains(&(module, name)) {
            // `use child::child` names the module while it looks up the function of the same name.
            return self.child(module, name).map(Target::Module);
        }
        self.in_progress.push((module, name));
        let tree = self.tree;
        let sees_private = tree.ancestors(from).any(|ancestor| ancestor == module);
        let visible = || {
            let names = tree.modules[module].names.iter();
            names.filter(move |declared| sees_private || !declared.is_private)
        };

        let mut targets = Vec::new();
        for declared in visible().filter(|declared| declared.name == name) {
            targets.push(match &declared.meaning {
                Meaning::Item => Target::ItemIn(module),
                Meaning::Child(child) => Target::Module(*child),
                Meaning::Import(path) => {
                    self.follow(module, path, wants_module, &mut Resolution::default())
                }
            });
        }
        if targets.is_empty() {
            for glob in visible().filter(|declared| declared.name == "*") {
                if let Target::Module(source) = self.glob_source(module, &glob.meaning) {
                    targets.extend(self.look_up(source, name, module, wants_module));
                }
            }
        }
        self.in_progress.pop();
        targets.into_iter().min_by_key(|target| matches!(target, Target::Module(_)) != wants_module)
    }

    fn child(&self, module: ModuleId, name: &str) -> Option<ModuleId> {
        let mut modules = self.tree.modules.iter();
        modules.position(|child| child.parent == Some(module) && child.name == name)
    }

    /// What the glob import `glob` of `module` imports from.
    fn glob_source(&mut self, module: ModuleId, glob: &'a Meaning) -> Target {
        let Meaning::Import(path) = glob else { return Target::Outside };
        self.follow(module, &path[..path.len() - 1], true, &mut Resolution::default())
    }

    /// Where a name comes from that `module` has but does not declare. If the module re-exports a
    /// glob from outside, it comes from there. Otherwise one of the module's macro calls defines
    /// it.
    fn guess(&mut self, module: ModuleId) -> Target {
        let names = &self.tree.modules[module].names;
        for glob in names.iter().filter(|declared| declared.name == "*" && !declared.is_private) {
            if let Target::Outside = self.glob_source(module, &glob.meaning) {
                return Target::Outside;
            }
        }
        Target::ItemIn(module)
    }
}
