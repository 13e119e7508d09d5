//! Tells a thread that crashed from one that waits.

use hangprobe_model::{Catalog, FoundBy, Frame, FrameKind, fatal_signal_name};

use crate::conduct::{Situation, ThreadSummary};
use crate::rules::{Reader, plain_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Crash {
    pub cause: Cause,
    /// The index of the frame that faulted.
    pub frame: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cause {
    /// It is still in the handler of this signal.
    Handler(&'static str),
    /// A dump says that it took this signal.
    Signal(&'static str),
    /// It is at an address that is in no module.
    WildJump,
}

pub(crate) fn find_crash(
    catalog: &Catalog,
    conduct: &ThreadSummary,
    reader: &Reader,
) -> Option<Crash> {
    if let Some(name) = conduct.sample.fatal_signal.and_then(fatal_signal_name) {
        return Some(Crash {
            cause: Cause::Signal(name),
            frame: 0,
        });
    }
    let frames: Vec<_> = catalog.frames_of(conduct.stack).collect();
    let reading = reader.read(conduct.stack);
    // Some runtimes fault on purpose, and their handlers work and return.
    let may_return = match conduct.situation {
        Situation::Works | Situation::Trickles => true,
        Situation::Unsure => conduct.is_on_cpu,
        _ => reading.works,
    };
    let is_stuck =
        conduct.situation != Situation::Exited && (!may_return || reading.crash_handler.is_some());
    let is_dump = frames
        .first()
        .is_some_and(|frame| frame.found_by == FoundBy::Dump);
    (in_handler(&frames, reading.crash_handler).filter(|_| is_stuck)).or_else(|| {
        (is_dump && is_wild(&frames)).then_some(Crash {
            cause: Cause::WildJump,
            frame: 0,
        })
    })
}

/// The first fatal signal, of which any later one is a consequence. A dump may not give the signal's number.
fn in_handler(frames: &[&Frame], known_handler: Option<usize>) -> Option<Crash> {
    (0..frames.len())
        .rev()
        .filter(|&at| frames[at].kind == FrameKind::Signal)
        .find_map(|at| {
            let name = match frames[at].signal {
                Some(number) => fatal_signal_name(number)?,
                None if is_abort(&frames[at + 1..]) => "SIGABRT",
                None => known_handler
                    .filter(|&handler| handler < at)
                    .and(Some("a fatal signal"))?,
            };
            Some(Crash {
                cause: Cause::Handler(name),
                frame: (at + 1).min(frames.len() - 1),
            })
        })
}

fn is_abort(interrupted: &[&Frame]) -> bool {
    interrupted.iter().take(5).any(|frame| {
        frame
            .function
            .as_deref()
            .is_some_and(|name| plain_name(name) == "abort")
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
