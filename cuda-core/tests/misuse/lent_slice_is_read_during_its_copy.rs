//! A slice that is lent for writing cannot be read until its scope has ended.

use cuda_core::{Buffer, Result, Stream, scope};

fn misuse(stream: &Stream, x: &Buffer<u32>, mut values: [u32; 4]) -> Result<u32> {
    scope(|scope| {
        scope.lend_mut(&mut values).copy_from(stream, x)?;
        // E0503
        Ok(values[0])
    })
}

fn main() {}
