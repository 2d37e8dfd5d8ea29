//! Reads a crate's source into a tree of modules, each with the names that it declares and the
//! paths that it mentions.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemMod, UseTree, Visibility};

use crate::command::root;
use crate::upkeep::files;

/// An index into [`Tree::modules`].
pub(super) type ModuleId = usize;

/// The module of `lib.rs` or `main.rs`.
pub(super) const ROOT: ModuleId = 0;

/// The top-level module that holds generated code, which is not read.
const GENERATED: &str = "generated";

/// The modules of one crate, without those under `#[cfg(test)]`.
#[derive(Default)]
pub(super) struct Tree {
    /// In the order of their declarations, depth first.
    pub(super) modules: Vec<Module>,
    /// The module that defines each `macro_rules!` macro. A macro can be called with no import.
    pub(super) macros: HashMap<String, ModuleId>,
}

#[derive(Default)]
pub(super) struct Module {
    pub(super) name: String,
    pub(super) parent: Option<ModuleId>,
    /// Relative to the workspace. An inline module has the file of its parent.
    pub(super) file: PathBuf,
    /// Whether a comment precedes the module's declaration.
    pub(super) has_comment: bool,
    pub(super) is_generated: bool,
    pub(super) names: Vec<Name>,
    pub(super) mentions: Vec<Mention>,
}

/// A name that a module declares or imports. The name of a glob import is `*`.
pub(super) struct Name {
    pub(super) name: String,
    pub(super) is_private: bool,
    pub(super) meaning: Meaning,
}

pub(super) enum Meaning {
    /// An item that the module itself defines.
    Item,
    Child(ModuleId),
    /// An import of this path.
    Import(Vec<String>),
}

/// A path in a module's source.
pub(super) struct Mention {
    /// The path of a glob import ends in `*`.
    pub(super) path: Vec<String>,
    pub(super) line: usize,
    pub(super) kind: MentionKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MentionKind {
    /// A private import, or a path in code.
    Use,
    /// A `use` with any kind of `pub`.
    Reexport,
    MacroCall,
}

impl Tree {
    /// Reads the crate whose `lib.rs` or `main.rs` is `root_file`.
    pub(super) fn read(root_file: &Path) -> Result<Self> {
        let mut tree = Self::default();
        tree.modules.push(Module { file: root_file.into(), ..Module::default() });
        tree.read_file(ROOT, &root_file.with_file_name(""))?;
        Ok(tree)
    }

    /// Fills in `module` from its file. The files of its children are in `folder`.
    fn read_file(&mut self, module: ModuleId, folder: &Path) -> Result<()> {
        let file = &self.modules[module].file;
        let text = files::read(&root().join(file))?;
        let parsed =
            syn::parse_file(&text).with_context(|| format!("parsing {}", file.display()))?;
        self.add_items(module, folder, &parsed.items, &text)
    }

    fn add_items(&mut self, id: ModuleId, folder: &Path, items: &[Item], text: &str) -> Result<()> {
        for item in items.iter().filter(|item| !is_for_tests(item)) {
            if let Item::Mod(declaration) = item {
                self.add_child(id, folder, declaration, text)?;
                continue;
            }
            if let Item::Macro(syn::ItemMacro { ident: Some(name), .. }) = item {
                self.macros.insert(name.to_string(), id);
            }
            let module = &mut self.modules[id];
            if let Some((name, visibility)) = defined_name(item) {
                module.declare(name.to_string(), visibility, Meaning::Item);
            }
            module.visit_item(item);
        }
        Ok(())
    }

    /// Adds the module that `declaration` declares. `text` is the source of the parent's file.
    fn add_child(
        &mut self,
        parent: ModuleId,
        folder: &Path,
        declaration: &ItemMod,
        text: &str,
    ) -> Result<()> {
        let child = self.modules.len();
        let name = declaration.ident.to_string();
        let folder = folder.join(&name);
        let is_generated = parent == ROOT && name == GENERATED;
        let file = if declaration.content.is_some() {
            self.modules[parent].file.clone()
        } else if root().join(&folder).join("mod.rs").exists() {
            folder.join("mod.rs")
        } else {
            folder.with_extension("rs")
        };
        self.modules[parent].declare(name.clone(), &declaration.vis, Meaning::Child(child));
        self.modules.push(Module {
            name,
            parent: Some(parent),
            file,
            has_comment: has_comment(declaration, text),
            is_generated,
            ..Module::default()
        });
        match &declaration.content {
            _ if is_generated => Ok(()),
            Some((_, items)) => self.add_items(child, &folder, items, text),
            None => self.read_file(child, &folder),
        }
    }

    /// The module itself, then its parent, and so on up to the root.
    pub(super) fn ancestors(&self, module: ModuleId) -> impl Iterator<Item = ModuleId> {
        std::iter::successors(Some(module), |&id| self.modules[id].parent)
    }
}

impl Module {
    fn declare(&mut self, name: String, visibility: &Visibility, meaning: Meaning) {
        let is_private = matches!(visibility, Visibility::Inherited);
        self.names.push(Name { name, is_private, meaning });
    }

    /// Adds each import in `tree`, which follows `path` in a `use` item.
    fn add_imports(&mut self, mut path: Vec<String>, tree: &UseTree, visibility: &Visibility) {
        let (last, alias, span) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_imports(path, &step.tree, visibility);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_imports(path.clone(), tree, visibility);
                }
                return;
            }
            UseTree::Name(leaf) => (leaf.ident.to_string(), None, leaf.ident.span()),
            UseTree::Rename(leaf) => {
                (leaf.ident.to_string(), Some(leaf.rename.to_string()), leaf.ident.span())
            }
            UseTree::Glob(glob) => ("*".into(), None, glob.star_token.span),
        };
        if last != "self" || path.is_empty() {
            path.push(last);
        }
        let name = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        self.declare(name, visibility, Meaning::Import(path.clone()));
        let kind = match visibility {
            Visibility::Inherited => MentionKind::Use,
            _ => MentionKind::Reexport,
        };
        self.mentions.push(Mention { path, line: span.start().line, kind });
    }

    fn mention<'a>(&mut self, path: impl IntoIterator<Item = &'a Ident>, kind: MentionKind) {
        let path = Vec::from_iter(path);
        let line = path[0].span().start().line;
        let path = path.into_iter().map(Ident::to_string).collect();
        self.mentions.push(Mention { path, line, kind });
    }

    /// Adds whatever looks like a path in the body of a macro, which need not be Rust syntax.
    fn scan_tokens(&mut self, tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        let mut next = 0;
        while next < tokens.len() {
            let start = next;
            next += 1;
            let first = match &tokens[start] {
                TokenTree::Ident(first) => first,
                TokenTree::Group(group) => {
                    self.scan_tokens(group.stream());
                    continue;
                }
                _ => continue,
            };
            let mut path = vec![first];
            while let [colon, other_colon, TokenTree::Ident(segment), ..] = &tokens[next..]
                && is_punctuation(colon, ':')
                && is_punctuation(other_colon, ':')
            {
                path.push(segment);
                next += 3;
            }
            // A lone name after `.` is a field or a method, and after `$` it is a macro's variable.
            let follows = |mark| start > 0 && is_punctuation(&tokens[start - 1], mark);
            if path.len() == 1 && (follows('.') || follows('$')) {
                continue;
            }
            let is_call = matches!(
                &tokens[next..],
                [mark, TokenTree::Group(_), ..] if is_punctuation(mark, '!')
            );
            self.mention(path, if is_call { MentionKind::MacroCall } else { MentionKind::Use });
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if item.leading_colon.is_none() {
            self.add_imports(Vec::new(), &item.tree, &item.vis);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.mention(path.segments.iter().map(|segment| &segment.ident), MentionKind::Use);
        }
        visit::visit_path(self, path);
    }

    fn visit_item_macro(&mut self, item: &syn::ItemMacro) {
        // An exported macro expands in other crates, so it has to name things by their public
        // paths.
        if !item.attrs.iter().any(|attribute| attribute.path().is_ident("macro_export")) {
            self.visit_macro(&item.mac);
        }
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let path = call.path.segments.iter().map(|segment| &segment.ident);
        self.mention(path, MentionKind::MacroCall);
        self.scan_tokens(call.tokens.clone());
    }

    // The paths in attributes, and in `pub(in path)`, are not dependencies.
    fn visit_attribute(&mut self, _: &Attribute) {}

    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn is_punctuation(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punctuation) if punctuation.as_char() == mark)
}

fn defined_name(item: &Item) -> Option<(&Ident, &Visibility)> {
    match item {
        Item::Const(item) => Some((&item.ident, &item.vis)),
        Item::Enum(item) => Some((&item.ident, &item.vis)),
        Item::Fn(item) => Some((&item.sig.ident, &item.vis)),
        Item::Macro(item) => Some((item.ident.as_ref()?, &Visibility::Inherited)),
        Item::Static(item) => Some((&item.ident, &item.vis)),
        Item::Struct(item) => Some((&item.ident, &item.vis)),
        Item::Trait(item) => Some((&item.ident, &item.vis)),
        Item::Type(item) => Some((&item.ident, &item.vis)),
        Item::Union(item) => Some((&item.ident, &item.vis)),
        _ => None,
    }
}

/// Whether `item` is a `fn`, `impl`, `mod` or `use` under `#[cfg(test)]` or
/// `#[cfg(all(test, ..))]`.
fn is_for_tests(item: &Item) -> bool {
    let attributes = match item {
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => return false,
    };
    attributes.iter().any(|attribute| {
        let text = attribute.meta.to_token_stream().to_string().replace(' ', "");
        text == "cfg(test)" || text.starts_with("cfg(all(test,")
    })
}

/// Whether there is a comment right above `declaration`, or among its attributes.
fn has_comment(declaration: &ItemMod, text: &str) -> bool {
    let first_span = match declaration.attrs.first() {
        Some(attribute) => attribute.pound_token.span,
        None => declaration.mod_token.span,
    };
    // From the line above the first attribute to the line above `mod`. Spans count lines from 1.
    let first = first_span.start().line.saturating_sub(2);
    let lines = text.lines().take(declaration.mod_token.span.start().line - 1).skip(first);
    lines.map(str::trim_start).any(|line| line.starts_with("//") && !line.starts_with("//!"))
}
