//! The view of a lent slice cannot leave its scope.

use cuda_core::{Result, View, scope};

fn misuse<'a>(values: &'a [u32], kept: &mut Vec<View<'a, u32>>) -> Result<()> {
    // E0521
    scope(|scope| Ok(kept.push(scope.lend(values))))
}

fn main() {}
