//! Finds this process's rank from the variables that launchers set, and broadcasts bytes from rank
//! 0 over TCP.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

/// How long a rank waits for the others.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);

/// How long rank 0 waits for a new connection to send its rank.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// The same default as torchrun has.
const DEFAULT_MASTER_PORT: u16 = 29500;

/// The names of the environment variables that one launcher sets.
struct Launcher {
    rank: &'static str,
    size: &'static str,
    local_rank: &'static str,
}

/// torchrun, Open MPI, MPICH and Slurm. Slurm comes last, because the others are often started
/// inside one of its tasks.
const LAUNCHERS: [Launcher; 4] = [
    Launcher { rank: "RANK", size: "WORLD_SIZE", local_rank: "LOCAL_RANK" },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
    },
    Launcher { rank: "PMI_RANK", size: "PMI_SIZE", local_rank: "MPI_LOCALRANKID" },
    Launcher { rank: "SLURM_PROCID", size: "SLURM_STEP_NUM_TASKS", local_rank: "SLURM_LOCALID" },
];

impl Launcher {
    /// Whether this launcher started the process. `get` reads an environment variable.
    fn is_in_use(&self, get: impl Fn(&str) -> Option<String>) -> bool {
        // Slurm can set `PMI_RANK` and `PMI_SIZE` too, so only the local rank identifies MPICH.
        if self.size == "PMI_SIZE" && get(self.local_rank).is_none() {
            return false;
        }
        get(self.size).is_some()
    }
}

/// This process's place among the processes that a launcher has started.
#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) rank: u16,
    /// The number of ranks.
    pub(crate) size: u16,
    /// The rank among the processes on this machine.
    pub(crate) local_rank: u16,
    /// The host and port on which rank 0 listens.
    host: String,
    port: u16,
}

impl Job {
    /// Reads the job from the environment variables that `get` returns. Without a launcher, the job
    /// has a single rank.
    pub(crate) fn from_variables(get: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let number = |name: &str| {
            let text = get(name).ok_or_else(|| format!("{name} is not set"))?;
            text.trim().parse::<u16>().map_err(|error| format!("{name} is {text:?}: {error}"))
        };
        let mut rank = 0;
        let mut size = 1;
        let mut local_rank = 0;
        if let Some(launcher) = LAUNCHERS.iter().find(|launcher| launcher.is_in_use(&get)) {
            rank = number(launcher.rank)?;
            size = number(launcher.size)?;
            local_rank = number(launcher.local_rank)?;
        }
        if rank >= size {
            return Err(format!("there is no rank {rank} among {size}"));
        }
        let master_port = match get("MASTER_PORT") {
            Some(_) => number("MASTER_PORT")?,
            None => DEFAULT_MASTER_PORT,
        };
        // torchrun listens on `MASTER_PORT` itself, so rank 0 uses the next port.
        let port =
            master_port.checked_add(1).ok_or("MASTER_PORT must leave room for the next port")?;
        let host = get("MASTER_ADDR").unwrap_or_else(|| "127.0.0.1".into());
        Ok(Self { rank, size, local_rank, host, port })
    }

    /// Whether rank 0 has a loopback address, which means that all ranks are on this machine.
    pub(crate) fn is_local(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// Copies the `bytes` of rank 0 into the `bytes` of every other rank. Blocks until this rank
    /// has done its part.
    pub(crate) fn broadcast(&self, bytes: &mut [u8]) -> Result<(), String> {
        let Self { rank, host, port, .. } = self;
        let outcome = if *rank == 0 { self.send(bytes) } else { self.receive(bytes) };
        outcome.map_err(|error| {
            format!("rank {rank} did not meet the others at {host}:{port}: {error}")
        })
    }

    /// Waits for each other rank to connect and send its number, and answers it with `bytes`.
    fn send(&self, bytes: &[u8]) -> io::Result<()> {
        if self.size == 1 {
            return Ok(());
        }
        // A machine often resolves its own name to an address that other machines cannot reach, so
        // a job on several machines listens on all interfaces.
        let host = if self.is_local() { &self.host } else { "0.0.0.0" };
        let listener = TcpListener::bind((host, self.port))?;
        listener.set_nonblocking(true)?;
        let mut missing = BTreeSet::from_iter(1..self.size);
        while !missing.is_empty() {
            let (mut connection, _) = retry(|| listener.accept())?;
            connection.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
            let mut rank = [0; 2];
            // A connection that does not name a missing rank gets no answer.
            if connection.read_exact(&mut rank).is_ok() && missing.remove(&u16::from_le_bytes(rank))
            {
                connection.write_all(bytes)?;
            }
        }
        Ok(())
    }

    /// Connects to rank 0, sends this rank's number, and reads the answer into `bytes`.
    fn receive(&self, bytes: &mut [u8]) -> io::Result<()> {
        let mut root = retry(|| TcpStream::connect((&*self.host, self.port)))?;
        root.set_read_timeout(Some(TIMEOUT))?;
        root.write_all(&self.rank.to_le_bytes())?;
        root.read_exact(bytes)
    }
}

/// Repeats `attempt` until the other side of the connection has started, or `TIMEOUT` has passed.
fn retry<T>(attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionRefused) =>
            {
                if start.elapsed() > TIMEOUT {
                    return Err(ErrorKind::TimedOut.into());
                }
                thread::sleep(RETRY_INTERVAL);
            }
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// Reads a job from `variables`, which are written as `NAME=value` with spaces between them.
    fn job(variables: &str) -> Result<Job, String> {
        let variables: HashMap<_, _> =
            variables.split(' ').filter_map(|pair| pair.split_once('=')).collect();
        Job::from_variables(|name| variables.get(name).map(|&value| value.to_owned()))
    }

    #[test]
    fn rank_comes_from_each_launchers_variables() {
        let slurm = "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=1";
        let open_mpi = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_RANK=2";
        for (variables, expected) in [
            ("", [0, 1, 0]),
            (slurm, [3, 4, 1]),
            // A Slurm batch script that does not call `srun` is a single rank.
            ("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_LOCALID=0", [0, 1, 0]),
            (&format!("{slurm} {open_mpi}"), [5, 6, 2]),
            (&format!("{slurm} PMI_RANK=3 PMI_SIZE=4"), [3, 4, 1]),
            ("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1", [1, 2, 1]),
            (&format!("{slurm} RANK=9 WORLD_SIZE=16 LOCAL_RANK=1"), [9, 16, 1]),
        ] {
            let Job { rank, size, local_rank, .. } = job(variables).unwrap();
            assert_eq!([rank, size, local_rank], expected, "{variables}");
        }
        assert!(job("").unwrap().is_local());
        assert!(!job("MASTER_ADDR=node7").unwrap().is_local());
    }

    #[test]
    fn an_invalid_variable_is_named_in_the_error() {
        for (variables, words) in [
            ("RANK=2 WORLD_SIZE=2 LOCAL_RANK=0", "no rank 2 among 2"),
            ("RANK=-1 WORLD_SIZE=2 LOCAL_RANK=0", "RANK is \"-1\""),
            ("RANK=0 WORLD_SIZE=2", "LOCAL_RANK is not set"),
            ("MASTER_PORT=65535", "MASTER_PORT"),
        ] {
            let error = job(variables).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn broadcast_reaches_ranks_that_start_before_or_after_rank_0() {
        let free_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let run_rank = |rank: u8| {
            let variables =
                format!("RANK={rank} WORLD_SIZE=4 LOCAL_RANK=0 MASTER_PORT={}", free_port - 1);
            let mut bytes = [rank + 7; 128];
            job(&variables).unwrap().broadcast(&mut bytes).map(|()| bytes)
        };
        thread::scope(|scope| {
            let early = [3, 2, 0].map(|number| scope.spawn(move || run_rank(number)));
            // A stray connection must not count as a rank.
            retry(|| TcpStream::connect(("127.0.0.1", free_port))).unwrap();
            for thread in early.into_iter().chain([scope.spawn(|| run_rank(1))]) {
                assert_eq!(thread.join().unwrap(), Ok([7; 128]));
            }
        });
    }
}
