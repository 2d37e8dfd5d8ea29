//! Sums a buffer over all ranks with NCCL, with one process for each GPU.
//!
//! ```sh
//! torchrun --no-python --nproc-per-node 8 --master-addr 127.0.0.1 nccl
//! mpirun -n 16 -x MASTER_ADDR=first-node nccl
//! MASTER_ADDR=first-node srun --ntasks-per-node 8 nccl
//! ```
//!
//! With no launcher it is one rank. The bindings are cudarc's. They need NCCL on the loader's path
//! under the name `libnccl.so`.

mod job;

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;
use std::{env, ptr, thread};

use cuda_core::{Buffer, Device, Stream};
use cudarc::nccl::result::{self as nccl, NcclError};
use cudarc::nccl::sys::{self, ncclDataType_t::ncclUint32, ncclRedOp_t::ncclSum};
use job::{Job, PATIENCE};

const LEN: usize = 1 << 20;

type Outcome<T> = Result<T, Box<dyn Error>>;

struct Communicator(sys::ncclComm_t);

impl Communicator {
    /// Blocks until all ranks have come.
    fn join(job: &Job, stream: &Stream) -> Outcome<Self> {
        let mut id = [0; 128];
        if job.rank == 0 {
            id = nccl::get_uniqueid().map_err(failed)?.internal.map(|byte| byte as u8);
        }
        job.broadcast(&mut id)?;
        let (id, mut raw) =
            (sys::ncclUniqueId { internal: id.map(|byte| byte as _) }, ptr::null_mut());
        // SAFETY: the pointer is valid for a write.
        let init =
            |_, ()| unsafe { nccl::comm_init_rank(&mut raw, job.size.into(), id, job.rank.into()) };
        // NCCL takes the device whose context is current, which `with_raw` sees to.
        stream.with_raw((), init)?.map_err(failed)?;
        Ok(Self(raw))
    }
}

impl Drop for Communicator {
    /// Also ends a collective that is waiting for a rank that has died.
    fn drop(&mut self) {
        // SAFETY: the communicator is ours.
        let _ = unsafe { nccl::comm_abort(self.0) };
    }
}

fn failed(error: NcclError) -> String {
    format!("NCCL failed with {:?}; set NCCL_DEBUG=WARN to see why", error.0)
}

fn run() -> Outcome<ExitCode> {
    let job = Job::from_variables(|name| env::var(name).ok())?;
    if job.is_local() && env::var_os("NCCL_SOCKET_IFNAME").is_none() {
        // SAFETY: there is no other thread yet.
        unsafe { env::set_var("NCCL_SOCKET_IFNAME", "lo") };
    }
    // Slurm may show each process its own GPU alone.
    let device = Device::open(usize::from(job.local_rank) % Device::count()?)?;
    // SAFETY: loading NCCL has no preconditions.
    if device.properties().name.starts_with("cuda-sim") || !unsafe { sys::is_culib_present() } {
        println!("Skipped: this needs a GPU and libnccl.so.");
        return Ok(ExitCode::from(77));
    }
    let (collectives, copies) = (device.new_stream()?, device.new_stream()?);
    let communicator = Communicator::join(&job, &collectives)?;

    let share = |rank: u16| (0..LEN as u32).map(move |i| i.wrapping_mul(u32::from(rank) + 1));
    let own = Buffer::from_slice(&copies, &Vec::from_iter(share(job.rank)))?;
    let mut sums = Buffer::<u32>::zeros(&copies, LEN)?;
    // SAFETY: both have `LEN` elements, and NCCL queues its work on the stream.
    let queued = collectives.with_raw((&own, &mut sums), |stream, (own, sums)| unsafe {
        let (own, sums, stream) = (own.cast(), sums.cast(), stream.cast());
        nccl::all_reduce(own, sums, LEN, ncclUint32, ncclSum, communicator.0, stream)
    })?;
    queued.map_err(failed)?;
    drop(own);

    let start = Instant::now();
    while !collectives.is_idle()? {
        if start.elapsed() > PATIENCE {
            return Err("another rank has not taken part in the all-reduce".into());
        }
        thread::yield_now();
    }
    let mut expected = vec![0u32; LEN];
    for rank in 0..job.size {
        expected.iter_mut().zip(share(rank)).for_each(|(sum, it)| *sum = sum.wrapping_add(it));
    }
    assert!(sums.to_vec(&copies)? == expected, "the sums are wrong");
    // SAFETY: the communicator is live. Other ranks may still need its connections until this ends.
    unsafe { nccl::comm_finalize(communicator.0) }.map_err(failed)?;
    println!("Rank {} of {}, on {device:?}, has the right sums.", job.rank, job.size);
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}
