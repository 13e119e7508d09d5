//! Follows a thread that is inside a wait call, to tell whether the call ever returns.

use std::time::Duration;

use hangprobe_model::{CodeAddress, Evidence, Proof, StackEnd, ThreadSample};
use hangprobe_python::Fingerprint;
use hangprobe_unwind::WalkedFrame;

use super::breakpoints::Breakpoint;
use super::code::Question;
use super::frame_state::{FrameState, all_agree};
use super::probe::{Look, Probe, offer};
use super::tools::Tools;

/// Fewer looks at frozen callers are too little to go on.
const FROZEN_LOOKS: u32 = 4;
/// A call that keeps returning, or a breakpoint that is refused, is tried again only this often.
const ARMING_PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct CallProbe(Option<Stay>);

/// One call, for as long as the thread is found in it.
struct Stay {
    callers: Vec<FrameState>,
    python: Option<Fingerprint>,
    end: StackEnd,
    since: Duration,
    looks: u32,
    /// On the call's return address.
    breakpoint: Option<Breakpoint>,
    /// It has been in place from one sample to a later one.
    has_held: bool,
    /// The last breakpoint was hit, so the call is taken to go on returning until the next says otherwise.
    returns: bool,
    armed_at: Option<Duration>,
    /// The callers would look frozen even if the call kept returning.
    is_blind: bool,
}

impl Probe for CallProbe {
    fn observe(&mut self, look: &Look, tools: &mut Tools) {
        let end = look.unwound.walk.end;
        let sleeper = look.unwound.sleeper.as_ref();
        let may_time_out = look.known().is_on_lock
            && sleeper.is_some_and(|sleeper| sleeper.description.timed == Some(true));
        let wait = look
            .known()
            .wait
            .filter(|_| !look.known().is_background && !may_time_out);
        let frames = wait
            .map(|wait| look.frames_from(wait + 1))
            .unwrap_or_default();
        if frames.is_empty() {
            // A walk that broke off says nothing about the frames that it did not reach.
            self.0
                .take_if(|stay| end == stay.end || end == StackEnd::Complete);
            self.0
                .iter_mut()
                .for_each(|stay| stay.check_breakpoint(look.time));
            return;
        }
        let callers = FrameState::of_all(&frames, &look.unwound.stack);
        let python = look
            .unwound
            .python
            .as_ref()
            .and_then(|stack| stack.fingerprint());
        match self
            .0
            .as_mut()
            .filter(|stay| stay.is_same_call(&callers, python))
        {
            Some(stay) => {
                stay.check_breakpoint(look.time);
                stay.compare(callers, python, look.time);
                stay.arm(&frames, look, tools);
            }
            None => {
                self.0 = Some(Stay {
                    callers,
                    python,
                    end,
                    since: look.time,
                    looks: 1,
                    breakpoint: None,
                    has_held: false,
                    returns: false,
                    armed_at: None,
                    is_blind: false,
                });
            }
        }
    }

    fn record(&mut self, _: &Look, sample: &mut ThreadSample, _: &mut Tools) {
        let Some(stay) = &self.0 else { return };
        let proof = match stay.looks {
            _ if stay.has_held => Proof::NoReturn,
            FROZEN_LOOKS.. if !stay.is_blind => Proof::FrozenCallers,
            _ => Proof::Pending,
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
        self.0.as_ref().is_some_and(|stay| stay.since < time)
    }

    fn is_watching(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|stay| stay.breakpoint.is_some())
    }
}

impl Stay {
    fn is_same_call(&self, callers: &[FrameState], python: Option<Fingerprint>) -> bool {
        let place = |print: Fingerprint| (print.frames, print.instructions);
        all_agree(&self.callers, callers, FrameState::is_same_call)
            && self
                .python
                .zip(python)
                .is_none_or(|(one, other)| place(one) == place(other))
    }

    fn check_breakpoint(&mut self, time: Duration) {
        if self
            .breakpoint
            .take_if(|breakpoint| breakpoint.was_hit())
            .is_some()
        {
            (self.since, self.looks, self.returns) = (time, 0, true);
        }
        self.has_held = self.breakpoint.is_some() && self.armed_at < Some(time);
    }

    fn compare(&mut self, callers: Vec<FrameState>, python: Option<Fingerprint>, time: Duration) {
        let has_changed = !all_agree(&self.callers, &callers, FrameState::holds_the_same)
            || self
                .python
                .zip(python)
                .is_some_and(|(one, other)| one != other);
        // Other threads and the call itself may write to the callers' frames, which only a breakpoint can tell.
        if self.breakpoint.is_none() && (has_changed || self.returns) {
            (self.since, self.looks) = (time, 0);
        }
        (self.callers, self.python, self.looks) = (callers, python, self.looks.saturating_add(1));
    }

    fn arm(&mut self, callers: &[&WalkedFrame], look: &Look, tools: &mut Tools) {
        let is_due = self.breakpoint.is_none()
            && self
                .armed_at
                .is_none_or(|time| look.time >= time + ARMING_PERIOD);
        if let CodeAddress::Return(address) = callers[0].address
            && is_due
            && !callers[0].site.found_by().is_guess()
        {
            self.breakpoint = tools.caches.breakpoints.set(look.thread.tid(), address);
            (self.armed_at, self.returns) = (Some(look.time), false);
        }
        // A sleeper's wake-ups tell what its callers do not, and an interpreter is soon caught between two calls.
        if self.breakpoint.is_none() && look.is_running() && !look.is_called_from_python() {
            self.is_blind = tools.find_loop(callers, false, Question::Blind).is_some();
        }
    }
}
