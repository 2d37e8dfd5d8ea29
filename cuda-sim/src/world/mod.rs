//! The state of the simulated machine. `calls` changes it, and `schedule` runs its queued work.

mod capture;
mod clock;
mod contexts;
mod graph;
mod objects;
mod plan;
mod queues;
mod replay;
mod schedule;
mod table;
mod work;

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use cuda_sys::driver::CUresult;

pub(crate) use self::capture::{Capture, Captured};
pub(crate) use self::clock::{Clock, Stamp};
pub(crate) use self::contexts::{Context, Device, Partition, Thread};
pub(crate) use self::graph::{Graph, Job, Node};
pub(crate) use self::objects::{Event, Function, Module, Physical, Recording};
pub(crate) use self::plan::{Executable, Plan, Step};
pub(crate) use self::queues::{Marker, Role, Stream};
pub(crate) use self::table::Handle;
use self::table::Table;
pub(crate) use self::work::{Action, HostFunction, Source, Target};
use crate::memory::{Budget, Mapping, Pool, Space};
use crate::report::Failure;
use crate::{Machine, Report, ReportKind, process};

/// A program in a loop can make the same mistake without end.
const MOST_REPORTS: usize = 100;
const HOST_BYTES: usize = 256 << 30;

/// A call that a test wants to fail.
pub(crate) struct Planned {
    /// Empty for all.
    pub(crate) symbols: Vec<&'static str>,
    pub(crate) calls_left: usize,
    pub(crate) code: CUresult,
}

pub(crate) struct World {
    pub(crate) machine: Machine,
    /// What is wrong with the variables. It makes `cuInit` fail.
    pub(crate) complaint: Option<String>,
    /// Whether the driver does no more than NVIDIA documents.
    pub(crate) is_strict: bool,
    pub(crate) is_initialised: bool,
    pub(crate) has_exited: bool,

    pub(crate) devices: Vec<Device>,
    /// For pools and physical memory on the host.
    host_budget: Arc<Budget>,
    pub(crate) threads: HashMap<u64, Thread>,
    pub(crate) contexts: Table<Context>,
    pub(crate) partitions: Table<Partition>,
    /// The SMs for a partition. The driver has no call that frees one.
    pub(crate) descriptions: Table<Arc<[u32]>>,
    pub(crate) streams: Table<Stream>,
    pub(crate) events: Table<Event>,
    pub(crate) modules: Table<Module>,
    pub(crate) functions: Table<Function>,
    pub(crate) graphs: Table<Graph>,
    pub(crate) nodes: Table<Node>,
    pub(crate) executables: Table<Executable>,
    pub(crate) pools: Table<Arc<Mutex<Pool>>>,
    pub(crate) physical: Table<Physical>,
    pub(crate) space: Space,
    pub(crate) captures: BTreeMap<u64, Capture>,
    queues: BTreeMap<u64, queues::Queue>,
    /// What [`Hold`](crate::Hold)s keep from being reached, each with its stream's name.
    holds: Vec<(Marker, String)>,

    pub(crate) seed: u64,
    random: fastrand::Rng,
    /// Simulated nanoseconds.
    now: u64,
    /// Numbers queues and captures, and orders what the host does.
    serial: u64,
    /// While the device queues work of its own: when the host queued what that is part of.
    backdated: Option<u64>,
    pub(crate) last_call: Instant,
    /// How many are queued and have not started.
    pub(crate) host_functions: usize,
    /// How many threads wait for a change, and whether there has been one.
    pub(crate) sleepers: usize,
    pub(crate) has_changed: bool,

    pub(crate) reports: Vec<Report>,
    pub(crate) planned: Vec<Planned>,
    /// Kept only for a test that can take them.
    pub(crate) calls: Option<Vec<&'static str>>,
}

impl World {
    pub(crate) fn new(machine: Result<Machine, String>) -> Self {
        let resolved = machine.and_then(|machine| {
            Ok((machine.resolve_seed()?, machine.resolve_strictness()?, machine))
        });
        let complaint = resolved.as_ref().err().cloned();
        let (seed, is_strict, machine) = resolved.unwrap_or_default();
        let recycles = machine.recycles_handles;
        let mut world = Self {
            complaint,
            is_strict,
            is_initialised: false,
            has_exited: false,
            devices: Vec::new(),
            host_budget: Budget::new(HOST_BYTES),
            threads: HashMap::new(),
            contexts: Table::new("context", 1, recycles),
            partitions: Table::new("green context", 11, recycles),
            descriptions: Table::new("resource description", 12, recycles),
            streams: Table::new("stream", 2, recycles),
            events: Table::new("event", 3, recycles),
            modules: Table::new("module", 4, recycles),
            functions: Table::new("function", 5, recycles),
            graphs: Table::new("graph", 6, recycles),
            nodes: Table::new("graph node", 10, recycles),
            executables: Table::new("executable graph", 7, recycles),
            pools: Table::new("memory pool", 8, recycles),
            physical: Table::new("physical allocation", 9, recycles),
            space: Space::new(),
            captures: BTreeMap::new(),
            queues: BTreeMap::new(),
            holds: Vec::new(),
            seed,
            random: fastrand::Rng::with_seed(seed),
            now: 0,
            serial: 0,
            backdated: None,
            last_call: Instant::now(),
            host_functions: 0,
            sleepers: 0,
            has_changed: false,
            reports: Vec::new(),
            planned: Vec::new(),
            calls: None,
            machine,
        };
        (0..world.machine.devices).for_each(|ordinal| world.add_device(ordinal));
        world
    }

    pub(crate) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(crate) fn report(&mut self, report: Report) {
        let alike = self.reports.iter().filter(|known| known.kind() == report.kind());
        if alike.count() < MOST_REPORTS && !self.reports.contains(&report) {
            process::say(&report);
            self.reports.push(report);
        }
    }

    /// Reports `failure` as that of `subject`, if the program is at fault.
    pub(crate) fn blame(&mut self, subject: impl Display, failure: Failure) {
        if let Some(report) = failure.of(subject) {
            self.report(report);
        }
    }

    /// Blames `subject` if it has `removed` a mapping at `clock` with no order after some use.
    pub(crate) fn check_removal(
        &mut self,
        subject: impl Display,
        removed: Option<Mapping>,
        clock: &Clock,
    ) {
        if let Some(Err(failure)) = removed.map(|mapping| mapping.check_unused(clock)) {
            self.blame(subject, failure);
        }
    }

    pub(crate) fn leaks(&self) -> Vec<Report> {
        let is_default_pool = |handle| self.devices.iter().any(|device| device.pool == handle);
        let live = (self.contexts.names(|_, context| !context.is_primary))
            .chain(self.streams.names(|_, stream| stream.role == Role::Created))
            .chain(self.events.names(|_, _| true))
            .chain(self.modules.names(|_, _| true))
            .chain(self.graphs.names(|_, graph| graph.parent.is_none()))
            .chain(self.executables.names(|_, _| true))
            .chain(self.pools.names(|handle, _| !is_default_pool(handle)))
            .chain(self.physical.names(|_, _| true))
            .chain(self.space.names());
        live.map(|name| Report::new(ReportKind::Leak, format!("{name} is still live"))).collect()
    }
}
