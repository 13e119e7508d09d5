//! Tells a heartbeat from paced work, and a lost wake-up from a daemon's wait for shutdown.
//!
//! They look alike, so this asks of a sleeper what its code has yet to do, and of a wait whether a signal can end it.

mod counting;
mod native;
mod python;

use hangprobe_attach::Thread;
use hangprobe_model::{Frame, FrameKind, KnownFrames, Prospect, StackEnd, StackId};
use nix::sys::signal::Signal;
use rustc_hash::{FxHashMap, FxHashSet};

use self::python::Ahead;
use super::code::Code;
use super::loops::{LiveProgram, is_threading, read_source};
use super::{callers, place_of};
use crate::observer::Observer;
use crate::sampler::Shared;
use crate::unwound_sample::UnwoundSample;

/// A program waits for shutdown in `main`, or hardly further in.
const SHUTDOWN_DEPTH: usize = 3;
const MAX_FRAMES: usize = 6;
const MAX_CACHED: usize = 1 << 12;

/// What is known about the stacks of one process.
#[derive(Default)]
pub(super) struct Prospects {
    studies: FxHashMap<StackId, Study>,
    /// The variables that its Python loops wait on.
    pub watched_names: FxHashSet<String>,
}

/// What the code of one stack shows.
#[derive(Default)]
struct Study {
    prospect: Option<Prospect>,
    changed_names: Vec<String>,
    /// A handler of one of these may be what ends the wait.
    ended_by: &'static [Signal],
}

pub(crate) fn prospect(
    thread: &Thread,
    unwound: &UnwoundSample,
    stack: StackId,
    observer: &mut Observer,
    shared: &Shared,
) -> Option<Prospect> {
    if !observer.caches.prospects.studies.contains_key(&stack) {
        let study = study(unwound, stack, observer, shared);
        let studies = &mut observer.caches.prospects.studies;
        if studies.len() > MAX_CACHED {
            studies.clear();
        }
        studies.insert(stack, study);
    }
    let Prospects {
        studies,
        watched_names,
    } = &observer.caches.prospects;
    let study = &studies[&stack];
    if thread.tid() == observer.process.pid()
        && study.ended_by.iter().any(|&signal| thread.catches(signal))
    {
        return Some(Prospect::AwaitsSignal);
    }
    study.prospect.or(study
        .changed_names
        .iter()
        .any(|name| watched_names.contains(name))
        .then_some(Prospect::SetsFlag))
}

fn study(
    unwound: &UnwoundSample,
    stack: StackId,
    observer: &mut Observer,
    shared: &Shared,
) -> Study {
    let (KnownFrames { pause, parked, .. }, frames) = place_of(stack, observer, shared);
    let Some(pause) = pause.filter(|_| !parked) else {
        return Study::default();
    };
    let mut own = shared
        .waits
        .own_frames(&shared.event_writer().catalog, stack);
    own.retain(|&at| frames[at].function.as_deref() != Some("_start"));
    let python: Vec<_> = own
        .iter()
        .map(|&at| &frames[at])
        .filter(|frame| frame.kind == FrameKind::Python)
        .collect();
    if !python.is_empty() {
        return study_python(&python, observer);
    }
    if is_python_timer(&frames) {
        return Study {
            prospect: Some(Prospect::Wakes),
            ..Study::default()
        };
    }
    let Some(&outermost) = own.last() else {
        return Study::default();
    };
    let mut walked = callers(unwound, &frames, Some(own[0].saturating_sub(1).max(pause)));
    // An inlined call's own frame lies further out.
    let host = (outermost..frames.len()).find(|&at| frames[at].kind != FrameKind::Inline);
    walked.truncate(
        walked
            .len()
            .saturating_sub(callers(unwound, &frames, host).len()),
    );
    let addresses: Vec<_> = walked
        .iter()
        .take(MAX_FRAMES)
        .map(|frame| frame.address.value())
        .collect();
    let calls_pause = own[0] == pause + 1;
    let are_all =
        calls_pause && walked.len() <= MAX_FRAMES && unwound.walk.end == StackEnd::Complete;
    // A heartbeat may keep time by SIGALRM too, but a semaphore is all that a handler can safely wake.
    let is_on_semaphore = frames[pause]
        .function
        .as_deref()
        .is_some_and(|name| name.contains("sem_"));
    let ended_by: &[_] = match own.len() <= SHUTDOWN_DEPTH {
        true if is_on_semaphore => &[Signal::SIGTERM, Signal::SIGINT, Signal::SIGALRM],
        true => &[Signal::SIGTERM, Signal::SIGINT],
        false => &[],
    };
    let program = &mut LiveProgram { observer, shared };
    let code = &mut Code::new(program, addresses.first().copied().filter(|_| calls_pause));
    Study {
        prospect: native::prospect(code, &addresses, are_all),
        changed_names: Vec::new(),
        ended_by,
    }
}

/// A `threading.Timer`, which calls its function once its wait is over.
fn is_python_timer(frames: &[Frame]) -> bool {
    let python = frames
        .iter()
        .filter(|frame| frame.kind == FrameKind::Python);
    let in_threading = python.take_while(|frame| frame.file.as_deref().is_some_and(is_threading));
    in_threading
        .filter_map(|frame| frame.function.as_deref())
        .take(3)
        .eq(["wait", "wait", "run"])
}

fn study_python(frames: &[&Frame], observer: &Observer) -> Study {
    let read = |frame: &&Frame| {
        Some(Ahead::of(
            &read_source(&observer.process, frame.file.as_ref()?)?,
            frame.line?,
        ))
    };
    let ahead: Vec<_> = frames
        .iter()
        .take(MAX_FRAMES)
        .map(|frame| read(frame).unwrap_or_default())
        .collect();
    // Python always handles SIGINT, so only the source tells whether the program means to.
    let ended_by: &[_] = match ahead[0].awaits_flag && frames.len() <= SHUTDOWN_DEPTH {
        true if ahead.iter().any(|ahead| ahead.expects_interrupt) => {
            &[Signal::SIGTERM, Signal::SIGINT]
        }
        true => &[Signal::SIGTERM],
        false => &[],
    };
    Study {
        prospect: (!ahead[0].awaits_item && ahead.iter().any(|ahead| ahead.wakes))
            .then_some(Prospect::Wakes),
        changed_names: ahead
            .into_iter()
            .flat_map(|ahead| ahead.changed_names)
            .collect(),
        ended_by,
    }
}
