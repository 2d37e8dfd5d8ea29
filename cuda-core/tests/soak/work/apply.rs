//! Applies work to the model, with the same result that the device must give.

use super::{Branch, Growth, Pitched, Work};
use crate::model::{Model, Span};

impl Work {
    pub(crate) fn apply_all(works: &[Self], model: &mut Model) {
        for work in works {
            work.apply(model);
        }
    }

    pub(crate) fn apply(&self, model: &mut Model) {
        match self {
            Self::Fill { to, pattern } => model.set(*to, &pattern.repeat(to.len / pattern.len())),
            Self::Upload { to, data } => model.set(*to, &data.generate(to.len)),
            Self::Copy { to, from } => copy(model, *to, *from),
            Self::Pitched { to, from, extent: [width, height, depth] } => {
                for z in 0..*depth {
                    for y in 0..*height {
                        copy(model, to.row(y, z, *width), from.row(y, z, *width));
                    }
                }
            }
            Self::Batch { to, from, piece } => {
                let pieces = Vec::from_iter(model.get(*from).chunks(*piece).rev());
                let reversed = pieces.concat();
                model.set(*to, &reversed);
            }
            Self::Launch { to, from, params } => {
                let source = from.map(|from| model.get(from).to_vec());
                params.apply(model.get_mut(*to), source.as_deref());
            }
            Self::ForeignLaunch { to, params } => params.apply(model.get_mut(*to), None),
            Self::ThroughTemporary { to, from, initial, params } => {
                let mut temporary = initial.map_or(vec![0; to.len], |data| data.generate(to.len));
                params.apply(&mut temporary, Some(model.get(*from)));
                model.set(*to, &temporary);
            }
            Self::Grow { added, with } => {
                model.set_len(added.id, added.range().end);
                match *with {
                    Growth::Value(value) => model.set(*added, &vec![value; added.len]),
                    Growth::Upload(data) => model.set(*added, &data.generate(added.len)),
                    Growth::Copy(from) => copy(model, *added, from),
                }
            }
            Self::Callback => model.callbacks += 1,
            Self::Fork(inner) => inner.apply(model),
            Self::Child(inner) => Self::apply_all(inner, model),
            Self::Conditional { branch, value, bodies } => {
                let (body, times) = match branch {
                    Branch::When => (0, u32::from(*value != 0)),
                    Branch::IfElse => (usize::from(*value == 0), 1),
                    Branch::Switch => (*value as usize, 1),
                    Branch::While => (0, *value),
                };
                // A switch whose value is out of range runs no body.
                if let Some(body) = bodies.get(body) {
                    for _ in 0..times {
                        Self::apply_all(body, model);
                    }
                }
            }
            Self::Fail(_) => unreachable!("a capture that fails never runs"),
        }
    }
}

fn copy(model: &mut Model, to: Span, from: Span) {
    let bytes = model.get(from).to_vec();
    model.set(to, &bytes);
}

impl Pitched {
    /// Returns the span of row `y` in layer `z` of the box.
    fn row(&self, y: usize, z: usize, width: usize) -> Span {
        let [left, top, front] = self.origin;
        let [pitch, rows, _] = self.shape;
        let offset = ((front + z) * rows + top + y) * pitch + left;
        Span { id: self.span.id, start: self.span.start + offset, len: width }
    }
}
