//! Puts a [`Diagnosis`] in sentences, for every format. Nothing here decides anything, and nothing reads a sentence.

mod activity;
mod advice;
mod chain;
mod connections;
mod deaths;
mod evidence;
mod exit;
mod explain;
mod findings;
mod fork;
mod gpus;
mod lock_files;
mod names;
mod post_mortem;
mod python;
mod ranks;
mod tasks;
mod variables;

use hangprobe_model::{
    Diagnosis, FindingKind, Recording, ThreadGroup, ThreadId, ThreadState, ThreadSummary, Verdict,
    parallel,
};

use crate::Options;
use crate::labels::{self, Labels, duration};

pub use activity::in_call;
pub use chain::ChainRow;
pub use explain::Paragraph;
pub use tasks::LoopWords;
pub use variables::{FrameText, VariableText, assignment, value_text};

const ACT_ON_STALLED: &str =
    "a stall may yet end, so --kill, --on-hang and --check act on it only with --act-on stalled";

#[derive(Clone, Copy)]
pub struct Words<'a> {
    recording: &'a Recording,
    diagnosis: &'a Diagnosis,
}

#[derive(Default)]
pub struct FindingText {
    /// The cause, in one or two sentences.
    pub summary: String,
    /// What else is known of the cause.
    pub evidence: Vec<String>,
    /// How it is known that nothing moved, or that something did. The first tells the most.
    pub measurements: Vec<String>,
    /// Who waits for whom, for a format that does not show [`Words::chains`] and the tasks.
    pub waits: Vec<String>,
    /// What to check next.
    pub hint: Option<String>,
}

/// One thread waits for something that another thread or process has.
pub struct WaitEdge {
    pub waiter: ThreadId,
    /// Such as `mutex 0x55d0c0de0040`.
    pub object: String,
    /// `None` where the owner is gone or was not sampled.
    pub owner: Option<ThreadId>,
    /// Such as `thread 24453`, or `gzip (pid 4242), which was not sampled`.
    pub owner_label: String,
    pub in_cycle: bool,
}

impl<'a> Words<'a> {
    pub fn new(recording: &'a Recording, diagnosis: &'a Diagnosis) -> Self {
        Self {
            recording,
            diagnosis,
        }
    }

    /// What follows the verdict and the job's name on the first line, such as `no progress in 10 s`.
    pub fn headline(&self) -> String {
        if let Some(headline) = self.headline_of_log() {
            return headline;
        }
        let Self {
            recording,
            diagnosis,
        } = self;
        let observed = diagnosis
            .observed
            .filter(|time| !time.is_zero())
            .map(duration);
        let has_exited = !recording.processes.is_empty()
            && recording
                .processes
                .iter()
                .all(|process| process.exited || process.info.followed.is_some());
        let stragglers = diagnosis
            .comparisons
            .first()
            .map(|comparison| comparison.stragglers())
            .filter(|late| !late.is_empty());
        let stragglers = stragglers.map(|late| labels::ranks(&late, ranks::MAX_RANGES));
        let has = |kind| {
            diagnosis
                .findings
                .iter()
                .any(|finding| finding.kind == kind)
        };
        let text = match (
            diagnosis.verdict,
            diagnosis.stuck_for.map(duration),
            observed,
            stragglers,
        ) {
            (Verdict::Stalled, Some(time), ..) if has(FindingKind::ProgressFile) => {
                format!("its progress file has not changed for {time}")
            }
            (Verdict::Stalled, Some(time), _, Some(late)) => {
                format!("the others have waited {time} for {late}")
            }
            (Verdict::Stalled, time, ..) => {
                let moves = |group: &ThreadGroup| group.state == ThreadState::Progressing;
                let what = if diagnosis.groups.iter().any(moves) {
                    "nothing that it needs"
                } else {
                    "nothing"
                };
                format!("{what} has moved for {}", time.unwrap_or_default())
            }
            (Verdict::Hung, time, ..) => format!("no progress in {}", time.unwrap_or_default()),
            (Verdict::Deadlock, Some(time), ..) => {
                format!("a wait that can never end, seen for {time}")
            }
            (Verdict::Deadlock, ..) => "a wait that can never end".to_owned(),
            (Verdict::Crashed, Some(time), ..) => {
                format!("a thread crashed, and has not left the handler in {time}")
            }
            (Verdict::Crashed, ..) => "a thread crashed".to_owned(),
            (Verdict::Stopped, ..) => "it cannot run until it is continued".to_owned(),
            (Verdict::Unknown, _, Some(time), _) if has_exited => {
                return format!("it exited after {time}");
            }
            (_, _, None, _) => "one look cannot tell a hang from slow work".to_owned(),
            (Verdict::Progressing, _, _, Some(late)) => {
                format!("the others wait for {late}, still at work")
            }
            (Verdict::Progressing, _, Some(time), _) => {
                format!("it made progress in the {time} observed")
            }
            (Verdict::Idle, _, Some(time), _) => {
                format!("it waited only for input or a timer in the {time} observed")
            }
            (Verdict::Unknown, ..) if has(FindingKind::UnsampledProcess) => {
                "it waits for a process that was not sampled".to_owned()
            }
            (Verdict::Unknown, _, Some(time), _) => format!("too little evidence in {time}"),
        };
        if has_exited {
            format!("{text}, then it exited")
        } else {
            text
        }
    }

    /// What could not be seen, and what the user should know of the verdict: a line each.
    pub fn notes(&self, options: &Options) -> Vec<String> {
        let is_ignored = self.diagnosis.verdict == Verdict::Stalled && !options.acts_on_stalled;
        let stall = is_ignored.then(|| ACT_ON_STALLED.to_owned());
        stall
            .into_iter()
            .chain(Labels::new(self.recording).caveats())
            .collect()
    }

    /// Such as `spinning in MPI_Allreduce`, or `blocked on a futex, last ran about 47 min ago`.
    pub fn group_activity(&self, group: &ThreadGroup) -> String {
        let activity = (self.shared_activity(&group.threads))
            .unwrap_or_else(|| format!("{}, not all in the same way", group.state.name()));
        let last_ran = || {
            group
                .threads
                .iter()
                .map(|&thread| self.last_ran(thread))
                .min()
                .flatten()
        };
        match (group.state == ThreadState::Blocked)
            .then(last_ran)
            .flatten()
        {
            Some(time) => format!("{activity}, last ran about {} ago", duration(time)),
            None => activity,
        }
    }

    pub fn thread_activity(&self, thread: ThreadId) -> String {
        let summary = self
            .summary(thread)
            .expect("a thread of a group has a summary");
        self.group_activity(&ThreadGroup::of_one(
            thread,
            self.diagnosis[thread].state,
            summary,
        ))
    }

    /// `None` where they do not all do the same, as when each waits for a socket of its own.
    fn shared_activity(&self, threads: &[ThreadId]) -> Option<String> {
        let (&first, others) = threads.split_first()?;
        let activity = self.activity(first);
        let are_same = parallel::map(others.len(), |index| {
            self.activity(others[index]) == activity
        });
        (!are_same.contains(&false)).then_some(activity)
    }

    /// The waits whose owners were read.
    pub fn wait_edges(&self) -> Vec<WaitEdge> {
        let edge = |waiter| {
            let (wait, node) = (
                self.summary(waiter)?.owned.as_deref()?,
                &self.diagnosis[waiter],
            );
            Some(WaitEdge {
                waiter,
                object: (self.python_object(waiter, wait)).unwrap_or_else(|| names::object(wait)),
                owner: node.next.map(|(owner, _)| owner),
                owner_label: self.owner(waiter, wait),
                in_cycle: node.in_cycle,
            })
        };
        let of_locks = self.threads().filter_map(edge);
        of_locks.chain(self.rank_edges()).collect()
    }

    fn threads(&self) -> impl Iterator<Item = ThreadId> + use<> {
        (0..self.diagnosis.threads.len()).map(ThreadId::from_index)
    }

    fn summary(&self, thread: ThreadId) -> Option<&'a ThreadSummary> {
        self.diagnosis[thread].summary.as_ref()
    }

    /// Whether the thread was seen over time, and not just once.
    fn is_timed(&self, thread: ThreadId) -> bool {
        self.summary(thread)
            .is_some_and(|summary| summary.quiet_for.is_some())
    }
}

fn capitalize(text: &str) -> String {
    let mut characters = text.chars();
    characters
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(characters)
        .collect()
}
