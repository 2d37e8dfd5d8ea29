//! This process's place in a job, from the variables that launchers set.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

/// How long a rank waits for the others.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// The rank, the number of ranks, and the rank on this machine. Slurm comes last, since the others
/// are often started inside one of its tasks.
const LAUNCHERS: [[&str; 3]; 4] = [
    ["RANK", "WORLD_SIZE", "LOCAL_RANK"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"],
];

#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) rank: u16,
    pub(crate) size: u16,
    pub(crate) local_rank: u16,
    /// Where rank 0 listens.
    host: String,
    port: u16,
}

impl Job {
    pub(crate) fn from_variables(get: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let number = |name: &str| {
            let text = get(name).ok_or_else(|| format!("{name} is not set"))?;
            text.trim().parse::<u16>().map_err(|error| format!("{name} is {text:?}: {error}"))
        };
        // Slurm can set the first two of MPICH's as well.
        let is_in_use = |&&[_, size, local]: &&[&str; 3]| {
            get(size).is_some() && (size != "PMI_SIZE" || get(local).is_some())
        };
        let [rank, size, local_rank] = match LAUNCHERS.iter().find(is_in_use) {
            Some(&[rank, size, local]) => [number(rank)?, number(size)?, number(local)?],
            None => [0, 1, 0],
        };
        if rank >= size {
            return Err(format!("there is no rank {rank} among {size}"));
        }
        // torchrun listens on that port itself, so the one after it is taken.
        let port = get("MASTER_PORT").map_or(Ok(29500), |_| number("MASTER_PORT"))?;
        let port = port.checked_add(1).ok_or("MASTER_PORT must leave room for the next port")?;
        let host = get("MASTER_ADDR").unwrap_or_else(|| "127.0.0.1".into());
        Ok(Self { rank, size, local_rank, host, port })
    }

    /// Whether all ranks must be on this machine.
    pub(crate) fn is_local(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// Gives every rank the `bytes` of rank 0.
    pub(crate) fn broadcast(&self, bytes: &mut [u8]) -> Result<(), String> {
        let Self { rank, host, port, .. } = self;
        let outcome = if *rank == 0 { self.send(bytes) } else { self.receive(bytes) };
        outcome.map_err(|error| {
            format!("rank {rank} did not meet the others at {host}:{port}: {error}")
        })
    }

    fn send(&self, bytes: &[u8]) -> io::Result<()> {
        if self.size == 1 {
            return Ok(());
        }
        // A machine often resolves its own name to an address that no other can reach.
        let host = if self.is_local() { &self.host } else { "0.0.0.0" };
        let listener = TcpListener::bind((host, self.port))?;
        listener.set_nonblocking(true)?;
        let mut missing = BTreeSet::from_iter(1..self.size);
        while !missing.is_empty() {
            let (mut other, mut rank) = (retry(|| listener.accept())?.0, [0; 2]);
            other.set_read_timeout(Some(Duration::from_secs(5)))?;
            // Whatever else connects is left unanswered.
            if other.read_exact(&mut rank).is_ok() && missing.remove(&u16::from_le_bytes(rank)) {
                other.write_all(bytes)?;
            }
        }
        Ok(())
    }

    fn receive(&self, bytes: &mut [u8]) -> io::Result<()> {
        let mut root = retry(|| TcpStream::connect((&*self.host, self.port)))?;
        root.set_read_timeout(Some(PATIENCE))?;
        root.write_all(&self.rank.to_le_bytes())?;
        root.read_exact(bytes)
    }
}

/// Tries again while the other side is not there yet.
fn retry<T>(attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionRefused) =>
            {
                if start.elapsed() > PATIENCE {
                    return Err(ErrorKind::TimedOut.into());
                }
                thread::sleep(Duration::from_millis(20));
            }
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(variables: &str) -> Result<Job, String> {
        let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
        Job::from_variables(|name| Some(pairs.clone().find(|pair| pair.0 == name)?.1.into()))
    }

    #[test]
    fn each_launcher_is_understood() {
        let slurm = "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=1";
        let open_mpi = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_RANK=2";
        for (variables, place) in [
            ("", [0, 1, 0]),
            (slurm, [3, 4, 1]),
            // In a batch script, with no `srun`.
            ("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_LOCALID=0", [0, 1, 0]),
            (&format!("{slurm} {open_mpi}"), [5, 6, 2]),
            (&format!("{slurm} PMI_RANK=3 PMI_SIZE=4"), [3, 4, 1]),
            ("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1", [1, 2, 1]),
            (&format!("{slurm} RANK=9 WORLD_SIZE=16 LOCAL_RANK=1"), [9, 16, 1]),
        ] {
            let Job { rank, size, local_rank, .. } = job(variables).unwrap();
            assert_eq!([rank, size, local_rank], place, "{variables}");
        }
        assert!(job("").unwrap().is_local() && !job("MASTER_ADDR=node7").unwrap().is_local());
    }

    #[test]
    fn bad_variables_are_named() {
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
    fn every_rank_gets_the_bytes_of_the_first_whichever_starts_first() {
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let rank = |rank: u8| {
            let variables =
                format!("RANK={rank} WORLD_SIZE=4 LOCAL_RANK=0 MASTER_PORT={}", free - 1);
            let mut bytes = [rank + 7; 128];
            job(&variables).unwrap().broadcast(&mut bytes).map(|()| bytes)
        };
        thread::scope(|scope| {
            let early = [3, 2, 0].map(|number| scope.spawn(move || rank(number)));
            // A stray connection takes no rank's place.
            retry(|| TcpStream::connect(("127.0.0.1", free))).unwrap();
            for thread in early.into_iter().chain([scope.spawn(|| rank(1))]) {
                assert_eq!(thread.join().unwrap(), Ok([7; 128]));
            }
        });
    }
}
