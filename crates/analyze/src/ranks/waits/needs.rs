//! What each operation needs of other ranks, as a graph.

use std::collections::hash_map::Entry;
use std::time::Duration;

use hangprobe_model::{Job, Operation, OperationKind, Pattern, RankSet};
use rustc_hash::FxHashMap;

use super::callers::RankState;
use super::cycles::{Graph, Needs, Node};
use super::lasting::may_be_same;
use super::messages::{Match, Messages};

/// Of different collectives in progress on one communicator. Each is compared with every other.
const MAX_COLLECTIVES: usize = 64;
/// Of the members of all communicators in use, for each sampled rank. Real jobs have a few.
const MEMBERS_PER_RANK: usize = 32;
/// Bytes a second. No network between the ranks of a job is slower.
const LEAST_RATE: u64 = 1 << 20;

/// What one or more operations are held up by.
pub struct Need<'a> {
    pub operation: &'a Operation,
    pub node: Node,
    /// Empty where that is not known, or where all have come.
    pub awaited: RankSet,
    pub is_matched: bool,
    /// For a message: whether its other side has been begun.
    pub counterpart: Match,
    /// For a collective that several ranks are in: the longest that their data could take.
    pub transfer_time: Duration,
    /// Each of `awaited` is known to hold it up.
    pub is_exact: bool,
}

pub struct NeedGraph<'a> {
    /// Its first nodes are the job's ranks, in their order.
    pub graph: Graph,
    pub needs: Vec<Need<'a>>,
    /// For each rank, the needs of its call.
    pub of_rank: Vec<Vec<usize>>,
}

/// The calls in progress on one communicator.
struct Collectives<'a> {
    members: &'a RankSet,
    /// The need of each, and the numbers of the ranks that are in it.
    calls: Vec<(usize, Vec<u32>)>,
}

type CommunicatorKey<'a> = (&'a RankSet, Option<&'a str>);

struct Builder<'a, 'b> {
    job: &'b Job,
    world: &'a RankSet,
    states: &'b [RankState<'a>],
    built: NeedGraph<'a>,
    /// Stands for whatever is not known to be blocked.
    open: Node,
    any_member: FxHashMap<&'a RankSet, Node>,
    collectives: FxHashMap<CommunicatorKey<'a>, Collectives<'a>>,
    member_budget: usize,
}

/// `states` has an entry for each of the job's ranks. `world` is empty if the job's size is not known.
pub fn build<'a>(job: &Job, world: &'a RankSet, states: &[RankState<'a>]) -> NeedGraph<'a> {
    let callers = || {
        let ranks = job.ranks.iter().zip(states).enumerate();
        ranks.filter_map(|(index, (&(number, _), state))| match state {
            RankState::Calls(caller) => Some((index, number, caller.call)),
            _ => None,
        })
    };
    let mut graph = Graph::default();
    for state in states {
        graph.add(match state {
            RankState::Calls(caller) if caller.call.needs_any => Needs::Any,
            _ => Needs::All,
        });
    }
    let mut builder = Builder {
        job,
        world,
        states,
        open: graph.add(Needs::All),
        built: NeedGraph {
            graph,
            needs: Vec::new(),
            of_rank: vec![Vec::new(); states.len()],
        },
        any_member: FxHashMap::default(),
        collectives: FxHashMap::default(),
        member_budget: MEMBERS_PER_RANK * states.len() + RankSet::MAX_SIZE as usize,
    };
    let mut messages = Messages::default();
    callers().for_each(|(_, number, call)| messages.add(number, call));
    for (index, number, call) in callers() {
        for operation in &call.operations {
            let need = match operation.kind {
                OperationKind::Collective { .. } => builder.join_collective(number, operation),
                OperationKind::WindowLock { holder } => builder.on_rank(operation, holder),
                OperationKind::Send | OperationKind::Receive => {
                    builder.on_message(operation, messages.counterpart(number, call, operation))
                }
            };
            builder.built.of_rank[index].push(need);
            let node = builder.built.needs[need].node;
            builder.built.graph.link(index, node);
        }
    }
    for collectives in std::mem::take(&mut builder.collectives).values() {
        builder.link_collectives(collectives);
    }
    builder.built
}

impl<'a> Builder<'a, '_> {
    fn node_of(&self, number: u32) -> Node {
        self.job.index_of(number).unwrap_or(self.open)
    }

    fn members(&self, operation: &'a Operation) -> Option<&'a RankSet> {
        let communicator = operation.communicator.as_deref()?;
        let is_world =
            communicator.name.as_deref() == Some("MPI_COMM_WORLD") && !self.world.is_empty();
        communicator
            .members
            .as_ref()
            .or(is_world.then_some(self.world))
    }

    fn add_need(&mut self, operation: &'a Operation, node: Node, awaited: RankSet) -> usize {
        self.built.needs.push(Need {
            operation,
            node,
            is_exact: awaited.len() == 1,
            awaited,
            is_matched: false,
            counterpart: Match::No,
            transfer_time: Duration::ZERO,
        });
        self.built.needs.len() - 1
    }

    fn on_rank(&mut self, operation: &'a Operation, peer: Option<u32>) -> usize {
        let node = peer.map_or(self.open, |peer| self.node_of(peer));
        self.add_need(operation, node, peer.into_iter().collect())
    }

    fn on_message(&mut self, operation: &'a Operation, counterpart: Match) -> usize {
        let awaited = operation.peer.filter(|_| counterpart < Match::Maybe);
        let index = match (awaited, self.members(operation)) {
            (Some(Pattern::Is(peer)), _) => self.on_rank(operation, Some(peer)),
            (Some(Pattern::Any), Some(members)) => match self.any_of(members) {
                Some(node) => self.add_need(operation, node, members.clone()),
                None => self.on_rank(operation, None),
            },
            _ => self.on_rank(operation, None),
        };
        let need = &mut self.built.needs[index];
        (need.is_matched, need.counterpart) = (counterpart == Match::Yes, counterpart);
        index
    }

    /// One node serves all who wait for any of these. `None` if there are too many to go through.
    fn any_of(&mut self, members: &'a RankSet) -> Option<Node> {
        if let Some(&node) = self.any_member.get(members) {
            return Some(node);
        }
        self.member_budget = self.member_budget.checked_sub(members.len())?;
        let node = self.built.graph.add(Needs::Any);
        for member in members.iter() {
            self.built.graph.link(node, self.node_of(member));
        }
        self.any_member.insert(members, node);
        Some(node)
    }

    fn join_collective(&mut self, number: u32, operation: &'a Operation) -> usize {
        let Some(members) = self.members(operation) else {
            return self.on_rank(operation, None);
        };
        let id = operation
            .communicator
            .as_ref()
            .and_then(|it| it.id.as_deref());
        let (needs, graph) = (&mut self.built.needs, &mut self.built.graph);
        let calls = match self.collectives.entry((members, id)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Collectives {
                members,
                calls: Vec::new(),
            }),
        };
        let is_same = |call: &&mut (usize, _)| may_be_same(needs[call.0].operation, operation);
        if let Some((need, present)) = calls.calls.iter_mut().find(is_same) {
            present.push(number);
            return *need;
        }
        if calls.calls.len() <= MAX_COLLECTIVES {
            calls.calls.push((needs.len(), vec![number]));
        }
        let node = graph.add(Needs::All);
        self.add_need(operation, node, RankSet::default())
    }

    fn link_collectives(&mut self, &Collectives { members, ref calls }: &Collectives<'a>) {
        let cost = members.len() * calls.len();
        if calls.len() > MAX_COLLECTIVES || cost > self.member_budget {
            return;
        }
        self.member_budget -= cost;
        // While a member is slow or stopped inside a collective, others may be through it already.
        let is_settled = members.iter().all(|member| {
            let state = self.job.index_of(member).map(|index| self.states[index]);
            matches!(state, Some(RankState::Calls(_) | RankState::Finished))
        });
        for (need, present) in calls {
            let operation = self.built.needs[*need].operation;
            let is_later = |other: &&(usize, _)| {
                let theirs = self.built.needs[other.0].operation.sequence;
                operation.sequence.is_some() && theirs > operation.sequence
            };
            let through = calls.iter().filter(is_later).flat_map(|(_, ranks)| ranks);
            let come: RankSet = through.chain(present).copied().collect();
            let absent: RankSet = members.iter().filter(|&it| !come.contains(it)).collect();
            let synchronizes = matches!(
                operation.kind,
                OperationKind::Collective {
                    synchronizes: true,
                    ..
                }
            );
            let node = self.built.needs[*need].node;
            if synchronizes && is_settled {
                for member in absent.iter() {
                    self.built.graph.link(node, self.node_of(member));
                }
            } else if !absent.is_empty()
                && let Some(any) = self.any_of(members)
            {
                self.built.graph.link(node, any);
            }
            let need = &mut self.built.needs[*need];
            need.is_matched = absent.is_empty() && is_fully_read(operation);
            need.is_exact = synchronizes || absent.len() == 1;
            need.awaited = absent;
            if present.len() > 1 {
                need.transfer_time = transfer_time(operation, members.len());
            }
        }
    }
}

/// Gloo's transfers show in its threads' counters, so this is only about MPI's.
fn transfer_time(operation: &Operation, members: usize) -> Duration {
    let OperationKind::Collective { name, .. } = &operation.kind else {
        return Duration::ZERO;
    };
    // These take an array of counts, which is not read.
    if name.starts_with("MPI_") && name.ends_with(['v', 'w']) {
        return Duration::MAX;
    }
    let is_per_member = ["ather", "catter", "toall"]
        .iter()
        .any(|it| name.contains(it));
    let bytes = operation.bytes.or(operation.count).unwrap_or(0);
    let total = bytes.saturating_mul(if is_per_member { members as u64 } else { 1 });
    Duration::from_secs(total / LEAST_RATE)
}

/// Whether two collectives that agree with this one surely match.
fn is_fully_read(operation: &Operation) -> bool {
    let is_barrier = matches!(&operation.kind, OperationKind::Collective { name, .. } if &**name == "MPI_Barrier");
    let has_id = operation
        .communicator
        .as_ref()
        .is_some_and(|it| it.id.is_some());
    has_id && (is_barrier || operation.bytes.or(operation.sequence).is_some())
}
