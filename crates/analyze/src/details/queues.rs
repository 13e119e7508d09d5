//! Finds who holds the write lock of a `multiprocessing` queue: the thread that is blocked writing to its pipe.

use hangprobe_model::{Activity, Owner, ThreadId, Wait, WaitKind};
use rustc_hash::FxHashMap;

use super::{change, latest};
use crate::facts::Facts;

pub(super) fn add(facts: &mut Facts) {
    let recording = facts.recording;
    let pipe_of = |thread: ThreadId, wait: &Wait| {
        Some((
            &recording.process_of(thread).info.host,
            wait.object.clone()?,
        ))
    };
    let writer = |thread| {
        let wait = facts.summary(thread)?.owned.as_ref()?;
        (wait.kind == WaitKind::PipeWrite).then_some(())?;
        let (pid, tid) = (recording.process_of(thread).info.pid).zip(recording[thread].info.tid)?;
        Some((pipe_of(thread, wait)?, Owner::Thread { pid, tid }))
    };
    let writers: FxHashMap<_, _> = facts.threads().filter_map(writer).collect();
    if writers.is_empty() {
        return;
    }
    for thread in facts.threads() {
        if matches!(facts.activity(thread), Activity::Waits(_))
            && let Some(wait) = latest(facts, thread, |seen| seen.wait.as_deref())
            && wait.kind == WaitKind::QueueLock
            && let Some(writer) = pipe_of(thread, wait).and_then(|pipe| writers.get(&pipe))
        {
            let wait = Wait {
                owners: vec![writer.clone()],
                ..wait.clone()
            };
            change(facts, thread, |summary| summary.owned = Some(wait.into()));
        }
    }
}
