//! Follows a thread that wakes on a timer, to tell whether the user's code ever gets into a new state.

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use hangprobe_attach::RegisterTrap;
use hangprobe_model::arch::CALLEE_SAVED;
use hangprobe_model::{CodeAddress, Evidence, FrameKind, Proof, ThreadSample};
use hangprobe_python::{GilRole, ThreadStack};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::breakpoints::Breakpoint;
use super::frame_state::digest;
use super::probe::{Look, Probe};
use super::tools::Tools;

/// However short the interval, a thread's variables are read only this often.
const PERIOD: Duration = Duration::from_millis(40);
const MAX_STATES: usize = 256;
const MAX_FRAMES: usize = 16;
const LATER_READS: u32 = 4;

#[derive(Default)]
pub(super) struct PollingProbe {
    /// When a state was last new, and how many looks there have been since.
    unchanged: Option<(Duration, u32)>,
    last_look: Option<Duration>,
    /// Each kind of state has its own set: a look that misses the Python frames is no news.
    python_variables: States,
    frame_bytes: States,
    places: States,
    registers: States,
    /// A counter that the optimizer keeps in a register shows only here, where the sleep returns to the user's code.
    trap: Option<Breakpoint<RegisterTrap>>,
    is_asleep_again: bool,
}

/// Hashes of the states that the thread has been in. A loop that only waits soon runs out of new ones.
#[derive(Default)]
struct States(FxHashSet<u64>);

impl States {
    /// The first state is where the thread was found, and so no news.
    fn is_new(&mut self, state: impl Hash) -> bool {
        let is_first = self.0.is_empty();
        if self.0.len() >= MAX_STATES {
            self.0.clear();
        }
        self.0.insert(FxBuildHasher.hash_one(state)) && !is_first
    }
}

impl Probe for PollingProbe {
    fn observe(&mut self, look: &Look, tools: &mut Tools) {
        let known = look.known();
        self.is_asleep_again = !look.is_spinning() && !known.is_background;
        let is_due = self.last_look.is_none_or(|last| look.time >= last + PERIOD);
        let Some(user) = known
            .user
            .filter(|_| is_due && self.is_asleep_again && !look.is_running() && !look.is_first)
        else {
            return;
        };
        self.last_look = Some(look.time);

        // Under Python, where an extension module happens to wait says nothing of the user's code.
        let place: Vec<_> = look
            .stack
            .own_frames()
            .filter(|frame| frame.kind == FrameKind::Python || !look.is_called_from_python())
            .take(MAX_FRAMES)
            .map(|frame| (&frame.function, frame.line, frame.offset))
            .collect();
        let mut is_new = false;
        if look.is_called_from_python() {
            if !awaits_gil(look)
                && let Some(variables) = variables_in_sleep(look, tools)
            {
                is_new = self.python_variables.is_new((place, variables));
            }
        } else if known.sleep.is_some() {
            let frames = look.frames_from(user);
            let bytes: Vec<_> = frames
                .iter()
                .take(MAX_FRAMES)
                .map(|frame| digest(frame, &look.unwound.stack))
                .collect();
            is_new = self.frame_bytes.is_new((place, bytes));
            if let Some(registers) = self.trap.take().and_then(|trap| trap.registers()) {
                is_new |= self.registers.is_new(Vec::from_iter(
                    CALLEE_SAVED.iter().map(|&saved| registers.get(saved)),
                ));
            }
            if let Some(caller) = frames
                .first()
                .filter(|caller| !caller.site.found_by().is_guess())
                && let CodeAddress::Return(address) = caller.address
            {
                self.trap = tools
                    .caches
                    .breakpoints
                    .set_trap(look.thread.tid(), address);
            }
        } else {
            // A timed wait keeps its deadline and its condition variable in these frames, so their bytes always change.
            is_new = self.places.is_new(place);
        }
        let (since, looks) = self.unchanged.filter(|_| !is_new).unwrap_or((look.time, 0));
        self.unchanged = Some((since, looks.saturating_add(1)));
    }

    fn record(&mut self, _: &Look, sample: &mut ThreadSample, _: &mut Tools) {
        if let Some((since, looks)) = self.unchanged.filter(|_| self.is_asleep_again) {
            // A wait call or a loop that another probe follows says more, even before that one is sure.
            sample.evidence.get_or_insert(Evidence {
                proof: Proof::SameVariables,
                since,
                looks,
            });
        }
    }
}

/// A thread that wakes often has left the sleep of the look by now. A later sleep at the same place serves as well.
fn variables_in_sleep(look: &Look, tools: &Tools) -> Option<Vec<u64>> {
    // A float that changes in a loop which only sleeps is nearly always the time.
    let read = |python: &ThreadStack| look.python_variables(python, false, tools);
    let then = look.unwound.python.as_ref()?;
    // The first check saves a useless read, and the second shows that the thread slept through this one.
    if !look.thread.has_woken() {
        let variables = read(then);
        if !look.thread.has_woken() {
            return Some(variables);
        }
    }
    (0..LATER_READS).find_map(|_| {
        let runs = look.thread.runs_if_back_asleep()?;
        let now = tools.decoder.python.try_read(then.tid())?;
        let variables = now.is_at_place_of(then).then(|| read(&now))?;
        (look.thread.runs_if_back_asleep()? == runs).then_some(variables)
    })
}

/// Such a thread is somewhere in the middle of its loop, and not where it sleeps.
fn awaits_gil(look: &Look) -> bool {
    let registers = look
        .unwound
        .walk
        .frames
        .iter()
        .map(|frame| &frame.registers);
    let python = look.unwound.python.as_ref();
    let role = python.and_then(|python| python.gil_role(true, registers));
    matches!(role, Some(GilRole::Waits(_)))
}
