//! GPT-2's forward pass, for one token.

use std::path::Path;

use cuda_core::{Buffer, DeviceSlice, Grid, Kernel, Program, Result, Stream, VirtualVec};

use crate::checkpoint::{self, Config, Weights};

/// The threads of a block that attends or chooses.
const THREADS: u32 = 1024;

/// Input, gain, shift, epsilon, weights, bias and output.
type LinearArgs = (*const f32, *const f32, *const f32, f32, *const f32, *const f32, *mut f32);

/// A matrix, with the layer norm that comes before it.
struct Linear {
    kernel: Kernel<LinearArgs>,
    /// The gain and the shift.
    norm: Option<[Buffer<f32>; 2]>,
    epsilon: f32,
    /// A row for each output.
    weights: Buffer<f32>,
    bias: Option<Buffer<f32>>,
    outputs: usize,
}

impl Linear {
    fn apply(&self, stream: &Stream, x: &DeviceSlice<f32>) -> Result<Buffer<f32>> {
        let mut y = Buffer::uninit(stream, self.outputs)?;
        self.apply_to(stream, x, &mut y).map(|()| y)
    }

    fn apply_to(
        &self,
        stream: &Stream,
        x: &DeviceSlice<f32>,
        y: &mut DeviceSlice<f32>,
    ) -> Result<()> {
        assert_eq!((x.len() * y.len(), y.len()), (self.weights.len(), self.outputs));
        let [gain, shift] = [0, 1].map(|part| self.norm.as_ref().map(|norm| &norm[part]));
        let arguments = (x, gain, shift, self.epsilon, &self.weights, self.bias.as_ref(), y);
        // SAFETY: the kernel was made for these sizes, and to use a norm only if there is one.
        unsafe { self.kernel.launch(stream, Grid::cover(32 * self.outputs, 128), arguments) }
    }
}

struct Layer {
    qkv: Linear,
    mix: Linear,
    up: Linear,
    down: Linear,
    /// A key and a value for each position so far. It grows in place.
    cache: VirtualVec<f32>,
}

pub(crate) struct Model {
    pub(crate) config: Config,
    embed: Kernel<(*const u32, *const f32, *const f32, *mut f32)>,
    attend: Kernel<(*const f32, *mut f32, u32, *mut f32)>,
    choose: Kernel<(*const f32, *mut u32)>,
    /// None if they are the weights of `head`.
    words: Option<Buffer<f32>>,
    places: Buffer<f32>,
    layers: Vec<Layer>,
    head: Linear,
}

impl Model {
    pub(crate) fn load(stream: &Stream, folder: &Path) -> anyhow::Result<Self> {
        let (config, file) =
            (Config::read(folder)?, checkpoint::read(folder, "model.safetensors")?);
        let weights = Weights::new(&file)?;
        let upload = |name: &str, shape: &[usize]| weights.upload(stream, name, shape);
        let (width, inner, vocabulary) = (config.n_embd, config.inner(), config.vocab_size);
        let places = upload("wpe.weight", &[config.n_positions, width])?;

        let names = [
            "transpose".into(),
            format!("embed<{width}>"),
            format!("attend<{width}, {}>", width / config.n_head),
            format!("choose<{vocabulary}>"),
            format!("linear<{width}, {}, true, Store>", 3 * width),
            format!("linear<{width}, {width}, false, Add>"),
            format!("linear<{width}, {inner}, true, Gelu>"),
            format!("linear<{inner}, {width}, false, Add>"),
            format!("linear<{width}, {vocabulary}, true, Store>"),
        ];
        let program = Program::new(include_str!("kernels.cu")).define("THREADS", THREADS);
        let module = cuda_core::build(stream.device(), &program.kernels(&names))?;
        let [transpose, embed, attend, choose, qkv, mix, up, down, head] = &names;
        let transpose = module.kernel::<(*const f32, *mut f32, usize, usize)>(transpose)?;

        let linear = |kernel, norm: Option<&str>, weights, bias, outputs| {
            let part = |norm, part| upload(&format!("{norm}.{part}"), &[width]);
            let norm = norm.map(|norm| anyhow::Ok([part(norm, "weight")?, part(norm, "bias")?]));
            let (kernel, epsilon) = (module.kernel(kernel)?, config.layer_norm_epsilon);
            anyhow::Ok(Linear { kernel, norm: norm.transpose()?, epsilon, weights, bias, outputs })
        };
        let layer = |number| {
            // The file has a row for each input.
            let load = |kernel, norm: Option<&str>, name, inputs, outputs| {
                let stored = upload(&format!("h.{number}.{name}.weight"), &[inputs, outputs])?;
                let bias = upload(&format!("h.{number}.{name}.bias"), &[outputs])?;
                let (mut rows, grid) =
                    (Buffer::uninit(stream, stored.len())?, Grid::cover(stored.len(), 256));
                // SAFETY: both have `inputs * outputs` elements.
                unsafe { transpose.launch(stream, grid, (&stored, &mut rows, inputs, outputs)) }?;
                let norm = norm.map(|norm| format!("h.{number}.{norm}"));
                linear(kernel, norm.as_deref(), rows, Some(bias), outputs)
            };
            anyhow::Ok(Layer {
                qkv: load(qkv, Some("ln_1"), "attn.c_attn", width, 3 * width)?,
                mix: load(mix, None, "attn.c_proj", width, width)?,
                up: load(up, Some("ln_2"), "mlp.c_fc", width, inner)?,
                down: load(down, None, "mlp.c_proj", inner, width)?,
                cache: VirtualVec::new(stream.device(), 2 * places.len())?,
            })
        };
        let layers = (0..config.n_layer).map(layer).collect::<anyhow::Result<_>>()?;
        let table = |name| upload(name, &[vocabulary, width]);
        let (words, outputs) = match config.tie_word_embeddings {
            Some(false) => (Some(table("wte.weight")?), table("lm_head.weight")?),
            _ => (None, table("wte.weight")?),
        };
        let head = linear(head, Some("ln_f"), outputs, None, vocabulary)?;
        let (embed, attend, choose) =
            (module.kernel(embed)?, module.kernel(attend)?, module.kernel(choose)?);
        Ok(Self { config, embed, attend, choose, words, places, layers, head })
    }

    /// Takes `token` at `position`, puts the likeliest one to follow in `next`, and returns the
    /// logits. The token must be in the vocabulary.
    pub(crate) fn step(
        &mut self,
        stream: &Stream,
        position: usize,
        token: &DeviceSlice<u32>,
        next: &mut DeviceSlice<u32>,
    ) -> Result<Buffer<f32>> {
        let Config { n_embd: width, n_head: heads, .. } = self.config;
        let words = self.words.as_ref().unwrap_or(&self.head.weights);
        let place = self.places.slice(position * width..(position + 1) * width)?;
        let mut x = Buffer::uninit(stream, width)?;
        // SAFETY: `words` has a row for the token, and all rows have `width` elements.
        unsafe {
            self.embed.launch(stream, Grid::cover(width, 256), (token, words, &place, &mut x))
        }?;

        for layer in &mut self.layers {
            let (qkv, mut mixed) = (layer.qkv.apply(stream, &x)?, Buffer::uninit(stream, width)?);
            layer.cache.grow_uninit((position + 1) * 2 * width)?;
            let arguments = (&qkv, &mut layer.cache, position as u32, &mut mixed);
            // SAFETY: the kernel was made for these sizes, and the cache reaches this position.
            unsafe { self.attend.launch(stream, Grid::new([heads as u32], [THREADS]), arguments) }?;
            layer.mix.apply_to(stream, &mixed, &mut x)?;
            let hidden = layer.up.apply(stream, &x)?;
            layer.down.apply_to(stream, &hidden, &mut x)?;
        }

        let logits = self.head.apply(stream, &x)?;
        // SAFETY: the kernel was made for that many logits, and writes one token.
        unsafe { self.choose.launch(stream, Grid::new([1], [THREADS]), (&logits, next)) }?;
        Ok(logits)
    }
}
