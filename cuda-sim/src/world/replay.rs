//! Queues the work of an executable graph when it is launched, and the bodies of its conditionals
//! when they are reached.

use std::sync::Arc;

use cuda_sys::driver::{CUgraphConditionalNodeType as ConditionalType, CUresult};

use super::objects::Recording;
use super::state::World;
use super::work::{Action, Conditional, Job, Marker, Plan, QueueId, Reached, RunningBody, Work};
use crate::clock::Clock;
use crate::ptx::Conditions;
use crate::report::{Failure, INVALID_VALUE, ReportKind, Status};
use crate::sync::lock;
use crate::table::Handle;

/// A chain of a plan's nodes that are queued one after another.
struct Branch {
    queue: QueueId,
    /// The index in the plan of the node that was queued last.
    last_node: Option<usize>,
}

impl World {
    /// Fails if `plan` uses a module or an event that has been destroyed, or an event that is
    /// shared with other processes, or if a kernel has an invalid cluster size.
    pub(crate) fn check_plan(&mut self, plan: &Plan) -> Status {
        for node in &plan.nodes {
            match &node.job {
                Job::Work { description, action: Action::Kernel { module_token, .. }, .. }
                    if module_token.strong_count() == 0 =>
                {
                    let message =
                        format!("is given a graph with {description}, whose module was unloaded");
                    return Err(Failure::new(INVALID_VALUE, ReportKind::DeadHandle, message));
                }
                // A node's parameters and its cluster size are set by separate calls.
                Job::Work { action: Action::Kernel { launch, .. }, .. }
                    if !launch.has_valid_clusters() =>
                {
                    return Err(CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE.into());
                }
                &Job::Record(event) | &Job::Wait(event) => {
                    if self.events.get(event)?.shared.is_some() {
                        return Err(Failure::not_modelled("a shared event in a graph"));
                    }
                }
                job => job.inner().iter().try_for_each(|inner| self.check_plan(inner))?,
            }
        }
        Ok(())
    }

    /// Queues a plan that has passed [`check_plan`](Self::check_plan) on `queue`. Each parallel
    /// branch gets a queue of its own, so that only the graph's edges order the nodes.
    pub(crate) fn enqueue_plan(&mut self, plan: &Plan, conditions: &Conditions, queue: QueueId) {
        let start = self.enqueue_marker(queue);
        let name = self.queue(queue).sequence.name.clone();
        let context = self.queue(queue).context;
        let mut branches = vec![Branch { queue, last_node: None }];
        let device_nodes = plan.device_nodes();
        let mut node_ends = Vec::<Marker>::new();
        for (index, node) in plan.nodes.iter().enumerate() {
            let dependencies = || node.dependencies.iter().map(|&(earlier, _)| earlier);
            // A node can go on a branch only if that adds no order which the graph lacks.
            let can_continue = |branch: &Branch| {
                branch.last_node.is_none_or(|last| dependencies().any(|earlier| earlier == last))
            };
            let chosen = branches.iter().position(can_continue).unwrap_or(branches.len());
            if chosen == branches.len() {
                let queue =
                    self.add_queue(context, format!("branch {chosen} of a graph on {name}"));
                self.enqueue_wait(queue, start.clone());
                branches.push(Branch { queue, last_node: None });
            }

            let branch = &mut branches[chosen];
            let is_programmatic = node.dependencies.iter().any(|&(_, type_)| type_ != 0);
            for &(earlier, type_) in &node.dependencies {
                let end = node_ends[earlier].clone();
                let is_on_branch = Some(earlier) == branch.last_node;
                // A programmatic launch is not fully ordered after the kernel ahead of it on its
                // branch, so even that edge needs a wait if it is an ordinary one.
                if type_ == 0 && (is_programmatic || !is_on_branch) {
                    self.enqueue_wait(branch.queue, end);
                } else if !is_on_branch {
                    self.enqueue(
                        branch.queue,
                        Work::new("a wait", Action::WaitProgrammatically(end)),
                    );
                }
            }
            if node.is_enabled {
                let mut job = node.job.clone();
                if let Some(launch) = job.launch_mut() {
                    launch.attributes.is_programmatic = is_programmatic;
                    launch.conditions = Some(conditions.clone());
                    launch.device_nodes = Some(device_nodes.clone());
                }
                self.enqueue_job(job, conditions, branch.queue);
            }
            node_ends.push(self.enqueue_marker(branch.queue));
            branch.last_node = Some(index);
        }
        for branch in &branches[1..] {
            let end = self.enqueue_marker(branch.queue);
            self.enqueue_wait(queue, end);
            self.close_queue(branch.queue);
        }
    }

    fn enqueue_job(&mut self, job: Job<Arc<Plan>>, conditions: &Conditions, queue: QueueId) {
        match job {
            Job::Work { description, action, .. } => {
                self.enqueue(queue, Work { description, action });
            }
            Job::Record(event) => {
                self.events[event].recording = Recording::Queued(self.enqueue_marker(queue));
            }
            Job::Wait(event) => {
                if let Recording::Queued(marker) = self.events[event].recording.clone() {
                    self.enqueue_wait(queue, marker);
                }
            }
            Job::Child(plan) => self.enqueue_plan(&plan, conditions, queue),
            Job::Conditional { handle, kind, bodies } => {
                let conditions = conditions.clone();
                let queue_name = self.queue(queue).sequence.name.clone();
                let conditional =
                    Conditional { conditions, handle, kind, bodies, queue_name, running: None };
                self.enqueue(queue, Work::new("a conditional", Action::Conditional(conditional)));
            }
            Job::Empty => {}
        }
    }

    /// Starts the next body of a conditional whose previous body, if any, has ended. Returns false
    /// if there is no more to run. `serial` is when the conditional was queued, and `clock` is its
    /// queue's clock.
    pub(super) fn start_next_body(
        &mut self,
        conditional: &mut Conditional,
        context: Handle,
        clock: &mut Clock,
        serial: u64,
    ) -> bool {
        let previous = conditional.running.take();
        if let Some(previous) = &previous
            && let Some(end) = previous.end.get()
        {
            clock.join(&end.clock);
        }
        let value = lock(&conditional.conditions)[conditional.handle as usize - 1];
        // An `if` or a `while` runs body 0 when its value is not zero. Body 1 is the `else`.
        let index = if conditional.kind == ConditionalType::CU_GRAPH_COND_TYPE_SWITCH {
            value as usize
        } else {
            usize::from(value == 0)
        };
        let is_loop = conditional.kind == ConditionalType::CU_GRAPH_COND_TYPE_WHILE;
        let may_run = self.fault_of(context).is_none() && (previous.is_none() || is_loop);
        let Some(body) = conditional.bodies.get(index).filter(|_| may_run) else {
            if let Some(previous) = previous {
                self.close_queue(previous.queue);
            }
            return false;
        };

        let queue = match previous {
            Some(previous) => previous.queue,
            None => {
                let name = format!("the body of a conditional on {}", conditional.queue_name);
                self.add_queue(context, name)
            }
        };
        // The body is not ordered after anything that the host has seen since it launched the
        // graph.
        self.serial_override = Some(serial);
        self.enqueue_wait(
            queue,
            Arc::new(Reached { clock: clock.clone(), ..Reached::default() }.into()),
        );
        self.enqueue_plan(body, &conditional.conditions, queue);
        conditional.running = Some(RunningBody { queue, end: self.enqueue_marker(queue) });
        self.serial_override = None;
        true
    }
}
