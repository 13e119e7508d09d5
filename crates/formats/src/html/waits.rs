//! Who waits for whom, in clusters that have nothing to do with each other.

use std::collections::BTreeMap;

use hangprobe_model::{Diagnosis, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::owned;
use crate::labels::{Labels, gather};
use crate::profile::Numbering;
use crate::words::{LoopWords, WaitEdge, Words};

#[derive(Default, Serialize)]
pub struct Cluster {
    /// A waiter comes before its owner, as far as cycles allow.
    nodes: Vec<Node>,
    /// From a waiter to an owner, and whether that is part of a cycle.
    arrows: Vec<(usize, usize, bool)>,
}

#[derive(Serialize)]
struct Node {
    who: String,
    /// What it waits for, or does.
    detail: String,
    in_cycle: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Party<'a> {
    Thread(ThreadId),
    /// All the threads that wait for this, and for which nobody waits.
    Queue(&'a str, Option<ThreadId>, &'a str),
    Unsampled(&'a str),
}

/// Those with a cycle come first.
pub fn clusters(labels: &Labels, words: Words, report: &Diagnosis) -> Vec<Cluster> {
    let edges = words.wait_edges();
    let owners: FxHashSet<_> = edges.iter().filter_map(|edge| edge.owner).collect();
    let edge_counts: FxHashMap<_, _> = gather(edges.iter().map(|edge| (edge.waiter, ()))).collect();
    let activities = report
        .groups
        .iter()
        .flat_map(|group| group.threads.iter().map(move |id| (*id, group)));
    let activities: FxHashMap<_, _> = activities.filter(|(id, _)| owners.contains(id)).collect();

    let mut parties = Numbering::default();
    let mut arrows = BTreeMap::<(usize, usize), Vec<&WaitEdge>>::new();
    for edge in &edges {
        let stands_alone = owners.contains(&edge.waiter) || edge_counts[&edge.waiter].len() > 1;
        let queue = Party::Queue(&edge.object, edge.owner, &edge.owner_label);
        let from = parties.number(if stands_alone {
            Party::Thread(edge.waiter)
        } else {
            queue
        });
        let to = parties.number(
            edge.owner
                .map_or(Party::Unsampled(&edge.owner_label), Party::Thread),
        );
        arrows.entry((from, to)).or_default().push(edge);
    }
    let parties = parties.into_items();
    let leaving = |party: usize| arrows.range((party, 0)..=(party, usize::MAX));

    let node = |party: usize| {
        let edges: Vec<_> = leaving(party).flat_map(|(_, edges)| edges).collect();
        let (who, activity) = match parties[party] {
            Party::Thread(id) => (labels.thread_in_job(id), activities.get(&id)),
            Party::Queue(..) => (
                labels.threads(&edges.iter().map(|edge| edge.waiter).collect::<Vec<_>>(), 2),
                None,
            ),
            Party::Unsampled(label) => (label.to_owned(), None),
        };
        let detail = edges
            .first()
            .map(|edge| format!("waits for {}", edge.object))
            .or(activity.map(|group| words.group_activity(group)));
        Node {
            who: owned(&who),
            detail: owned(&detail.unwrap_or_default()),
            in_cycle: edges.iter().any(|edge| edge.in_cycle),
        }
    };

    let mut clusters = Vec::new();
    for members in arrange(
        parties.len(),
        |party| leaving(party).next().map(|(&(_, to), _)| to),
        arrows.keys().copied(),
    ) {
        let positions: FxHashMap<_, _> = members.iter().copied().zip(0..).collect();
        let arrows = members.iter().flat_map(|&party| leaving(party));
        clusters.push(Cluster {
            nodes: members.iter().copied().map(node).collect(),
            arrows: arrows
                .map(|((from, to), edges)| (positions[from], positions[to], edges[0].in_cycle))
                .collect(),
        });
    }
    clusters.extend(words.event_loops().iter().filter_map(of_tasks));
    clusters.sort_by_key(|cluster| !cluster.nodes.iter().any(|node| node.in_cycle));
    clusters
}

/// A loop's cycle of tasks, or else the longest chain from one that is stuck.
fn of_tasks(words: &LoopWords) -> Option<Cluster> {
    const MAX_CHAINS: usize = 8;
    let (judged, in_cycle) = (words.judged, words.judged.cycle.is_some());
    let stuck = judged.order.iter().filter(|&&it| judged.tasks[it].is_stuck);
    let chains = stuck.take(MAX_CHAINS).map(|&start| judged.chain(start));
    let members = match &judged.cycle {
        Some((cycle, _)) => cycle.clone(),
        None => chains.filter(|it| it.len() > 1).max_by_key(Vec::len)?,
    };
    let node = |&group: &usize| Node {
        who: owned(&words.who(group)),
        detail: owned(&words.activity(group)),
        in_cycle,
    };
    let starts = 0..members.len() - usize::from(!in_cycle);
    Some(Cluster {
        nodes: members.iter().map(node).collect(),
        arrows: (starts.map(|from| (from, (from + 1) % members.len(), in_cycle))).collect(),
    })
}

/// The connected parts of the graph, each in an order that keeps a chain of waits together.
fn arrange(
    size: usize,
    owner: impl Fn(usize) -> Option<usize>,
    arrows: impl Iterator<Item = (usize, usize)>,
) -> Vec<Vec<usize>> {
    let mut neighbours = vec![Vec::new(); size];
    let mut is_awaited = vec![false; size];
    for (from, to) in arrows {
        neighbours[from].push(to);
        neighbours[to].push(from);
        is_awaited[to] = true;
    }
    let (mut found, mut placed) = (vec![false; size], vec![false; size]);
    let mut parts = Vec::new();
    for start in 0..size {
        let (mut members, mut pending) = (Vec::new(), vec![start]);
        while let Some(party) = pending.pop() {
            if !std::mem::replace(&mut found[party], true) {
                members.push(party);
                pending.extend(&neighbours[party]);
            }
        }
        members.sort_by_key(|&party| (is_awaited[party], party));
        let chain = |first| {
            let chain = std::iter::successors(Some(first), |&party| owner(party));
            chain
                .take_while(|&party| !std::mem::replace(&mut placed[party], true))
                .collect::<Vec<_>>()
        };
        // A later chain ends in an earlier one, so it goes above it.
        let chains: Vec<_> = members.into_iter().map(chain).collect();
        parts.push(chains.into_iter().rev().flatten().collect::<Vec<_>>());
    }
    parts.retain(|part| !part.is_empty());
    parts
}
