//! Pictures of graphs, in Graphviz's language.

use cuda_driver::ext;
use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::editing::Graph;
use super::kind::{NodeKind, read_kind};
use super::table::{Body, Table};
use crate::raw;

impl Graph {
    /// The graph in the DOT language, with demangled kernel names and the sizes of grids, copies
    /// and fills. Bodies and children are drawn as boxes, and programmatic edges dashed.
    ///
    /// # Errors
    ///
    /// Only the [common ones](cuda_driver#errors).
    #[doc(alias = "cuGraphDebugDotPrint")]
    pub fn to_dot(&self) -> Result<String> {
        let (table, mut picture) = (self.lock()?, Picture::default());
        ext::device::enter(self.device(), || picture.body(&table, None))?;
        Ok(format!("digraph {{\n  compound=true\n  node [shape=box]\n{}}}\n", picture.text))
    }
}

#[derive(Default)]
struct Picture {
    text: String,
    depth: usize,
    /// How many boxes and nodes of children it has, which numbers them.
    count: usize,
}

impl Picture {
    fn line(&mut self, line: &str) {
        self.text += &format!("{}{line}\n", "  ".repeat(self.depth + 1));
    }

    fn edge(&mut self, from: &str, to: &str, data: &sys::CUgraphEdgeData) {
        let style = if data.type_ == 0 { "" } else { " [style=dashed]" };
        self.line(&format!("{from} -> {to}{style}"));
    }

    /// Draws a box that hangs from the node `owner`.
    fn frame(
        &mut self,
        owner: &str,
        label: &str,
        draw: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.count += 1;
        let number = self.count;
        self.line(&format!("subgraph cluster_{number} {{"));
        self.depth += 1;
        self.line(&format!("label=\"{label}\""));
        self.line(&format!("anchor{number} [shape=point, style=invis]"));
        draw(self)?;
        self.depth -= 1;
        self.line("}");
        self.line(&format!("{owner} -> anchor{number} [lhead=cluster_{number}, style=dotted]"));
        Ok(())
    }

    fn node(&mut self, name: &str, kind: &NodeKind, node: sys::CUgraphNode) -> Result<()> {
        let label =
            kind.to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        self.line(&format!("{name} [label=\"{label}\"]"));
        match kind {
            NodeKind::Child {} => self.frame(name, "", |picture| picture.child(node)),
            _ => Ok(()),
        }
    }

    fn body(&mut self, table: &Table, body: Option<Body>) -> Result<()> {
        for index in table.within(body) {
            let (name, entry) = (format!("node{index}"), table.entry(index));
            self.node(&name, &table.kind(index)?, entry.raw.get())?;
            for number in 0..entry.bodies.as_ref().map_or(0, |bodies| bodies.graphs.len()) {
                self.frame(&name, &format!("body {number}"), |picture| {
                    picture.body(table, Some((index, number)))
                })?;
            }
        }
        for index in table.within(body) {
            for (before, data) in &table.entry(index).after {
                self.edge(&format!("node{before}"), &format!("node{index}"), data);
            }
        }
        Ok(())
    }

    fn child(&mut self, node: sys::CUgraphNode) -> Result<()> {
        // SAFETY: it is a child node of a locked graph, which keeps all that the child uses.
        let (nodes, edges) = unsafe {
            let graph = raw::answer(|graph| sys::cuGraphChildGraphNodeGetGraph(node, graph))?;
            (raw::nodes(graph)?, raw::edges(graph)?)
        };
        let names =
            nodes.iter().zip(self.count..).map(|(&node, number)| (node, format!("inner{number}")));
        let names = rustc_hash::FxHashMap::from_iter(names);
        self.count += nodes.len();
        for node in nodes {
            // SAFETY: as above.
            self.node(&names[&node], &unsafe { read_kind(node, Default::default()) }?, node)?;
        }
        edges.iter().for_each(|(from, to, data)| self.edge(&names[from], &names[to], data));
        Ok(())
    }
}
