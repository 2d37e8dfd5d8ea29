//! Lending a stream and memory to cudarc, as the types that its functions take.

use std::convert::identity;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use cuda_driver::{DeviceSlice, Lend, Pod, Result, Stream};
use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop};

use super::context::context_of;

/// Calls `call` with `stream` as a stream of cudarc's, and with `memory` as slices that cudarc's
/// functions take. This is [`Stream::with_raw`] for the parts of cudarc that have no type in this
/// module, such as cuDNN. Does not block.
///
/// cudarc's event tracking is off for the stream and for the slices that are allocated on it.
///
/// # Errors
///
/// The errors of `with_raw`, and [`Unsupported`](crate::ErrorKind::Unsupported) if cudarc cannot
/// load the driver that this library uses. In those cases `call` is not called.
///
/// # Panics
///
/// If `call` uses one of the slices on another stream, as a handle that is bound to another stream
/// would. cudarc has no way to return that as an error. No work is queued on that stream.
///
/// # Safety
///
/// - All work on the slices must be on the stream by the time that `call` returns. So `call` must
///   not capture the stream, and no NCCL group may be open around it.
/// - Anything else that the work uses, such as a handle or a slice of cudarc's, must outlive the
///   work and each graph that captures it. The caller must order the uses of such things.
/// - A clone of cudarc's stream, such as the one in a handle, must not be used once `stream` and
///   its clones have been dropped. Outside `call`, it must not be used during a capture.
pub unsafe fn with_slices<M: LendSlices, R>(
    stream: &Stream,
    mut memory: M,
    call: impl for<'a> FnOnce(&'a Arc<CudaStream>, M::Slices<'a>) -> R,
) -> Result<R> {
    let context = context_of(stream.device())?;
    // SAFETY: the stream belongs to this context, and the caller uses it only while it lives.
    let wrapped = unsafe { context.wrap_borrowed_stream(stream.as_raw().cast()) };
    let slices = memory.slices(&wrapped);
    stream.with_raw(memory, |_, _| call(&wrapped, slices))
}

/// Memory that cudarc can read during [`with_slices`].
#[derive(Debug)]
pub struct Lent<'a, T> {
    address: CUdeviceptr,
    len: usize,
    /// The only stream that has been ordered for the memory.
    stream: &'a Arc<CudaStream>,
    element: PhantomData<T>,
}

/// Memory that cudarc can read and write during [`with_slices`].
#[derive(Debug)]
pub struct LentMut<'a, T>(Lent<'a, T>);

impl<'a, T: Pod> Lent<'a, T> {
    fn new(memory: &DeviceSlice<T>, stream: &'a Arc<CudaStream>) -> Self {
        Self { address: memory.address(), len: memory.len(), stream, element: PhantomData }
    }
}

impl<T> cudarc::driver::DeviceSlice<T> for Lent<'_, T> {
    fn len(&self) -> usize {
        self.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.stream
    }
}

impl<T> DevicePtr<T> for Lent<'_, T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        assert!(
            *stream == **self.stream,
            "this memory was lent for another stream; bind the handle to the stream that \
             `with_slices` passes"
        );
        (self.address, SyncOnDrop::Record(None))
    }
}

impl<T> cudarc::driver::DeviceSlice<T> for LentMut<'_, T> {
    fn len(&self) -> usize {
        self.0.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.0.stream
    }
}

impl<T> DevicePtr<T> for LentMut<'_, T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.0.device_ptr(stream)
    }
}

impl<T> DevicePtrMut<T> for LentMut<'_, T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.0.device_ptr(stream)
    }
}

/// Memory that can be passed to [`with_slices`]: `&buffer`, which becomes a [`Lent`], and
/// `&mut buffer`, which becomes a [`LentMut`]. They can be nested as for [`Lend`].
pub trait LendSlices: Lend {
    /// The slices, arranged as the memory is.
    type Slices<'a>;

    #[doc(hidden)]
    fn slices<'a>(&mut self, stream: &'a Arc<CudaStream>) -> Self::Slices<'a>;
}

/// Implements [`LendSlices`] for references to slices. Each row gives further generic parameters,
/// the type, what it becomes, how to make that from a [`Lent`], and how to reach the slice. Memory
/// that is written is reached through `DerefMut`, because a wrapper may copy it on write.
macro_rules! lend_slices {
    ($([$($generics:tt)*] $type:ty => $slice:ident, $wrap:expr, $reach:expr;)*) => {$(
        impl<T: Pod, $($generics)*> LendSlices for $type {
            type Slices<'a> = $slice<'a, T>;

            fn slices<'a>(&mut self, stream: &'a Arc<CudaStream>) -> $slice<'a, T> {
                $wrap(Lent::new($reach(*self), stream))
            }
        }
    )*};
}
lend_slices! {
    [] &DeviceSlice<T> => Lent, identity, identity;
    [] &mut DeviceSlice<T> => LentMut, LentMut, identity::<&DeviceSlice<T>>;
    [B: Deref<Target = DeviceSlice<T>>] &B => Lent, identity, B::deref;
    [B: DerefMut<Target = DeviceSlice<T>>] &mut B => LentMut, LentMut, B::deref_mut;
}

impl<L: LendSlices> LendSlices for Vec<L> {
    type Slices<'a> = Vec<L::Slices<'a>>;

    fn slices<'a>(&mut self, stream: &'a Arc<CudaStream>) -> Self::Slices<'a> {
        self.iter_mut().map(|each| each.slices(stream)).collect()
    }
}

/// Implements [`LendSlices`] for the tuple of the given type parameters, and every shorter tuple.
macro_rules! lend_tuples {
    (@one $($each:ident)*) => {
        impl<$($each: LendSlices),*> LendSlices for ($($each,)*) {
            type Slices<'a> = ($($each::Slices<'a>,)*);

            #[allow(non_snake_case, unused_variables, clippy::unused_unit)]
            fn slices<'a>(&mut self, stream: &'a Arc<CudaStream>) -> Self::Slices<'a> {
                let ($($each,)*) = self;
                ($($each.slices(stream),)*)
            }
        }
    };
    () => { lend_tuples!(@one); };
    ($first:ident $($rest:ident)*) => {
        lend_tuples!(@one $first $($rest)*);
        lend_tuples!($($rest)*);
    };
}
lend_tuples!(L11 L10 L9 L8 L7 L6 L5 L4 L3 L2 L1 L0);
