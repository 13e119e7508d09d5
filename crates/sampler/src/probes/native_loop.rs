//! Follows a thread that spins on a flag, or goes round a known test, to tell whether it ever leaves that loop.
//!
//! A loop that stores nothing and comes back to the same state can get nowhere by itself. One around a test may count
//! its turns, so there only breakpoints on its exits can stand in for the same state.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{Evidence, Proof, StackId, ThreadSample};
use rustc_hash::FxHashMap;

use super::breakpoints::Breakpoint;
use super::code::{Loop, Question};
use super::frame_state::{FrameState, all_agree};
use super::probe::{Look, Probe, offer};
use super::shapes::NativeLoop;
use super::tools::Tools;

/// How often a state must have come back.
const REPEATS: u32 = 3;
/// A loop with more places than this does more than watch.
const MAX_PLACES: usize = 256;
/// As many as a thread has debug registers.
const MAX_EXITS: usize = 4;
/// A loop that waits is found in its test or its sleep at least once in this many looks.
const LOOKS_PER_PAUSE: u32 = 8;

#[derive(Default)]
pub(super) struct NativeLoopProbe {
    stay: Option<Stay>,
    /// The code of a sleeper is not read at the first look, so that look is kept until the second.
    first: Option<(StackId, Duration)>,
}

struct Stay {
    code: Loop,
    /// The frame that runs the loop.
    cfa: Option<u64>,
    since: Duration,
    looks: u32,
    repeats: u32,
    /// How often it was seen in a call that sleeps or tests.
    pauses: u32,
    /// The state at each place where the thread was seen.
    seen: FxHashMap<Vec<u64>, Vec<FrameState>>,
    /// One on each exit, or none. `None` until they have been asked for.
    exits: Option<Vec<Breakpoint>>,
    armed_at: Duration,
}

/// One look finds the thread in a loop.
struct Found {
    code: Loop,
    cfa: Option<u64>,
    place: Vec<u64>,
    state: Vec<FrameState>,
    is_paused: bool,
}

impl Probe for NativeLoopProbe {
    fn observe(&mut self, look: &Look, tools: &mut Tools) {
        self.stay.take_if(|stay| {
            stay.seen.len() >= MAX_PLACES || stay.exits.iter().flatten().any(Breakpoint::was_hit)
        });
        let found = find(look, self.stay.is_some(), tools);
        let first = std::mem::replace(
            &mut self.first,
            look.is_first.then_some((look.stack.id, look.time)),
        );
        let since = first
            .filter(|&(stack, _)| stack == look.stack.id)
            .map_or(look.time, |(_, time)| time);
        let is_same = |stay: &Stay| {
            found.as_ref().is_some_and(|found| {
                (found.code.function, found.cfa) == (stay.code.function, stay.cfa)
            })
        };
        // With a breakpoint on each exit, it does not matter where in its calls the thread is caught.
        if let Some(stay) = self.stay.as_mut().filter(|stay| stay.is_test_watched()) {
            let known = look.known();
            stay.count(known.test.or(known.sleep).is_some() || !look.is_running());
            return;
        }
        self.stay.take_if(|stay| !is_same(stay));
        let Some(found) = found else { return };
        // Such a look has too few registers to compare, so it keeps only a stay that is already shown. Otherwise a scan
        // of a mapped file, which may be in a page fault at every look, would pass for a spin.
        if look.is_interrupted() {
            (self.stay).take_if(|stay| stay.repeats < REPEATS || stay.code != found.code);
            return;
        }
        let stay = self.stay.get_or_insert_with(|| Stay::new(&found, since));
        let has_come_back = stay.since < look.time;
        stay.compare(found, look.time);
        let is_likely =
            stay.code.test.is_some() && has_come_back || stay.repeats > 0 && stay.since < look.time;
        if stay.exits.is_none() && is_likely {
            let set = |&exit: &u64| tools.caches.breakpoints.set(look.thread.tid(), exit);
            let exits = &stay.code.exits;
            let breakpoints = if exits.len() <= MAX_EXITS {
                exits.iter().map(set).collect()
            } else {
                None
            };
            (stay.exits, stay.armed_at) = (Some(breakpoints.unwrap_or_default()), look.time);
        }
    }

    fn record(&mut self, look: &Look, sample: &mut ThreadSample, _: &mut Tools) {
        let Some(stay) = self
            .stay
            .as_ref()
            .filter(|stay| stay.repeats >= REPEATS || !stay.works_between_tests())
        else {
            return;
        };
        let is_shown =
            stay.repeats >= REPEATS || stay.is_test_watched() && stay.armed_at < look.time;
        let proof = match (
            is_shown,
            stay.code.exits.is_empty() && stay.code.test.is_none(),
        ) {
            (false, _) => Proof::Pending,
            (true, true) => Proof::EndlessLoop,
            (true, false) if stay.repeats < REPEATS && stay.code.computes => Proof::ComputingLoop,
            (true, false) => Proof::WatchingLoop,
        };
        offer(
            sample,
            Evidence {
                proof,
                since: stay.since,
                looks: stay.looks,
            },
        );
        sample.tests = stay.code.test.as_ref().map(Arc::clone);
    }

    fn wants_burst(&self, time: Duration) -> bool {
        self.stay.as_ref().is_some_and(|stay| stay.since < time)
    }

    fn is_watching(&self) -> bool {
        self.stay.as_ref().is_some_and(|stay| {
            stay.is_test_watched()
                || stay.repeats >= REPEATS && (stay.is_watched() || stay.code.exits.is_empty())
        })
    }
}

impl Stay {
    fn new(found: &Found, since: Duration) -> Self {
        Self {
            code: found.code.clone(),
            cfa: found.cfa,
            since,
            looks: 0,
            repeats: 0,
            pauses: 0,
            seen: FxHashMap::default(),
            exits: None,
            armed_at: since,
        }
    }

    fn is_watched(&self) -> bool {
        self.exits.as_ref().is_some_and(|exits| !exits.is_empty())
    }

    fn is_test_watched(&self) -> bool {
        self.code.test.is_some() && self.is_watched()
    }

    fn count(&mut self, is_paused: bool) {
        self.looks = self.looks.saturating_add(1);
        self.pauses = self.pauses.saturating_add(is_paused.into());
    }

    /// Its time goes into something else than the test that it calls now and then.
    fn works_between_tests(&self) -> bool {
        self.is_test_watched() && self.pauses.saturating_mul(LOOKS_PER_PAUSE) < self.looks
    }

    fn compare(&mut self, found: Found, time: Duration) {
        self.count(found.is_paused);
        // Only what outlasts a call can be progress. Between calls, the other registers hold the callee's leavings.
        if self.pauses > 0 && !found.is_paused {
            return;
        }
        match self
            .seen
            .get(&found.place)
            .map(|earlier| all_agree(earlier, &found.state, FrameState::holds_the_same))
        {
            Some(true) => self.repeats = self.repeats.saturating_add(1),
            // The first change may be that of a counter of turns, which the breakpoints are about to tell.
            Some(false) if self.code.test.is_some() && self.exits.is_none() => self.repeats = 0,
            Some(false) => {
                *self = Self {
                    exits: self.exits.take(),
                    looks: 1,
                    ..Self::new(&found, time)
                }
            }
            None => {}
        }
        self.seen.insert(found.place, found.state);
    }
}

fn find(look: &Look, has_stayed: bool, tools: &mut Tools) -> Option<Found> {
    let known = look.known();
    // A stop or a page fault puts a spinning thread to sleep, and it is in the same loop all the while.
    let may_spin_on = has_stayed && (look.is_running() || look.is_interrupted());
    // Reading code takes time that a snapshot of thousands of sleepers does not have.
    let may_loop = if look.is_running() || may_spin_on {
        known.wait.is_none()
    } else {
        known.sleep.is_some() && !look.is_first
    };
    if !may_loop || known.is_background {
        return None;
    }
    let pause = known.test.or(known.sleep);
    let mut search = |from: usize, question| {
        let frames = look.frames_from(from);
        let NativeLoop { depth, code } = tools.find_loop(&frames, pause.is_some(), question)?;
        let place = frames[..=depth]
            .iter()
            .map(|frame| frame.address.lookup())
            .collect();
        let state = FrameState::of_all(&frames, &look.unwound.stack);
        Some(Found {
            code,
            cfa: frames[depth].cfa,
            place,
            state,
            is_paused: pause.is_some(),
        })
    };
    let user = known.user.filter(|_| !look.is_called_from_python());
    user.and_then(|user| search(user, Question::Test))
        .or_else(|| {
            (look.is_spinning() || may_spin_on)
                .then(|| search(pause.map_or(0, |pause| pause + 1), Question::Spin))?
        })
}
