//! Tells a thread that crashed from one that waits.

use hangprobe_model::{
    Activity, Crash, CrashCause, FoundBy, Frame, FrameKind, StackId, ThreadSummary,
    fatal_signal_name,
};

use crate::rules::{Kind, Reader};

/// `abort` is among this many frames under the signal that it raises.
const ABORT_DEPTH: usize = 5;
const SIGTRAP: i32 = 5;

/// `fatal_signal` is what a dump says of the thread.
pub(crate) fn find_crash(
    summary: &ThreadSummary,
    fatal_signal: Option<i32>,
    reader: &Reader,
) -> Option<Crash> {
    let frames: Vec<_> = reader.catalog.frames_of(summary.stack).collect();
    if let Some(name) = fatal_signal.and_then(fatal_signal_name) {
        // A handler that has printed its trace raises the signal again, or aborts.
        let (name, frame) = match in_handler(summary.stack, &frames, reader) {
            Some(Crash {
                cause: CrashCause::Handler(first),
                frame,
            }) => (first.unwrap_or(name), frame),
            _ => (name, 0),
        };
        return Some(Crash {
            cause: CrashCause::Signal(name),
            frame,
        });
    }
    let reading = reader.read(summary.stack);
    // Some runtimes fault on purpose, and their handlers work and return.
    let may_return = match summary.activity {
        Activity::Works | Activity::Advances => true,
        Activity::Unclear => summary.is_on_cpu,
        _ => reading.works,
    };
    let is_stuck =
        summary.activity != Activity::Exited && (!may_return || reading.crash_handler.is_some());
    let is_dump = frames
        .first()
        .is_some_and(|frame| frame.found_by == FoundBy::Dump);
    (in_handler(summary.stack, &frames, reader).filter(|_| is_stuck)).or_else(|| {
        (is_dump && is_wild(&frames)).then_some(Crash {
            cause: CrashCause::WildJump,
            frame: 0,
        })
    })
}

/// The first fatal signal, of which any later one is a consequence. A dump may not give the signal's number.
fn in_handler(stack: StackId, frames: &[&Frame], reader: &Reader) -> Option<Crash> {
    let aborts = |at: usize| {
        reader.catalog[stack].frames[at + 1..]
            .iter()
            .take(ABORT_DEPTH)
            .any(|&frame| reader.is(frame, Kind::Abort))
    };
    (0..frames.len())
        .rev()
        .filter(|&at| frames[at].kind == FrameKind::Signal)
        .find_map(|at| {
            let name = match frames[at].signal {
                // A program may well handle its own breakpoints.
                Some(SIGTRAP) => return None,
                Some(number) => Some(fatal_signal_name(number)?),
                None if aborts(at) => Some("SIGABRT"),
                None => reader
                    .read(stack)
                    .crash_handler
                    .filter(|&handler| handler < at)
                    .map(|_| None)?,
            };
            Some(Crash {
                cause: CrashCause::Handler(name),
                frame: (at + 1).min(frames.len() - 1),
            })
        })
}

/// gdb shows a stripped main program as it shows no module at all, so the addresses of programs are left out.
/// After generated code, which has no module either, it rarely finds a caller with a name.
fn is_wild(frames: &[&Frame]) -> bool {
    let [top, caller, ..] = frames else {
        return false;
    };
    let may_be_program = |address: u64| {
        (0x40_0000..1 << 32).contains(&address) || matches!(address >> 40, 0x55..=0x65 | 0xaa)
    };
    let is_nowhere = top.function.is_none()
        && top.module.is_none()
        && top.offset.is_some_and(|address| !may_be_program(address));
    is_nowhere
        && caller.function.is_some()
        && caller.file.is_some()
        && frames.iter().any(|frame| frame.module.is_some())
}
