//! Owned memory from a resource.

use std::any::type_name;

use cuda_driver::ext::memory::Growable;
use cuda_driver::ext::stream::{Involvement, Recorder};
use cuda_driver::ext::uses::{Access, use_of};
use cuda_driver::{Error, ErrorKind, OwnedSlice, Pod, Result, Stream, ext};

use crate::default::default_resource;
use crate::loan::{Lender, LenderOf};
use crate::resource::MemoryResource;
use crate::{default, loan};

/// Elements from a [`MemoryResource`], by default in device memory. It dereferences to a
/// [`DeviceSlice`](cuda_driver::DeviceSlice), which copies, fills and views.
///
/// It can be used on any stream, and dropped at any time on any thread: the memory's next owner is
/// ordered after all work that uses it. With the default resource, neither allocating nor dropping
/// blocks or calls the driver once the pool is warm. With another, they block if its allocating and
/// freeing do.
pub struct Buffer<T> {
    memory: Growable<T>,
    /// How many elements from its first are its alone.
    capacity: usize,
    lender_of: LenderOf,
}

impl<T: Pod> Buffer<T> {
    /// Allocates `len` elements on the stream's device. Their values are arbitrary. It blocks as
    /// the default resource does: a [`Pool`](crate::Pool) only if memory has to be given back
    /// first.
    ///
    /// While the stream is being captured, they come from the capture's [`Arena`](crate::Arena).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`], also if the size overflows. Otherwise as [`default_resource`],
    /// and as that resource's [`allocate`](MemoryResource::allocate).
    #[inline]
    pub fn uninit(stream: &Stream, len: usize) -> Result<Self> {
        #[inline(never)]
        fn from_any<T: Pod>(stream: &Stream, len: usize) -> Result<Buffer<T>> {
            if let Some(recorder) = ext::stream::recorder(stream)
                && let Some(memory) = allocate_in_arena(recorder, stream, len)?
            {
                let memory = Growable::new(memory);
                return Ok(Buffer { memory, capacity: len, lender_of: |_| Lender::Arena });
            }
            Buffer::uninit_in(stream, len, default_resource(stream.device())?)
        }
        match default::built_in(stream.device())? {
            Some(resource) if !stream.is_captured() => Self::allocate(stream, len, resource),
            _ => from_any(stream, len),
        }
    }

    /// Allocates `len` elements, and queues zeroing them on `stream`. Does not block, unless
    /// [`uninit`](Self::uninit) does.
    ///
    /// # Errors
    ///
    /// As `uninit` and [`fill`](cuda_driver::DeviceSlice::fill).
    pub fn zeros(stream: &Stream, len: usize) -> Result<Self> {
        Self::uninit(stream, len)?.zeroed(stream)
    }

    /// Allocates a copy of `values`. It blocks as
    /// [`copy_from_slice`](cuda_driver::DeviceSlice::copy_from_slice) does.
    ///
    /// # Errors
    ///
    /// As [`uninit`](Self::uninit) and `copy_from_slice`.
    pub fn from_slice(stream: &Stream, values: &[T]) -> Result<Self> {
        Self::uninit(stream, values.len())?.holding(stream, values)
    }

    /// As [`from_slice`](Self::from_slice), for elements in the host's byte order that need not be
    /// aligned, as in a file.
    ///
    /// # Errors
    ///
    /// Also [`ErrorKind::TypeMismatch`] unless `bytes` are a whole number of elements.
    pub fn from_bytes(stream: &Stream, bytes: &[u8]) -> Result<Self> {
        let (len, size) = (bytes.len(), size_of::<T>());
        if len.checked_rem(size) != Some(0) {
            let name = type_name::<T>();
            let message = format!("{len} bytes are no whole number of `{name}`, which has {size}");
            return Err(Error::new(ErrorKind::TypeMismatch, message));
        }
        let mut buffer = Self::uninit(stream, len / size)?;
        buffer.cast_mut()?.copy_from_slice(stream, bytes)?;
        Ok(buffer)
    }

    /// As [`uninit`](Self::uninit), from `resource`, also during a capture. One that is not `Clone`
    /// goes in an `Arc`. It blocks if the resource does.
    ///
    /// # Errors
    ///
    /// Those of the resource's [`allocate`](MemoryResource::allocate), and
    /// [`ErrorKind::OutOfMemory`] if the size overflows.
    #[inline]
    pub fn uninit_in(
        stream: &Stream,
        len: usize,
        resource: impl MemoryResource + Clone,
    ) -> Result<Self> {
        let buffer = Self::allocate(stream, len, resource)?;
        if let Some(recorder) = ext::stream::recorder(stream) {
            let memory = use_of(&buffer, Access::Write).memory;
            // This fails if another thread is capturing the stream, and then so does all work on it.
            let _ = recorder.note_allocation(stream, memory, buffer.byte_len());
        }
        Ok(buffer)
    }

    /// As [`zeros`](Self::zeros), from `resource`.
    ///
    /// # Errors
    ///
    /// As [`uninit_in`](Self::uninit_in) and [`fill`](cuda_driver::DeviceSlice::fill).
    pub fn zeros_in(
        stream: &Stream,
        len: usize,
        resource: impl MemoryResource + Clone,
    ) -> Result<Self> {
        Self::uninit_in(stream, len, resource)?.zeroed(stream)
    }

    /// As [`from_slice`](Self::from_slice), from `resource`.
    ///
    /// # Errors
    ///
    /// As [`uninit_in`](Self::uninit_in) and
    /// [`copy_from_slice`](cuda_driver::DeviceSlice::copy_from_slice).
    pub fn from_slice_in(
        stream: &Stream,
        values: &[T],
        resource: impl MemoryResource + Clone,
    ) -> Result<Self> {
        Self::uninit_in(stream, values.len(), resource)?.holding(stream, values)
    }

    /// A new buffer from the same resource, with a copy of the elements queued on `stream`. The
    /// first default resource and arenas stand in for each other as in [`uninit`](Self::uninit).
    /// Does not block, unless the resource does or it is host memory.
    ///
    /// # Errors
    ///
    /// As [`uninit`](Self::uninit) and [`copy_from`](cuda_driver::DeviceSlice::copy_from).
    pub fn clone_on(&self, stream: &Stream) -> Result<Self> {
        self.copy_with_room(stream, self.len())
    }

    /// How many elements it can have before it has to move.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Makes room for `additional` more elements, and no more than that.
    ///
    /// If it lacks the room, it moves to a new block from the same resource by a copy on `stream`.
    /// Graphs, textures and argument lists that were made with the old block fail from then on, so
    /// make them again. During a capture it moves at once, unless it was allocated in that capture.
    /// Moving blocks only as [`clone_on`](Self::clone_on) and dropping do.
    ///
    /// # Errors
    ///
    /// As [`clone_on`](Self::clone_on), and [`ErrorKind::Capture`] if it would have
    /// to move at once and the capture has work on it, or in a conditional's body that it is older
    /// than. Then nothing has changed.
    pub fn reserve(&mut self, stream: &Stream, additional: usize) -> Result<()> {
        let wanted = self.len().saturating_add(additional);
        if wanted > self.capacity {
            self.move_to(self.moved(stream, wanted)?);
        }
        Ok(())
    }

    /// Makes it `len` elements long, and queues setting the new ones to `value`. It moves as by
    /// [`reserve`](Self::reserve) if it has to. Does not block, unless that or
    /// [`fill`](cuda_driver::DeviceSlice::fill) does.
    ///
    /// Growth in a step that fails, or in a graph that is dropped without being launched, is undone.
    ///
    /// # Errors
    ///
    /// As `reserve` and [`fill`](cuda_driver::DeviceSlice::fill), and [`ErrorKind::Capture`] if it
    /// would grow in the body of a conditional. Then nothing has changed.
    pub fn resize(&mut self, stream: &Stream, len: usize, value: T) -> Result<()> {
        if len > self.capacity {
            let mut moved = self.moved(stream, len)?;
            return moved.resize(stream, len, value).map(|()| self.move_to(moved));
        }
        self.truncate(len);
        let count = len - self.len();
        // SAFETY: the elements up to the capacity are in its block, and no other part has them.
        unsafe { self.memory.append(stream, count, |mut new| new.fill(stream, value)) }
    }

    /// Keeps at most the first `len` elements, and all of its memory.
    pub fn truncate(&mut self, len: usize) {
        let (address, len) = (self.address(), len.min(self.memory.handle_mut().len()));
        // SAFETY: these are some of the elements that it has.
        unsafe { self.memory.set_extent(address, len) };
    }

    /// Keeps the elements before `at`, and returns the rest with any spare room, as
    /// [`OwnedSlice::split_off`](cuda_driver::OwnedSlice::split_off) does. Two streams can then write the parts at once.
    ///
    /// If the parts stay one allocation, moving either of them counts as moving both for the graphs
    /// that exist by then.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if `at` is past the end.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        let memory = self.memory.split_off(at)?;
        let rest = Self { memory, capacity: self.capacity - at, lender_of: self.lender_of };
        self.capacity = at;
        Ok(rest)
    }

    #[inline]
    fn allocate<R: MemoryResource + Clone>(
        stream: &Stream,
        len: usize,
        resource: R,
    ) -> Result<Self> {
        let memory = Growable::new(loan::borrow(stream, len, resource)?);
        Ok(Self { memory, capacity: len, lender_of: loan::lender_of::<R> })
    }

    fn move_to(&mut self, moved: Self) {
        self.capacity = moved.capacity;
        self.lender_of = moved.lender_of;
        self.memory.move_to(moved.memory);
    }

    fn zeroed(mut self, stream: &Stream) -> Result<Self> {
        self.fill(stream, T::zeroed()).map(|()| self)
    }

    fn holding(mut self, stream: &Stream, values: &[T]) -> Result<Self> {
        self.copy_from_slice(stream, values).map(|()| self)
    }

    fn moved(&self, stream: &Stream, capacity: usize) -> Result<Self> {
        // A captured copy may never run, and the elements would be lost.
        let memory = use_of(self, Access::Read).memory;
        match ext::stream::recorder(stream)
            .map(|recorder| recorder.involvement(stream, memory))
            .transpose()?
        {
            None | Some(Involvement::Allocated) => self.copy_with_room(stream, capacity),
            Some(Involvement::None) => {
                self.copy_with_room(&stream.device().new_stream()?, capacity)
            }
            Some(Involvement::Used) => {
                let message = "a buffer cannot move at this point of a capture; reserve earlier";
                Err(Error::new(ErrorKind::Capture, message))
            }
        }
    }

    fn copy_with_room(&self, stream: &Stream, capacity: usize) -> Result<Self> {
        let mut copy = match (self.lender_of)(ext::memory::owner(self.memory.handle())) {
            Lender::Other(resource) => Self::uninit_in(stream, capacity, resource),
            Lender::BuiltIn(first) if !stream.is_captured() => {
                Self::uninit_in(stream, capacity, first)
            }
            Lender::BuiltIn(_) | Lender::Arena => Self::uninit(stream, capacity),
        }?;
        copy.truncate(self.len());
        copy.copy_from(stream, self).map(|()| copy)
    }
}

/// Takes `len` elements from the arena of the stream's capture. Returns `None` if they have to come from
/// the default resource all the same.
#[inline(never)]
fn allocate_in_arena<T: Pod>(
    recorder: &dyn Recorder,
    stream: &Stream,
    len: usize,
) -> Result<Option<OwnedSlice<T>>> {
    let layout = ext::memory::array_layout::<T>(len)?;
    if layout.size() == 0 || !default::yields_to_arenas(stream.device())? {
        // It is an error all the same if another thread is capturing the stream.
        return recorder.capture_id(stream).map(|_| None);
    }
    let bytes = recorder.allocate(stream, layout)?;
    let memory = use_of(&bytes, Access::Write).memory.retain();
    // SAFETY: the block fits the layout of `len` elements, and its only other handle is dropped here.
    Ok(Some(unsafe { ext::memory::slice_of(memory, bytes.address(), len) }))
}

cuda_driver::deref_to_slice!(Buffer.memory);
