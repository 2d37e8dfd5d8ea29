//! A matrix of the model, with the kernel that multiplies by it.

use std::marker::PhantomData;

use cuda_core::{
    Buffer, DeviceSlice, Grid, Kernel, Launch, Module, Param, Pod, Result, Stream, bf16,
};

use crate::batch::MAX_ROWS;

const WARP_SIZE: usize = 32;

/// The block size of the kernel `linear`.
pub(crate) const LINEAR_THREADS: u32 = 128;

/// A type in which the matrices and the KV cache can be stored. Arithmetic is always in `f32`.
pub(crate) trait Element: Pod + Param + Send + Sync {
    /// The type's name in the kernels.
    const NAME: &str;
    /// How many weights a thread of `linear` should hold. These values were fastest on an H200.
    const WEIGHTS_PER_THREAD: usize;
}

impl Element for f32 {
    const NAME: &str = "float";
    const WEIGHTS_PER_THREAD: usize = 72;
}

impl Element for bf16 {
    const NAME: &str = "bf16";
    const WEIGHTS_PER_THREAD: usize = 96;
}

/// What a multiplication does besides multiplying. `linear.cuh` describes each kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Norm,
    NormGelu,
    Add,
}

/// Selects a version of the kernel `linear`, with weights of type `T` and results of type `Y`.
#[derive(Clone, Copy)]
pub(crate) struct Shape<T, Y = f32> {
    inputs: usize,
    outputs: usize,
    kind: Kind,
    types: PhantomData<(T, Y)>,
}

impl<T: Element, Y: Element> Shape<T, Y> {
    pub(crate) fn new(inputs: usize, outputs: usize, kind: Kind) -> Self {
        Self { inputs, outputs, kind, types: PhantomData }
    }

    pub(crate) fn sizes(&self) -> [usize; 2] {
        [self.inputs, self.outputs]
    }

    /// How many warps share the inputs of one output. A matrix with few outputs needs several.
    fn split(&self) -> usize {
        if self.kind == Kind::Add && self.inputs > 2 * self.outputs { 4 } else { 1 }
    }

    /// How many outputs a warp computes.
    fn per_warp(&self) -> usize {
        let per_output = self.inputs.div_ceil(WARP_SIZE * self.split());
        (T::WEIGHTS_PER_THREAD / per_output).clamp(1, WARP_SIZE / MAX_ROWS)
    }

    pub(crate) fn kernel_name(&self) -> String {
        let Self { inputs, outputs, kind, .. } = self;
        let (per_warp, split) = (self.per_warp(), self.split());
        let types = [T::NAME, Y::NAME].join(", ");
        format!("linear<{types}, {inputs}, {outputs}, {kind:?}, {per_warp}, {split}>")
    }
}

/// A multiplication's parameters, as the checkpoint has them.
pub(crate) struct Parameters {
    pub(crate) matrix: Buffer<f32>,
    /// Whether `matrix` is stored input by input, and not output by output.
    pub(crate) is_transposed: bool,
    pub(crate) bias: Buffer<f32>,
    /// The gain and the shift of the layer norm before the multiplication.
    pub(crate) norm: Option<[Buffer<f32>; 2]>,
}

type PrepareParams<T> = (*const f32, bool, usize, usize, *const f32, *const f32, *mut T, *mut f32);
type LinearParams<T, Y> = (*const T, *const f32, *const f32, u32, *mut Y);

pub(crate) struct Linear<T: Element, Y: Element = f32> {
    shape: Shape<T, Y>,
    kernel: Kernel<LinearParams<T, Y>>,
    weights: Buffer<T>,
    bias: Buffer<f32>,
}

impl<T: Element, Y: Element> Linear<T, Y> {
    /// Converts the parameters to the kernel's form, and blocks until that is done.
    pub(crate) fn new(
        stream: &Stream,
        module: &Module,
        shape: Shape<T, Y>,
        parameters: Parameters,
    ) -> Result<Self> {
        let Shape { inputs, outputs, .. } = shape;
        let Parameters { matrix, is_transposed, mut bias, norm } = parameters;
        assert!(matrix.len() == inputs * outputs && bias.len() == outputs);
        assert!(norm.iter().flatten().all(|vector| vector.len() == inputs));
        let [gain, shift] = [0, 1].map(|index| norm.as_ref().map(|norm| &norm[index]));
        let mut weights = Buffer::uninit(stream, matrix.len())?;
        let prepare = module.kernel::<PrepareParams<T>>(&format!("prepare<{}>", T::NAME))?;
        let arguments =
            (&matrix, is_transposed, inputs, outputs, gain, shift, &mut weights, &mut bias);
        // SAFETY: the buffers have the sizes that are asserted above.
        unsafe { prepare.launch(stream, Grid::cover(outputs, 32), arguments) }?;
        // `linear` reads the weights and the bias without waiting for earlier kernels.
        stream.synchronize()?;
        Ok(Self { shape, kernel: module.kernel(&shape.kernel_name())?, weights, bias })
    }

    /// Returns the results for each row of `x` in a new buffer.
    pub(crate) fn apply(&self, stream: &Stream, x: &DeviceSlice<f32>) -> Result<Buffer<Y>> {
        let mut y = Buffer::uninit(stream, x.len() / self.shape.inputs * self.shape.outputs)?;
        self.apply_into(stream, x, &mut y)?;
        Ok(y)
    }

    /// Stores the results in `y`, or adds them to `y` if the kind is `Add`.
    pub(crate) fn apply_into(
        &self,
        stream: &Stream,
        x: &DeviceSlice<f32>,
        y: &mut DeviceSlice<Y>,
    ) -> Result<()> {
        let rows = x.len() / self.shape.inputs;
        assert!(rows <= MAX_ROWS && y.len() == rows * self.shape.outputs);
        let warps = self.shape.outputs.div_ceil(self.shape.per_warp()) * self.shape.split();
        let launch = Launch::new(Grid::cover(warps * WARP_SIZE, LINEAR_THREADS)).programmatic();
        let arguments = (&self.weights, &self.bias, x, rows as u32, y);
        // SAFETY: the kernel was compiled for this shape, and `x` and `y` have `rows` rows. Before
        // it waits, it reads only the weights and the bias, which nothing writes after `new`.
        unsafe { self.kernel.launch(stream, launch, arguments) }
    }
}
