//! The kernels of `kernels.cu`: choosing a launch, making it, and computing its result on the CPU.

use cuda_core::{
    Buffer, Conditional, Device, DeviceSlice, ErrorKind, Grid, Kernel, Launch, MemoryKind, Module,
    Program, Result, Stream, Task,
};

use crate::dice::{Dice, KIB, MIB};

type Stir = Kernel<(*mut u8, u32, u32, u32)>;

pub(crate) struct Kernels {
    stir: Stir,
    stir_in_clusters_of_4: Option<Stir>,
    mix: Kernel<(*mut u8, *const u8, u32, u32, u32)>,
    count_down: Kernel<(*mut u32,)>,
    /// The modes that the device supports.
    modes: Vec<Mode>,
    highest_priority: i32,
    /// Whether the driver has `if`/`else` and `switch`, which came with CUDA 12.8.
    pub(crate) has_all_conditionals: bool,
    /// The most bytes that one launch works on. The simulator interprets each instruction.
    pub(crate) max_bytes: usize,
}

/// Launch options that exclude each other.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Plain,
    Programmatic,
    Cooperative,
    Clusters(u32),
    /// The kernel whose source fixes its cluster size.
    CompiledClusters,
}

/// All of a launch but its memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    amount: u8,
    microseconds: u32,
    blocks: u32,
    threads: u32,
    shared_bytes: u32,
    mode: Mode,
    priority: Option<i32>,
    l2_window: bool,
}

impl Call {
    pub(crate) fn has_options(&self) -> bool {
        self.mode != Mode::Plain || self.priority.is_some() || self.l2_window
    }

    pub(crate) fn is_cooperative(&self) -> bool {
        self.mode == Mode::Cooperative
    }

    /// Does on the CPU what the kernel does.
    pub(crate) fn apply(&self, to: &mut [u8], from: Option<&[u8]>) {
        let blocks_per_cluster = match self.mode {
            Mode::Clusters(blocks) => blocks,
            Mode::CompiledClusters => 4,
            Mode::Plain | Mode::Programmatic | Mode::Cooperative => 1,
        };
        let shape =
            self.shared_bytes % 251 + 17 * blocks_per_cluster + 5 * self.blocks + self.threads;
        let amount = self.amount.wrapping_add(shape as u8);
        to.iter_mut().for_each(|byte| *byte = byte.wrapping_mul(3).wrapping_add(amount));
        for (byte, addend) in to.iter_mut().zip(from.unwrap_or_default()) {
            *byte = byte.wrapping_add(*addend);
        }
    }

    fn launch<'a>(&self, from: Option<&'a DeviceSlice<u8>>) -> Launch<'a> {
        let grid = Grid::new([self.blocks], [self.threads]);
        let mut launch = self.mode.set(Launch::new(grid).shared_bytes(self.shared_bytes));
        if let Some(priority) = self.priority {
            launch = launch.priority(priority);
        }
        match from.filter(|from| self.l2_window && from.kind() == MemoryKind::Device) {
            Some(from) => launch.l2_window(from, 0.5),
            None => launch,
        }
    }
}

impl Mode {
    fn set(self, launch: Launch<'_>) -> Launch<'_> {
        match self {
            Self::Plain | Self::CompiledClusters => launch,
            Self::Programmatic => launch.programmatic(),
            Self::Cooperative => launch.cooperative(),
            Self::Clusters(blocks) => launch.blocks_per_cluster([blocks]),
        }
    }
}

fn build(device: &Device, has_clusters: bool) -> Result<Module> {
    let source = include_str!("kernels.cu");
    let source = format!("#define HAS_CLUSTERS {}\n{source}", u8::from(has_clusters));
    cuda_core::build(device, &Program::new(source))
}

fn supported_modes(device: &Device) -> Result<Vec<Mode>> {
    let stream = device.new_stream()?;
    let stir: Stir = build(device, false)?.kernel("stir")?;
    let mut memory = Buffer::<u8>::zeros(&stream, 1)?;
    let mut modes = vec![Mode::Plain];
    let clusters = [1, 2, 4, 8].map(Mode::Clusters);
    for mode in [Mode::Programmatic, Mode::Cooperative].into_iter().chain(clusters) {
        let launch = mode.set(Launch::new(Grid::new([8], [32])));
        // SAFETY: the kernel touches one byte.
        match unsafe { stir.launch(&stream, launch, (&mut memory, 1, 0, 0)) } {
            Ok(()) => modes.push(mode),
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            Err(error) => return Err(error),
        }
    }
    Ok(modes)
}

fn has_all_conditionals(device: &Device) -> Result<bool> {
    let condition = Buffer::zeros(&device.new_stream()?, 1)?;
    match Conditional::if_else(&condition) {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(false),
        other => other.map(|_| true),
    }
}

impl Kernels {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        let mut modes = supported_modes(device)?;
        let has_clusters = modes.contains(&Mode::Clusters(4));
        modes.extend(has_clusters.then_some(Mode::CompiledClusters));
        let module = build(device, has_clusters)?;
        let is_simulated = device.properties().name.starts_with("cuda-sim");
        Ok(Self {
            stir: module.kernel("stir")?,
            stir_in_clusters_of_4: has_clusters
                .then(|| module.kernel("stir_in_clusters_of_4"))
                .transpose()?,
            mix: module.kernel("mix")?,
            count_down: module.kernel("count_down")?,
            modes,
            highest_priority: *device.stream_priorities()?.start(),
            has_all_conditionals: has_all_conditionals(device)?,
            max_bytes: if is_simulated { KIB } else { MIB },
        })
    }

    /// A launch that has no options, though it may have shared memory.
    pub(crate) fn plain_call(&self, dice: &mut Dice) -> Call {
        let max_microseconds = if dice.one_in(200) { 2000 } else { 200 };
        Call {
            amount: dice.byte(),
            microseconds: if dice.one_in(6) { dice.within(..max_microseconds) as u32 } else { 0 },
            blocks: dice.pick(&[1, 2, 3, 8]),
            threads: dice.pick(&[32, 50, 128]),
            shared_bytes: dice.pick(&[0, 0, 0, 0, 0, 16, 1024, 64 << 10]),
            mode: Mode::Plain,
            priority: None,
            l2_window: false,
        }
    }

    pub(crate) fn call_with_options(&self, dice: &mut Dice, has_source: bool) -> Call {
        let mode = match dice.pick(&self.modes) {
            Mode::CompiledClusters if has_source => Mode::Plain,
            mode => mode,
        };
        Call {
            blocks: dice.pick(&[8, 16]),
            mode,
            priority: dice.one_in(4).then(|| dice.pick(&[0, self.highest_priority])),
            l2_window: has_source && dice.one_in(4),
            ..self.plain_call(dice)
        }
    }

    fn stir_for(&self, call: &Call) -> &Stir {
        let clustered = self.stir_in_clusters_of_4.as_ref();
        clustered.filter(|_| call.mode == Mode::CompiledClusters).unwrap_or(&self.stir)
    }

    pub(crate) fn launch(
        &self,
        stream: &Stream,
        call: &Call,
        to: &mut DeviceSlice<u8>,
        from: Option<&DeviceSlice<u8>>,
    ) -> Result<()> {
        let (launch, n) = (call.launch(from), common_len(to, from));
        let (amount, delay) = (u32::from(call.amount), call.microseconds);
        // SAFETY: the kernels wait for earlier ones first, and touch `n` bytes of each slice.
        unsafe {
            match from {
                Some(from) => self.mix.launch(stream, launch, (to, from, n, amount, delay)),
                None => self.stir_for(call).launch(stream, launch, (to, n, amount, delay)),
            }
        }
    }

    pub(crate) fn task(
        &self,
        call: &Call,
        to: &mut DeviceSlice<u8>,
        from: Option<&DeviceSlice<u8>>,
    ) -> Result<Task> {
        let (launch, n) = (call.launch(from), common_len(to, from));
        let (amount, delay) = (u32::from(call.amount), call.microseconds);
        // SAFETY: the kernels wait for earlier ones first, and touch `n` bytes of each slice.
        unsafe {
            match from {
                Some(from) => Task::kernel(&self.mix, launch, (to, from, n, amount, delay)),
                None => Task::kernel(self.stir_for(call), launch, (to, n, amount, delay)),
            }
        }
    }

    pub(crate) fn count_down(&self, stream: &Stream, counter: &mut Buffer<u32>) -> Result<()> {
        assert_eq!(counter.len(), 1);
        // SAFETY: one thread touches the one element.
        unsafe { self.count_down.launch(stream, Grid::new([1], [1]), (counter,)) }
    }
}

fn common_len(to: &DeviceSlice<u8>, from: Option<&DeviceSlice<u8>>) -> u32 {
    assert!(from.is_none_or(|from| from.len() == to.len()));
    to.len().try_into().expect("no container has 4 GiB")
}
