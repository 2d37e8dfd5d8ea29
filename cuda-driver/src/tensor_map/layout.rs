//! [`TensorLayout`], the user's description of a tensor and of the copies that a kernel makes.

/// Describes how a tensor is laid out in memory, and which part of it one bulk copy transfers. The
/// layout is checked when a [`TensorMap`](crate::TensorMap) is created.
///
/// Axes are in the order of the kernel's coordinates, so the first axis varies fastest. A row-major
/// matrix has the shape `[columns, rows]`, and NHWC images have the shape `[c, w, h, n]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct TensorLayout {
    pub(super) shape: Vec<usize>,
    pub(super) copy: CopyShape,
    /// The strides in elements, or `None` for a dense tensor.
    pub(super) strides: Option<Vec<usize>>,
    pub(super) steps: Option<Vec<u32>>,
    /// This and the next two fields are in bytes. The value 0 turns the feature off.
    pub(super) interleave: u32,
    pub(super) swizzle: u32,
    pub(super) l2_promotion: u32,
    pub(super) fills_with_nan: bool,
    pub(super) is_tf32: bool,
}

/// The part of the tensor that one copy transfers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum CopyShape {
    Tile(Vec<u32>),
    Im2col { lower: Vec<i32>, upper: Vec<i32>, channels: u32, pixels: u32 },
}

impl TensorLayout {
    /// Describes a dense tensor of 1 to 5 axes, which is copied one `tile` at a time.
    pub fn tiled(shape: &[usize], tile: &[u32]) -> Self {
        Self::new(shape, CopyShape::Tile(tile.into()))
    }

    /// Describes a dense batch of images with 3 to 5 axes: the channels first, then the spatial
    /// axes, and the batch last. One copy transfers `channels` channels of each of `pixels` pixels.
    ///
    /// The copy traverses a box whose corners are offset from the image's corners by `lower` and
    /// `upper`. Each of these has one number for each spatial axis, width first. For a 3 × 3 filter
    /// with a padding of 1, all the numbers are −1.
    pub fn im2col(
        shape: &[usize],
        lower: &[i32],
        upper: &[i32],
        channels: u32,
        pixels: u32,
    ) -> Self {
        Self::new(
            shape,
            CopyShape::Im2col { lower: lower.into(), upper: upper.into(), channels, pixels },
        )
    }

    fn new(shape: &[usize], copy: CopyShape) -> Self {
        Self {
            shape: shape.into(),
            copy,
            strides: None,
            steps: None,
            interleave: 0,
            swizzle: 0,
            l2_promotion: 0,
            fills_with_nan: false,
            is_tf32: false,
        }
    }

    /// Sets the strides of a tensor that is not dense. Give the distance between neighbours, in
    /// elements, for each axis but the first.
    pub fn strides(self, strides: &[usize]) -> Self {
        Self { strides: Some(strides.into()), ..self }
    }

    /// Makes a copy take only every n-th element along each axis, where n is from 1 to 8. The first
    /// step must be 1 unless the tensor is interleaved.
    pub fn steps(self, steps: &[u32]) -> Self {
        Self { steps: Some(steps.into()), ..self }
    }

    /// Says that the channels are stored in groups of 16 or 32 `bytes`, as in NC/8HWC8. The first
    /// axis then counts such groups.
    pub fn interleave(self, bytes: u32) -> Self {
        Self { interleave: bytes, ..self }
    }

    /// Permutes the 16-byte pieces of each row in shared memory within spans of 32, 64 or 128
    /// `bytes`, to avoid bank conflicts.
    pub fn swizzle(self, bytes: u32) -> Self {
        Self { swizzle: bytes, ..self }
    }

    /// Makes the L2 cache fetch 64, 128 or 256 `bytes` at a time.
    pub fn l2_promotion(self, bytes: u32) -> Self {
        Self { l2_promotion: bytes, ..self }
    }

    /// Makes floats outside the tensor load as a special NaN instead of 0. Tensor cores treat that
    /// NaN as 0.
    pub fn fill_with_nan(self) -> Self {
        Self { fills_with_nan: true, ..self }
    }

    /// Rounds `f32` values to TF32 as they are loaded.
    pub fn tf32(self) -> Self {
        Self { is_tf32: true, ..self }
    }
}
