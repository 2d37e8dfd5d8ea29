//! Chooses random work that is valid for the containers in their current state.

use super::{Branch, FailureCause, Growth, PATTERN_LENGTHS, Pitched, Work};
use crate::container::Container;
use crate::kernels::Kernels;
use crate::memory::{ANY, Filter, Memory, REACHABLE, Slot};
use crate::model::Span;
use crate::random::{KIB, MAX_SIZE, Rng};

/// A kind of work without its parameters. A list of kinds is the template of a step or a graph.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Fill,
    Upload,
    Copy,
    Pitched,
    Batch,
    Launch,
    LaunchWithOptions,
    ForeignLaunch,
    ThroughTemporary,
    Callback,
    Fork,
    Child,
    Conditional,
}

/// Where work is going to run, which limits what it can be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Setting {
    /// On a stream that is not being captured.
    Eager,
    /// In a capture or a step.
    Captured,
    /// In the body of a conditional.
    Body,
    /// In a graph that is built from tasks.
    Tasks,
}

impl Setting {
    /// Returns the kinds of work that are possible, each after its weight in the random choice.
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
                (3, ForeignLaunch),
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

/// Everything that the choice of work depends on.
pub(crate) struct Chooser<'a> {
    pub(crate) rng: &'a mut Rng,
    pub(crate) memory: &'a Memory,
    pub(crate) kernels: &'a Kernels,
    pub(crate) setting: Setting,
}

impl Chooser<'_> {
    fn with_setting(&mut self, setting: Setting) -> Chooser<'_> {
        Chooser { rng: self.rng, memory: self.memory, kernels: self.kernels, setting }
    }

    fn filter(&self) -> Filter {
        if self.setting == Setting::Eager { ANY } else { REACHABLE }
    }

    fn kind(&mut self) -> Kind {
        self.rng.weighted(self.setting.kinds(), |entry| entry.0).1
    }

    /// Chooses the template of a step or a graph. Many templates have only launches, because an
    /// executable of plain launches can always be updated.
    pub(crate) fn template(&mut self) -> Vec<Kind> {
        let len = self.rng.in_range(1..=8);
        match self.rng.in_range(..6) {
            0 => vec![Kind::Launch; len],
            1 => vec![Kind::LaunchWithOptions; len.div_ceil(3)],
            _ => (0..len).map(|_| self.kind()).collect(),
        }
    }

    /// Chooses the parameters for each kind in a template.
    pub(crate) fn of_kinds(&mut self, template: &[Kind]) -> Vec<Work> {
        template.iter().map(|&kind| self.of_kind(kind)).collect()
    }

    pub(crate) fn any(&mut self) -> Work {
        let kind = self.kind();
        self.of_kind(kind)
    }

    fn one_or_two(&mut self) -> Vec<Work> {
        (0..self.rng.in_range(1..=2)).map(|_| self.any()).collect()
    }

    pub(crate) fn of_kind(&mut self, kind: Kind) -> Work {
        let memory = self.memory;
        let filter = self.filter();
        match kind {
            Kind::Fill => self.fill(),
            Kind::Upload => Work::Upload {
                to: memory.choose_span(self.rng, filter, MAX_SIZE),
                data: self.rng.data(),
            },
            Kind::Copy => {
                let [to, from] = memory.choose_pair(self.rng, filter, MAX_SIZE);
                Work::Copy { to, from }
            }
            Kind::Pitched => self.pitched(),
            Kind::Batch => {
                let [to, from] = memory.choose_pair(self.rng, filter, MAX_SIZE);
                Work::Batch { to, from, piece: to.len.div_ceil(self.rng.in_range(1..=6)) }
            }
            Kind::Launch => self.launch(false),
            Kind::LaunchWithOptions => self.launch(true),
            Kind::ForeignLaunch => {
                let to = memory.choose_span(self.rng, REACHABLE, self.kernels.max_bytes);
                Work::ForeignLaunch { to, params: self.kernels.foreign_params(self.rng) }
            }
            Kind::ThroughTemporary => {
                let [to, from] = memory.choose_pair(self.rng, REACHABLE, self.kernels.max_bytes);
                let initial = self.rng.one_in(2).then(|| self.rng.data());
                let params = self.kernels.plain_params(self.rng);
                Work::ThroughTemporary { to, from, initial, params }
            }
            Kind::Callback => Work::Callback,
            Kind::Fork => {
                let kinds =
                    [Kind::Fill, Kind::Upload, Kind::Copy, Kind::Launch, Kind::ThroughTemporary];
                let kind = self.rng.pick(&kinds);
                Work::Fork(Box::new(self.of_kind(kind)))
            }
            Kind::Child => Work::Child(self.with_setting(Setting::Tasks).one_or_two()),
            Kind::Conditional => self.conditional(),
        }
    }

    fn fill(&mut self) -> Work {
        let span = self.memory.choose_span(self.rng, self.filter(), MAX_SIZE);
        // A task takes only the patterns that the driver can repeat by itself.
        let lengths =
            if self.setting == Setting::Tasks { &PATTERN_LENGTHS[..3] } else { &PATTERN_LENGTHS };
        let width = self.rng.pick(lengths);
        // Shrink the span to a whole number of aligned patterns. If none fits, fill it with a byte.
        let alignment = 1 << width.trailing_zeros();
        let address = self.memory.slot(span.id).container.address() as usize + span.start;
        let padding = address.next_multiple_of(alignment) - address;
        let len = span.len.saturating_sub(padding) / width * width;
        if len == 0 {
            return Work::Fill { to: span, pattern: vec![self.rng.byte()] };
        }
        let to = Span { id: span.id, start: span.start + padding, len };
        Work::Fill { to, pattern: self.rng.data().generate(width) }
    }

    fn pitched(&mut self) -> Work {
        let spans = self.memory.choose_pair(self.rng, self.filter(), MAX_SIZE);
        let len = spans[0].len;
        let [to, from] = spans.map(|span| {
            let layers = self.rng.in_range(1..=len.min(3));
            let rows = self.rng.in_range(1..=(len / layers).min(20));
            Pitched { span, origin: [0; 3], shape: [len / layers / rows, rows, layers] }
        });
        let extent =
            [0, 1, 2].map(|axis| self.rng.in_range(1..=to.shape[axis].min(from.shape[axis])));
        let [to, from] = [to, from].map(|end| Pitched {
            origin: [0, 1, 2].map(|axis| self.rng.in_range(..=end.shape[axis] - extent[axis])),
            ..end
        });
        Work::Pitched { to, from, extent }
    }

    fn launch(&mut self, has_options: bool) -> Work {
        let max_len = self.kernels.max_bytes;
        let (to, from) = if self.rng.one_in(2) {
            let [to, from] = self.memory.choose_pair(self.rng, REACHABLE, max_len);
            (to, Some(from))
        } else {
            (self.memory.choose_span(self.rng, REACHABLE, max_len), None)
        };
        let params = if has_options {
            self.kernels.params_with_options(self.rng, from.is_some())
        } else {
            self.kernels.plain_params(self.rng)
        };
        Work::Launch { to, from, params }
    }

    fn conditional(&mut self) -> Work {
        // Each kind of conditional, and how many bodies it has.
        let all = [(Branch::When, 1), (Branch::While, 1), (Branch::IfElse, 2), (Branch::Switch, 3)];
        let supported = if self.kernels.has_all_conditionals { &all } else { &all[..2] };
        let (branch, count) = self.rng.pick(supported);
        let bodies = (0..count).map(|_| self.with_setting(Setting::Body).one_or_two()).collect();
        Work::Conditional { branch, value: self.rng.in_range(..4) as u32, bodies }
    }

    /// Chooses the growth of a container, or returns `None` if the choice finds no room to grow.
    pub(crate) fn growth(&mut self) -> Option<Work> {
        let memory = self.memory;
        let filter = self.filter();
        let prefers_vector = self.rng.one_in(2)
            && memory.slots.iter().any(|slot| matches!(slot.container, Container::Virtual(_)));
        // A part of a split buffer must not move during a capture. The library could then reject
        // work on another part, and the fills were chosen for the alignment that the part has now.
        let is_eager = self.setting == Setting::Eager;
        let may_move = |slot: &Slot| is_eager || !memory.split_parts.contains(&slot.id);
        let id = memory.choose(self.rng, |slot| match slot.container {
            Container::Virtual(_) => true,
            Container::Buffer(_) => !prefers_vector && filter(slot) && may_move(slot),
            _ => false,
        })?;
        let slot = memory.slot(id);
        let start = memory.model.whole(id).len;
        let room = slot.limits.max_size.checked_sub(start).filter(|&room| room > 0)?;
        let mut len = self.rng.size(room);
        let mut with = Growth::Value(self.rng.byte());
        if let Container::Virtual(vector) = &slot.container {
            // Reach just past the memory that is mapped now.
            if self.rng.one_in(4) {
                len = room.min(vector.capacity() - start + self.rng.size(64 * KIB));
            }
            let source = memory.choose_span(self.rng, filter, len);
            match self.rng.in_range(..3) {
                0 => with = Growth::Upload(self.rng.data()),
                1 if source.id != id => {
                    len = source.len;
                    with = Growth::Copy(source);
                }
                _ => {}
            }
        }
        Some(Work::Grow { added: Span { id, start, len }, with })
    }

    /// Chooses work that fails. Sometimes it is on a fork or in the body of a conditional.
    pub(crate) fn failing_work(&mut self) -> Work {
        let causes = [
            FailureCause::Error,
            FailureCause::Panic,
            FailureCause::OutOfMemory,
            FailureCause::Download,
        ];
        let failing = Work::Fail(self.rng.pick(&causes));
        match self.rng.in_range(..8) {
            0 => Work::Fork(Box::new(failing)),
            1 => {
                let body = vec![self.of_kind(Kind::Launch), failing];
                Work::Conditional { branch: Branch::When, value: 1, bodies: vec![body] }
            }
            _ => failing,
        }
    }
}
