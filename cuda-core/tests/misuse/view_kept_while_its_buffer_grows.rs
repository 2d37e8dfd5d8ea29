//! Growth can move a vector, so no view of it may be in use.

use cuda_core::{Result, VirtualVec};

fn misuse(x: &mut VirtualVec<u32>) -> Result<u64> {
    let view = x.slice(..)?;
    // E0502
    x.grow_uninit(1 << 30)?;
    Ok(view.address())
}

fn main() {}
