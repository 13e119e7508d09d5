//! Event loops, and the groups of their tasks.

use std::sync::Arc;

use hangprobe_model::{PythonFrame, TaskWaitKind, ThreadState};
use serde::Serialize;

use super::{ThreadKey, seconds};
use crate::words::LoopWords;

#[derive(Serialize)]
pub(super) struct EventLoop<'a> {
    thread: ThreadKey<'a>,
    uvloop: bool,
    complete: bool,
    blocked_seconds: Option<f64>,
    cycle: &'a [usize],
    tasks: Vec<Tasks<'a>>,
}

#[derive(Serialize)]
struct Tasks<'a> {
    count: u32,
    names: &'a [Arc<str>],
    main: bool,
    state: ThreadState,
    activity: String,
    stuck: bool,
    quiet_seconds: Option<f64>,
    awaits: TaskWaitKind,
    object: Option<&'a str>,
    awaited: &'a [u32],
    timeout: bool,
    focus: Option<usize>,
    frames: &'a [PythonFrame],
}

pub(super) fn event_loop<'a>(words: LoopWords<'a>, thread: ThreadKey<'a>) -> EventLoop<'a> {
    let judged = words.judged;
    let tasks = judged
        .groups()
        .enumerate()
        .map(|(index, (group, task))| Tasks {
            count: group.count,
            names: &group.names,
            main: group.is_main,
            state: task.state,
            activity: words.activity(index),
            stuck: task.is_stuck,
            quiet_seconds: seconds(task.quiet_for),
            awaits: group.kind,
            object: group.object.as_deref(),
            awaited: &group.awaited,
            timeout: task.may_be_cancelled,
            focus: task.focus,
            frames: &group.frames,
        });
    EventLoop {
        thread,
        uvloop: judged.event_loop.is_uvloop,
        complete: judged.event_loop.is_whole,
        blocked_seconds: seconds(judged.blocked_for),
        cycle: judged.cycle.as_ref().map_or(&[], |(cycle, _)| cycle),
        tasks: tasks.collect(),
    }
}
