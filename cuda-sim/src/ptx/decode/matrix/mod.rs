//! Decodes the instructions of the tensor cores: `mma`, `wmma`, `ldmatrix`, `stmatrix` and
//! `movmatrix`.
//!
//! Each works on matrices that are spread over the registers of a whole warp. One lane's part of a
//! matrix is its *fragment*. A product computes `D = A * B + C`, where A is an M×K matrix, B is K×N,
//! and C and D are M×N.
//!
//! PTX leaves open how a product is rounded, and which elements a fragment of `wmma` holds. Both
//! are modelled as they are on compute capability 9.0.

mod accumulate;
mod element;
mod fragment;
mod product;
mod rows;
mod transfer;

use super::statement::{Decoded, Statement};

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    statement.require(&["sync"])?;
    // Before PTX 6.3, `wmma` implied this modifier.
    statement.take("aligned");
    match statement.name {
        "mma" => product::decode(statement),
        "wmma" => match statement.require(&["mma", "load", "store"])? {
            "mma" => product::decode(statement),
            "load" => transfer::load(statement),
            _ => transfer::store(statement),
        },
        "ldmatrix" => rows::load(statement),
        "stmatrix" => rows::store(statement),
        _ => rows::transpose(statement),
    }
}
