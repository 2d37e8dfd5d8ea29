//! A lent slice must live until its scope has ended.

use cuda_core::{Result, scope};

fn misuse() -> Result<()> {
    scope(|scope| {
        let values = [1u32; 4];
        // E0597
        scope.lend(&values);
        Ok(())
    })
}

fn main() {}
