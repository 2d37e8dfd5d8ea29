//! Lending plain slices to streams.

use std::marker::PhantomData;
use std::sync::Mutex;
use std::{fmt, mem};

use super::slice::Span;
use super::{Allocation, View, ViewMut};
use crate::copy::wait_or_abort;
use crate::ordering::Access;
use crate::sync::lock;
use crate::{MemoryKind, Pending, Pod, Result, process};

/// Lends plain slices to copies, for as long as its [`scope`] lasts.
pub struct Scope<'scope, 'env: 'scope> {
    /// One for each slice.
    loans: Mutex<Vec<Allocation>>,
    /// Both are invariant, so that neither can be made shorter than the call of `scope`.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Runs `body`, in which plain slices can be lent to any kind of copy, and then blocks until those
/// copies have finished. It does so after an error or a panic too.
///
/// ```
/// # cuda_sim::init();
/// use cuda_driver::{Device, OwnedSlice, scope};
///
/// let device = Device::open(0)?;
/// let stream = device.new_stream()?;
/// let mut memory = OwnedSlice::uninit(&device, 3)?;
/// let (input, mut output) = ([1, 2, 3], [0; 3]);
/// scope(|scope| {
///     memory.copy_from(&stream, &scope.lend(&input))?;
///     scope.lend_mut(&mut output).copy_from(&stream, &memory)
/// })?;
/// assert_eq!(output, input);
/// # Ok::<(), cuda_driver::Error>(())
/// ```
///
/// Such a copy does not wait for its stream unless the driver does, which it may unless another
/// library has pinned the slice. A lent slice counts as [`MemoryKind::Pageable`].
///
/// # Errors
///
/// That of `body`, or else [`ContextDead`](crate::ErrorKind::ContextDead) if a kernel faulted. If
/// waiting fails twice in another way the process aborts, since a copy may still be using a slice.
pub fn scope<'env, R>(
    body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
) -> Result<R> {
    /// Waits if `body` panics.
    struct Exit<'a>(&'a Mutex<Vec<Allocation>>);
    impl Exit<'_> {
        fn wait(&self) -> Result<()> {
            let (loans, mut work) = (mem::take(&mut *lock(self.0)), Pending::default());
            loans
                .iter()
                .for_each(|loan| work.merge(loan.borrow().tracker().conflicts(Access::Write)));
            Vec::from_iter(work.waits().map(wait_or_abort)).into_iter().collect()
        }
    }
    impl Drop for Exit<'_> {
        fn drop(&mut self) {
            let _ = self.wait();
        }
    }

    // Other threads could queue copies that this one may not wait for.
    process::check()?;
    let scope = Scope { loans: Mutex::default(), lifetimes: PhantomData };
    let exit = Exit(&scope.loans);
    let (outcome, waited) = (body(&scope), exit.wait());
    outcome.and_then(|value| waited.map(|()| value))
}

impl<'scope> Scope<'scope, '_> {
    /// A view of `values`, to copy from.
    pub fn lend<T: Pod>(&'scope self, values: &'scope [T]) -> View<'scope, T> {
        View::new(self.span(values.as_ptr(), values.len()))
    }

    /// A view of `values`, to copy to and from.
    pub fn lend_mut<T: Pod>(&'scope self, values: &'scope mut [T]) -> ViewMut<'scope, T> {
        ViewMut::new(self.span(values.as_mut_ptr(), values.len()))
    }

    fn span<T>(&self, first: *const T, len: usize) -> Span<T> {
        let loan = Allocation::new(None, Pending::default(), MemoryKind::Pageable);
        // SAFETY: the scope keeps the loan until `body` has returned, and no view outlives that.
        let memory = unsafe { loan.borrow().detach() };
        lock(&self.loans).push(loan);
        Span { memory, address: first.expose_provenance() as u64, len, element: PhantomData }
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "scope with {} slices lent", lock(&self.loans).len())
    }
}
