//! Launching an executable graph, and running its conditionals.

use std::sync::Arc;

use cuda_sys::driver::CUgraphConditionalNodeType as Kind;

use super::queues::Reached;
use super::{Action, Clock, Handle, Job, Marker, Plan, Recording, World};
use crate::ReportKind;
use crate::process::lock;
use crate::ptx::Conditions;
use crate::report::{Failure, INVALID_VALUE, Status};

/// A conditional node of one launch.
#[derive(Clone)]
pub(crate) struct Branch {
    conditions: Conditions,
    handle: u64,
    kind: Kind,
    bodies: Vec<Arc<Plan>>,
    /// The queue of its bodies, and the end of the one that has been started there.
    pub(super) running: Option<(u64, Marker)>,
}

impl World {
    /// Fails if the plan has something that has been destroyed.
    pub(crate) fn check_plan(&mut self, plan: &Plan) -> Status {
        plan.0.iter().try_for_each(|step| match &step.job {
            Job::Work { what, action: Action::Kernel(_, life), .. } if life.strong_count() == 0 => {
                let message = format!("is given a graph with {what}, whose module was unloaded");
                Err(Failure::new(INVALID_VALUE, ReportKind::DeadHandle, message))
            }
            &Job::Record(event) | &Job::Wait(event) => match self.events.get(event)?.shared {
                Some(_) => {
                    Err(Failure::not_modelled("is given a graph with a shared event, which is"))
                }
                None => Ok(()),
            },
            job => job.inner().iter().try_for_each(|inner| self.check_plan(inner)),
        })
    }

    /// Queues a checked plan on `queue`, with a queue of its own for each further branch, so that
    /// nodes are ordered by the graph's edges alone.
    pub(crate) fn queue_plan(&mut self, plan: &Plan, conditions: &Conditions, queue: u64) {
        let (start, name) = (self.mark(queue), self.queue(queue).track.name.clone());
        let context = self.queue(queue).context;
        // Each branch's queue and its latest node, and a marker after each node.
        let (mut branches, mut ends) = (vec![(queue, None)], Vec::<Marker>::new());
        for (index, step) in plan.0.iter().enumerate() {
            let after = || step.after.iter().map(|&(earlier, _)| earlier);
            let continues = |latest: Option<usize>| {
                latest.is_none_or(|latest| after().any(|earlier| earlier == latest))
            };
            let at =
                branches.iter().position(|&(_, latest)| continues(latest)).unwrap_or_else(|| {
                    let own = self.add_queue(
                        context,
                        format!("branch {} of a graph on {name}", branches.len()),
                    );
                    self.await_marker(own, start.clone());
                    branches.push((own, None));
                    branches.len() - 1
                });
            let (own, latest) = branches[at];
            for earlier in after().filter(|&earlier| Some(earlier) != latest) {
                self.await_marker(own, ends[earlier].clone());
            }
            if step.is_enabled {
                self.queue_job(&step.job, conditions, own);
            }
            ends.push(self.mark(own));
            branches[at].1 = Some(index);
        }
        for &(own, _) in &branches[1..] {
            let end = self.mark(own);
            self.await_marker(queue, end);
            self.close_queue(own);
        }
    }

    fn queue_job(&mut self, job: &Job<Arc<Plan>>, conditions: &Conditions, queue: u64) {
        match job.clone() {
            Job::Work { what, mut action, .. } => {
                if let Action::Kernel(launch, _) = &mut action {
                    launch.conditions = Some(conditions.clone());
                }
                self.enqueue(queue, what, action);
            }
            Job::Record(event) => {
                self.events[event].recording = Recording::Queued(self.mark(queue))
            }
            Job::Wait(event) => {
                if let Recording::Queued(marker) = self.events[event].recording.clone() {
                    self.await_marker(queue, marker);
                }
            }
            Job::Child(plan) => self.queue_plan(&plan, conditions, queue),
            Job::Conditional { handle, kind, bodies } => {
                let branch =
                    Branch { conditions: conditions.clone(), handle, kind, bodies, running: None };
                self.enqueue(queue, "a conditional".into(), Action::Branch(branch));
            }
            Job::Empty => {}
        }
    }

    /// Starts the next body of a conditional that was queued at `serial`, and says whether there
    /// was one. Any body before it has ended.
    pub(super) fn take_branch(
        &mut self,
        branch: &mut Branch,
        context: Handle,
        clock: &mut Clock,
        serial: u64,
    ) -> bool {
        let earlier = branch.running.take();
        earlier.iter().filter_map(|(_, end)| end.get()).for_each(|end| clock.join(&end.clock));
        let value = lock(&branch.conditions)[branch.handle as usize - 1];
        let number = if branch.kind == Kind::CU_GRAPH_COND_TYPE_SWITCH {
            value as usize
        } else {
            usize::from(value == 0)
        };
        let goes_on = self.fault_of(context).is_none()
            && (earlier.is_none() || branch.kind == Kind::CU_GRAPH_COND_TYPE_WHILE);
        let Some(body) = branch.bodies.get(number).filter(|_| goes_on) else {
            earlier.into_iter().for_each(|(queue, _)| self.close_queue(queue));
            return false;
        };

        let queue = earlier.map_or_else(
            || self.add_queue(context, "the body of a conditional".into()),
            |(queue, _)| queue,
        );
        // The body follows nothing that the host has seen since the launch.
        self.backdated = Some(serial);
        self.await_marker(queue, Arc::new(Reached { clock: clock.clone(), time: 0 }.into()));
        self.queue_plan(body, &branch.conditions, queue);
        branch.running = Some((queue, self.mark(queue)));
        self.backdated = None;
        true
    }
}
