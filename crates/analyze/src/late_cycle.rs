//! Finds a cycle of locks that closed inside the window, in which the earlier work would hide it.

use std::time::Duration;

use hangprobe_model::{Owner, Recording, ThreadRecord};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

/// A thread that sleeps in a wait for one other thread.
struct Sleeper<'a> {
    host: Option<&'a str>,
    tid: u32,
    owner: u32,
    asleep_for: Duration,
}

/// For how long all threads of a cycle have slept, by the owners last read. Whether it is a deadlock is not judged here.
pub(crate) fn lasted(recording: &Recording) -> Option<Duration> {
    let live = recording.threads.iter().filter(|thread| !thread.exited);
    let sleepers: Vec<_> = live.filter_map(|it| sleeper(recording, it)).collect();
    let numbered = || sleepers.iter().zip(0_u32..);
    let by_tid: FxHashMap<_, _> = numbered()
        .map(|(it, node)| ((it.host, it.tid), node))
        .collect();
    let waits =
        numbered().filter_map(|(it, node)| Some((node, *by_tid.get(&(it.host, it.owner))?)));
    let graph = DiGraph::<(), ()>::from_edges(waits);

    let is_cycle =
        |nodes: &Vec<NodeIndex>| nodes.len() > 1 || graph.contains_edge(nodes[0], nodes[0]);
    let cycles = kosaraju_scc(&graph).into_iter().filter(is_cycle);
    let asleep_for = |node: NodeIndex| sleepers[node.index()].asleep_for;
    let times = cycles.filter_map(|nodes| nodes.into_iter().map(asleep_for).min());
    times.max().filter(|time| !time.is_zero())
}

/// Its time counts from when it was first seen in the sleep from which it has not woken.
fn sleeper<'a>(recording: &'a Recording, thread: &ThreadRecord) -> Option<Sleeper<'a>> {
    let latest = thread
        .latest()
        .filter(|sample| sample.counters().is_some())?;
    let history = thread.history.iter().rev();
    let asleep = history
        .take_while(|seen| (seen.stack, seen.counters()) == (latest.stack, latest.counters()));
    let wait = asleep.clone().find_map(|seen| seen.wait.as_deref())?;
    let [Owner::Thread { tid: owner, .. }] = wait.owners[..] else {
        return None;
    };
    let process = &recording[thread.info.process];
    let end = process.last_time.unwrap_or_default();
    Some(Sleeper {
        host: process.info.host.as_deref(),
        tid: thread.info.tid?,
        owner,
        asleep_for: end.saturating_sub(asleep.last()?.since()?),
    })
}
