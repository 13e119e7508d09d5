//! Which tasks a timer will cancel or wake. A cycle of waits with such a task in it is no deadlock.

use hangprobe_model::TaskWaitKind;
use rustc_hash::FxHashSet;

use super::{MAX_TASKS, Task};
use crate::{Frame, Object};

/// Of the sleeping tasks that may be about to cancel another, only so many are looked into.
const MAX_SUPERVISORS: usize = 256;

pub(super) fn mark<'a>(tasks: &mut [Task<'a>], event_loop: Object<'a>) {
    for task in &mut *tasks {
        task.has_timeout = task.frames.iter().any(has_timeout);
    }
    // Only a cycle is judged by these, and one needs a lock or a task that awaits another.
    if tasks.iter().all(|task| task.awaited.is_empty()) {
        return;
    }
    // A timeout may be made by hand: with `call_later`, or by a task that sleeps and then cancels.
    let timers = event_loop.attribute("_scheduled");
    let timers = timers.and_then(|timers| timers.elements(MAX_TASKS));
    let by_timers: FxHashSet<_> = (timers.into_iter().flatten())
        .filter_map(|timer| timer.attribute("_callback")?.receiver())
        .collect();
    let wakes = |task: &&Task| task.kind == TaskWaitKind::Timer || task.has_timeout;
    let frames = tasks.iter().filter(wakes).flat_map(|task| &task.frames);
    let cancelling =
        frames.filter(|frame| frame.mentions("cancel") && !frame.is_in("asyncio/tasks.py"));
    let by_task = cancelling.take(MAX_SUPERVISORS).flat_map(Frame::reachable);
    let targets: FxHashSet<_> = by_task.map(|(_, object)| object).collect();
    for task in tasks {
        let mut timed = [Some(task.object), task.primitive].into_iter().flatten();
        task.has_timeout |=
            targets.contains(&task.object) || timed.any(|it| by_timers.contains(&it));
    }
}

fn has_timeout(frame: &Frame) -> bool {
    let is_timed_call = matches!(frame.function(), "wait_for" | "_wait")
        && frame.is_in("asyncio/tasks.py")
        && frame.local("timeout").is_some_and(|it| !it.is_none());
    is_timed_call || frame.contexts().into_iter().any(is_timeout)
}

/// asyncio's `Timeout`, and those of async-timeout, aiohttp and AnyIO. One whose deadline cannot be read counts.
fn is_timeout(manager: Object) -> bool {
    let names = ["Timeout", "TimerContext", "CancelScope"];
    let is_named =
        (manager.type_name()).is_some_and(|it| names.iter().any(|name| it.contains(name)));
    let is_never = |deadline: Object| deadline.is_none() || deadline.float() == Some(f64::INFINITY);
    is_named
        && !(manager
            .attribute("_when")
            .or(manager.attribute("_deadline")))
        .is_some_and(is_never)
}
