//! Finds a cycle of locks that closed inside the window, in which the earlier work would hide it.

use std::time::Duration;

use hangprobe_model::{Owner, Recording, ThreadRecord};
use rustc_hash::FxHashMap;

/// For how long all threads of a cycle have slept, by the owners last read. Whether it is a deadlock is not judged here.
pub(crate) fn lasted(recording: &Recording) -> Option<Duration> {
    let mut waits = FxHashMap::default();
    for thread in recording.threads.iter().filter(|thread| !thread.exited) {
        let process = &recording[thread.info.process];
        if let Some((owner, since)) = last_wait(thread) {
            let asleep = process.last_time.unwrap_or_default().saturating_sub(since);
            let host = &process.info.host;
            waits.insert((host, thread.info.tid), ((host, Some(owner)), asleep));
        }
    }
    let mut longest = None;
    for start in waits.keys().copied().collect::<Vec<_>>() {
        let (mut path, mut at) = (Vec::new(), start);
        while let Some((owner, asleep)) = waits.remove(&at) {
            path.push((at, asleep));
            at = owner;
        }
        let cycle = path.iter().skip_while(|&&(thread, _)| thread != at);
        longest = longest.max(cycle.map(|&(_, asleep)| asleep).min());
    }
    longest.filter(|time| !time.is_zero())
}

/// The thread that it waits for, and when it was first seen in the sleep from which it has not woken.
fn last_wait(thread: &ThreadRecord) -> Option<(u32, Duration)> {
    let latest = thread.latest().filter(|sample| sample.counters.is_some())?;
    let history = thread.history.iter().rev();
    let asleep = history.take_while(|seen| {
        (seen.sample.stack, seen.sample.counters) == (latest.stack, latest.counters)
    });
    let wait = asleep
        .clone()
        .find_map(|seen| seen.sample.wait.as_deref())?;
    match wait.owners[..] {
        [Owner::Thread { tid, .. }] => Some((tid, asleep.last()?.since?)),
        _ => None,
    }
}
