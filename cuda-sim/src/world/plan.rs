//! Executable graphs: copies of graphs in an order that they can be queued in.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cuda_sys::driver::{CUgraphExecUpdateResult as Reason, CUgraphNodeType as Type};

use super::{Action, Handle, Job, Marker, World};
use crate::report::{Status, ensure};

pub(crate) struct Executable {
    pub(crate) context: Handle,
    /// What it was instantiated from, while that lives.
    pub(crate) graph: Option<Handle>,
    pub(crate) plan: Arc<Plan>,
    pub(crate) conditions: Vec<u32>,
    /// The end of its latest launch, which the next one waits for.
    pub(crate) latest: Option<Marker>,
}

/// Each step comes after those that it depends on.
#[derive(Clone)]
pub(crate) struct Plan(pub(super) Vec<Step>);

#[derive(Clone)]
pub(crate) struct Step {
    node: Handle,
    pub(crate) job: Job<Arc<Plan>>,
    /// With the type of each edge.
    pub(super) after: Vec<(usize, u8)>,
    pub(crate) is_enabled: bool,
}

impl World {
    /// The plan of a whole graph, which must be fit to run.
    pub(crate) fn plan(&mut self, graph: Handle) -> Status<Plan> {
        let plan = self.plan_part(graph, false)?;
        ensure(plan.conditionals() == self.graphs[graph].conditions.len()).map(|()| plan)
    }

    fn plan_part(&mut self, graph: Handle, is_in_body: bool) -> Status<Plan> {
        let nodes = self.graphs.get(graph)?.nodes.clone();
        let mut lacking = Vec::from_iter(nodes.iter().map(|&node| self.nodes[node].after.len()));
        let mut next = HashMap::<Handle, Vec<usize>>::new();
        for (index, &node) in nodes.iter().enumerate() {
            self.nodes[node]
                .after
                .iter()
                .for_each(|edge| next.entry(edge.0).or_default().push(index));
        }

        let mut ready = BTreeSet::from_iter((0..nodes.len()).filter(|&index| lacking[index] == 0));
        let (mut steps, mut places) = (Vec::new(), HashMap::new());
        while let Some(node) = ready.pop_first().map(|index| nodes[index]) {
            let job = self.nodes[node].job.clone();
            let is_for_host = matches!(
                job.type_(),
                Type::CU_GRAPH_NODE_TYPE_HOST
                    | Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD
                    | Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT
            );
            ensure(!(is_in_body && is_for_host))?;
            let is_body = is_in_body || matches!(job, Job::Conditional { .. });
            let job = job.map(|&inner| self.plan_part(inner, is_body).map(Arc::new))?;
            let after =
                self.nodes[node].after.iter().map(|(before, data)| (places[before], data.type_));
            steps.push(Step { node, job, after: after.collect(), is_enabled: true });
            places.insert(node, steps.len() - 1);
            for index in next.remove(&node).unwrap_or_default() {
                lacking[index] -= 1;
                ready.extend((lacking[index] == 0).then_some(index));
            }
        }
        // The rest are in a cycle.
        ensure(steps.len() == nodes.len()).map(|()| Plan(steps))
    }
}

impl Plan {
    fn conditionals(&self) -> usize {
        let own = self.0.iter().filter(|step| matches!(step.job, Job::Conditional { .. })).count();
        own + self
            .0
            .iter()
            .flat_map(|step| step.job.inner())
            .map(|inner| inner.conditionals())
            .sum::<usize>()
    }

    /// Whether it has a fill of 2-byte elements where `old`, of the same shape, has anything else.
    pub(crate) fn has_other_two_byte_fill(&self, old: &Self) -> bool {
        self.0.iter().zip(&old.0).any(|(new, old)| {
            let mut inner = new.job.inner().iter().zip(old.job.inner());
            new.fill().is_some_and(|fill| fill.1.len() == 2 && Some(fill) != old.fill())
                || inner.any(|(new, old)| new.has_other_two_byte_fill(old))
        })
    }

    /// The step of `node`, which may be in a body.
    pub(crate) fn find(&mut self, node: Handle) -> Option<&mut Step> {
        self.0.iter_mut().find_map(|step| {
            if step.node == node {
                return Some(step);
            }
            let Job::Conditional { bodies, .. } = &mut step.job else { return None };
            bodies.iter_mut().find_map(|body| Arc::make_mut(body).find(node))
        })
    }

    /// This with the parameters of `new`, or else the reason and the node of `new` that is at
    /// fault.
    pub(crate) fn updated(&self, new: &Self) -> Result<Self, (Reason, Handle)> {
        if self.0.len() != new.0.len() {
            return Err((Reason::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, 0));
        }
        let steps = self.0.iter().zip(&new.0).map(|(old, new)| match old.after == new.after {
            true => Ok(Step { job: old.job_after(&new.job, new.node)?, ..old.clone() }),
            false => Err((Reason::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, new.node)),
        });
        steps.collect::<Result<_, _>>().map(Self)
    }
}

impl Step {
    /// The address, the pattern and the length, if it is a fill.
    fn fill(&self) -> Option<(u64, &[u8], usize)> {
        let Job::Work { action: Action::Fill { to, pattern, len }, .. } = &self.job else {
            return None;
        };
        Some((*to, pattern, *len))
    }

    /// Its job once it has been updated to `new`, which is that of `node`.
    pub(crate) fn job_after(
        &self,
        new: &Job<Arc<Plan>>,
        node: Handle,
    ) -> Result<Job<Arc<Plan>>, (Reason, Handle)> {
        let changed = Err((Reason::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED, node));
        match (&self.job, new) {
            (old, _) if old.type_() != new.type_() => {
                Err((Reason::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, node))
            }
            (Job::Work { is_mapped: old, .. }, Job::Work { is_mapped, .. }) if old != is_mapped => {
                changed
            }
            (Job::Child(old), Job::Child(new)) => Ok(Job::Child(old.updated(new)?.into())),
            (
                Job::Conditional { kind: was, bodies: old, .. },
                &Job::Conditional { handle, kind, ref bodies },
            ) => {
                if (*was, old.len()) != (kind, bodies.len()) {
                    return changed;
                }
                let bodies =
                    old.iter().zip(bodies).map(|(old, new)| old.updated(new).map(Arc::new));
                Ok(Job::Conditional { handle, kind, bodies: bodies.collect::<Result<_, _>>()? })
            }
            _ => Ok(new.clone()),
        }
    }
}
