//! Drawing a graph in DOT, the language of Graphviz.

use cuda_driver::ext;
use cuda_driver::ext::nodes::LaunchOptions;
use cuda_sys::Result;
use cuda_sys::driver as sys;
use rustc_hash::FxHashMap;

use super::editing::Graph;
use super::kind::{NodeKind, read_kind};
use super::table::{Body, Table};
use crate::raw;

impl Graph {
    /// Describes the graph in the DOT language, for Graphviz to draw. Labels have demangled kernel
    /// names and the sizes of grids, copies and fills. Bodies of conditionals and child graphs are
    /// drawn as boxes, and programmatic edges are dashed.
    ///
    /// # Errors
    ///
    /// Only the [common errors](cuda_driver#errors).
    #[doc(alias = "cuGraphDebugDotPrint")]
    #[doc(alias = "cudaGraphDebugDotPrint")]
    pub fn to_dot(&self) -> Result<String> {
        let table = self.lock()?;
        let mut writer = DotWriter::default();
        ext::device::enter(self.device(), || writer.body(&table, None))?;
        Ok(format!("digraph {{\n  compound=true\n  node [shape=box]\n{}}}\n", writer.text))
    }
}

#[derive(Default)]
struct DotWriter {
    text: String,
    /// How many boxes are open, which sets the indentation.
    depth: usize,
    /// How many boxes and nodes of child graphs have been drawn. It gives them unique names.
    count: usize,
}

impl DotWriter {
    fn line(&mut self, line: &str) {
        self.text += &format!("{}{line}\n", "  ".repeat(self.depth + 1));
    }

    fn edge(&mut self, from: &str, to: &str, data: &sys::CUgraphEdgeData) {
        let style = if data.type_ == 0 { "" } else { " [style=dashed]" };
        self.line(&format!("{from} -> {to}{style}"));
    }

    /// Draws a box around what `draw` adds, with a dotted line to it from the node named `owner`.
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

    /// Draws one node. If it is a child graph, also draws that graph in a box.
    fn node(&mut self, name: &str, kind: &NodeKind, node: sys::CUgraphNode) -> Result<()> {
        let label =
            kind.to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        self.line(&format!("{name} [label=\"{label}\"]"));
        match kind {
            NodeKind::Child {} => self.frame(name, "", |writer| writer.child(node)),
            _ => Ok(()),
        }
    }

    /// Draws the nodes and edges of `body`, or of the top level for `None`.
    fn body(&mut self, table: &Table, body: Option<Body>) -> Result<()> {
        for index in table.nodes_in(body) {
            let name = format!("node{index}");
            let entry = table.entry(index);
            self.node(&name, &table.kind(index)?, entry.raw.get())?;
            let body_count = entry.bodies.as_ref().map_or(0, |bodies| bodies.graphs.len());
            for number in 0..body_count {
                let inner = Some(Body { conditional: index, number });
                self.frame(&name, &format!("body {number}"), |writer| writer.body(table, inner))?;
            }
        }
        for to in table.nodes_in(body) {
            for (from, data) in &table.entry(to).predecessors {
                self.edge(&format!("node{from}"), &format!("node{to}"), data);
            }
        }
        Ok(())
    }

    /// Draws the graph inside a child node. The table has no entries for it, so this asks the
    /// driver.
    fn child(&mut self, child: sys::CUgraphNode) -> Result<()> {
        // SAFETY: `child` is a child node of a locked graph.
        let graph = unsafe { raw::child_graph(child) }?;
        // SAFETY: the child node owns `graph`, which is therefore live.
        let nodes = unsafe { raw::nodes(graph) }?;
        // SAFETY: `graph` is live, as above.
        let edges = unsafe { raw::edges(graph) }?;
        let mut names = FxHashMap::default();
        for &node in &nodes {
            names.insert(node, format!("inner{}", self.count));
            self.count += 1;
        }
        for node in nodes {
            // SAFETY: the node is live, and the locked graph keeps its children's modules loaded.
            let kind = unsafe { read_kind(node, LaunchOptions::default()) }?;
            self.node(&names[&node], &kind, node)?;
        }
        for edge in edges {
            self.edge(&names[&edge.from], &names[&edge.to], &edge.data);
        }
        Ok(())
    }
}
