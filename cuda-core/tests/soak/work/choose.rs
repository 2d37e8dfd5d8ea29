//! Choosing random work that is valid for the containers as they are.

use super::{Branch, Growth, Mishap, PATTERN_LENGTHS, Pitched, Work};
use crate::container::Container;
use crate::dice::{Dice, KIB, MAX_SIZE};
use crate::kernels::Kernels;
use crate::memory::{ANY, Filter, Memory, REACHABLE, Slot};
use crate::model::Span;

/// A kind of work without its parameters. A list of kinds is the shape of a step or a graph.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Fill,
    Upload,
    Copy,
    Pitched,
    Batch,
    Launch,
    LaunchWithOptions,
    ThroughTemporary,
    Callback,
    Fork,
    Child,
    Conditional,
}

/// Where work is going to run, which limits what it can be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Setting {
    Eager,
    Captured,
    /// The body of a conditional.
    Body,
    Tasks,
}

impl Setting {
    /// The kinds of work that are possible, each after its weight.
    fn kinds(self) -> &'static [(u32, Kind)] {
        use Kind::*;
        match self {
            Self::Eager => &[
                (6, Fill),
                (8, Upload),
                (6, Copy),
                (3, Pitched),
                (2, Batch),
                (8, Launch),
                (3, LaunchWithOptions),
                (3, ThroughTemporary),
                (1, Callback),
            ],
            Self::Captured => &[
                (6, Fill),
                (4, Upload),
                (6, Copy),
                (2, Pitched),
                (2, Batch),
                (10, Launch),
                (4, LaunchWithOptions),
                (5, ThroughTemporary),
                (1, Callback),
                (4, Fork),
                (1, Child),
                (1, Conditional),
            ],
            Self::Body => &[
                (4, Fill),
                (2, Upload),
                (4, Copy),
                (6, Launch),
                (2, ThroughTemporary),
                (1, Conditional),
            ],
            Self::Tasks => &[
                (4, Fill),
                (4, Copy),
                (5, Launch),
                (2, LaunchWithOptions),
                (1, Callback),
                (1, Child),
            ],
        }
    }
}

pub(crate) struct Chooser<'a> {
    pub(crate) dice: &'a mut Dice,
    pub(crate) memory: &'a Memory,
    pub(crate) kernels: &'a Kernels,
    pub(crate) setting: Setting,
}

impl Chooser<'_> {
    fn within(&mut self, setting: Setting) -> Chooser<'_> {
        Chooser { dice: self.dice, memory: self.memory, kernels: self.kernels, setting }
    }

    fn filter(&self) -> Filter {
        if self.setting == Setting::Eager { ANY } else { REACHABLE }
    }

    fn kind(&mut self) -> Kind {
        self.dice.weighted(self.setting.kinds(), |entry| entry.0).1
    }

    /// The shape of a step or a graph. Many are launches alone, since those can always be updated.
    pub(crate) fn shape(&mut self) -> Vec<Kind> {
        let len = self.dice.within(1..=8);
        match self.dice.within(..6) {
            0 => vec![Kind::Launch; len],
            1 => vec![Kind::LaunchWithOptions; len.div_ceil(3)],
            _ => (0..len).map(|_| self.kind()).collect(),
        }
    }

    pub(crate) fn all_of(&mut self, shape: &[Kind]) -> Vec<Work> {
        shape.iter().map(|&kind| self.of_kind(kind)).collect()
    }

    pub(crate) fn any(&mut self) -> Work {
        let kind = self.kind();
        self.of_kind(kind)
    }

    fn few(&mut self) -> Vec<Work> {
        (0..self.dice.within(1..=2)).map(|_| self.any()).collect()
    }

    pub(crate) fn of_kind(&mut self, kind: Kind) -> Work {
        let (memory, filter) = (self.memory, self.filter());
        match kind {
            Kind::Fill => self.fill(),
            Kind::Upload => Work::Upload {
                to: memory.choose_span(self.dice, filter, MAX_SIZE),
                data: self.dice.noise(),
            },
            Kind::Copy => {
                let [to, from] = memory.choose_pair(self.dice, filter, MAX_SIZE);
                Work::Copy { to, from }
            }
            Kind::Pitched => self.pitched(),
            Kind::Batch => {
                let [to, from] = memory.choose_pair(self.dice, filter, MAX_SIZE);
                Work::Batch { to, from, piece: to.len.div_ceil(self.dice.within(1..=6)) }
            }
            Kind::Launch => self.launch(false),
            Kind::LaunchWithOptions => self.launch(true),
            Kind::ThroughTemporary => {
                let [to, from] = memory.choose_pair(self.dice, REACHABLE, self.kernels.max_bytes);
                let initial = self.dice.one_in(2).then(|| self.dice.noise());
                Work::ThroughTemporary {
                    to,
                    from,
                    initial,
                    call: self.kernels.plain_call(self.dice),
                }
            }
            Kind::Callback => Work::Callback,
            Kind::Fork => {
                let kinds =
                    [Kind::Fill, Kind::Upload, Kind::Copy, Kind::Launch, Kind::ThroughTemporary];
                let kind = self.dice.pick(&kinds);
                Work::Fork(Box::new(self.of_kind(kind)))
            }
            Kind::Child => Work::Child(self.within(Setting::Tasks).few()),
            Kind::Conditional => self.conditional(),
        }
    }

    fn fill(&mut self) -> Work {
        let span = self.memory.choose_span(self.dice, self.filter(), MAX_SIZE);
        // A task takes only the patterns that the driver can repeat by itself.
        let lengths =
            if self.setting == Setting::Tasks { &PATTERN_LENGTHS[..3] } else { &PATTERN_LENGTHS };
        let width = self.dice.pick(lengths);
        let alignment = 1 << width.trailing_zeros();
        let address = self.memory.slot(span.id).container.address() as usize + span.start;
        let padding = address.next_multiple_of(alignment) - address;
        let len = span.len.saturating_sub(padding) / width * width;
        if len == 0 {
            return Work::Fill { to: span, pattern: vec![self.dice.byte()] };
        }
        let to = Span { id: span.id, start: span.start + padding, len };
        Work::Fill { to, pattern: self.dice.noise().bytes(width) }
    }

    fn pitched(&mut self) -> Work {
        let spans = self.memory.choose_pair(self.dice, self.filter(), MAX_SIZE);
        let len = spans[0].len;
        let [to, from] = spans.map(|span| {
            let layers = self.dice.within(1..=len.min(3));
            let rows = self.dice.within(1..=(len / layers).min(20));
            Pitched { span, origin: [0; 3], shape: [len / layers / rows, rows, layers] }
        });
        let extent =
            [0, 1, 2].map(|axis| self.dice.within(1..=to.shape[axis].min(from.shape[axis])));
        let [to, from] = [to, from].map(|end| Pitched {
            origin: [0, 1, 2].map(|axis| self.dice.within(..=end.shape[axis] - extent[axis])),
            ..end
        });
        Work::Pitched { to, from, extent }
    }

    fn launch(&mut self, has_options: bool) -> Work {
        let max_len = self.kernels.max_bytes;
        let (to, from) = if self.dice.one_in(2) {
            let [to, from] = self.memory.choose_pair(self.dice, REACHABLE, max_len);
            (to, Some(from))
        } else {
            (self.memory.choose_span(self.dice, REACHABLE, max_len), None)
        };
        let call = if has_options {
            self.kernels.call_with_options(self.dice, from.is_some())
        } else {
            self.kernels.plain_call(self.dice)
        };
        Work::Launch { to, from, call }
    }

    fn conditional(&mut self) -> Work {
        let all = [(Branch::When, 1), (Branch::While, 1), (Branch::IfElse, 2), (Branch::Switch, 3)];
        let supported = if self.kernels.has_all_conditionals { &all } else { &all[..2] };
        let (branch, count) = self.dice.pick(supported);
        let bodies = (0..count).map(|_| self.within(Setting::Body).few()).collect();
        Work::Conditional { branch, value: self.dice.within(..4) as u32, bodies }
    }

    /// Growth of a container, unless none can grow.
    pub(crate) fn growth(&mut self) -> Option<Work> {
        let (memory, filter) = (self.memory, self.filter());
        let prefers_vector = self.dice.one_in(2)
            && memory.slots.iter().any(|slot| matches!(slot.container, Container::Virtual(_)));
        // If a part of a split buffer moved in a step, the library could refuse the step's work on
        // another part. The step's fills are also chosen for the alignment that the part has now.
        let is_eager = self.setting == Setting::Eager;
        let may_move = |slot: &Slot| is_eager || !memory.parts.contains(&slot.id);
        let id = memory.choose(self.dice, |slot| match slot.container {
            Container::Virtual(_) => true,
            Container::Buffer(_) => !prefers_vector && filter(slot) && may_move(slot),
            _ => false,
        })?;
        let (slot, start) = (memory.slot(id), memory.model.whole(id).len);
        let room = slot.limits.max_size.checked_sub(start).filter(|&room| room > 0)?;
        let mut len = self.dice.size(room);
        let mut with = Growth::Value(self.dice.byte());
        if let Container::Virtual(vector) = &slot.container {
            // Reach just past the memory that is mapped now.
            if self.dice.one_in(4) {
                len = room.min(vector.capacity() - start + self.dice.size(64 * KIB));
            }
            let source = memory.choose_span(self.dice, filter, len);
            match self.dice.within(..3) {
                0 => with = Growth::Upload(self.dice.noise()),
                1 if source.id != id => (len, with) = (source.len, Growth::Copy(source)),
                _ => {}
            }
        }
        Some(Work::Grow { added: Span { id, start, len }, with })
    }

    /// Work that fails, which is sometimes on a fork or in the body of a conditional.
    pub(crate) fn mishap(&mut self) -> Work {
        let mishaps = [Mishap::Error, Mishap::Panic, Mishap::OutOfMemory, Mishap::Download];
        let failing = Work::Fail(self.dice.pick(&mishaps));
        match self.dice.within(..8) {
            0 => Work::Fork(Box::new(failing)),
            1 => {
                let body = vec![self.of_kind(Kind::Launch), failing];
                Work::Conditional { branch: Branch::When, value: 1, bodies: vec![body] }
            }
            _ => failing,
        }
    }
}
