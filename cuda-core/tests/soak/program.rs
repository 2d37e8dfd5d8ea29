//! One random program: its state, and the loop that runs its operations.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cuda_core::{Arena, Event, MemoryKind, Steps, Stream};

use crate::container::{self, Container, Filled};
use crate::dice::Dice;
use crate::failure::{Outcome, ensure};
use crate::journal::Journal;
use crate::memory::Memory;
use crate::operations::{self, Download, KeptGraph, OPERATIONS};
use crate::waiting::block_on;
use crate::work::{Chooser, Kind, Queue, Setting, Work};
use crate::world::World;

const SLOTS: usize = 7;
/// The first slots never hold pageable memory, so that kernels and graphs always have operands.
const REACHABLE_SLOTS: usize = 3;
const STEP_SHAPES: usize = 3;

/// Sets the lowest bit of a program's seed, which says whether the program may call `synchronize`.
pub(crate) fn with_synchronizing(seed: u64, may_synchronize: bool) -> u64 {
    (seed & !1) | u64::from(may_synchronize)
}

pub(crate) struct Program<'a> {
    pub(crate) world: &'a World<'a>,
    pub(crate) journal: &'a Journal,
    pub(crate) dice: Dice,
    pub(crate) may_synchronize: bool,
    /// Whether it may leak things with `mem::forget`.
    pub(crate) may_forget: bool,
    pub(crate) memory: Memory,
    /// No other program uses these, so they can be captured.
    pub(crate) streams: [Stream; 2],
    /// The ends of the streams that have been dropped.
    pub(crate) dropped_streams: Vec<Event>,
    pub(crate) downloads: Vec<Download>,
    pub(crate) graphs: Vec<KeptGraph>,
    pub(crate) shared_arena: Arena,
    pub(crate) steps: Steps,
    /// Steps repeat these, so that their executables are updated.
    pub(crate) step_shapes: Vec<Vec<Kind>>,
}

/// Runs the program of that `seed`, which has `len` operations.
pub(crate) fn run(
    world: &World,
    journal: &Journal,
    seed: u64,
    len: usize,
    may_forget: bool,
) -> Outcome {
    let device = world.device;
    let mut seeds = Dice::new(seed);
    let mut program = Program {
        world,
        journal,
        dice: Dice::new(seeds.seed()),
        may_synchronize: seed & 1 == 1,
        may_forget,
        memory: Memory::default(),
        streams: [device.new_stream()?, device.new_stream()?],
        dropped_streams: Vec::new(),
        downloads: Vec::new(),
        graphs: Vec::new(),
        shared_arena: Arena::new(device),
        steps: Steps::new(device),
        step_shapes: Vec::new(),
    };
    program.start()?;
    for index in 0..len {
        // Some choices depend on addresses. With its own seed, an operation does not pass such a
        // difference between two runs on to the next operation.
        program.dice = Dice::new(seeds.seed());
        let operation = program.dice.weighted(OPERATIONS, |operation| operation.weight);
        journal.note(format!("{index}: {}", operation.name));
        if operation.is_counted {
            journal.count(operation.name);
        }
        (operation.run)(&mut program)?;
        program.memory.check_lengths()?;
        program.notice_moves();
    }
    program.finish()
}

impl Program<'_> {
    fn start(&mut self) -> Outcome {
        while self.memory.slots.len() < SLOTS {
            let Some(filled) = self.create()? else { continue };
            let is_pageable = filled.container.kind() == MemoryKind::Pageable;
            if !is_pageable || self.memory.slots.len() >= REACHABLE_SLOTS {
                let slot = self.memory.adopt(filled);
                self.note(format!("{:?} is at {:#x}", slot.id, slot.address));
                self.memory.slots.push(slot);
            }
        }
        self.step_shapes =
            (0..STEP_SHAPES).map(|_| self.chooser(Setting::Captured).shape()).collect();
        Ok(())
    }

    fn finish(mut self) -> Outcome {
        self.journal.note("the final check".into());
        while !self.downloads.is_empty() {
            operations::finish_download(&mut self)?;
        }
        for slot in &self.memory.slots {
            self.memory.check(&self.streams[0], self.memory.model.whole(slot.id))?;
        }
        for stream in self.streams.iter().chain(&self.world.streams) {
            block_on(stream.finished())?;
        }
        for event in &self.dropped_streams {
            block_on(event.finished())?;
        }
        let (found, expected) = (self.memory.callbacks.load(Relaxed), self.memory.model.callbacks);
        ensure(found == expected, || format!("expected {expected} host callbacks, found {found}"))?;
        self.world.callbacks.lock().unwrap().push(Arc::downgrade(&self.memory.callbacks));
        self.journal.note("dropping everything".into());
        Ok(())
    }

    /// Marks the graphs that use a `Buffer` which has just moved to another block.
    pub(crate) fn notice_moves(&mut self) {
        for slot in &mut self.memory.slots {
            let address = slot.container.address();
            if mem::replace(&mut slot.address, address) != address {
                self.journal.note(format!("  {:?} has moved to {address:#x}", slot.id));
                if let Container::Buffer(_) = slot.container {
                    self.graphs.iter_mut().for_each(|graph| graph.notice_move(slot.id));
                }
                let parts = &mut self.memory.parts;
                if parts.contains(&slot.id) {
                    parts.retain(|&part| part != slot.id);
                    self.journal.note("  graphs that use only other parts are dropped".into());
                    self.graphs.retain(|graph| {
                        graph.uses(slot.id) || !parts.iter().any(|&part| graph.uses(part))
                    });
                }
            }
        }
    }

    /// Adds a detail of the current operation to the journal.
    pub(crate) fn note(&self, detail: impl std::fmt::Display) {
        self.journal.note(format!("  {detail}"));
    }

    /// Writes `works` to the journal, and counts them.
    pub(crate) fn note_works(&self, works: &[Work]) {
        for work in works {
            self.note(format_args!("{work:?}"));
            work.walk(&mut |work| self.journal.count(work.name()));
        }
    }

    /// One of its own streams, or one that all threads share.
    pub(crate) fn stream(&mut self) -> Stream {
        if self.dice.one_in(4) {
            let index = self.dice.within(..self.world.streams.len());
            self.note(format_args!("on shared stream {index}"));
            self.world.streams[index].clone()
        } else {
            let [stream, _] = self.own_streams();
            stream
        }
    }

    /// Both of its own streams, in a random order.
    pub(crate) fn own_streams(&mut self) -> [Stream; 2] {
        let first = self.dice.within(..2);
        self.note(format_args!("on stream {first}"));
        [first, 1 - first].map(|index| self.streams[index].clone())
    }

    pub(crate) fn chooser(&mut self, setting: Setting) -> Chooser<'_> {
        Chooser { dice: &mut self.dice, memory: &self.memory, kernels: self.world.kernels, setting }
    }

    /// Queues `work` outside any capture, and applies it to the model.
    pub(crate) fn run_eagerly(&mut self, stream: &Stream, work: Work) -> Outcome {
        self.note_works(std::slice::from_ref(&work));
        Queue { world: self.world, memory: &mut self.memory, side: stream }.one(stream, &work)?;
        work.apply(&mut self.memory.model);
        Ok(())
    }

    /// As [`container::create`].
    pub(crate) fn create(&mut self) -> Outcome<Option<Filled>> {
        let stream = self.stream();
        container::create(&mut self.dice, &stream, &self.world.resources, self.journal)
    }

    /// Puts a container in a random slot, and returns the one that was there.
    pub(crate) fn replace(&mut self, filled: Filled) -> Container {
        let is_pageable = filled.container.kind() == MemoryKind::Pageable;
        let position = self.dice.within(if is_pageable { REACHABLE_SLOTS } else { 0 }..SLOTS);
        let new = self.memory.adopt(filled);
        let old = mem::replace(&mut self.memory.slots[position], new);
        let Memory { slots, model, .. } = &mut self.memory;
        let (id, address) = (slots[position].id, slots[position].address);
        self.journal.note(format!("  {id:?} is at {address:#x}, and replaces {:?}", old.id));
        model.retain(|id| {
            slots.iter().any(|slot| slot.id == id) || self.graphs.iter().any(|graph| graph.uses(id))
        });
        old.container
    }
}
