//! What all adaptors have in common.

use std::sync::Arc;

use crate::resource::MemoryResource;

/// What the clones of an adaptor share: the upstream, and the adaptor's own state.
pub(super) struct Shared<S> {
    pub(super) upstream: Box<dyn MemoryResource>,
    pub(super) state: S,
}

impl<S> Shared<S> {
    pub(super) fn new(upstream: impl MemoryResource, state: S) -> Arc<Self> {
        Arc::new(Self { upstream: Box::new(upstream), state })
    }
}

/// Implements `Debug` for an adaptor, by printing its name and its kind of memory.
macro_rules! impl_debug {
    ($adaptor:ident) => {
        impl std::fmt::Debug for $adaptor {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({})", stringify!($adaptor), self.kind())
            }
        }
    };
}
pub(super) use impl_debug;
