//! Drawing a graph in DOT, the language of Graphviz.

use cuda_driver::ext;
use cuda_driver::ext::nodes::LaunchOptions;
use cuda_sys::Result;
use cuda_sys::driver as sys;
use rustc_hash::FxHashMap;

use super::editing::Graph;
use super::kind::{NodeKind, read_kind};
use super::table::{Body, Table};
use crate::raw::{self, Bodies, RawGraph};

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
        Ok(writer.finish())
    }
}

/// A conditional node, and its bodies.
type KnownConditional<'a> = (sys::CUgraphNode, &'a Bodies);

/// Draws a graph that has no table. `conditionals` are those in it and in its bodies.
///
/// # Safety
///
/// The [rules for raw graphs](crate::raw) apply, and the context must be current. The graph's
/// kernels must be loaded.
pub(crate) unsafe fn draw_raw_graph(
    graph: &RawGraph,
    conditionals: &[KnownConditional],
) -> Result<String> {
    let mut writer = DotWriter::default();
    // SAFETY: the caller makes the same promise.
    unsafe { writer.raw_graph(graph.get(), conditionals) }?;
    Ok(writer.finish())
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
    fn finish(self) -> String {
        format!("digraph {{\n  compound=true\n  node [shape=box]\n{}}}\n", self.text)
    }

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
            // SAFETY: the node owns its graph. Whoever draws it has locked the graph around it,
            // which keeps its children's modules loaded.
            NodeKind::Child {} => self.frame(name, "", |writer| unsafe {
                writer.raw_graph(raw::child_graph(node)?, &[])
            }),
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

    /// Draws a graph that has no entries in a table, such as that of a child node, by asking the
    /// driver.
    ///
    /// # Safety
    ///
    /// As for [`draw_raw_graph`]. `graph` must be live.
    unsafe fn raw_graph(
        &mut self,
        graph: sys::CUgraph,
        conditionals: &[KnownConditional],
    ) -> Result<()> {
        // SAFETY: the caller promises that the graph is live.
        let (nodes, edges) = unsafe { (raw::nodes(graph)?, raw::edges(graph)?) };
        let mut names = FxHashMap::default();
        for &node in &nodes {
            names.insert(node, format!("inner{}", self.count));
            self.count += 1;
        }
        for node in nodes {
            // SAFETY: the node is live, and the caller promises that its kernel is loaded.
            let kind = unsafe { read_kind(node, LaunchOptions::default()) }?;
            self.node(&names[&node], &kind, node)?;
            let own = conditionals.iter().filter(|&&(conditional, _)| conditional == node);
            for (number, body) in own.flat_map(|(_, bodies)| &bodies.graphs).enumerate() {
                // SAFETY: the node owns its bodies.
                let draw =
                    |writer: &mut Self| unsafe { writer.raw_graph(body.get(), conditionals) };
                self.frame(&names[&node], &format!("body {number}"), draw)?;
            }
        }
        for edge in edges {
            self.edge(&names[&edge.from], &names[&edge.to], &edge.data);
        }
        Ok(())
    }
}
