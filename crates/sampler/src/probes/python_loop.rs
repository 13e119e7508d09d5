//! Follows a thread that runs Python without sleeping, to tell whether it comes back to the same state.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{Evidence, FrameKind, Proof, ThreadSample};
use rustc_hash::FxHashMap;

use super::probe::{Look, Probe, offer};
use super::tools::Tools;

/// How often the thread must have come back to a place and found it as it was.
const REPEATS: u32 = 3;
/// A loop with more places than this does more than watch.
const MAX_PLACES: usize = 64;

#[derive(Default)]
pub(super) struct PythonLoopProbe(Option<Stay>);

struct Stay {
    since: Duration,
    looks: u32,
    repeats: u32,
    /// By the hash of each frame's instruction.
    seen: FxHashMap<u64, Vec<Variable>>,
    /// The place and the time of the last look.
    last: (u64, Duration),
    /// The known test that the thread was seen in.
    test: Option<Arc<str>>,
}

#[derive(Clone, Copy)]
struct Variable {
    hash: u64,
    /// Looks of one burst are microseconds apart. What changes even between all of those counts turns or tells the time.
    always_changes: bool,
}

impl Probe for PythonLoopProbe {
    fn observe(&mut self, look: &Look, tools: &mut Tools) {
        // A look that lacks the Python frames shows nothing, and nor does one at a wait for the GIL.
        let Some(print) = look
            .unwound
            .python
            .as_ref()
            .and_then(|stack| stack.fingerprint())
        else {
            return;
        };
        let known = look.known();
        // Nor does one whose Python frames were read too late to be placed, unless it is in other code for sure.
        let is_placed = (look.stack.frames.iter()).any(|frame| frame.kind == FrameKind::Python);
        if !is_placed && (known.user.is_none() || known.only_watches) {
            return;
        }
        let watches = known.only_watches && look.is_called_from_python() && !known.is_background;
        if !watches || known.sleep.is_some() && !look.is_running() {
            self.0 = None;
        } else if look.is_running() {
            let hashes = look.python_variables(true, tools).unwrap_or_default();
            let stay = self.0.get_or_insert_with(|| Stay::new(look.time));
            let test = known
                .test
                .and_then(|test| look.stack.frames[test].function.clone());
            stay.test = stay.test.take().or(test);
            if !stay.is_unchanged(print.instructions, &hashes, look.time) {
                *stay = Stay {
                    test: stay.test.take(),
                    ..Stay::new(look.time)
                };
            }
        }
    }

    fn record(&mut self, _: &Look, sample: &mut ThreadSample, _: &mut Tools) {
        // Until then it may be in one long computation of the interpreter's own, which is work.
        if let Some(stay) = self.0.as_ref().filter(|stay| stay.repeats >= REPEATS) {
            offer(
                sample,
                Evidence {
                    proof: Proof::RepeatedState,
                    since: stay.since,
                    looks: stay.looks,
                },
            );
            sample.tests = sample.tests.take().or(stay.test.clone());
        }
    }

    fn wants_burst(&self, time: Duration) -> bool {
        self.0
            .as_ref()
            .is_some_and(|stay| stay.since < time && (stay.seen.len() > 1 || stay.test.is_some()))
    }
}

impl Stay {
    fn new(since: Duration) -> Self {
        Self {
            since,
            looks: 0,
            repeats: 0,
            seen: FxHashMap::default(),
            last: (0, since),
            test: None,
        }
    }

    /// Takes in a look, and says whether the thread may still be where it was.
    fn is_unchanged(&mut self, place: u64, hashes: &[u64], time: Duration) -> bool {
        self.looks = self.looks.saturating_add(1);
        let (last_place, last_time) = std::mem::replace(&mut self.last, (place, time));
        let Some(variables) = self.seen.get_mut(&place) else {
            self.seen.insert(
                place,
                hashes
                    .iter()
                    .map(|&hash| Variable {
                        hash,
                        always_changes: true,
                    })
                    .collect(),
            );
            return self.seen.len() <= MAX_PLACES;
        };
        // Only a loop around a known test may count its turns.
        let may_count = self.test.is_some();
        let mut is_unchanged = variables.len() == hashes.len();
        for (variable, &hash) in variables.iter_mut().zip(hashes) {
            let has_changed = std::mem::replace(&mut variable.hash, hash) != hash;
            variable.always_changes &= has_changed;
            is_unchanged &= !has_changed || may_count && variable.always_changes;
        }
        let has_gone_round = if may_count {
            last_time == time
        } else {
            last_place != place
        };
        self.repeats = self.repeats.saturating_add(u32::from(has_gone_round));
        is_unchanged
    }
}
