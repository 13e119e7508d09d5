//! Follows a thread that runs Python without sleeping, to tell whether it comes back to the same state.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{Evidence, Frame, ModuleId, Proof, StackId, ThreadSample};
use rustc_hash::FxHashMap;

use super::probe::{Look, Probe, offer};
use super::tools::Tools;

/// How often the thread must have come back to a place and found it as it was.
const REPEATS: u32 = 3;
/// Looks of a burst are microseconds apart. What never outlasts this many of them counts turns or tells the time.
const COUNTER_LOOKS: u32 = 3;
/// So many of a thread's first looks are taken at once, to find out whether its loop has a test.
const SEARCH_LOOKS: u32 = 16;
/// A loop that waits is found in its test, or on the way there, at least once in this many looks.
const LOOKS_PER_TEST: u32 = 3;
/// A loop with more places than this does more than watch.
const MAX_PLACES: usize = 64;

#[derive(Default)]
pub(super) struct PythonLoopProbe {
    stay: Option<Stay>,
    /// Those of all its stays.
    looks: u32,
    /// The frames and the time of the first look since it last did more than watch.
    first: Option<(u64, Duration)>,
}

struct Stay {
    since: Duration,
    looks: u32,
    repeats: u32,
    /// The looks that found it in the test or in `bindings`.
    in_test: u32,
    /// Stops then show too little of the rest of the loop.
    was_stopped_at_yield: bool,
    /// By the hash of each frame's instruction.
    seen: FxHashMap<u64, Vec<Variable>>,
    /// The place, the stack and the time of the last look.
    last: Option<(u64, StackId, Duration)>,
    /// The known test that the thread was seen in.
    test: Option<Arc<str>>,
    /// The module that called it.
    bindings: Option<ModuleId>,
}

#[derive(Clone, Copy)]
struct Variable {
    hash: u64,
    has_changed: bool,
    /// How many looks have found it as it was, though the thread had run, since it last changed within a burst.
    unchanged: u32,
}

impl Probe for PythonLoopProbe {
    fn observe(&mut self, look: &Look, tools: &mut Tools) {
        // A look that lacks the Python frames shows nothing, and nor does one at a wait for the GIL.
        let python = look.unwound.python.as_ref();
        let Some((python, print)) = python.and_then(|stack| Some((stack, stack.fingerprint()?)))
        else {
            return;
        };
        // Native and Python frames of two instants are each a true look at the loop, and both must only watch.
        let look = &Look {
            stack: look.stack.joined.as_ref().unwrap_or(&look.stack).clone(),
            ..*look
        };
        let known = look.known();
        let watches = known.only_watches
            && look.is_called_from_python()
            && !known.is_background
            && python.is_whole();
        if !watches || known.sleep.is_some() && !look.is_running() {
            (self.stay, self.first) = (None, None);
        } else if look.is_running() {
            let hashes = (look.unwound.python.as_ref())
                .map_or_else(Vec::new, |it| look.python_variables(it, true, tools));
            let stay = self.stay.get_or_insert_with(|| Stay::new(look.time));
            let (frames, time) = *self.first.get_or_insert((print.frames, look.time));
            let finds_test = stay.test.is_none() && known.test.is_some();
            // What changed while the test was looked for was a count of turns, unless that shows otherwise from now on.
            if finds_test && self.looks < SEARCH_LOOKS && frames == print.frames {
                stay.since = time;
            }
            stay.count(look);
            self.looks = self.looks.saturating_add(1);
            if stay.looks >= 2 * SEARCH_LOOKS && stay.works_between_tests() {
                // It may have left the test's loop for good, and a later wait must not date from now.
                self.stay = None;
            } else if !stay.is_unchanged(print.instructions, &hashes, look) {
                *stay = Stay {
                    test: stay.test.take(),
                    bindings: stay.bindings,
                    ..Stay::new(look.time)
                };
            }
        }
    }

    fn record(&mut self, _: &Look, sample: &mut ThreadSample, _: &mut Tools) {
        let Some(stay) = self.stay.as_ref().filter(|it| !it.works_between_tests()) else {
            return;
        };
        let proof = if stay.repeats >= REPEATS && !stay.was_stopped_at_yield {
            sample.tests = sample.tests.take().or(stay.test.clone());
            Proof::RepeatedState
        } else if stay.in_test >= REPEATS {
            Proof::Pending
        } else {
            // It may be in one long computation of the interpreter's own, which is work.
            return;
        };
        offer(
            sample,
            Evidence {
                proof,
                since: stay.since,
                looks: stay.looks,
            },
        );
    }

    fn wants_burst(&self, time: Duration) -> bool {
        self.stay.as_ref().is_some_and(|stay| {
            // A count of turns passes for progress until the test is seen.
            let seeks_test = stay.test.is_none() && (2..SEARCH_LOOKS).contains(&self.looks);
            seeks_test || stay.since < time && (stay.seen.len() > 1 || stay.test.is_some())
        })
    }
}

impl Stay {
    fn new(since: Duration) -> Self {
        Self {
            since,
            looks: 0,
            repeats: 0,
            in_test: 0,
            was_stopped_at_yield: false,
            seen: FxHashMap::default(),
            last: None,
            test: None,
            bindings: None,
        }
    }

    fn count(&mut self, look: &Look) {
        let frames = &look.stack.frames;
        if let Some(test) = look.known().test.filter(|_| self.test.is_none()) {
            self.test = frames[test].function.clone();
            self.bindings = frames.get(test + 1).and_then(|caller| caller.module);
        }
        let is_binding = |frame: &Frame| frame.module.is_some() && frame.module == self.bindings;
        let is_in_test = look.known().test.is_some() || frames.iter().any(is_binding);
        self.looks = self.looks.saturating_add(1);
        self.in_test = self.in_test.saturating_add(is_in_test.into());
        self.was_stopped_at_yield |= self.test.is_some() && look.was_stopped_at_yield();
    }

    /// Its time goes into something else than the test that it calls now and then.
    fn works_between_tests(&self) -> bool {
        self.test.is_some() && self.in_test.saturating_mul(LOOKS_PER_TEST) < self.looks
    }

    /// Takes in a look, and says whether the thread may still be where it was.
    fn is_unchanged(&mut self, place: u64, hashes: &[u64], look: &Look) -> bool {
        let now = (place, look.stack.id, look.time);
        let (last_place, last_stack, last_time) = self.last.replace(now).unwrap_or(now);
        let Some(variables) = self.seen.get_mut(&place) else {
            self.seen.insert(
                place,
                hashes
                    .iter()
                    .map(|&hash| Variable {
                        hash,
                        has_changed: false,
                        unchanged: 0,
                    })
                    .collect(),
            );
            return self.seen.len() <= MAX_PLACES;
        };
        // Only a loop around a known test may count its turns.
        let may_count = self.test.is_some();
        // A thread that gets no CPU between two stops is found where it was.
        let has_run = !look.unwound.is_from_stop || last_stack != look.stack.id;
        let is_in_burst = last_time == look.time;
        let mut is_unchanged = variables.len() == hashes.len();
        for (variable, &hash) in variables.iter_mut().zip(hashes) {
            let has_changed = std::mem::replace(&mut variable.hash, hash) != hash;
            variable.has_changed |= has_changed;
            variable.unchanged =
                (variable.unchanged).saturating_add(u32::from(has_run && !has_changed));
            is_unchanged &=
                !variable.has_changed || may_count && variable.unchanged < COUNTER_LOOKS;
            if has_changed && is_in_burst {
                variable.unchanged = 0;
            }
        }
        let has_gone_round = if may_count {
            is_in_burst && has_run
        } else {
            last_place != place
        };
        self.repeats = self.repeats.saturating_add(u32::from(has_gone_round));
        is_unchanged
    }
}
