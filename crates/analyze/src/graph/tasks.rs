//! Gives each group of asyncio tasks a node, through which progress reaches the thread that runs their loop.

use hangprobe_model::{
    Activity, Liveness, LoopDiagnosis, Owner, Resource, TaskWaitKind, ThreadSummary,
};

use super::search::{Graph, Link, Node};

/// The nodes that a loop's tasks may wait for.
pub(super) struct Surroundings<F> {
    pub thread: Node,
    /// The workers of the loop's process and of its children.
    pub family: [Node; 2],
    pub everyone: Node,
    /// Finds a thread of the process by its id.
    pub thread_with: F,
}

pub(super) fn link(
    graph: &mut Graph,
    summary: &ThreadSummary,
    judged: &LoopDiagnosis,
    around: Surroundings<impl Fn(u32) -> Option<Node>>,
) {
    use TaskWaitKind::*;
    if judged.event_loop.in_callback_since.is_some() || summary.quiet_for.is_none() {
        return;
    }
    let first = graph.add_nodes(judged.tasks.len());
    let is_server = summary.activity == Activity::Waits(Resource::Clients);
    for (index, (group, task)) in judged.groups().enumerate() {
        let node = first + index;
        let awaited = || group.awaited.iter().map(|&other| other as usize);
        // As among threads, small steps in only some of what a task awaits may be a heartbeat's.
        let all_advance = awaited().all(|other| judged.tasks[other].has_advanced);
        let link = if all_advance || group.awaited.len() == 1 {
            Link::Awaits
        } else {
            Link::Maybe
        };
        awaited().for_each(|other| graph.link(node, first + other, link));
        for owner in &group.threads {
            if let Owner::Thread { tid, .. } = *owner
                && let Some(worker) = (around.thread_with)(tid)
            {
                graph.link(node, worker, Link::Progress);
            }
        }
        let suppliers: &[_] = match group.kind {
            Socket | Pipe | Child => &[around.everyone],
            Queue | Event | Condition | Future => &around.family,
            Executor if group.threads.is_empty() => &around.family,
            _ => &[],
        };
        (suppliers.iter()).for_each(|&set| graph.link(node, set, Link::Progress));
        let only_sleeps = group.kind == Timer && !summary.woke;
        graph.raise(
            node,
            match () {
                () if task.has_advanced => Liveness::Advancing,
                () if only_sleeps => Liveness::Sleeping,
                () => Liveness::Pending,
            },
        );
        if task.is_stuck || task.serves.is_some() || group.is_main && !is_server {
            graph.link(around.thread, node, Link::Progress);
        }
        if group.is_main && !judged.stalls {
            graph.link(around.thread, node, Link::Child);
        }
    }
}
