//! The state of a thread at each time.

use std::time::Duration;

use hangprobe_model::{
    Activity, Gil, Observation, Resource, Role, SchedulerState, ThreadId, ThreadState,
    ThreadSummary,
};

use crate::activity;
use crate::analysis::Analysis;
use crate::pace::Pace;

/// See [`hangprobe_model::ThreadDiagnosis::timeline`].
pub(crate) type Timeline = Box<[(Duration, ThreadState)]>;

/// `judged` is the thread's state in the window as a whole.
pub(crate) fn timeline(analysis: &Analysis, thread: ThreadId, judged: ThreadState) -> Timeline {
    let history = &analysis.recording[thread].history;
    let began = history.first().and_then(|seen| seen.since());
    let ended = history.last().and_then(|seen| seen.until());
    let (Some(began), Some(ended), Some(summary)) = (began, ended, analysis.summary(thread)) else {
        return Timeline::default();
    };
    let process = analysis.recording.process_of(thread);
    let mut builder = Builder {
        analysis,
        history,
        summary,
        judged,
        is_helper: matches!(analysis.role(thread), Role::Helper(_)),
        window_start: analysis.window.start_for(process),
        reached: began,
        timeline: Vec::new(),
    };
    for step in analysis.steps(thread) {
        builder.extend(step.from, None);
        builder.extend(step.until, Some(step.pace));
    }
    builder.extend(ended, None);
    if builder.timeline == [(began, judged)] {
        return Timeline::default();
    }
    builder.timeline.into()
}

struct Builder<'a> {
    analysis: &'a Analysis<'a>,
    history: &'a [Observation],
    summary: &'a ThreadSummary,
    judged: ThreadState,
    is_helper: bool,
    window_start: Option<Duration>,
    /// The timeline is complete up to here.
    reached: Duration,
    timeline: Vec<(Duration, ThreadState)>,
}

impl Builder<'_> {
    /// Without a pace, the thread was seen to stay as it was.
    fn extend(&mut self, until: Duration, pace: Option<Pace>) {
        if until <= self.reached {
            return;
        }
        let earlier = self
            .history
            .partition_point(|seen| seen.until() < Some(until));
        let seen = &self.history[earlier.min(self.history.len() - 1)];
        let last = self.timeline.last().map(|&(_, state)| state);
        let state = match (pace, last) {
            (Some(pace), _) => self.state(pace, seen, until),
            _ if seen.scheduler != SchedulerState::Running => self.state(Pace::Still, seen, until),
            // A step ends before the next sample where evidence shows that a stay had begun.
            (None, Some(_)) if seen.since() > Some(self.reached) => {
                self.state(Pace::Stays, seen, until)
            }
            // Equal samples of a running thread mean that it was kept from a CPU, which changes nothing.
            (None, Some(last)) => last,
            (None, None) => self.state(Pace::Unsure, seen, until),
        };
        if last != Some(state) {
            self.timeline.push((self.reached, state));
        }
        self.reached = until;
    }

    fn state(&self, pace: Pace, sample: &Observation, until: Duration) -> ThreadState {
        use ThreadState::{Idle, Polling, Progressing, Spinning, Stopped, Unknown};
        let reader = &self.analysis.reader;
        let is_running = sample.scheduler == SchedulerState::Running;
        let is_stopped = sample.scheduler.is_stopped();
        let is_in_window = Some(until) > self.window_start;
        let is_in_judged_wait = sample.stack == self.summary.stack
            || reader.callers(sample.stack) == reader.callers(self.summary.stack);
        // The window as a whole tells more of a wait than two samples do. A loop is in many places.
        let is_as_judged = match self.judged {
            Progressing | Stopped | Unknown => false,
            Spinning if pace == Pace::Still => false,
            Spinning | Polling => is_in_judged_wait || is_in_window,
            _ => is_in_judged_wait,
        };
        match pace {
            _ if self.is_helper && pace.is_work() => Spinning,
            Pace::Computes | Pace::MovesData => Progressing,
            _ if is_stopped => Stopped,
            _ if is_as_judged && (is_in_window || self.is_helper) => self.judged,
            Pace::Stays | Pace::Unsure if self.is_helper && is_running => Spinning,
            _ if self.is_helper => Idle,
            Pace::Advances => Progressing,
            Pace::Unsure => Unknown,
            _ if is_as_judged => self.judged,
            _ if reader.read(sample.stack).is_parked() => Idle,
            Pace::Stays if is_running => Spinning,
            // Short of a CPU, a thread that works uses as little time as one that polls.
            _ if is_running => Unknown,
            _ => self.state_of_wait(sample, pace != Pace::Still),
        }
    }

    /// Of a wait other than the one that was judged.
    fn state_of_wait(&self, sample: &Observation, woke: bool) -> ThreadState {
        let reading = self.analysis.reader.read(sample.stack);
        let summary = ThreadSummary {
            key_frames: self.analysis.reader.key_frames(sample.stack),
            scheduler: sample.scheduler,
            call: sample.call.clone(),
            proof: None,
            woke,
            is_on_cpu: false,
            ..self.summary.clone()
        };
        let is_timed = (sample.call.as_ref()).is_some_and(|call| call.timed == Some(true));
        match activity::of_waiter(&summary, 0, reading) {
            _ if sample.gil == Some(Gil::Waits) => ThreadState::Blocked,
            Activity::Waits(Resource::Clients | Resource::Input | Resource::Unknown) => {
                ThreadState::Idle
            }
            Activity::Polls => ThreadState::Polling,
            _ if woke && is_timed => ThreadState::Polling,
            Activity::Sleeps => ThreadState::Idle,
            Activity::Waits(_) => ThreadState::Blocked,
            _ => ThreadState::Unknown,
        }
    }
}
