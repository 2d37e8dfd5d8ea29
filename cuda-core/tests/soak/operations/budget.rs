//! Operations on the device's budget, which affect the programs of all threads.

use cuda_core::{Buffer, ErrorKind, MemoryBudget, Result, ShortageKind, VirtualVec};

use crate::container::Container;
use crate::failure::{Outcome, ensure};
use crate::pressure::MIN_LIMIT;
use crate::program::Program;
use crate::random::{MAX_SIZE, MIB};

/// Trims the device's budget, which takes idle memory from every pool and from the arenas of all
/// threads.
pub(super) fn trim(program: &mut Program) -> Outcome {
    let budget = MemoryBudget::of(program.world.device);
    budget.trim();
    if program.rng.one_in(2) {
        program.note("and reset its peaks");
        budget.reset_peaks();
    }
    let usage = budget.usage();
    let total = program.world.device.properties().total_memory;
    ensure(usage.held_bytes <= total && usage.live_bytes <= total, || format!("{usage:?}"))
}

/// Chooses a limit near what is held now, which may be less than what is live.
fn choose_limit(program: &mut Program) -> usize {
    let held = MemoryBudget::of(program.world.device).usage().held_bytes;
    let limit = (held / 8 * program.rng.in_range(4..=9)).max(MIN_LIMIT);
    program.note(format_args!("a limit of {limit} bytes, with {held} held"));
    limit
}

pub(super) fn lower_limit(program: &mut Program) -> Outcome {
    let limit = choose_limit(program);
    _ = program.world.pressure.set_limit(Some(limit));
    Ok(())
}

pub(super) fn remove_limit(program: &mut Program) -> Outcome {
    _ = program.world.pressure.set_limit(None);
    for _ in 0..program.world.pressure.take_calls() {
        program.journal.count("pressure callback that made room");
    }
    Ok(())
}

/// Sets a limit, and allocates with no help from the callback until that fails. The program's other
/// containers must keep their values, which later operations check.
pub(super) fn run_out(program: &mut Program) -> Outcome {
    let pressure = &program.world.pressure;
    let limit = choose_limit(program);
    let has_limit_applied = pressure.set_limit(Some(limit));
    let mut containers = Vec::new();
    let (outcome, refusals) = pressure.refusing(|| -> Result<()> {
        while total_len(&containers) <= limit && has_limit_applied() {
            containers.push(allocate_large(program)?);
        }
        Ok(())
    });

    match outcome {
        Ok(()) => ensure(!has_limit_applied(), || {
            format!("{} bytes were allocated under a limit of {limit}", total_len(&containers))
        })?,
        Err(error) if error.kind() == ErrorKind::OutOfMemory => {
            program.journal.count("allocation that the budget refused");
            let kind = error.shortage().map(|shortage| shortage.kind);
            ensure(kind == Some(ShortageKind::Budget) && refusals > 0, || {
                format!("after {refusals} calls of the callback, the error is: {error}")
            })?;
        }
        Err(error) => return Err(error.into()),
    }
    for container in containers {
        pressure.keep_spare(container);
    }
    Ok(())
}

fn total_len(containers: &[Container]) -> usize {
    containers.iter().map(|container| container.len()).sum()
}

/// Allocates from the default pool, a vector or an arena, and queues a write to the first byte.
fn allocate_large(program: &mut Program) -> Result<Container> {
    let len = program.rng.in_range(16 * MIB..=MAX_SIZE);
    let [stream, _] = program.own_streams();
    let way = program.rng.pick(&["buffer", "vector", "step"]);
    program.note(format_args!("{len} bytes in a {way}"));
    let mut container = match way {
        "buffer" => Container::Buffer(Buffer::uninit(&stream, len)?),
        "step" => Container::Buffer(program.steps.run(&stream, |on| Buffer::zeros(on, len))?),
        _ => {
            let mut vector = VirtualVec::new(program.world.device, len)?;
            vector.grow_uninit(len)?;
            Container::Virtual(vector)
        }
    };
    container.slice_mut(..1)?.fill(&stream, 1)?;
    Ok(container)
}
