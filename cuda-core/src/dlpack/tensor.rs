//! Strided views that keep their memory alive.

use std::any::type_name;
use std::fmt;

use cuda_driver::ext::{Shared, ensure};

use super::layout::Layout;
use super::{DataType, Element};
use crate::{DeviceSlice, Error, ErrorKind, Pod, Result, View, ViewMut};

/// A strided view of device, pinned or managed memory, whose element type is known at run time.
///
/// It keeps that memory alive and borrows nothing. Its uses are ordered with those of the buffer
/// that it was made from, on which the host gets no [guard](DeviceSlice::read) while it lives. No
/// method blocks, but dropping it may if dropping that buffer may.
///
/// The element at `[i, j]` starts `byte_offset + size * (i * strides[0] + j * strides[1])` bytes
/// into [`bytes`](Self::bytes), and all elements lie within that. Strides can be negative or 0.
#[doc(alias = "StridedMemoryView", alias = "DLTensor")]
pub struct Tensor {
    memory: Shared,
    layout: Layout,
    byte_offset: usize,
    data_type: DataType,
    is_read_only: bool,
}

impl Tensor {
    /// All of `memory`, row-major, for reading and writing.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] unless `shape` has just as many elements, for more than 64
    /// axes, and for pageable memory. [`ErrorKind::HeldByHost`] if the host holds a guard on it.
    /// [`ErrorKind::TypeMismatch`] if `T` does not have the size of its [`TYPE`](Element::TYPE).
    pub fn new<T: Element>(memory: &mut DeviceSlice<T>, shape: &[usize]) -> Result<Self> {
        Ok(Self { is_read_only: false, ..Self::read_only(memory, shape)? })
    }

    /// As [`new`](Self::new), for reading alone.
    ///
    /// # Errors
    ///
    /// As `new`.
    pub fn read_only<T: Element>(memory: &DeviceSlice<T>, shape: &[usize]) -> Result<Self> {
        check_size::<T>()?;
        let layout = Layout::new(shape, None, size_of::<T>())?;
        ensure(layout.len == memory.len(), || {
            format!("the shape {shape:?} has {} elements, and not {}", layout.len, memory.len())
        })?;
        Self::over(memory, layout, T::TYPE, true)
    }

    /// Makes it another view of the same [`bytes`](Self::bytes), such as a transpose, a part or a
    /// broadcast. `strides` count elements.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if an element would be misaligned or out of bounds. Then
    /// nothing has changed.
    pub fn set_layout(
        &mut self,
        shape: &[usize],
        strides: &[isize],
        byte_offset: usize,
    ) -> Result<()> {
        let layout = Layout::new(shape, Some(strides), self.data_type.size())?;
        layout.check_place(self.bytes(), byte_offset, self.data_type)?;
        (self.layout, self.byte_offset) = (layout, byte_offset);
        Ok(())
    }

    /// Takes its elements for another type of their size, such as [`DataType::BOOL`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TypeMismatch`] if the size differs, and [`ErrorKind::InvalidArgument`] if they
    /// would be misaligned. Then nothing has changed.
    pub fn set_data_type(&mut self, data_type: DataType) -> Result<()> {
        if data_type.size() != self.data_type.size() {
            return Err(mismatch(format!("{data_type:?} and {:?} differ in size", self.data_type)));
        }
        self.layout.check_place(self.bytes(), self.byte_offset, data_type)?;
        self.data_type = data_type;
        Ok(())
    }

    /// One whose lowest element is at the start of `memory`.
    pub(super) fn over<T: Pod>(
        memory: &DeviceSlice<T>,
        layout: Layout,
        data_type: DataType,
        is_read_only: bool,
    ) -> Result<Self> {
        let (memory, byte_offset) = (Shared::new(memory)?, layout.before);
        layout.check_place(memory.bytes(), byte_offset, data_type)?;
        Ok(Self { memory, layout, byte_offset, data_type, is_read_only })
    }

    /// How many elements there are along each axis. A scalar has no axes.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// How many elements apart the neighbours along each axis are.
    pub fn strides(&self) -> &[isize] {
        &self.layout.strides
    }

    /// Where in [`bytes`](Self::bytes) the element starts whose indices are all 0.
    pub fn byte_offset(&self) -> usize {
        self.byte_offset
    }

    /// The device address of that element.
    pub fn address(&self) -> u64 {
        self.bytes().address() + self.byte_offset as u64
    }

    /// What its elements are.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// Whether it must not be written.
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// The number of elements, which is the product of its shape.
    pub fn len(&self) -> usize {
        self.layout.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.layout.len == 0
    }

    /// Whether its elements follow each other in row-major order, with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.layout.is_row_major()
    }

    /// The memory that its elements lie in, with any gaps between them. For an imported tensor that
    /// is from its lowest element to its highest.
    pub fn bytes(&self) -> &DeviceSlice<u8> {
        self.memory.bytes()
    }

    /// As [`bytes`](Self::bytes), for writing. The gaps may be other tensors' elements.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if it is read-only.
    pub fn bytes_mut(&mut self) -> Result<&mut DeviceSlice<u8>> {
        ensure(!self.is_read_only, || format!("{self:?} cannot be written"))?;
        Ok(self.memory.bytes_mut())
    }

    /// [`bytes`](Self::bytes) as its element type, for launches and copies. The element whose
    /// indices are all 0 is number `byte_offset / size_of::<T>()`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TypeMismatch`] unless `T` is its [`data_type`](Self::data_type), and the bytes
    /// and the offset are aligned for that.
    pub fn elements<T: Element>(&self) -> Result<View<'_, T>> {
        self.check_type::<T>().and_then(|()| self.bytes().cast())
    }

    /// As [`elements`](Self::elements) and [`bytes_mut`](Self::bytes_mut).
    ///
    /// # Errors
    ///
    /// As `elements` and `bytes_mut`.
    pub fn elements_mut<T: Element>(&mut self) -> Result<ViewMut<'_, T>> {
        self.check_type::<T>()?;
        self.bytes_mut()?.cast_mut()
    }

    fn check_type<T: Element>(&self) -> Result<()> {
        check_size::<T>()?;
        if self.data_type == T::TYPE && self.byte_offset.is_multiple_of(size_of::<T>()) {
            return Ok(());
        }
        Err(mismatch(format!("{self:?} cannot be seen as elements of `{}`", type_name::<T>())))
    }
}

fn check_size<T: Element>() -> Result<()> {
    if T::TYPE.size() == size_of::<T>() {
        return Ok(());
    }
    Err(mismatch(format!("`{}` does not have the size of {:?}", type_name::<T>(), T::TYPE)))
}

fn mismatch(message: String) -> Error {
    Error::new(ErrorKind::TypeMismatch, message)
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { layout: Layout { shape, strides, .. }, byte_offset, data_type, .. } = self;
        let (access, base) =
            (if self.is_read_only { "read-only " } else { "" }, self.bytes().address());
        write!(
            f,
            "{access}{data_type:?}{shape:?} with strides {strides:?} at {base:#x} + {byte_offset}"
        )
    }
}
