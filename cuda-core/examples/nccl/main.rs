//! Sums a buffer over all ranks with NCCL, with one process for each GPU.
//!
//! ```sh
//! torchrun --no-python --nproc-per-node 8 --master-addr 127.0.0.1 nccl
//! mpirun -n 16 -x MASTER_ADDR=first-node nccl
//! MASTER_ADDR=first-node srun --ntasks-per-node 8 nccl
//! ```
//!
//! Without a launcher, it runs as a single rank. It uses cudarc's bindings, which need NCCL on the
//! loader's path under the name `libnccl.so`.

mod job;

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;
use std::{env, ptr, thread};

use cuda_core::{Buffer, Device, Stream};
use cudarc::nccl::result::{self as nccl, NcclError};
use cudarc::nccl::sys::{self, ncclDataType_t::ncclUint32, ncclRedOp_t::ncclSum};
use job::{Job, TIMEOUT};

const LEN: usize = 1 << 20;

/// The exit status which tells the test scripts that the machine cannot run this example.
const SKIPPED: u8 = 77;

/// This rank's NCCL communicator.
struct Communicator(sys::ncclComm_t);

impl Communicator {
    /// Creates the communicator. Blocks until all ranks have called this.
    fn join(job: &Job, stream: &Stream) -> Result<Self, Box<dyn Error>> {
        let mut id = [0; 128];
        if job.rank == 0 {
            id = nccl::get_uniqueid().map_err(describe)?.internal.map(|byte| byte as u8);
        }
        job.broadcast(&mut id)?;
        let id = sys::ncclUniqueId { internal: id.map(|byte| byte as _) };
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is valid for a write.
        let init =
            |_, ()| unsafe { nccl::comm_init_rank(&mut raw, job.size.into(), id, job.rank.into()) };
        // NCCL uses the device of the current context, which inside `with_raw` is the stream's.
        stream.with_raw((), init)?.map_err(describe)?;
        Ok(Self(raw))
    }
}

impl Drop for Communicator {
    /// Aborts the communicator, which also ends a collective that is waiting for a dead rank.
    fn drop(&mut self) {
        // SAFETY: `join` created the communicator, and nothing uses it after this.
        let _ = unsafe { nccl::comm_abort(self.0) };
    }
}

fn describe(error: NcclError) -> String {
    format!("NCCL failed with {:?}; set NCCL_DEBUG=WARN to see why", error.0)
}

/// The values that `rank` adds to the sums.
fn contribution(rank: u16) -> Vec<u32> {
    (0..LEN as u32).map(|i| i.wrapping_mul(u32::from(rank) + 1)).collect()
}

fn run() -> Result<ExitCode, Box<dyn Error>> {
    let job = Job::from_variables(|name| env::var(name).ok())?;
    if job.is_local() && env::var_os("NCCL_SOCKET_IFNAME").is_none() {
        // SAFETY: there is no other thread yet.
        unsafe { env::set_var("NCCL_SOCKET_IFNAME", "lo") };
    }
    // Slurm may make only one GPU visible to each process, which then has the ordinal 0.
    let device = Device::open(usize::from(job.local_rank) % Device::count()?)?;
    // SAFETY: loading NCCL has no preconditions.
    if device.properties().name.starts_with("cuda-sim") || !unsafe { sys::is_culib_present() } {
        println!("Skipped: this needs a GPU and libnccl.so.");
        return Ok(ExitCode::from(SKIPPED));
    }
    let collectives = device.new_stream()?;
    let copies = device.new_stream()?;
    let communicator = Communicator::join(&job, &collectives)?;

    let own = Buffer::from_slice(&copies, &contribution(job.rank))?;
    let mut sums = Buffer::<u32>::zeros(&copies, LEN)?;
    // SAFETY: `own` and `sums` have `LEN` elements, and NCCL queues its work on the stream.
    let queued = collectives.with_raw((&own, &mut sums), |stream, (own, sums)| unsafe {
        nccl::all_reduce(
            own.cast(),
            sums.cast(),
            LEN,
            ncclUint32,
            ncclSum,
            communicator.0,
            stream.cast(),
        )
    })?;
    queued.map_err(describe)?;
    // The memory stays alive until the all-reduce has finished.
    drop(own);

    // Poll with a timeout, because `synchronize` would wait forever if another rank had died.
    let start = Instant::now();
    while !collectives.is_idle()? {
        if start.elapsed() > TIMEOUT {
            return Err("another rank has not taken part in the all-reduce".into());
        }
        thread::yield_now();
    }
    let mut expected = vec![0u32; LEN];
    for rank in 0..job.size {
        for (sum, value) in expected.iter_mut().zip(contribution(rank)) {
            *sum = sum.wrapping_add(value);
        }
    }
    assert!(sums.to_vec(&copies)? == expected, "the sums are wrong");
    // Other ranks may still need this rank's connections, so finalise before the drop aborts them.
    // SAFETY: the communicator has not been aborted yet.
    unsafe { nccl::comm_finalize(communicator.0) }.map_err(describe)?;
    println!("Rank {} of {}, on {device:?}, has the right sums.", job.rank, job.size);
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}
