//! The words for kinds of nodes, in messages and labels.

use cuda_sys::driver::{CUgraphConditionalNodeType as ConditionalType, CUgraphNodeType as Type};

pub(crate) fn node_type_name(type_: Type) -> &'static str {
    match type_ {
        Type::CU_GRAPH_NODE_TYPE_KERNEL => "kernel",
        Type::CU_GRAPH_NODE_TYPE_MEMCPY => "copy",
        Type::CU_GRAPH_NODE_TYPE_MEMSET => "fill",
        Type::CU_GRAPH_NODE_TYPE_HOST => "host",
        Type::CU_GRAPH_NODE_TYPE_GRAPH => "child",
        Type::CU_GRAPH_NODE_TYPE_EMPTY => "empty",
        Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT => "wait",
        Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD => "record",
        Type::CU_GRAPH_NODE_TYPE_MEM_ALLOC => "allocation",
        Type::CU_GRAPH_NODE_TYPE_MEM_FREE => "free",
        Type::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP => "value",
        Type::CU_GRAPH_NODE_TYPE_CONDITIONAL => "conditional",
        _ => "other",
    }
}

/// The keyword of the statement that a conditional corresponds to.
pub(crate) fn conditional_keyword(type_: ConditionalType, body_count: usize) -> &'static str {
    match (type_, body_count) {
        (ConditionalType::CU_GRAPH_COND_TYPE_WHILE, _) => "while",
        (ConditionalType::CU_GRAPH_COND_TYPE_SWITCH, _) => "switch",
        (_, 1) => "if",
        _ => "if/else",
    }
}
