//! Gathers what tells a thread that gets on from one that only runs.
//!
//! A thread may be shown to stay inside one wait call, or inside one loop that only watches for something.

mod arch;
mod call;
mod code;
mod looping;
mod loops;
mod prospect;
mod python_text;
mod source;
mod state;
mod watched;

use std::rc::Rc;
use std::time::{Duration, Instant};

use hangprobe_attach::Thread;
use hangprobe_model::{
    Evidence, FoundBy, Frame, FrameKind, KnownFrames, Proof, SchedulerState, StackId, ThreadSample,
};
use hangprobe_unwind::WalkedFrame;
use rustc_hash::FxHashMap;

use self::call::CallStay;
use self::looping::{FirstLook, LoopStay};
use self::loops::Loops;
use self::prospect::Prospects;
pub(crate) use self::prospect::prospect;
use self::state::Breakpoints;
use crate::observer::Observer;
use crate::sampler::Shared;
use crate::unwound_sample::UnwoundSample;

/// Evidence that is inferred gets a burst of further looks this often. They are not recorded as samples.
const BURST_PERIOD: Duration = Duration::from_millis(400);
const BURST_LOOKS: u32 = 16;
const BURST_TIME: Duration = Duration::from_millis(25);
/// Lets the thread run between two looks of a burst.
const BURST_GAP: Duration = Duration::from_micros(100);
const MAX_PLACES: usize = 256;

/// What the threads of a process share.
#[derive(Default)]
pub(crate) struct ProbeCaches {
    loops: Loops,
    prospects: Prospects,
    breakpoints: Breakpoints,
    places: FxHashMap<StackId, (KnownFrames, Rc<[Frame]>)>,
}

/// Follows one thread.
#[derive(Default)]
pub(crate) struct ProgressProbe {
    call: Option<CallStay>,
    looping: Option<LoopStay>,
    first: Option<FirstLook>,
    has_run_since_first: bool,
    has_looked: bool,
    last_burst: Option<Duration>,
}

/// A sample, along with what the rules make of it.
struct Look<'a> {
    tid: u32,
    time: Duration,
    stack: StackId,
    unwound: &'a UnwoundSample,
    place: KnownFrames,
    /// The named frames, which `place` refers to.
    frames: Rc<[Frame]>,
    /// Breakpoints are slow to set up, and a single snapshot needs none.
    may_arm: bool,
}

/// The frames of the walk outside the named frame at `index`; all of them for `None`.
fn callers<'a>(
    unwound: &'a UnwoundSample,
    named: &[Frame],
    index: Option<usize>,
) -> Vec<&'a WalkedFrame> {
    let is_real = |frame: &&Frame| {
        matches!(frame.kind, FrameKind::Native | FrameKind::Signal)
            && frame.found_by != FoundBy::TailCall
    };
    let outside = named[index.map_or(0, |index| index + 1)..]
        .iter()
        .filter(is_real)
        .count();
    let mut walked: Vec<_> = unwound
        .walk
        .frames
        .iter()
        .filter(|frame| frame.site.found_by() != FoundBy::TailCall)
        .collect();
    walked.drain(..walked.len().saturating_sub(outside));
    walked
}

fn place_of(
    stack: StackId,
    observer: &mut Observer,
    shared: &Shared,
) -> (KnownFrames, Rc<[Frame]>) {
    let places = &mut observer.caches.places;
    if places.len() > MAX_PLACES {
        places.clear();
    }
    let read = || {
        let catalog = &shared.event_writer().catalog;
        (
            shared.waits.place(catalog, stack),
            catalog.frames_of(stack).cloned().collect(),
        )
    };
    places.entry(stack).or_insert_with(read).clone()
}

impl Look<'_> {
    fn callers(&self, index: Option<usize>) -> Vec<&WalkedFrame> {
        callers(self.unwound, &self.frames, index)
    }

    fn is_called_from_python(&self) -> bool {
        self.place
            .user
            .is_some_and(|user| self.frames[user].kind == FrameKind::Python)
    }

    fn is_running(&self) -> bool {
        self.unwound.scheduler == SchedulerState::Running
    }
}

impl ProgressProbe {
    /// Called for each sample in which the thread has run. `observer` takes further looks.
    pub fn examine(
        &mut self,
        thread: &mut Thread,
        unwound: &UnwoundSample,
        sample: &mut ThreadSample,
        time: Duration,
        observer: &mut Observer,
        shared: &Shared,
    ) {
        let is_first = !self.has_looked;
        self.look(thread.tid(), unwound, sample.stack, time, observer, shared);
        let is_due = self
            .last_burst
            .is_none_or(|last| time >= last + BURST_PERIOD);
        if !is_first
            && is_due
            && unwound.scheduler == SchedulerState::Running
            && self.is_inferred(time)
        {
            self.last_burst = Some(time);
            self.burst(thread, time, observer, shared);
        }
        sample.evidence = self.evidence();
    }

    fn evidence(&self) -> Option<Evidence> {
        let looping = self.looping.as_ref().map(LoopStay::evidence);
        let call = self.call.as_ref().map(CallStay::evidence);
        looping
            .filter(|evidence| evidence.proof != Proof::Pending)
            .or(call)
            .or(looping)
    }

    /// Whether the thread seems to have stayed since an earlier sample, with no breakpoint to vouch for that.
    fn is_inferred(&self, time: Duration) -> bool {
        let is_watched = self.call.as_ref().is_some_and(CallStay::is_watched)
            || self
                .looping
                .as_ref()
                .is_some_and(|stay| stay.is_watched() && stay.evidence().proof != Proof::Pending);
        !is_watched
            && self
                .evidence()
                .is_some_and(|evidence| evidence.since < time)
    }

    fn burst(
        &mut self,
        thread: &mut Thread,
        time: Duration,
        observer: &mut Observer,
        shared: &Shared,
    ) {
        let start = Instant::now();
        for _ in 0..BURST_LOOKS {
            std::thread::sleep(BURST_GAP);
            thread.change();
            let unwound_samples = observer.observe(&mut [&mut *thread], Duration::ZERO);
            let stacks = observer.name(&unwound_samples, &mut shared.event_writer());
            let ([Some(unwound)], [Some(stack)]) = (&unwound_samples[..], &stacks[..]) else {
                return;
            };
            self.look(thread.tid(), unwound, *stack, time, observer, shared);
            let has_enough = self
                .evidence()
                .is_some_and(|evidence| evidence.proof != Proof::Pending);
            if !self.is_inferred(time)
                || start.elapsed() > BURST_TIME * if has_enough { 1 } else { 8 }
            {
                return;
            }
        }
    }

    fn look(
        &mut self,
        tid: u32,
        unwound: &UnwoundSample,
        stack: StackId,
        time: Duration,
        observer: &mut Observer,
        shared: &Shared,
    ) {
        if unwound.walk.frames.is_empty() {
            return;
        }
        let (place, frames) = place_of(stack, observer, shared);
        let may_arm = std::mem::replace(&mut self.has_looked, true);
        if place.parked {
            (self.call, self.looping, self.first) = (None, None, None);
            return;
        }
        let look = Look {
            tid,
            time,
            stack,
            unwound,
            place,
            frames,
            may_arm,
        };
        self.call = CallStay::follow(self.call.take(), &look, observer, shared);
        // Reading code takes time that a snapshot of thousands of sleepers does not have.
        if may_arm || look.is_running() {
            self.looping = LoopStay::follow(
                self.looping.take(),
                &look,
                self.first.as_ref(),
                observer,
                shared,
            );
        }
        // From a look between two sleeps the loop may be out of sight, so the first look is kept for one more.
        self.first.take_if(|_| {
            !look.is_running() || std::mem::replace(&mut self.has_run_since_first, true)
        });
        if !may_arm && self.looping.is_none() {
            let running_in = if look.is_running() {
                unwound.walk.frames.clone()
            } else {
                Vec::new()
            };
            self.first = Some(FirstLook {
                stack,
                time,
                running_in,
            });
        }
    }
}
