//! Describes the tokens of one step to the kernels.

/// The most tokens that one step takes.
pub(crate) const MAX_ROWS: usize = 8;

/// The most pages that one sequence has. The size of a page follows from this.
pub(crate) const MAX_PAGES: usize = 32;

/// One token of a step. The rows of one sequence must be next to each other, and in order.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Row {
    /// The token, if `previous_row` is negative.
    pub(crate) token: u32,
    /// The row of the previous step that predicts the token. With this, a step can be queued before
    /// the host knows its tokens.
    pub(crate) previous_row: i32,
    pub(crate) position: u32,
    /// How many of the sequence's positions earlier steps have put in the cache.
    pub(crate) cached: u32,
    /// The numbers of the sequence's pages.
    pub(crate) pages: [u16; MAX_PAGES],
}
cuda_core::impl_value!(Row { token, previous_row, position, cached, pages });

/// The rows of a step. Kernels take this by value, so it needs no upload, and they can use it while
/// earlier kernels are still running.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Batch {
    pub(crate) rows: [Row; MAX_ROWS],
}
cuda_core::impl_value!(Batch { rows });
