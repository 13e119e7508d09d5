//! Follows who waits for whom, to find the best that lies at the end of each thread's waits.
//!
//! A node is a thread, a group of asyncio tasks, or a set of threads of which any one may end a wait.

mod chains;
mod links;
mod search;
mod tasks;

use hangprobe_model::{Basis, Liveness, ThreadId};

use crate::facts::Facts;

pub(crate) struct WaitGraph {
    /// One for each thread.
    pub nodes: Vec<ThreadNode>,
}

/// The fields are those of [`hangprobe_model::ThreadDiagnosis`].
pub(crate) struct ThreadNode {
    pub liveness: Liveness,
    pub next: Option<(ThreadId, Basis)>,
    pub root: ThreadId,
    pub in_cycle: bool,
    pub depends_on: Option<ThreadId>,
    /// Its waits may lead to ranks or processes that were not sampled.
    pub leaves_sight: bool,
}

pub(crate) fn follow_waits(facts: &Facts) -> WaitGraph {
    let links::Linked { graph, owners } = links::link(facts);
    WaitGraph {
        nodes: chains::trace(facts, &graph.settle(), &owners),
    }
}
