//! Follows a thread that is inside a wait call, to tell whether the call ever returns.

use std::time::Duration;

use hangprobe_model::{CodeAddress, Evidence, Proof, StackEnd};

use super::Look;
use super::state::{Breakpoint, Breakpoints, FrameState, all_agree};

/// Fewer looks at frozen callers are too little to go on.
const FROZEN_LOOKS: u32 = 4;
/// A call that keeps returning, or a breakpoint that is refused, is tried again only this often.
const ARMING_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct CallStay {
    callers: Vec<FrameState>,
    /// Which Python frames there are, and where each is. One native frame may run many.
    python: Option<(u64, u64)>,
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
}

impl CallStay {
    pub fn follow(stay: Option<Self>, look: &Look, breakpoints: &mut Breakpoints) -> Option<Self> {
        let end = look.sighting.walk.end;
        let frames = look.place.wait.map(|wait| look.callers(Some(wait))).unwrap_or_default();
        let Some(&caller) = frames.first() else {
            // A walk that broke off says nothing about the frames that it did not reach.
            return stay
                .filter(|stay| end != stay.end && end != StackEnd::Complete)
                .map(Self::check_breakpoint(look.time));
        };
        let callers = FrameState::of_all(&frames, &look.sighting.stack);
        let python = look
            .sighting
            .python
            .as_ref()
            .and_then(|stack| stack.fingerprint())
            .map(|print| (print.frames, print.instructions));
        let is_same_call = |stay: &Self| {
            all_agree(&stay.callers, &callers, FrameState::is_same_call)
                && stay.python.zip(python).is_none_or(|(one, other)| one == other)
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
            });
        };

        let mut stay = Self::check_breakpoint(look.time)(stay);
        let has_changed = !all_agree(&stay.callers, &callers, FrameState::holds_the_same);
        // Other threads and the call itself may write to the callers' frames, which only a breakpoint can tell.
        if stay.breakpoint.is_none() && (has_changed || stay.returns) {
            (stay.since, stay.looks) = (look.time, 0);
        }
        (stay.callers, stay.looks) = (callers, stay.looks.saturating_add(1));
        let is_due = stay.breakpoint.is_none() && stay.armed_at.is_none_or(|time| look.time >= time + ARMING_PERIOD);
        if let CodeAddress::Return(address) = caller.address
            && is_due
            && look.may_arm
            && !caller.site.found_by().is_guess()
        {
            (stay.breakpoint, stay.armed_at) = (breakpoints.set(look.tid, address), Some(look.time));
            stay.returns = false;
        }
        Some(stay)
    }

    fn check_breakpoint(time: Duration) -> impl Fn(Self) -> Self {
        move |mut stay| {
            if stay.breakpoint.take_if(|breakpoint| breakpoint.was_hit()).is_some() {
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
            FROZEN_LOOKS.. => Proof::FrozenCallers,
            _ => Proof::Pending,
        };
        Evidence { proof, since: self.since, looks: self.looks }
    }
}
