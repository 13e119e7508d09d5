//! Gathers the threads that do the same thing, across processes.

use std::cmp::Reverse;

use hangprobe_model::{Frame, ModuleId, ThreadGroup, ThreadId, ThreadState};
use rustc_hash::FxHashMap;

use crate::ThreadAssessment;
use crate::conduct::Situation;
use crate::judge::Analysis;
use crate::words::duration;

/// A frame without the address inside its function, which in a running thread is never twice the same.
#[derive(PartialEq, Eq, Hash)]
struct Function<'a>(Option<&'a str>, Option<ModuleId>, Option<u64>);

impl<'a> Function<'a> {
    fn of(frame: &'a Frame) -> Self {
        Self(
            frame.function.as_deref(),
            frame.module,
            frame
                .function_offset
                .or(frame.offset)
                .filter(|_| frame.function.is_none()),
        )
    }
}

/// Most important first. `is_cause` marks the threads that findings blame.
pub(crate) fn groups(
    case: &Analysis,
    threads: &[ThreadAssessment],
    is_cause: &[bool],
) -> Vec<ThreadGroup> {
    let catalog = &case.recording.catalog;
    let mut by_key = FxHashMap::default();
    let mut groups: Vec<ThreadGroup> = Vec::new();
    for (index, assessed) in threads.iter().enumerate() {
        let thread = ThreadId::from_index(index);
        let Some(conduct) = case.conduct(thread) else {
            continue;
        };
        let pool = match conduct.situation {
            Situation::Parked if !is_cause[index] => {
                case.reader.read(conduct.stack).pool.as_deref()
            }
            Situation::Exited => Some("finished thread"),
            _ => None,
        };
        let frames = &catalog[conduct.stack].frames;
        let runs = !matches!(
            assessed.state,
            ThreadState::Blocked | ThreadState::Idle | ThreadState::Stopped
        );
        let (function, callers) = match &conduct.wait {
            _ if pool.is_some() => (None, &[][..]),
            Some(wait) if runs => (
                Some(Function::of(&catalog[frames[wait.frame]])),
                &frames[wait.frame + 1..],
            ),
            None if runs && !frames.is_empty() => {
                let inner = conduct.varying_frames.max(1) - 1;
                (
                    Some(Function::of(&catalog[frames[inner]])),
                    &frames[inner + 1..],
                )
            }
            _ => (None, &frames[..]),
        };
        let activity = pool.unwrap_or(&assessed.activity);
        let place = *by_key
            .entry((assessed.state, activity, function, callers, is_cause[index]))
            .or_insert(groups.len());
        let member = ThreadGroup {
            threads: Vec::new(),
            state: assessed.state,
            activity: String::new(),
            stack: conduct.stack,
            varying_frames: conduct.varying_frames,
            focus: assessed.focus,
            wait_frame: conduct.wait.as_ref().map(|wait| wait.frame),
            pool: None,
        };
        if place == groups.len() {
            groups.push(ThreadGroup {
                activity: assessed.activity.clone(),
                pool: pool.map(str::to_owned),
                ..member.clone()
            });
        }
        let group = &mut groups[place];
        let has_transport = |stack| {
            case.reader
                .read(stack)
                .wait
                .as_ref()
                .is_some_and(|wait| wait.transport.is_some())
        };
        if has_transport(member.stack) && !has_transport(group.stack) {
            (group.stack, group.varying_frames, group.focus) =
                (member.stack, member.varying_frames, member.focus);
            group.wait_frame = member.wait_frame;
        }
        group.threads.push(thread);
    }
    for group in groups
        .iter_mut()
        .filter(|group| group.state == ThreadState::Blocked)
    {
        if let Some(Some(time)) = group
            .threads
            .iter()
            .map(|&thread| case.last_ran(thread))
            .min()
        {
            group.activity += &format!(", last ran about {} ago", duration(time));
        }
    }
    groups.sort_by_cached_key(|group| {
        let first = group.threads[0];
        let is_hung = group
            .threads
            .iter()
            .any(|thread| case.is_hung[thread.index()]);
        let importance = group
            .threads
            .iter()
            .map(|&thread| case.importance(thread))
            .max();
        Reverse((
            group.pool.is_none(),
            is_cause[first.index()],
            is_hung,
            group.state != ThreadState::Idle,
            importance,
            group.threads.len(),
        ))
    });
    groups
}
