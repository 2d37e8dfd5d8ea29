//! GPT-2's forward pass, for one token.

use std::path::Path;

use cuda_core::{Buffer, DeviceSlice, Grid, Kernel, Module, Program, Result, Stream, VirtualVec};

use crate::checkpoint::{self, Config, Weights};

/// The block size of the kernels `attend` and `argmax`.
const THREADS: u32 = 1024;

const WARP_SIZE: usize = 32;

/// The parameters of the kernel `linear`: input, gain, shift, epsilon, weights, bias and output.
type LinearParams = (*const f32, *const f32, *const f32, f32, *const f32, *const f32, *mut f32);

struct LayerNorm {
    gain: Buffer<f32>,
    shift: Buffer<f32>,
}

/// A matrix multiplication, fused with the layer norm before it if there is one.
struct Linear {
    kernel: Kernel<LinearParams>,
    norm: Option<LayerNorm>,
    epsilon: f32,
    /// One row for each output.
    weights: Buffer<f32>,
    bias: Option<Buffer<f32>>,
    outputs: usize,
}

impl Linear {
    /// Returns the result in a new buffer.
    fn apply(&self, stream: &Stream, x: &DeviceSlice<f32>) -> Result<Buffer<f32>> {
        let mut y = Buffer::uninit(stream, self.outputs)?;
        self.apply_into(stream, x, &mut y)?;
        Ok(y)
    }

    /// Stores the result in `y`, or adds it to `y` if the kernel's epilogue is `Add`.
    fn apply_into(
        &self,
        stream: &Stream,
        x: &DeviceSlice<f32>,
        y: &mut DeviceSlice<f32>,
    ) -> Result<()> {
        assert_eq!(y.len(), self.outputs);
        assert_eq!(x.len() * y.len(), self.weights.len());
        let gain = self.norm.as_ref().map(|norm| &norm.gain);
        let shift = self.norm.as_ref().map(|norm| &norm.shift);
        let arguments = (x, gain, shift, self.epsilon, &self.weights, self.bias.as_ref(), y);
        let grid = Grid::cover(WARP_SIZE * self.outputs, 128);
        // SAFETY: the kernel was compiled for the sizes that are asserted above, and it reads the
        // gain and the shift only if it was compiled with a norm.
        unsafe { self.kernel.launch(stream, grid, arguments) }
    }
}

/// One transformer block: attention, and then a feed-forward network.
struct Layer {
    qkv: Linear,
    attention_output: Linear,
    up: Linear,
    down: Linear,
    /// A key and a value for each position so far. It grows in place.
    kv_cache: VirtualVec<f32>,
}

/// The C++ names of the kernels, with one model's sizes as their template arguments.
struct KernelNames {
    embed: String,
    attend: String,
    argmax: String,
    qkv: String,
    attention_output: String,
    up: String,
    down: String,
    head: String,
}

impl KernelNames {
    fn new(config: &Config) -> Self {
        let width = config.n_embd;
        let inner = config.inner_width();
        let vocabulary = config.vocab_size;
        Self {
            embed: format!("embed<{width}>"),
            attend: format!("attend<{width}, {}>", width / config.n_head),
            argmax: format!("argmax<{vocabulary}>"),
            qkv: format!("linear<{width}, {}, true, Store>", 3 * width),
            attention_output: format!("linear<{width}, {width}, false, Add>"),
            up: format!("linear<{width}, {inner}, true, Gelu>"),
            down: format!("linear<{inner}, {width}, false, Add>"),
            head: format!("linear<{width}, {vocabulary}, true, Store>"),
        }
    }

    fn program(&self) -> Program {
        let Self { embed, attend, argmax, qkv, attention_output, up, down, head } = self;
        Program::new(include_str!("kernels.cu"))
            .define("THREADS", THREADS)
            .kernel("transpose")
            .kernels([embed, attend, argmax, qkv, attention_output, up, down, head])
    }
}

/// Uploads the parts of a model, and pairs each with its kernel.
struct Loader<'a> {
    stream: &'a Stream,
    config: &'a Config,
    weights: Weights<'a>,
    names: KernelNames,
    module: Module,
}

impl Loader<'_> {
    fn upload(&self, name: &str, shape: &[usize]) -> anyhow::Result<Buffer<f32>> {
        self.weights.upload(self.stream, name, shape)
    }

    fn norm(&self, name: &str) -> anyhow::Result<LayerNorm> {
        let shape = [self.config.n_embd];
        Ok(LayerNorm {
            gain: self.upload(&format!("{name}.weight"), &shape)?,
            shift: self.upload(&format!("{name}.bias"), &shape)?,
        })
    }

    /// Loads the matrix `name` of a layer. `norm` is the name of the layer norm before it.
    fn linear(
        &self,
        kernel: &str,
        name: &str,
        norm: Option<&str>,
        [inputs, outputs]: [usize; 2],
    ) -> anyhow::Result<Linear> {
        // The file has one row for each input, but the kernel wants one for each output.
        let stored = self.upload(&format!("{name}.weight"), &[inputs, outputs])?;
        let bias = self.upload(&format!("{name}.bias"), &[outputs])?;
        let mut weights = Buffer::uninit(self.stream, stored.len())?;
        let transpose = self.module.kernel::<(*const f32, *mut f32, usize, usize)>("transpose")?;
        let grid = Grid::cover(stored.len(), 256);
        // SAFETY: both buffers have `inputs * outputs` elements.
        unsafe { transpose.launch(self.stream, grid, (&stored, &mut weights, inputs, outputs)) }?;
        Ok(Linear {
            kernel: self.module.kernel(kernel)?,
            norm: norm.map(|name| self.norm(name)).transpose()?,
            epsilon: self.config.layer_norm_epsilon,
            weights,
            bias: Some(bias),
            outputs,
        })
    }

    fn layer(&self, index: usize) -> anyhow::Result<Layer> {
        let width = self.config.n_embd;
        let inner = self.config.inner_width();
        let load = |kernel, name: &str, norm: Option<&str>, shape| {
            let norm = norm.map(|norm| format!("h.{index}.{norm}"));
            self.linear(kernel, &format!("h.{index}.{name}"), norm.as_deref(), shape)
        };
        let KernelNames { qkv, attention_output, up, down, .. } = &self.names;
        Ok(Layer {
            qkv: load(qkv, "attn.c_attn", Some("ln_1"), [width, 3 * width])?,
            attention_output: load(attention_output, "attn.c_proj", None, [width, width])?,
            up: load(up, "mlp.c_fc", Some("ln_2"), [width, inner])?,
            down: load(down, "mlp.c_proj", None, [inner, width])?,
            kv_cache: VirtualVec::new(self.stream.device(), 2 * self.config.n_positions * width)?,
        })
    }

    /// Loads the matrix `name` as the output head. The file already has one row for each token.
    fn head(&self, name: &str) -> anyhow::Result<Linear> {
        Ok(Linear {
            kernel: self.module.kernel(&self.names.head)?,
            weights: self.upload(name, &[self.config.vocab_size, self.config.n_embd])?,
            norm: Some(self.norm("ln_f")?),
            epsilon: self.config.layer_norm_epsilon,
            bias: None,
            outputs: self.config.vocab_size,
        })
    }
}

pub(crate) struct Model {
    pub(crate) config: Config,
    embed: Kernel<(*const u32, *const f32, *const f32, *mut f32)>,
    attend: Kernel<(*const f32, *mut f32, u32, *mut f32)>,
    argmax: Kernel<(*const f32, *mut u32)>,
    /// `None` if the embeddings are tied, which means that they are the weights of `head`.
    token_embeddings: Option<Buffer<f32>>,
    position_embeddings: Buffer<f32>,
    layers: Vec<Layer>,
    /// Turns the last layer's output into logits.
    head: Linear,
}

impl Model {
    /// Compiles the kernels for the model in `folder`, and uploads its weights.
    pub(crate) fn load(stream: &Stream, folder: &Path) -> anyhow::Result<Self> {
        let config = Config::read(folder)?;
        let file = checkpoint::read(folder, "model.safetensors")?;
        let weights = Weights::new(&file)?;
        let width = config.n_embd;
        let position_embeddings =
            weights.upload(stream, "wpe.weight", &[config.n_positions, width])?;

        let names = KernelNames::new(&config);
        let module = cuda_core::build(stream.device(), &names.program())?;
        let loader = Loader { stream, config: &config, weights, names, module };
        let layers = (0..config.n_layer).map(|index| loader.layer(index));
        let layers = layers.collect::<anyhow::Result<_>>()?;
        let is_tied = config.tie_word_embeddings.unwrap_or(true);
        let token_embeddings = if is_tied {
            None
        } else {
            Some(loader.upload("wte.weight", &[config.vocab_size, width])?)
        };
        Ok(Self {
            head: loader.head(if is_tied { "wte.weight" } else { "lm_head.weight" })?,
            embed: loader.module.kernel(&loader.names.embed)?,
            attend: loader.module.kernel(&loader.names.attend)?,
            argmax: loader.module.kernel(&loader.names.argmax)?,
            token_embeddings,
            position_embeddings,
            layers,
            config,
        })
    }

    /// Queues the forward pass for `token` at `position`. Writes the likeliest following token to
    /// `next`, and returns the logits. `token` must be in the vocabulary.
    pub(crate) fn step(
        &mut self,
        stream: &Stream,
        position: usize,
        token: &DeviceSlice<u32>,
        next: &mut DeviceSlice<u32>,
    ) -> Result<Buffer<f32>> {
        let Config { n_embd: width, n_head: heads, .. } = self.config;
        let token_embeddings = self.token_embeddings.as_ref().unwrap_or(&self.head.weights);
        let position_row =
            self.position_embeddings.slice(position * width..(position + 1) * width)?;
        let mut x = Buffer::uninit(stream, width)?;
        let arguments = (token, token_embeddings, &position_row, &mut x);
        // SAFETY: `token_embeddings` has a row for the token, and every row has `width` elements.
        unsafe { self.embed.launch(stream, Grid::cover(width, 256), arguments) }?;

        for layer in &mut self.layers {
            let qkv = layer.qkv.apply(stream, &x)?;
            let mut attended = Buffer::uninit(stream, width)?;
            layer.kv_cache.grow_uninit((position + 1) * 2 * width)?;
            let arguments = (&qkv, &mut layer.kv_cache, position as u32, &mut attended);
            // SAFETY: the kernel was compiled for these sizes, and the cache includes this
            // position.
            unsafe { self.attend.launch(stream, Grid::new([heads as u32], [THREADS]), arguments) }?;
            layer.attention_output.apply_into(stream, &attended, &mut x)?;
            let hidden = layer.up.apply(stream, &x)?;
            layer.down.apply_into(stream, &hidden, &mut x)?;
        }

        let logits = self.head.apply(stream, &x)?;
        // SAFETY: the kernel was compiled for this many logits, and writes one token.
        unsafe { self.argmax.launch(stream, Grid::new([1], [THREADS]), (&logits, next)) }?;
        Ok(logits)
    }
}
