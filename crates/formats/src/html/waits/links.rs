//! What each thread and each group of tasks waits for.

use hangprobe_model::{Basis, Blame, OperationKind, Owner, ThreadId, ThreadState};
use rustc_hash::FxHashSet;
use serde::Serialize;

use crate::html::tasks::Tasks;
use crate::html::{Report, TextId, Texts};
use crate::words::WaitEdge;

/// Of the suspects that the other ranks wait for, and of the groups that a group of tasks awaits.
const MAX_AWAITED: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Party {
    Thread(ThreadId),
    /// The index of an event loop, and that of a group in it.
    Tasks(usize, usize),
    /// Something that has no stack, by its name.
    Unsampled(TextId),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Link {
    pub awaited: Party,
    /// Such as `waiting for mutex 0x4040`, where that says more than the waiter's activity.
    pub words: Option<TextId>,
    pub arrow: Arrow,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub struct Arrow {
    pub in_cycle: bool,
    /// The owner or peer was not read.
    pub is_guess: bool,
}

const GUESS: Arrow = Arrow {
    in_cycle: false,
    is_guess: true,
};

/// Of several links from one waiter, the most telling comes first.
pub fn links(report: &Report, tasks: &Tasks, texts: &mut Texts) -> Vec<(Party, Link)> {
    let mut edges = report.words.wait_edges();
    // A worker that waits for its next task holds nothing up.
    let is_idle = |thread: ThreadId| report.diagnosis[thread].state == ThreadState::Idle;
    edges.retain(|edge| edge.in_cycle || !is_idle(edge.waiter));
    let mut links: Vec<_> = edges.iter().map(|it| read(report, it, texts)).collect();
    let mut linked: FxHashSet<_> = edges.iter().map(|edge| edge.waiter).collect();
    links.extend(to_suspects(report, &mut linked));
    links.extend(of_chains(report, &mut linked));
    links.extend(of_tasks(report, tasks));
    links
}

/// A wait whose owner or peer was read.
fn read(report: &Report, edge: &WaitEdge, texts: &mut Texts) -> (Party, Link) {
    let WaitEdge {
        object,
        owner_label,
        ..
    } = edge;
    let summary = report.diagnosis[edge.waiter].summary.as_ref();
    let call = summary.and_then(|it| Some((it.rank_call.as_ref()?, it.wait.as_ref()?)));
    let is_collective = |kind: &OperationKind| matches!(kind, OperationKind::Collective { .. });
    let words = match call {
        Some((call, _)) if call.operations.iter().all(|it| is_collective(&it.kind)) => {
            format!("waiting in {object} for {owner_label}")
        }
        Some((_, wait)) => format!("waiting in {} for {object}", wait.name),
        None => format!("waiting for {object}"),
    };
    let link = Link {
        awaited: (edge.owner)
            .map_or_else(|| Party::Unsampled(texts.add(owner_label)), Party::Thread),
        words: Some(texts.add(&words)),
        arrow: Arrow {
            in_cycle: edge.in_cycle,
            is_guess: false,
        },
    };
    (Party::Thread(edge.waiter), link)
}

/// Where the peers of the ranks could not be read, most ranks are taken to wait for the suspects.
fn to_suspects(report: &Report, linked: &mut FxHashSet<ThreadId>) -> Vec<(Party, Link)> {
    let mut links = Vec::new();
    for comparison in &report.diagnosis.comparisons {
        let Some(crowd) = comparison.crowd else {
            continue;
        };
        let is_inferred = matches!(comparison.blame, Blame::Places | Blame::Counts);
        if !is_inferred || comparison.suspects.contains(&crowd) {
            continue;
        }
        let suspects = comparison.suspect_groups().flat_map(|it| it.threads());
        let suspects: Vec<_> = suspects.take(MAX_AWAITED).collect();
        let waiters = comparison.groups[crowd].threads();
        for waiter in waiters.filter(|&waiter| !suspects.is_empty() && linked.insert(waiter)) {
            links.extend(suspects.iter().map(|&it| link(waiter, it, GUESS)));
        }
    }
    links
}

/// The other steps on the way from a thread of a finding to its cause.
fn of_chains(report: &Report, linked: &mut FxHashSet<ThreadId>) -> Vec<(Party, Link)> {
    let findings = report.diagnosis.findings.iter();
    let mut links = Vec::new();
    for &waiter in findings.flat_map(|it| it.chain.iter().chain(&it.threads)) {
        let judged = &report.diagnosis[waiter];
        if let Some((owner, basis)) = judged.next
            && linked.insert(waiter)
        {
            let arrow = Arrow {
                in_cycle: judged.in_cycle,
                is_guess: basis != Basis::Proven,
            };
            links.push(link(waiter, owner, arrow));
        }
    }
    links
}

fn link(waiter: ThreadId, owner: ThreadId, arrow: Arrow) -> (Party, Link) {
    let link = Link {
        awaited: Party::Thread(owner),
        words: None,
        arrow,
    };
    (Party::Thread(waiter), link)
}

/// From the stuck tasks to the ends of their waits, which may be the threads of a pool.
fn of_tasks(report: &Report, tasks: &Tasks) -> Vec<(Party, Link)> {
    let mut links = Vec::new();
    for (number, event_loop) in tasks.loops.iter().enumerate() {
        let (judged, cycle) = (event_loop.words.judged, event_loop.cycle());
        let process = report.recording.process_of(event_loop.words.thread);
        let worker = |owner: &Owner| {
            let Owner::Thread { tid, .. } = owner else {
                return None;
            };
            let mut threads = process.live_threads.iter().copied();
            threads.find(|&it| report.recording[it].info.tid == Some(*tid))
        };
        let mut pending: Vec<_> = event_loop.stuck().collect();
        let mut found: FxHashSet<_> = pending.iter().copied().collect();
        pending.reverse();
        while let Some(index) = pending.pop() {
            let group = &judged.event_loop.groups[index];
            let place = cycle.iter().position(|&member| member == index);
            let next = place.map(|place| cycle[(place + 1) % cycle.len()]);
            let others = group.awaited.iter().map(|&other| other as usize);
            let others = others.filter(|&it| Some(it) != next && it < judged.tasks.len());
            let awaited: Vec<_> = next.into_iter().chain(others).take(MAX_AWAITED).collect();
            pending.extend(awaited.iter().filter(|&&other| found.insert(other)));

            let of_tasks = (awaited.iter()).map(|&it| (Party::Tasks(number, it), Some(it) == next));
            let workers = group.threads.iter().filter_map(worker).take(MAX_AWAITED);
            let all = of_tasks.chain(workers.map(|thread| (Party::Thread(thread), false)));
            links.extend(all.map(|(awaited, in_cycle)| {
                let arrow = Arrow {
                    in_cycle,
                    is_guess: !group.is_sure,
                };
                let link = Link {
                    awaited,
                    words: None,
                    arrow,
                };
                (Party::Tasks(number, index), link)
            }));
        }
    }
    links
}
