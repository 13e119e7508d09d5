//! Follows the waits between ranks by the arguments of their calls.
//!
//! [`callers`] finds each rank's call, [`needs`] links it to the ranks that could end it, and [`cycles`] finds those that
//! wait for each other. Only such a cycle changes a verdict.

mod callers;
mod cycles;
mod lasting;
mod messages;
mod needs;

use std::cmp::Reverse;

use hangprobe_model::{Job, OperationKind, RankPosition, RankSet, RankWait, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::facts::Facts;
use callers::{Caller, RankState};
pub(crate) use lasting::lasting_call;
use messages::{Match, named_peer, near_miss};
use needs::{Need, NeedGraph};

#[derive(Default)]
pub(crate) struct RankWaits {
    /// One for each job.
    pub jobs: Vec<JobWaits>,
    deadlocked: FxHashSet<ThreadId>,
    moving: FxHashSet<ThreadId>,
    peers: FxHashMap<ThreadId, Vec<ThreadId>>,
}

#[derive(Default)]
pub(crate) struct JobWaits {
    /// The most telling first.
    pub waits: Vec<RankWait>,
    /// The arguments of every waiting rank were read.
    pub is_complete: bool,
    /// The ranks that some wait may be for, and those that one surely is for.
    pub awaited: RankSet,
    pub surely_awaited: RankSet,
    /// A cycle was seen to last, and nothing else could end it.
    pub is_deadlocked: bool,
    /// The calls were seen to last, and not just once.
    pub is_timed: bool,
}

impl RankWaits {
    pub fn follow(facts: &Facts) -> Self {
        let mut all = Self::default();
        all.jobs = (facts.jobs.iter().map(|job| all.follow_job(facts, job))).collect();
        all
    }

    pub fn is_deadlocked(&self, thread: ThreadId) -> bool {
        self.deadlocked.contains(&thread)
    }

    /// Whether the data that it waits for may be on the way. Most transports move it where no counter shows it.
    pub fn may_be_moving(&self, thread: ThreadId) -> bool {
        self.moving.contains(&thread)
    }

    /// The main threads of the only ranks that could end this thread's wait. Empty where others might.
    pub fn peers(&self, thread: ThreadId) -> &[ThreadId] {
        self.peers.get(&thread).map_or(&[], Vec::as_slice)
    }

    fn follow_job(&mut self, facts: &Facts, job: &Job) -> JobWaits {
        if job.has_repeats {
            return JobWaits::default();
        }
        let state = |&rank| callers::state(facts, job, rank);
        let states: Vec<_> = job.ranks.iter().map(state).collect();
        let callers = || {
            states
                .iter()
                .enumerate()
                .filter_map(|(index, state)| match state {
                    RankState::Calls(caller) => Some((index, caller)),
                    _ => None,
                })
        };
        if callers().next().is_none() {
            return JobWaits::default();
        }
        let world = RankSet::below(job.size.unwrap_or(0));
        let NeedGraph {
            graph,
            needs,
            of_rank,
        } = needs::build(job, &world, &states);
        let cycle_of = graph.cycles();
        // A rank that is outside the library may have to come back first, and is judged by what it does.
        let is_inside = |state: &RankState| !matches!(state, RankState::Outside);
        let are_all_inside = states.iter().all(is_inside);
        let may_be_moving = |need: &Need, thread| {
            let waited = facts.summary(thread).and_then(|it| it.quiet_for);
            let peer = named_peer(need.operation).and_then(|peer| job.index_of(peer));
            (need.counterpart >= Match::Maybe
                || waited.is_some_and(|it| it < need.transfer_time.into()))
                && peer.map_or(are_all_inside, |peer| is_inside(&states[peer]))
        };
        let is_sure = |index: usize, caller: &Caller| {
            let mut own = of_rank[index].iter().map(|&need| &needs[need]);
            // A message that may be moving is part of no cycle, but a collective is.
            let may_end = |need: &Need| match need.operation.kind {
                OperationKind::Collective { .. } => may_be_moving(need, caller.thread),
                _ => need.counterpart == Match::Unknown,
            };
            caller.is_committed && !own.any(may_end)
        };
        let doubtful: FxHashSet<_> = callers()
            .filter(|&(index, caller)| !is_sure(index, caller))
            .filter_map(|(index, _)| cycle_of[index])
            .collect();

        let mut found = JobWaits::default();
        let mut wait_of_need = FxHashMap::default();
        for (index, caller) in callers() {
            let (number, process) = job.ranks[index];
            let own = || of_rank[index].iter().map(|&need| &needs[need]);
            if cycle_of[index].is_some_and(|cycle| !doubtful.contains(&cycle)) {
                self.deadlocked.insert(caller.thread);
                found.is_deadlocked = true;
            } else if caller.is_committed {
                let main_of = |need: &Need| {
                    let peer = named_peer(need.operation).filter(|&it| need.awaited.contains(it));
                    facts.main_thread(job.ranks[job.index_of(peer?)?].1)
                };
                let peers = own().map(main_of).collect::<Option<_>>();
                self.peers.extend(peers.map(|peers| (caller.thread, peers)));
            }

            if own().any(|need| may_be_moving(need, caller.thread)) {
                self.moving.insert(caller.thread);
            }

            let in_cycle =
                |need: &Need| cycle_of[index].is_some() && cycle_of[need.node] == cycle_of[index];
            let telling = of_rank[index].iter().rev().copied().max_by_key(|&need| {
                let need = &needs[need];
                let has_near_miss = near_miss(caller.call, need.operation).is_some();
                (in_cycle(need), !need.awaited.is_empty(), has_near_miss)
            });
            let Some(telling) = telling else { continue };
            let need = &needs[telling];
            let place = *wait_of_need.entry(telling).or_insert(found.waits.len());
            if place == found.waits.len() {
                found.waits.push(RankWait {
                    waiters: Vec::new(),
                    operation: need.operation.clone(),
                    awaited: need.awaited.clone(),
                    is_matched: need.is_matched,
                    may_be_moving: may_be_moving(need, caller.thread),
                    near_miss: near_miss(caller.call, need.operation).cloned(),
                    in_cycle: Vec::new(),
                    cycle: None,
                });
            }
            let wait = &mut found.waits[place];
            wait.in_cycle.extend(cycle_of[index].map(|_| number));
            wait.cycle = wait.cycle.or(cycle_of[index]);
            wait.waiters.push(RankPosition {
                number,
                process,
                thread: Some(caller.thread),
            });
        }
        found.waits.sort_by_key(|wait| {
            Reverse((
                !wait.in_cycle.is_empty(),
                wait.awaited.is_empty(),
                wait.near_miss.is_some(),
                !matches!(wait.operation.kind, OperationKind::Collective { .. }),
                Reverse(wait.waiters.len()),
            ))
        });
        let is_unread = |state: &RankState| matches!(state, RankState::WaitsUnread);
        found.is_complete = !states.iter().any(is_unread);
        found.is_timed = callers().all(|(_, caller)| facts.is_timed(caller.thread));
        found.awaited = union(needs.iter());
        found.surely_awaited = union(needs.iter().filter(|need| need.is_exact));
        found
    }
}

/// Many needs may share one large set.
fn union<'a>(needs: impl Iterator<Item = &'a Need<'a>>) -> RankSet {
    let distinct: FxHashSet<_> = needs.map(|need| &need.awaited).collect();
    distinct.into_iter().flat_map(RankSet::iter).collect()
}
