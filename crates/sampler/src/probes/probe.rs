//! What a probe is, and what it is shown.

use std::rc::Rc;
use std::time::Duration;

use hangprobe_model::{Evidence, FoundBy, Frame, FrameKind, KnownFrames, Proof, ThreadSample};
use hangprobe_python::ThreadStack;
use hangprobe_unwind::WalkedFrame;

use super::tools::{KnownStack, Tools};
use crate::target::TargetThread;
use crate::unwound_sample::UnwoundSample;

pub(super) trait Probe {
    /// Called for each look at the thread that found it to have run, those of a burst included.
    fn observe(&mut self, _look: &Look, _tools: &mut Tools) {}

    /// Adds what is known to a sample. `look` is the latest, and its copy of the stack is gone.
    fn record(&mut self, look: &Look, sample: &mut ThreadSample, tools: &mut Tools);

    /// Whether the thread seems to have stayed since before `time`, and more looks would make that surer.
    fn wants_burst(&self, _time: Duration) -> bool {
        false
    }

    /// Whether breakpoints would show any progress, which makes a burst needless.
    fn is_watching(&self) -> bool {
        false
    }
}

pub(super) struct Look<'a> {
    pub thread: &'a dyn TargetThread,
    /// The looks of a burst have the time of their sample.
    pub time: Duration,
    pub unwound: &'a UnwoundSample,
    pub stack: Rc<KnownStack>,
    /// The first sample may be the only one, and a snapshot has no use for what takes time to set up.
    pub is_first: bool,
    pub is_main: bool,
    pub earlier_sleeps: Option<u64>,
}

impl Look<'_> {
    pub fn known(&self) -> KnownFrames {
        // A main thread is no helper, even where it has left the user's code, as it has at exit.
        KnownFrames {
            is_background: self.stack.known.is_background && !self.is_main,
            ..self.stack.known
        }
    }

    pub fn is_running(&self) -> bool {
        self.unwound.is_running()
    }

    pub fn is_interrupted(&self) -> bool {
        let sleeper = self.unwound.sleeper.as_ref();
        (self.unwound.scheduler).is_interrupted(sleeper.map(|sleeper| &*sleeper.description))
    }

    pub fn sleeps(&self) -> Option<u64> {
        Some(self.unwound.counters?.sleeps)
    }

    /// Whether it has been on a CPU, or waiting for one, since the look before.
    pub fn is_spinning(&self) -> bool {
        self.is_running()
            && self
                .earlier_sleeps
                .is_none_or(|earlier| Some(earlier) == self.sleeps())
    }

    /// A thread that waits for a CPU is stopped where it gave that up, however little of its time it spends there.
    pub fn was_stopped_at_yield(&self) -> bool {
        let innermost = (self.stack.frames.first()).and_then(|frame| frame.function.as_deref());
        self.unwound.is_from_stop && innermost.is_some_and(|name| name.ends_with("sched_yield"))
    }

    pub fn is_called_from_python(&self) -> bool {
        self.known()
            .user
            .is_some_and(|user| self.stack.frames[user].kind == FrameKind::Python)
    }

    /// The frames of the walk, from the one that holds the named frame at `index` outwards.
    pub fn frames_from(&self, index: usize) -> Vec<&WalkedFrame> {
        let is_real = |frame: &&Frame| {
            matches!(frame.kind, FrameKind::Native | FrameKind::Signal)
                && frame.found_by != FoundBy::TailCall
        };
        let outside = self.stack.frames[index..].iter().filter(is_real).count();
        let walked = self.unwound.walk.frames.iter();
        let mut walked: Vec<_> = walked
            .filter(|frame| frame.site.found_by() != FoundBy::TailCall)
            .collect();
        walked.drain(..walked.len().saturating_sub(outside));
        walked
    }

    /// A hash of each variable of the user's frames in `python`, which is at the place of this look.
    pub fn python_variables(
        &self,
        python: &ThreadStack,
        with_floats: bool,
        tools: &Tools,
    ) -> Vec<u64> {
        let is_own = |file: &str| {
            self.stack
                .own_frames()
                .any(|frame| frame.file.as_deref() == Some(file))
        };
        (tools.decoder.python).hash_variables(python, is_own, with_floats)
    }
}

/// Puts evidence in the sample, unless it has some that is as good.
pub(super) fn offer(sample: &mut ThreadSample, evidence: Evidence) {
    let is_better =
        |known: Evidence| known.proof == Proof::Pending && evidence.proof != Proof::Pending;
    if sample.evidence.is_none_or(is_better) {
        sample.evidence = Some(evidence);
    }
}
