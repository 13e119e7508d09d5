//! Finds the thread that a wait for a Ray actor's method is for, where that thread is in such a wait too.

use std::sync::Arc;

use hangprobe_model::{
    Activity, ActorCall, Owner, ProcessId, Resource, Role, ThreadId, Wait, WaitKind,
};
use rustc_hash::FxHashMap;

use super::change;
use crate::facts::Facts;

pub(super) fn add(facts: &mut Facts) {
    let call_of = |thread| Some((thread, lasting_call(facts, thread)?));
    let calls = Vec::from_iter(facts.threads().filter_map(call_of));
    let actors: FxHashMap<_, _> = (calls.iter())
        .filter(|&&(thread, _)| only_task(facts, facts.process_of(thread)) == Some(thread))
        .filter_map(|&(thread, call)| Some((call.caller.as_ref()?, thread)))
        .collect();
    for &(thread, call) in &calls {
        let Some(&actor) = actors.get(&call.callee) else {
            continue;
        };
        let recording = facts.recording;
        let Some((pid, tid)) =
            (recording.process_of(actor).info.pid).zip(recording[actor].info.tid)
        else {
            continue;
        };
        change(facts, thread, |summary| {
            summary.details.peer_thread = Some(actor);
            summary.owned = Some(Arc::new(Wait {
                kind: WaitKind::ActorMethod,
                object: None,
                owners: vec![Owner::Thread { pid, tid }],
            }));
        });
    }
}

/// One that most samples of the window have, and that none contradicts.
fn lasting_call<'a>(facts: &Facts<'a>, thread: ThreadId) -> Option<&'a ActorCall> {
    (facts.activity(thread) == Activity::Waits(Resource::Peer)).then_some(())?;
    let seen = facts.recent(thread);
    let call = (seen.iter().rev()).find_map(|seen| seen.actor_call.as_deref())?;
    let (mut with, mut without) = (0, 0);
    for seen in seen {
        match seen.actor_call.as_deref() {
            Some(other) if other != call => return None,
            Some(_) => with += seen.samples(),
            None => without += seen.samples(),
        }
    }
    (with > without).then_some(call)
}

/// Ray runs a method on the main thread only for an actor that runs one at a time.
fn only_task(facts: &Facts, process: ProcessId) -> Option<ThreadId> {
    let runs_task = |&&thread: &&ThreadId| {
        let summary = facts.summary(thread);
        summary.is_some_and(|it| matches!(facts.reader.read(it.stack).role, Some(Role::Task(_))))
    };
    let mut tasks = facts.recording[process]
        .live_threads
        .iter()
        .filter(runs_task);
    let first = *tasks.next()?;
    (facts.recording[first].info.is_main && tasks.next().is_none()).then_some(first)
}
