//! Picks, for each thread, the one that it is said to wait for.

use hangprobe_model::{Activity, Basis, Liveness, ProcessId, Resource, ThreadId};
use rustc_hash::FxHashMap;

use super::ThreadNode;
use super::search::Reached;
use crate::facts::Facts;

pub(super) fn trace(
    facts: &Facts,
    reached: &[Reached],
    owners: &FxHashMap<ThreadId, Vec<ThreadId>>,
) -> Vec<ThreadNode> {
    let threads = facts.recording.threads.len();
    let liveness = |thread: ThreadId| reached[thread.index()].liveness;
    let depends_on = |thread: ThreadId| {
        let mut way = std::iter::successors(reached[thread.index()].source(), |&node| {
            reached[node].source()
        });
        way.find(|&node| node < threads).map(ThreadId::from_index)
    };
    let Blocked {
        threads: blocked_threads,
        children: blocked_children,
    } = Blocked::find(facts);
    let next = |thread: ThreadId| {
        let gets_on = liveness(thread) >= Liveness::Idle;
        if let Some(owners) = owners.get(&thread) {
            let best = || {
                owners.iter().rev().copied().max_by_key(|&owner| {
                    (liveness(owner), facts.role(owner).background().is_none())
                })
            };
            return Some((
                depends_on(thread).filter(|_| gets_on).or_else(best)?,
                Basis::Proven,
            ));
        }
        let process = facts.process_of(thread);
        let guess = match facts.activity(thread) {
            _ if gets_on => depends_on(thread),
            Activity::Waits(Resource::Thread) => blocked_threads
                .get(&process)
                .or(blocked_children.get(&process))
                .copied(),
            Activity::Waits(Resource::Processes) => blocked_children
                .get(&process)
                .or(blocked_threads
                    .get(&process)
                    .filter(|&&other| facts.role(other).is_needed()))
                .copied(),
            _ => None,
        };
        Some((guess.filter(|&guess| guess != thread)?, Basis::Suspected))
    };
    let node = |thread: ThreadId| ThreadNode {
        liveness: liveness(thread),
        next: next(thread),
        root: thread,
        in_cycle: false,
        depends_on: depends_on(thread),
        leaves_sight: reached[thread.index()].leaves_sight,
    };
    let mut nodes = facts.map_threads(node);
    find_roots(&mut nodes);
    nodes
}

/// For each process, the likeliest to be awaited by a wait that does not say for which.
#[derive(Default)]
struct Blocked {
    threads: FxHashMap<ProcessId, ThreadId>,
    children: FxHashMap<ProcessId, ThreadId>,
}

impl Blocked {
    fn find(facts: &Facts) -> Self {
        let mut found = Self::default();
        let weight = |thread| {
            (
                facts.role(thread).is_needed(),
                matches!(facts.activity(thread), Activity::Waits(_)),
            )
        };
        let offer = |best: &mut FxHashMap<ProcessId, ThreadId>, process, thread| {
            let best = best.entry(process).or_insert(thread);
            *best = if weight(thread) > weight(*best) {
                thread
            } else {
                *best
            };
        };
        let is_candidate = |&thread: &ThreadId| {
            facts.role(thread).background().is_none() && facts.activity(thread) != Activity::Exited
        };
        for thread in facts.threads().filter(is_candidate) {
            let process = facts.process_of(thread);
            if !facts.recording[thread].info.is_main {
                let only_joins = facts.activity(thread) == Activity::Waits(Resource::Thread)
                    && !facts.role(thread).is_needed();
                if !only_joins && weight(thread) > (false, false) {
                    offer(&mut found.threads, process, thread);
                }
            } else if let Some(parent) = facts.parent(process) {
                offer(&mut found.children, parent, thread);
            }
        }
        found
    }
}

/// A cycle that rests on a guess is none, so the guess is dropped.
fn find_roots(nodes: &mut [ThreadNode]) {
    let mut is_done = vec![false; nodes.len()];
    let mut place_on_path = vec![None; nodes.len()];
    let mut path = Vec::new();
    for start in 0..nodes.len() {
        let mut at = start;
        let root = loop {
            if is_done[at] {
                break nodes[at].root;
            }
            if let Some(place) = place_on_path[at] {
                let cycle: &[usize] = &path[place as usize..];
                let is_guess = |&&member: &&usize| {
                    nodes[member]
                        .next
                        .is_some_and(|(_, basis)| basis != Basis::Proven)
                };
                let Some(&guesser) = cycle.iter().find(is_guess) else {
                    cycle
                        .iter()
                        .for_each(|&member| nodes[member].in_cycle = true);
                    break ThreadId::from_index(at);
                };
                nodes[guesser].next = None;
                break ThreadId::from_index(guesser);
            }
            place_on_path[at] = Some(path.len() as u32);
            path.push(at);
            match nodes[at].next {
                Some((next, _)) => at = next.index(),
                None => break ThreadId::from_index(at),
            }
        };
        for member in path.drain(..) {
            (nodes[member].root, is_done[member]) = (root, true);
        }
    }
}
