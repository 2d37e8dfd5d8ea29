//! Strided views that keep their memory alive.

use std::any::type_name;
use std::fmt;

use cuda_driver::ext::base::ensure;
use cuda_driver::ext::interop::Shared;
use cuda_driver::{DeviceSlice, Pod, View, ViewMut};
use cuda_sys::{Error, ErrorKind, Result};

use super::data_type::{DataType, Element};
use super::layout::Layout;

/// A strided view of device, pinned or managed memory, whose element type is known at run time.
///
/// A tensor keeps its memory alive and borrows nothing. Work on it is ordered with work on the
/// buffer that it was made from. While the tensor lives, the host cannot get a
/// [guard](DeviceSlice::read) on that buffer. No method blocks the host, but dropping a tensor can
/// block in the same way as dropping that buffer.
///
/// The element at `[i, j]` starts `byte_offset + size * (i * strides[0] + j * strides[1])` bytes
/// into [`bytes`](Self::bytes), and all elements lie within that slice. Strides can be negative
/// or 0.
#[doc(alias = "StridedMemoryView", alias = "DLTensor")]
pub struct Tensor {
    memory: Shared,
    layout: Layout,
    byte_offset: usize,
    data_type: DataType,
    is_read_only: bool,
}

impl Tensor {
    /// Makes a row-major tensor of all of `memory`, for reading and writing.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InvalidArgument`] if `shape` and `memory` have different numbers of elements,
    ///   if `shape` has more than 64 axes, or if the memory is pageable.
    /// - [`ErrorKind::HeldByHost`] if the host holds a guard on the memory.
    /// - [`ErrorKind::TypeMismatch`] if `T` does not have the size of its [`TYPE`](Element::TYPE).
    pub fn new<T: Element>(memory: &mut DeviceSlice<T>, shape: &[usize]) -> Result<Self> {
        Ok(Self { is_read_only: false, ..Self::read_only(memory, shape)? })
    }

    /// Makes a row-major tensor of all of `memory`, for reading only.
    ///
    /// # Errors
    ///
    /// The errors of [`new`](Self::new).
    pub fn read_only<T: Element>(memory: &DeviceSlice<T>, shape: &[usize]) -> Result<Self> {
        check_size::<T>()?;
        let layout = Layout::new(shape, None, size_of::<T>())?;
        ensure(layout.len == memory.len(), || {
            format!(
                "the shape {shape:?} has {} elements, but the memory has {}",
                layout.len,
                memory.len()
            )
        })?;
        Self::from_layout(memory, layout, T::TYPE, true)
    }

    /// Turns the tensor into another view of the same [`bytes`](Self::bytes), such as a transpose,
    /// a slice or a broadcast. `strides` are counted in elements.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if an element would be misaligned or out of bounds, if
    /// `shape` and `strides` differ in length, or for more than 64 axes. The tensor is then
    /// unchanged.
    pub fn set_layout(
        &mut self,
        shape: &[usize],
        strides: &[isize],
        byte_offset: usize,
    ) -> Result<()> {
        let layout = Layout::new(shape, Some(strides), self.data_type.size())?;
        layout.check_fits(self.bytes(), byte_offset, self.data_type)?;
        self.layout = layout;
        self.byte_offset = byte_offset;
        Ok(())
    }

    /// Reinterprets the elements as another type of the same size, such as [`DataType::BOOL`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TypeMismatch`] if the size differs, and [`ErrorKind::InvalidArgument`] if the
    /// elements would be misaligned. The tensor is then unchanged.
    pub fn set_data_type(&mut self, data_type: DataType) -> Result<()> {
        if data_type.size() != self.data_type.size() {
            return Err(mismatch(format!("{data_type:?} and {:?} differ in size", self.data_type)));
        }
        self.layout.check_fits(self.bytes(), self.byte_offset, data_type)?;
        self.data_type = data_type;
        Ok(())
    }

    /// Makes a tensor whose lowest element is at the start of `memory`.
    pub(super) fn from_layout<T: Pod>(
        memory: &DeviceSlice<T>,
        layout: Layout,
        data_type: DataType,
        is_read_only: bool,
    ) -> Result<Self> {
        let memory = Shared::new(memory)?;
        let byte_offset = layout.bytes_before;
        layout.check_fits(memory.bytes(), byte_offset, data_type)?;
        Ok(Self { memory, layout, byte_offset, data_type, is_read_only })
    }

    /// How many elements there are along each axis. A scalar has no axes.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// For each axis, the distance between neighbouring elements, counted in elements.
    pub fn strides(&self) -> &[isize] {
        &self.layout.strides
    }

    /// The offset in [`bytes`](Self::bytes) of the element whose indices are all 0.
    pub fn byte_offset(&self) -> usize {
        self.byte_offset
    }

    /// The device address of the element whose indices are all 0.
    pub fn address(&self) -> u64 {
        self.bytes().address() + self.byte_offset as u64
    }

    /// The type of the elements.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// Whether the tensor must not be written.
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// The number of elements, which is the product of the shape.
    pub fn len(&self) -> usize {
        self.layout.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.layout.len == 0
    }

    /// Whether the elements follow each other in row-major order, with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.layout.is_row_major()
    }

    /// The memory that holds the elements, including any gaps between them. For an imported tensor,
    /// it runs from the lowest element to the highest.
    pub fn bytes(&self) -> &DeviceSlice<u8> {
        self.memory.bytes()
    }

    /// The same memory as [`bytes`](Self::bytes), for writing. Take care with the gaps, which may
    /// hold the elements of other tensors.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if the tensor is read-only.
    pub fn bytes_mut(&mut self) -> Result<&mut DeviceSlice<u8>> {
        ensure(!self.is_read_only, || format!("{self:?} cannot be written"))?;
        Ok(self.memory.bytes_mut())
    }

    /// The same memory as [`bytes`](Self::bytes), as a view of `T` for launches and copies. The
    /// element whose indices are all 0 is at index `byte_offset / size_of::<T>()`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TypeMismatch`] if `T` is not the tensor's [`data_type`](Self::data_type), or if
    /// the bytes or the offset are not aligned for `T`.
    pub fn elements<T: Element>(&self) -> Result<View<'_, T>> {
        self.check_type::<T>()?;
        self.bytes().cast()
    }

    /// The same view as [`elements`](Self::elements), for writing.
    ///
    /// # Errors
    ///
    /// The errors of [`elements`](Self::elements) and [`bytes_mut`](Self::bytes_mut).
    pub fn elements_mut<T: Element>(&mut self) -> Result<ViewMut<'_, T>> {
        self.check_type::<T>()?;
        self.bytes_mut()?.cast_mut()
    }

    fn check_type<T: Element>(&self) -> Result<()> {
        check_size::<T>()?;
        if self.data_type == T::TYPE && self.byte_offset.is_multiple_of(size_of::<T>()) {
            return Ok(());
        }
        Err(mismatch(format!("{self:?} cannot be viewed as elements of `{}`", type_name::<T>())))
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
        let access = if self.is_read_only { "read-only " } else { "" };
        let base = self.bytes().address();
        write!(
            f,
            "{access}{data_type:?}{shape:?} with strides {strides:?} at {base:#x} + {byte_offset}"
        )
    }
}
