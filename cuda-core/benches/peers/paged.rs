//! Measures a prefill and a decode that use different pages of one KV cache, on two streams.

use criterion::Criterion;
use cuda_core::{Buffer, Grid, Kernel, Launch, SharedSlice, Stream};

use crate::contest::{Contest, OURS, Row};
use crate::setup::{Result, Setup};

const PAGES: usize = 4096;
/// The number of elements in a page, which makes 64 KiB.
const PAGE_LEN: usize = 16 << 10;
const THREADS_PER_BLOCK: u32 = 256;

type UpdatePages = Kernel<(*const u64, u32, u32, u32)>;

/// One kernel's share of the cache, and how much work it does there.
struct Request<'a> {
    kernel: &'a UpdatePages,
    stream: Stream,
    /// The addresses of its pages.
    table: Buffer<u64>,
    blocks: u32,
    passes: u32,
}

impl Request<'_> {
    /// Launches the kernel with one declaration, however many pages it uses.
    fn launch(&self, cache: &SharedSlice<u32>) -> Result<()> {
        let mut cache = cache.writable();
        let launch = Launch::new(Grid::new([self.blocks], [THREADS_PER_BLOCK])).writes(&mut cache);
        let args = (&self.table, self.table.len() as u32, PAGE_LEN as u32, self.passes);
        // SAFETY: the table has that many pages of the cache, each of `PAGE_LEN` elements.
        Ok(unsafe { self.kernel.launch(&self.stream, launch, args) }?)
    }
}

/// Times the two kernels until both have finished, against the longer one alone.
pub(crate) fn prefill_and_decode(
    name: &'static str,
    setup: &Setup,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let device = &setup.device;
    let kernel = &setup.module.kernel("update_pages")?;
    let cache = Buffer::<u32>::zeros(&device.new_stream()?, PAGES * PAGE_LEN)?.into_shared()?;
    // SAFETY: each page belongs to one request, which has one stream.
    let disjoint = unsafe { cache.assume_disjoint() };

    let mut pages = Vec::new();
    for page in 0..PAGES {
        pages.push(cache.slice(page * PAGE_LEN..)?.address());
    }
    fastrand::Rng::with_seed(0).shuffle(&mut pages);
    // Each kernel takes a third of the SMs, so that only the library could keep them apart.
    let blocks = device.properties().sm_count / 3;
    let request = |pages: &[u64], passes| -> Result<Request> {
        let stream = device.new_stream()?;
        Ok(Request { kernel, table: Buffer::from_slice(&stream, pages)?, stream, blocks, passes })
    };
    let prefill = request(&pages[..PAGES / 4], 4)?;
    let decode = request(&pages[PAGES / 4..], 1)?;

    let finish = |requests: &[&Request], cache| -> Result<()> {
        requests.iter().try_for_each(|request| request.launch(cache))?;
        Ok(requests.iter().try_for_each(|request| request.stream.synchronize())?)
    };
    let mut contest = Contest::new(name, device, 1);
    contest.add("prefill alone", || finish(&[&prefill], &disjoint));
    contest.add("decode alone", || finish(&[&decode], &disjoint));
    contest.add(OURS, || finish(&[&prefill, &decode], &disjoint));
    contest.add("cuda-core, plain views", || finish(&[&prefill, &decode], &cache));
    Ok(contest.run(criterion))
}
