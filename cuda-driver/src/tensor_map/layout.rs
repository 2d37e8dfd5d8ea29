//! What a tensor map describes.

/// How a tensor lies in memory, and what one bulk copy takes of it. It is checked when a
/// [`TensorMap`](crate::TensorMap) is made.
///
/// Axes are in the order of the kernel's coordinates: the first runs fastest. So a row-major matrix
/// has the shape `[columns, rows]`, and NHWC images have `[c, w, h, n]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct TensorLayout {
    pub(super) shape: Vec<usize>,
    pub(super) window: Window,
    pub(super) strides: Option<Vec<usize>>,
    pub(super) steps: Option<Vec<u32>>,
    pub(super) interleave: u32,
    pub(super) swizzle: u32,
    pub(super) l2_promotion: u32,
    pub(super) fills_with_nan: bool,
    pub(super) is_tf32: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Window {
    Tile(Vec<u32>),
    Columns { lower: Vec<i32>, upper: Vec<i32>, channels: u32, pixels: u32 },
}

impl TensorLayout {
    /// A dense tensor of 1 to 5 axes, which is copied a `tile` at a time.
    pub fn tiled(shape: &[usize], tile: &[u32]) -> Self {
        Self::new(shape, Window::Tile(tile.into()))
    }

    /// Dense images of 3 to 5 axes, channels first and the batch last. One copy takes `channels` of
    /// each of `pixels` pixels.
    ///
    /// It walks a box whose corners are offset from those of an image by `lower` and `upper`, which
    /// have a number for each axis in between, width first. A 3 × 3 filter with a padding of 1 has
    /// −1 for all.
    pub fn im2col(
        shape: &[usize],
        lower: &[i32],
        upper: &[i32],
        channels: u32,
        pixels: u32,
    ) -> Self {
        Self::new(
            shape,
            Window::Columns { lower: lower.into(), upper: upper.into(), channels, pixels },
        )
    }

    fn new(shape: &[usize], window: Window) -> Self {
        Self {
            shape: shape.into(),
            window,
            strides: None,
            steps: None,
            interleave: 0,
            swizzle: 0,
            l2_promotion: 0,
            fills_with_nan: false,
            is_tf32: false,
        }
    }

    /// How many elements apart neighbours are along each axis but the first, if it is not dense.
    pub fn strides(self, strides: &[usize]) -> Self {
        Self { strides: Some(strides.into()), ..self }
    }

    /// A copy takes every so many elements along each axis, 1 to 8. The first must be 1 unless the
    /// tensor is interleaved.
    pub fn steps(self, steps: &[u32]) -> Self {
        Self { steps: Some(steps.into()), ..self }
    }

    /// Channels lie in groups of 16 or 32 `bytes`, as in NC/8HWC8. The first axis then counts such
    /// groups.
    pub fn interleave(self, bytes: u32) -> Self {
        Self { interleave: bytes, ..self }
    }

    /// Shuffles each row's 16-byte pieces in shared memory within 32, 64 or 128 `bytes`, against
    /// bank conflicts.
    pub fn swizzle(self, bytes: u32) -> Self {
        Self { swizzle: bytes, ..self }
    }

    /// Has the L2 cache fetch 64, 128 or 256 `bytes` at a time.
    pub fn l2_promotion(self, bytes: u32) -> Self {
        Self { l2_promotion: bytes, ..self }
    }

    /// Floats beyond the tensor load as a NaN that tensor cores take for 0, and not as 0.
    pub fn fill_with_nan(self) -> Self {
        Self { fills_with_nan: true, ..self }
    }

    /// `f32` values are rounded to TF32 as they are loaded.
    pub fn tf32(self) -> Self {
        Self { is_tf32: true, ..self }
    }
}
