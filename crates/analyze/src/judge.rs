//! Decides the verdict of each process and of the job.

use std::time::Duration;

use hangprobe_model::{
    ProcessId, ProcessRecord, Recording, ThreadId, ThreadState, Verdict, WaitKind,
};

use crate::conduct::{Situation, ThreadSummary, conduct};
use crate::crash::{Crash, find_crash};
use crate::graph::{Liveness, WaitGraph, follow_waits};
use crate::pace::{Pace, Step, steps};
use crate::rules::{Kind, Reader, Rules};
use crate::{DEFAULT_WINDOW, ProcessAssessment};

/// A thread may still be on its way into a wait when sampling begins, so the first tenth is not judged.
const JUDGED_TENTHS: u32 = 9;

/// All that analysis knows before it puts any of it in words.
pub(crate) struct Analysis<'a> {
    pub recording: &'a Recording,
    pub reader: Reader<'a>,
    /// These have an entry for each thread.
    pub steps: Vec<Vec<Step>>,
    pub conducts: Vec<Option<ThreadSummary<'a>>>,
    pub crashes: Vec<Option<Crash>>,
    /// The thread is stuck in a wait that matters.
    pub is_hung: Vec<bool>,
    /// A chain of waits that matter ends in the thread.
    pub is_cause: Vec<bool>,
    pub graph: WaitGraph,
    pub processes: Vec<ProcessAssessment>,
}

impl<'a> Analysis<'a> {
    pub fn new(recording: &'a Recording, rules: &'a Rules, window: Option<Duration>) -> Self {
        let reader = Reader::new(rules, &recording.catalog);
        let steps: Vec<_> = (recording.threads.iter())
            .map(|thread| {
                steps(
                    thread,
                    recording[thread.info.process]
                        .first_time
                        .unwrap_or_default(),
                    &reader,
                )
            })
            .collect();
        let window = window.unwrap_or_else(|| usual_window(&steps));
        let job_start = window_start(first_time(recording), last_time(recording), window);
        let any_lives = recording.processes.iter().any(|process| !process.exited);
        let start_of = |process: &ProcessRecord| match process.exited && any_lives {
            true => job_start,
            false => window_start(process.first_time, process.last_time, window),
        };
        let conducts: Vec<_> = (recording.threads.iter().zip(&steps))
            .map(|(thread, steps)| {
                conduct(
                    recording,
                    thread,
                    steps,
                    start_of(&recording[thread.info.process]),
                    &reader,
                )
            })
            .collect();
        let crashes = conducts
            .iter()
            .map(|conduct| find_crash(&recording.catalog, conduct.as_ref()?, &reader))
            .collect();
        let graph = follow_waits(recording, &conducts);
        let is_hung = vec![false; conducts.len()];
        let mut case = Self {
            recording,
            reader,
            steps,
            conducts,
            crashes,
            is_cause: is_hung.clone(),
            is_hung,
            graph,
            processes: Vec::new(),
        };
        case.processes = (0..recording.processes.len())
            .map(|index| case.judge(ProcessId::from_index(index)))
            .collect();
        case
    }

    pub fn conduct(&self, thread: ThreadId) -> Option<&ThreadSummary<'a>> {
        self.conducts[thread.index()].as_ref()
    }

    pub fn situation(&self, thread: ThreadId) -> Situation {
        self.conduct(thread)
            .map_or(Situation::Exited, |conduct| conduct.situation)
    }

    pub fn outlook(&self, thread: ThreadId) -> Liveness {
        self.graph.outlooks[thread.index()]
    }

    pub fn root(&self, thread: ThreadId) -> ThreadId {
        self.graph.roots[thread.index()]
    }

    /// Whether the thread was seen over time, and not just once.
    pub fn is_timed(&self, thread: ThreadId) -> bool {
        self.conduct(thread)
            .is_some_and(|conduct| conduct.quiet_since.is_some())
    }

    pub fn is_deadlocked(&self, thread: ThreadId) -> bool {
        self.outlook(thread) == Liveness::Deadlocked
            && self
                .conduct(thread)
                .is_some_and(|conduct| conduct.owned.is_some())
    }

    /// For how long the thread and the one that holds it up have made no progress.
    pub fn quiet_for(&self, thread: ThreadId) -> Option<Duration> {
        let own = |thread| {
            Some(
                self.recording
                    .process_of(thread)
                    .last_time?
                    .saturating_sub(self.conduct(thread)?.quiet_since?),
            )
        };
        let root = self.root(thread);
        Some(own(thread)?.min(own(root).unwrap_or(Duration::MAX)))
    }

    pub fn last_work(&self, threads: impl Iterator<Item = ThreadId>) -> Option<Duration> {
        threads
            .filter_map(|thread| {
                self.steps[thread.index()]
                    .iter()
                    .rfind(|step| step.pace == Pace::Works)
            })
            .map(|step| step.until)
            .max()
    }

    fn judge(&mut self, id: ProcessId) -> ProcessAssessment {
        let process = &self.recording[id];
        let live = &process.live_threads;
        let main = live
            .iter()
            .copied()
            .find(|&thread| self.recording[thread].info.is_main);
        let serves = main.is_some_and(|main| {
            matches!(self.outlook(main), Liveness::Input | Liveness::Listens)
                && self.situation(main) != Situation::Paused
                && !self
                    .conduct(main)
                    .is_some_and(ThreadSummary::may_await_shutdown)
        });
        for &thread in live {
            self.is_hung[thread.index()] = self.is_timed(thread)
                && self.outlook(thread) <= Liveness::Stuck
                && self.matters(thread, serves);
            self.is_cause[self.graph.roots[thread.index()].index()] |= self.is_hung[thread.index()];
        }

        let find = |wanted: &dyn Fn(ThreadId) -> bool| {
            live.iter()
                .copied()
                .filter(|&thread| wanted(thread))
                .max_by_key(|&thread| self.importance(thread))
        };
        let in_situation = |wanted| find(&|thread| self.situation(thread) == wanted);
        let cpu_time = |thread: &ThreadId| {
            self.conduct(*thread)
                .and_then(|conduct| conduct.used)
                .map(|used| used.cpu_nanos)
        };
        let working = process
            .threads
            .iter()
            .copied()
            .filter(|&thread| self.situation(thread) == Situation::Works)
            .max_by_key(cpu_time);
        let is_moved = |thread| {
            self.outlook(thread) == Liveness::Moving && self.situation(thread) != Situation::Paced
        };
        let is_open = |thread| {
            matches!(self.outlook(thread), Liveness::Unsure | Liveness::Outside)
                || !self.is_timed(thread)
        };
        let is_stopped = !live.is_empty()
            && live
                .iter()
                .all(|&thread| self.situation(thread) == Situation::Stopped);

        let by = |verdict, lead: Option<ThreadId>| lead.map(|lead| (verdict, Some(lead)));
        let (verdict, lead) = by(
            Verdict::Crashed,
            find(&|thread| self.crashes[thread.index()].is_some()),
        )
        .or_else(|| {
            by(
                Verdict::Deadlock,
                find(&|thread| self.is_deadlocked(thread)),
            )
        })
        .or_else(|| by(Verdict::Progressing, working))
        .or_else(|| by(Verdict::Stopped, find(&|_| is_stopped)))
        .or_else(|| {
            by(
                Verdict::Unknown,
                in_situation(Situation::Unsure).and_then(|_| find(&|_| true)),
            )
        })
        .or_else(|| by(Verdict::Hung, find(&|thread| self.is_hung[thread.index()])))
        .or_else(|| by(Verdict::Progressing, find(&is_moved)))
        .or_else(|| by(Verdict::Unknown, find(&is_open)))
        .or_else(|| by(Verdict::Idle, main.or_else(|| find(&|_| true))))
        .unwrap_or((Verdict::Unknown, None));

        let since_work = self
            .last_work(process.threads.iter().copied())
            .zip(process.last_time)
            .map(|(work, end)| end.saturating_sub(work));
        let stuck_for = match verdict {
            Verdict::Hung => {
                let longest = live
                    .iter()
                    .filter(|thread| self.is_hung[thread.index()])
                    .filter_map(|&thread| self.quiet_for(thread))
                    .max();
                longest.map(|longest| longest.min(since_work.unwrap_or(longest)))
            }
            Verdict::Crashed
                if lead.is_some_and(|lead| self.situation(lead) == Situation::Works) =>
            {
                lead.and_then(|lead| Some(self.conduct(lead)?.measured))
            }
            Verdict::Crashed | Verdict::Deadlock => lead.and_then(|lead| self.quiet_for(lead)),
            _ => None,
        };
        // A wait that ended with the process was a hang only if it had lasted.
        if process.exited
            && (verdict == Verdict::Idle
                || verdict == Verdict::Hung && stuck_for < Some(DEFAULT_WINDOW))
        {
            return ProcessAssessment {
                verdict: Verdict::Unknown,
                lead,
                stuck_for: None,
            };
        }
        let own_root = |lead| {
            Some(self.root(lead))
                .filter(|&root| verdict == Verdict::Hung && self.recording[root].info.process == id)
        };
        ProcessAssessment {
            verdict,
            lead: lead.and_then(own_root).or(lead),
            stuck_for,
        }
    }

    /// Any thread may be a pool's, so only the main thread is known to be needed. While that one `serves` clients,
    /// the others may also spin or queue on a lock for their turn.
    fn matters(&self, thread: ThreadId, serves: bool) -> bool {
        let is_main = self.recording[thread].info.is_main;
        let owned = self
            .conduct(thread)
            .and_then(|conduct| conduct.owned)
            .map(|wait| wait.kind);
        match self.situation(thread) {
            Situation::Stopped | Situation::Parked | Situation::Exited => false,
            Situation::Waits(Kind::Ranks | Kind::Gpu | Kind::Kernel) | Situation::FullPipe => true,
            Situation::Waits(Kind::Lock | Kind::Threads | Kind::Join)
            | Situation::Watches { spins: true } => !serves,
            _ => {
                is_main
                    || !serves
                        && matches!(
                            owned,
                            Some(WaitKind::Mutex | WaitKind::RwLock | WaitKind::Gil)
                        )
            }
        }
    }

    /// How much the thread tells about a hang. Those that wait for other threads are victims, and tell less.
    pub fn importance(&self, thread: ThreadId) -> (u8, bool) {
        let kind = self
            .conduct(thread)
            .and_then(|conduct| conduct.wait.as_ref())
            .map(|wait| wait.kind);
        let situation = match (self.situation(thread), kind) {
            (Situation::Unsure | Situation::Stopped, Some(kind)) if kind.is_runtime() => {
                Situation::Waits(kind)
            }
            (situation, _) => situation,
        };
        let rank = match situation {
            _ if self.crashes[thread.index()].is_some() => 12,
            _ if self.is_deadlocked(thread) => 11,
            Situation::Waits(Kind::Kernel) => 10,
            Situation::Waits(Kind::Gpu | Kind::Ranks) => 9,
            Situation::Watches { spins: true } | Situation::FullPipe => 8,
            Situation::Waits(Kind::Lock) | Situation::Works => 7,
            Situation::Unsure => 6,
            Situation::Waits(Kind::Threads | Kind::Processes) | Situation::Outside => 5,
            Situation::Waits(_) | Situation::Watches { .. } | Situation::Stopped => 4,
            Situation::Trickles => 3,
            Situation::Timer
            | Situation::Paced
            | Situation::Paused
            | Situation::Input
            | Situation::Listens => 2,
            Situation::Parked => 1,
            Situation::Exited => 0,
        };
        (rank, self.recording[thread].info.is_main)
    }

    /// The job's verdict, and for how long it has been stuck.
    pub fn verdict(&self) -> (Verdict, Option<Duration>) {
        let any_lives = self
            .recording
            .processes
            .iter()
            .any(|process| !process.exited);
        let counted = self
            .processes
            .iter()
            .zip(&self.recording.processes)
            .filter(|(_, process)| !process.exited || !any_lives);
        let counted: Vec<_> = counted.collect();
        let longest = |verdict| {
            counted
                .iter()
                .filter(|(judged, _)| judged.verdict == verdict)
                .map(|(judged, _)| judged.stuck_for)
                .max()
        };
        let threads = || (0..self.conducts.len()).map(ThreadId::from_index);
        // A process that has only just started has one sample, and hides nothing.
        let is_unsure = threads().any(|thread| {
            self.situation(thread) == Situation::Unsure
                && self.is_timed(thread)
                && !self.recording.process_of(thread).exited
        });
        for verdict in [Verdict::Crashed, Verdict::Deadlock] {
            if let Some(stuck_for) = longest(verdict) {
                return (verdict, stuck_for);
            }
        }
        if threads().any(|thread| self.situation(thread) == Situation::Works) {
            return (Verdict::Progressing, None);
        }
        if let Some(stuck_for) = longest(Verdict::Hung).filter(|_| !is_unsure) {
            let since_work = self
                .last_work(threads())
                .zip(last_time(self.recording))
                .map(|(work, end)| end.saturating_sub(work));
            return (
                Verdict::Hung,
                stuck_for.map(|longest| longest.min(since_work.unwrap_or(longest))),
            );
        }
        let order = [
            Verdict::Progressing,
            Verdict::Stopped,
            Verdict::Unknown,
            Verdict::Idle,
        ];
        (
            order
                .into_iter()
                .find(|&verdict| longest(verdict).is_some())
                .unwrap_or(Verdict::Unknown),
            None,
        )
    }

    pub fn state(&self, thread: ThreadId) -> ThreadState {
        let Some(conduct) = self.conduct(thread) else {
            return ThreadState::Unknown;
        };
        let verdict = self.processes[self.recording[thread].info.process.index()].verdict;
        let is_main = self.recording[thread].info.is_main;
        let is_once = !self.is_timed(thread);
        let sleeps_on_timer = conduct
            .sample
            .call
            .as_ref()
            .is_some_and(|call| call.timed == Some(true));
        let awaits_gil = conduct
            .sample
            .wait
            .as_ref()
            .is_some_and(|wait| wait.kind == WaitKind::Gil);
        let is_known_asleep = !conduct.is_on_cpu
            && (conduct.sample.call.is_some() || self.reader.read(conduct.stack).sleeps);
        match conduct.situation {
            Situation::Works => ThreadState::Progressing,
            Situation::Trickles if verdict.is_stuck() => ThreadState::Polling,
            Situation::Trickles => ThreadState::Progressing,
            Situation::Unsure | Situation::Exited => ThreadState::Unknown,
            Situation::Stopped => ThreadState::Stopped,
            Situation::Parked => ThreadState::Idle,
            _ if awaits_gil => ThreadState::Blocked,
            _ if conduct.may_await_shutdown() && !conduct.woke => ThreadState::Idle,
            Situation::Paced => ThreadState::Polling,
            Situation::Timer if conduct.woke => ThreadState::Polling,
            _ if self.is_hung[thread.index()] && !conduct.woke
                || self.crashes[thread.index()].is_some() && is_known_asleep =>
            {
                ThreadState::Blocked
            }
            _ if self.is_cause[thread.index()] && !conduct.woke => ThreadState::Blocked,
            Situation::Timer if is_once => ThreadState::Blocked,
            Situation::Timer | Situation::Paused | Situation::Input | Situation::Listens => {
                ThreadState::Idle
            }
            _ if is_once => {
                if is_known_asleep {
                    ThreadState::Blocked
                } else {
                    ThreadState::Unknown
                }
            }
            _ if conduct.is_on_cpu => ThreadState::Spinning,
            _ if conduct.woke && sleeps_on_timer => ThreadState::Polling,
            Situation::Waits(Kind::Condition)
                if !is_main && matches!(verdict, Verdict::Idle | Verdict::Progressing) =>
            {
                ThreadState::Idle
            }
            _ => ThreadState::Blocked,
        }
    }
}

fn first_time(recording: &Recording) -> Option<Duration> {
    recording
        .processes
        .iter()
        .filter_map(|process| process.first_time)
        .min()
}

fn last_time(recording: &Recording) -> Option<Duration> {
    recording
        .processes
        .iter()
        .filter_map(|process| process.last_time)
        .max()
}

fn window_start(
    first: Option<Duration>,
    last: Option<Duration>,
    window: Duration,
) -> Option<Duration> {
    let observed = last?
        .checked_sub(first?)
        .filter(|observed| !observed.is_zero())?;
    Some(last? - window.min(observed / 10 * JUDGED_TENTHS))
}

/// A job that has come out of long pauses before is given twice as long as the longest of them.
fn usual_window(steps: &[Vec<Step>]) -> Duration {
    let work = |steps: &'_ Vec<Step>| {
        steps
            .iter()
            .filter(|step| step.pace == Pace::Works)
            .copied()
            .collect::<Vec<_>>()
    };
    let last_to_work = steps.iter().max_by_key(|steps| {
        steps
            .iter()
            .rfind(|step| step.pace == Pace::Works)
            .map(|step| step.until)
    });
    let work = last_to_work.map(work).unwrap_or_default();
    let longest_pause = work
        .windows(2)
        .map(|pair| pair[1].from.saturating_sub(pair[0].until))
        .max();
    DEFAULT_WINDOW.max(longest_pause.unwrap_or_default().saturating_mul(2))
}
