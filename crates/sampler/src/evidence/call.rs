//! Follows a thread that is inside a wait call, to tell whether the call ever returns.

use std::time::Duration;

use hangprobe_model::{CodeAddress, Evidence, Proof, StackEnd};
use hangprobe_python::Fingerprint;

use super::Look;
use super::code::Question;
use super::loops::{native_loop, python_loop};
use super::source::LoopKind;
use super::state::{Breakpoint, FrameState, all_agree};
use crate::observer::Observer;
use crate::sampler::Shared;

/// Fewer looks at frozen callers are too little to go on.
const FROZEN_LOOKS: u32 = 4;
/// A call that keeps returning, or a breakpoint that is refused, is tried again only this often.
const ARMING_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct CallStay {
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

impl CallStay {
    pub fn follow(
        stay: Option<Self>,
        look: &Look,
        observer: &mut Observer,
        shared: &Shared,
    ) -> Option<Self> {
        let end = look.unwound.walk.end;
        let frames = look
            .place
            .wait
            .map(|wait| look.callers(Some(wait)))
            .unwrap_or_default();
        let Some(&caller) = frames.first() else {
            // A walk that broke off says nothing about the frames that it did not reach.
            return stay
                .filter(|stay| end != stay.end && end != StackEnd::Complete)
                .map(Self::check_breakpoint(look.time));
        };
        let callers = FrameState::of_all(&frames, &look.unwound.stack);
        let python = look
            .unwound
            .python
            .as_ref()
            .and_then(|stack| stack.fingerprint());
        let is_same_call = |stay: &Self| {
            all_agree(&stay.callers, &callers, FrameState::is_same_call)
                && stay.python.zip(python).is_none_or(|(one, other)| {
                    (one.frames, one.instructions) == (other.frames, other.instructions)
                })
        };
        let Some(stay) = stay.filter(is_same_call) else {
            let (since, breakpoint, armed_at) = (look.time, None, None);
            return Some(Self {
                callers,
                python,
                end,
                since,
                looks: 1,
                breakpoint,
                has_held: false,
                returns: false,
                armed_at,
                is_blind: false,
            });
        };

        let mut stay = Self::check_breakpoint(look.time)(stay);
        let has_changed = !all_agree(&stay.callers, &callers, FrameState::holds_the_same)
            || stay
                .python
                .zip(python)
                .is_some_and(|(one, other)| one != other);
        // Other threads and the call itself may write to the callers' frames, which only a breakpoint can tell.
        if stay.breakpoint.is_none() && (has_changed || stay.returns) {
            (stay.since, stay.looks) = (look.time, 0);
        }
        (stay.callers, stay.python, stay.looks) = (callers, python, stay.looks.saturating_add(1));
        let is_due = stay.breakpoint.is_none()
            && stay
                .armed_at
                .is_none_or(|time| look.time >= time + ARMING_PERIOD);
        if let CodeAddress::Return(address) = caller.address
            && is_due
            && look.may_arm
            && !caller.site.found_by().is_guess()
        {
            (stay.breakpoint, stay.armed_at) = (
                observer.caches.breakpoints.set(look.tid, address),
                Some(look.time),
            );
            stay.returns = false;
        }
        // A sleeper's wake-ups tell what its callers do not.
        if stay.breakpoint.is_none() && look.is_running() {
            stay.is_blind = match look.is_called_from_python() {
                true => {
                    python_loop(look, observer).is_some_and(|found| found.kind == LoopKind::Blind)
                }
                false => native_loop(&frames, false, Question::Blind, observer, shared).is_some(),
            };
        }
        Some(stay)
    }

    fn check_breakpoint(time: Duration) -> impl Fn(Self) -> Self {
        move |mut stay| {
            if stay
                .breakpoint
                .take_if(|breakpoint| breakpoint.was_hit())
                .is_some()
            {
                (stay.since, stay.looks, stay.returns) = (time, 0, true);
            }
            stay.has_held = stay.breakpoint.is_some() && stay.armed_at < Some(time);
            stay
        }
    }

    pub fn is_watched(&self) -> bool {
        self.breakpoint.is_some()
    }

    pub fn evidence(&self) -> Evidence {
        let proof = match self.looks {
            _ if self.has_held => Proof::NoReturn,
            FROZEN_LOOKS.. if !self.is_blind => Proof::FrozenCallers,
            _ => Proof::Pending,
        };
        Evidence {
            proof,
            since: self.since,
            looks: self.looks,
        }
    }
}
