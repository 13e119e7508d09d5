//! Follows a thread that is in a loop which only watches for something.
//!
//! A loop that stores nothing and comes back to the same state can get nowhere by itself. Its code shows the first,
//! and repeated looks the second.

use std::ops::RangeInclusive;
use std::time::Duration;

use hangprobe_model::arch::SYSTEM_CALL_ARGUMENTS;
use hangprobe_model::{Evidence, Frame, FrameKind, Proof, StackId};
use hangprobe_unwind::WalkedFrame;
use rustc_hash::FxHashMap;

use super::Look;
use super::code::Question;
use super::loops::{NativeLoop, PythonLoop, is_threading, native_loop, python_loop};
use super::source::LoopKind;
use super::state::{Blanked, Breakpoint, FrameState, agree, all_agree};
use crate::observer::Observer;
use crate::sampler::Shared;

/// How often a state must have come back.
const REPEATS: u32 = 3;
/// A loop with more places than this does more than watch.
const MAX_PLACES: usize = 256;
/// One debug register is left for the wait call.
const MAX_EXITS: usize = 3;

pub(super) struct LoopStay {
    /// Tells this loop from others.
    identity: (u64, u64),
    proof: Proof,
    since: Duration,
    looks: u32,
    repeats: u32,
    /// It was seen in a call that sleeps or tests.
    pauses: bool,
    /// Where all of it has been read, and found to do nothing but watch.
    body: Option<RangeInclusive<u64>>,
    /// The state at each place where the thread was seen.
    seen: FxHashMap<Vec<u64>, State>,
    /// On the first instructions past the loop that do more than watch.
    exits: Option<Vec<Breakpoint>>,
}

/// The first look at a thread, which did not read its code or found no loop there.
pub(super) struct FirstLook {
    pub stack: StackId,
    pub time: Duration,
    /// Empty for a sleeper.
    pub running_in: Vec<WalkedFrame>,
}

enum State {
    /// The frames, and the variables that the loop tests.
    Native(Vec<FrameState>, Vec<Option<u64>>),
    /// The fingerprints of the local and the global variables.
    Python(u64, u64),
}

/// One look finds the thread in a loop.
struct Found {
    identity: (u64, u64),
    proof: Proof,
    /// `None` where the state says nothing: inside a function that the loop calls.
    state: Option<(Vec<u64>, State)>,
    body: Option<RangeInclusive<u64>>,
    exits: Vec<u64>,
}

impl LoopStay {
    pub fn follow(
        stay: Option<Self>,
        look: &Look,
        first: Option<&FirstLook>,
        observer: &mut Observer,
        shared: &Shared,
    ) -> Option<Self> {
        let may_loop = look.place.pause.is_some() || look.is_running() && look.place.wait.is_none();
        let is_python = look.is_called_from_python();
        let awaits_gil = is_python && look.place.wait.is_some() && look.place.pause.is_none();
        let found = match (may_loop, is_python) {
            (true, true) => {
                in_python(look, observer).or_else(|| in_native_code(look, observer, shared))
            }
            (true, false) => in_native_code(look, observer, shared),
            (false, _) if awaits_gil => in_python(look, observer).map(|found| Found {
                state: None,
                ..found
            }),
            (false, _) => None,
        };
        let has_left = |stay: &Self| stay.exits.iter().flatten().any(Breakpoint::was_hit);
        let stay = stay.filter(|stay| stay.seen.len() < MAX_PLACES && !has_left(stay));
        let is_found = |stay: &Self| {
            found
                .as_ref()
                .is_some_and(|found| found.identity == stay.identity)
        };
        // Between two sleeps it may be anywhere in what the loop calls, from where the loop is not to be seen.
        let is_between =
            |stay: &Self| look.is_running() && (look.place.pause.is_none() || !is_found(stay));
        if stay
            .as_ref()
            .is_some_and(|stay| is_between(stay) && stay.encloses(&look.unwound.walk.frames))
        {
            return stay;
        }
        let (stay, found) = (stay.filter(is_found), found?);
        let start = |since| Self {
            identity: found.identity,
            proof: found.proof,
            since,
            looks: 0,
            repeats: 0,
            pauses: false,
            body: found.body.clone(),
            seen: FxHashMap::default(),
            exits: None,
        };
        let mut stay = stay.unwrap_or_else(|| start(look.time));
        if let Some(first) =
            first.filter(|first| first.stack == look.stack || stay.encloses(&first.running_in))
        {
            stay.since = stay.since.min(first.time);
        }
        // Only what outlasts a call can be progress. Between calls, the other registers hold the callee's litter.
        stay.pauses |= look.place.pause.is_some();
        if let Some((place, state)) = found
            .state
            .filter(|_| !stay.pauses || look.place.pause.is_some())
        {
            match stay.seen.get(&place).map(|earlier| earlier.is_same(&state)) {
                Some(true) => stay.repeats = stay.repeats.saturating_add(1),
                Some(false) => stay = start(look.time),
                None => {}
            }
            stay.seen.insert(place, state);
        }
        let knows_exits = found.body.is_some() || stay.body.is_none();
        stay.body = found.body.or(stay.body);
        stay.looks = stay.looks.saturating_add(1);
        if stay.exits.is_none() && knows_exits && stay.repeats > 0 && stay.since < look.time {
            let exits = found
                .exits
                .iter()
                .filter(|_| found.exits.len() <= MAX_EXITS);
            stay.exits = Some(
                exits
                    .filter_map(|&exit| observer.caches.breakpoints.set(look.tid, exit))
                    .collect(),
            );
        }
        Some(stay)
    }

    fn encloses(&self, frames: &[WalkedFrame]) -> bool {
        let frame = frames
            .iter()
            .rfind(|frame| frame.cfa == Some(self.identity.1));
        frame
            .zip(self.body.as_ref())
            .is_some_and(|(frame, body)| body.contains(&frame.address.lookup()))
    }

    pub fn is_watched(&self) -> bool {
        self.proof == Proof::EndlessLoop
            || self.exits.as_ref().is_some_and(|exits| !exits.is_empty())
    }

    pub fn evidence(&self) -> Evidence {
        let is_shown = self.repeats >= REPEATS || self.proof == Proof::CountedLoop;
        Evidence {
            proof: if is_shown { self.proof } else { Proof::Pending },
            since: self.since,
            looks: self.looks,
        }
    }
}

impl State {
    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Native(frames, values), Self::Native(other_frames, other_values)) => {
                all_agree(frames, other_frames, FrameState::holds_the_same)
                    && values
                        .iter()
                        .zip(other_values)
                        .all(|(&one, &other)| agree(one, other))
            }
            (Self::Python(locals, globals), Self::Python(other_locals, other_globals)) => {
                (locals, globals) == (other_locals, other_globals)
            }
            _ => false,
        }
    }
}

fn in_native_code(look: &Look, observer: &mut Observer, shared: &Shared) -> Option<Found> {
    let frames = look.callers(look.place.pause);
    let question = if look.is_running() {
        Question::Spin
    } else {
        Question::Poll
    };
    let may_talk = question == Question::Poll && look.tid == observer.process.pid();
    let mut find = |question| {
        native_loop(
            &frames,
            look.place.pause.is_some(),
            question,
            observer,
            shared,
        )
    };
    // To print for ever is to wait for nothing.
    let NativeLoop {
        depth,
        function,
        body,
        exits,
        variables,
    } = find(question).or_else(|| {
        may_talk
            .then(|| find(Question::TalkativePoll))?
            .filter(|found| !found.exits.is_empty())
    })?;
    let timespec = time_left(look);
    let place = frames[..=depth]
        .iter()
        .map(|frame| frame.address.lookup())
        .chain(timespec)
        .collect();
    let (stack, memory) = (
        &Blanked {
            stack: &look.unwound.stack,
            timespec,
        },
        observer.space.memory(),
    );
    let values = variables
        .iter()
        .map(|variable| variable.read(&frames[depth].registers, stack, memory))
        .collect();
    Some(Found {
        identity: (function, frames[depth].cfa.unwrap_or_default()),
        proof: if exits.is_empty() {
            Proof::EndlessLoop
        } else {
            Proof::WatchingLoop
        },
        state: Some((
            place,
            State::Native(FrameState::of_all(&frames, stack), values),
        )),
        body: (question != Question::Spin).then_some(body),
        exits,
    })
}

/// Where the kernel writes what is left of a sleep when a stop, such as ours, interrupts it.
fn time_left(look: &Look) -> Option<u64> {
    let sleeps = |frame: &Frame| {
        frame
            .function
            .as_deref()
            .is_some_and(|name| name.contains("clock_nanosleep"))
    };
    look.unwound
        .walk
        .frames
        .first()?
        .registers
        .get(SYSTEM_CALL_ARGUMENTS[3])
        .filter(|_| look.frames.iter().any(sleeps))
}

fn in_python(look: &Look, observer: &mut Observer) -> Option<Found> {
    let print = look.unwound.python.as_ref()?.fingerprint()?;
    let PythonLoop {
        frame,
        header_line,
        kind,
    } = python_loop(look, observer)?;
    // A library that waits, such as a data loader, may wake any number of times in one turn of the loop.
    let mut called = look.frames[..look.place.user?]
        .iter()
        .filter(|frame| frame.kind == FrameKind::Python);
    let sleeps_once = called.all(|frame| frame.file.as_deref().is_some_and(is_threading));
    let proof = match kind {
        LoopKind::Counted if look.place.pause.is_some() && sleeps_once => Proof::CountedLoop,
        LoopKind::Watches(proof) => proof,
        LoopKind::Counted | LoopKind::Blind | LoopKind::Acts => return None,
    };
    let python_frames = |frames: &[Frame]| {
        frames
            .iter()
            .filter(|frame| frame.kind == FrameKind::Python)
            .count()
    };
    // In a function that the loop calls, the fingerprint has that function's variables and module.
    let is_telling = proof != Proof::CountedLoop && python_frames(&look.frames[..frame]) == 0;
    Some(Found {
        identity: (
            header_line.into(),
            python_frames(&look.frames[frame..]) as u64,
        ),
        proof,
        state: is_telling.then(|| {
            (
                vec![print.instructions],
                State::Python(print.locals, print.globals),
            )
        }),
        body: None,
        exits: Vec::new(),
    })
}
