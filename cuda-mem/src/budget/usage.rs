//! The figures of a device's budget, by holder.

use std::fmt;

use super::account::{Account, Holder};
use super::caches::caches_of;

/// Who holds how much of a device's memory, from
/// [`MemoryBudget::usage`](crate::MemoryBudget::usage).
///
/// It displays as one line, which names the holders that have memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// The pool that the device starts with as its [default](crate::default_resource).
    pub default_pool: HolderUsage,
    /// The [`Pool`](crate::Pool)s that you have created without an upstream. The memory of any
    /// other pool counts as live memory of its upstream.
    pub other_pools: HolderUsage,
    /// The [`Arena`](crate::Arena)s of graphs and steps. Their live bytes are those of the buffers
    /// that have not been dropped, so a graph's temporaries count only as held.
    pub arenas: HolderUsage,
    /// The [`VirtualVec`](crate::VirtualVec)s. Their live bytes are those of their elements.
    pub vectors: HolderUsage,
    /// The blocks of [`DeviceMemory`](crate::DeviceMemory), and each
    /// [`PhysicalMemory`](crate::PhysicalMemory) that you have created on the device.
    pub direct: HolderUsage,
    /// The sum of the holders' live bytes.
    pub live_bytes: usize,
    /// The sum of the holders' held bytes, which is the figure that the limit applies to.
    pub held_bytes: usize,
    /// The highest that `held_bytes` has been.
    pub peak_held_bytes: usize,
    /// The most bytes that may be held, if there is a limit.
    pub limit: Option<usize>,
}

/// The memory of one kind of holder, in a [`MemoryUsage`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HolderUsage {
    /// The memory that your program is using.
    pub live_bytes: usize,
    /// The memory that has been taken from the driver, whether live or kept for later.
    pub held_bytes: usize,
    /// The highest that `live_bytes` has been. For pools it is the sum of their
    /// [`peak_live_bytes`](crate::PoolStatistics::peak_live_bytes), which can be too high.
    pub peak_live_bytes: usize,
    /// The highest that `held_bytes` has been.
    pub peak_held_bytes: usize,
}

impl Account {
    pub(crate) fn usage(&self) -> MemoryUsage {
        let caches = caches_of(self);
        let pools = Vec::from_iter(caches.iter().filter_map(|cache| cache.live_bytes()));
        let holders = [
            Holder::DefaultPool,
            Holder::OtherPools,
            Holder::Arenas,
            Holder::Vectors,
            Holder::Direct,
        ]
        .map(|holder| {
            let (held, live) = (&self.held[holder as usize], &self.live[holder as usize]);
            let pools = pools.iter().filter(|(of, ..)| *of == holder);
            live.raise_peak(pools.clone().map(|(_, _, peak)| peak).sum());
            HolderUsage {
                live_bytes: live.now() + pools.map(|(_, now, _)| now).sum::<usize>(),
                held_bytes: held.now(),
                peak_live_bytes: live.peak(),
                peak_held_bytes: held.peak(),
            }
        });
        let [default_pool, other_pools, arenas, vectors, direct] = holders;
        MemoryUsage {
            default_pool,
            other_pools,
            arenas,
            vectors,
            direct,
            live_bytes: holders.iter().map(|holder| holder.live_bytes).sum(),
            held_bytes: holders.iter().map(|holder| holder.held_bytes).sum(),
            peak_held_bytes: self.total_held.peak(),
            limit: Some(self.limit()).filter(|&limit| limit != usize::MAX),
        }
    }

    /// Keeps the peak of a pool that is being dropped.
    pub(crate) fn keep_peak_live(&self, holder: Holder, bytes: usize) {
        self.live[holder as usize].raise_peak(bytes);
    }
}

/// Displays a number of bytes in MiB.
pub(super) struct Mebibytes(pub(super) usize);

impl fmt::Display for Mebibytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} MiB", self.0 as f64 / f64::from(1 << 20))
    }
}

impl fmt::Display for MemoryUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the library holds {}", Mebibytes(self.held_bytes))?;
        if let Some(limit) = self.limit {
            write!(f, " under a limit of {}", Mebibytes(limit))?;
        }
        let holders = [
            ("the default pool", self.default_pool),
            ("other pools", self.other_pools),
            ("arenas", self.arenas),
            ("vectors", self.vectors),
            ("direct allocations", self.direct),
        ];
        let mut separator = ':';
        for (name, HolderUsage { held_bytes, live_bytes, .. }) in holders {
            if held_bytes > 0 {
                let (held, live) = (Mebibytes(held_bytes), Mebibytes(live_bytes));
                write!(f, "{separator} {held} in {name} ({live} live)")?;
                separator = ',';
            }
        }
        Ok(())
    }
}
