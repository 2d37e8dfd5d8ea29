//! The device, streams and kernels that most tests start from.

use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use cuda_core::{
    Device, DeviceSlice, Executable, Graph, Grid, Image, Kernel, Module, Pool, Program, Stream,
};

/// How many microseconds the slow kernels take.
pub(crate) const SLOW: u32 = 30_000;

pub(crate) const MIB: usize = 1 << 20;

pub(crate) fn one_thread() -> Grid {
    Grid::new([1], [1])
}

pub(crate) fn device() -> Device {
    cuda_sim::init();
    Device::open(0).unwrap()
}

pub(crate) fn pool() -> Pool {
    Pool::new(&device()).unwrap()
}

pub(crate) fn streams<const N: usize>() -> [Stream; N] {
    // Loading a kernel waits for running work, so that is got out of the way first.
    LazyLock::force(&KERNELS);
    [(); N].map(|()| device().new_stream().unwrap())
}

/// A new copy of `kernels.cu`, with globals of its own.
pub(crate) fn module() -> Module {
    static IMAGE: LazyLock<Image> =
        LazyLock::new(|| Program::new(include_str!("kernels.cu")).to_ptx(device().arch()).unwrap());
    Module::load(&device(), &IMAGE).unwrap()
}

/// The kernel `name` of `source`, with its C++ types checked.
pub(crate) fn compiled<S: cuda_core::Signature>(source: &str, name: &str) -> Kernel<S> {
    cuda_core::build(&device(), &Program::new(source).kernel(name)).unwrap().kernel(name).unwrap()
}

pub(crate) struct Kernels {
    pub(crate) add: Kernel<(*mut u32, u32, u32)>,
    slow_fill: Kernel<(*mut u32, u32, u32, u32)>,
    pub(crate) slow_copy: Kernel<(*const u32, *mut u32, u32, u32)>,
}

pub(crate) static KERNELS: LazyLock<Kernels> = LazyLock::new(|| {
    let module = module();
    Kernels {
        add: module.kernel("add").unwrap(),
        slow_fill: module.kernel("slow_fill").unwrap(),
        slow_copy: module.kernel("slow_copy").unwrap(),
    }
});

pub(crate) fn add(
    stream: &Stream,
    values: &mut DeviceSlice<u32>,
    amount: u32,
) -> cuda_core::Result<()> {
    let n = values.len();
    // SAFETY: the kernel touches `n` values.
    unsafe { KERNELS.add.launch(stream, Grid::cover(n, 64), (values, amount, n as u32)) }
}

pub(crate) fn fill_after(
    stream: &Stream,
    to: &mut DeviceSlice<u32>,
    value: u32,
    microseconds: u32,
) {
    try_fill_after(stream, to, value, microseconds).unwrap();
}

pub(crate) fn try_fill_after(
    stream: &Stream,
    to: &mut DeviceSlice<u32>,
    value: u32,
    microseconds: u32,
) -> cuda_core::Result<()> {
    let grid = Grid::cover(to.len(), 64);
    let n = to.len() as u32;
    // SAFETY: the kernel writes `n` values.
    unsafe { KERNELS.slow_fill.launch(stream, grid, (to, value, n, microseconds)) }
}

pub(crate) fn copy_after(
    stream: &Stream,
    from: &DeviceSlice<u32>,
    to: &mut DeviceSlice<u32>,
    microseconds: u32,
) {
    assert_eq!(from.len(), to.len());
    let grid = Grid::cover(to.len(), 64);
    let n = to.len() as u32;
    // SAFETY: the kernel touches `n` values of each.
    unsafe { KERNELS.slow_copy.launch(stream, grid, (from, to, n, microseconds)) }.unwrap();
}

/// Captures `work`, and instantiates its graph.
pub(crate) fn captured<R>(
    stream: &Stream,
    work: impl FnOnce(&Stream) -> cuda_core::Result<R>,
) -> cuda_core::Result<(Executable, R)> {
    let (graph, value) = Graph::capture(stream, work)?;
    Ok((graph.instantiate()?, value))
}

/// Holds back a stream's later work until it is opened or dropped, or for ten seconds.
///
/// Under compute-sanitizer a kernel can wait for any stream, so what must overtake is no kernel.
pub(crate) struct Gate {
    key: mpsc::Sender<()>,
    held: mpsc::Receiver<bool>,
}

impl Gate {
    pub(crate) fn close(stream: &Stream) -> Self {
        let (key, lock) = mpsc::channel();
        let (report, held) = mpsc::channel();
        let wait = move || _ = report.send(lock.recv_timeout(Duration::from_secs(10)).is_ok());
        stream.host_callback(wait).unwrap();
        Self { key, held }
    }

    /// Asserts that the test got here without waiting for the stream.
    #[track_caller]
    pub(crate) fn open(self) {
        let _ = self.key.send(());
        assert!(self.held.recv().unwrap(), "something waited for the stream that was held back");
    }
}

/// `0, 1, 2, …`
pub(crate) fn counting(len: u32) -> Vec<u32> {
    (0..len).collect()
}

/// Well-mixed bits that depend on nothing but `seed`.
pub(crate) fn scramble(seed: u64) -> u64 {
    let round =
        |bits: u64, _| (bits ^ bits >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(1);
    (0..4).fold(seed, round).rotate_left(32)
}
