//! What one rank is doing, as far as the others are concerned.

use hangprobe_model::{ProcessId, Recording, ThreadId, ThreadState, Verdict};
use rustc_hash::FxHashMap;

use super::site::{CallSiteId, CallSites, Spot};
use crate::ThreadAssessment;
use crate::conduct::Situation;
use crate::judge::Analysis;
use crate::rules::Kind;

/// In the order in which a reader wants to hear of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Standing {
    Crashed,
    Deadlocked,
    Stopped,
    /// Not working, and not in a call that waits for other ranks.
    Elsewhere,
    Working,
    /// In a call that waits for other ranks, or for a GPU, where NCCL's kernels do so.
    Waiting,
    /// It waits for a lock or a pipe that another rank has, and that rank is not waiting.
    HeldUp,
    /// Its stack could not be read.
    Unseen,
}

impl Standing {
    pub fn is_fault(self) -> bool {
        matches!(self, Self::Crashed | Self::Deadlocked | Self::Stopped)
    }
}

#[derive(Clone, Copy)]
pub struct Position {
    pub number: u32,
    pub process: ProcessId,
    /// The thread that shows it. It is a helper's where the rank waits while its helper works.
    pub thread: Option<ThreadId>,
    pub standing: Standing,
    pub site: Option<CallSiteId>,
}

pub struct Locator<'a> {
    recording: &'a Recording,
    case: &'a Analysis<'a>,
    threads: &'a [ThreadAssessment],
    working_helpers: FxHashMap<(Option<&'a str>, u32), ProcessId>,
    pub sites: CallSites<'a>,
}

impl<'a> Locator<'a> {
    pub fn new(case: &'a Analysis<'a>, threads: &'a [ThreadAssessment]) -> Self {
        let recording = case.recording;
        let mut working_helpers = FxHashMap::default();
        for (index, (process, assessed)) in
            recording.processes.iter().zip(&case.processes).enumerate()
        {
            if let Some(rank) = process.info.rank.as_ref().filter(|rank| rank.helper)
                && assessed
                    .lead
                    .is_some_and(|lead| case.situation(lead) == Situation::Works)
                && !process.exited
            {
                working_helpers.insert(
                    (rank.job.as_deref(), rank.number),
                    ProcessId::from_index(index),
                );
            }
        }
        Self {
            recording,
            case,
            threads,
            working_helpers,
            sites: CallSites::new(&recording.catalog),
        }
    }

    pub fn locate(&mut self, number: u32, process: ProcessId) -> Position {
        let (standing, thread) = self.standing(number, process);
        let is_held_up =
            matches!(standing, Standing::Elsewhere | Standing::Working) && self.is_held_up(thread);
        let standing = if is_held_up {
            Standing::HeldUp
        } else {
            standing
        };
        let spot = thread.and_then(|thread| spot(&self.threads[thread.index()]));
        let spot = spot.filter(|spot| !self.recording.catalog[spot.stack].frames.is_empty());
        let standing = if spot.is_none() && standing == Standing::Elsewhere {
            Standing::Unseen
        } else {
            standing
        };
        Position {
            number,
            process,
            thread,
            standing,
            site: spot.map(|spot| self.sites.find(spot)),
        }
    }

    fn standing(&self, number: u32, process: ProcessId) -> (Standing, Option<ThreadId>) {
        let lead = |process: ProcessId| {
            let main = || {
                main_thread(self.recording, process)
                    .or(self.recording[process].live_threads.first().copied())
            };
            self.case.processes[process.index()].lead.or_else(main)
        };
        let only_relays = |thread| {
            self.case.situation(thread) == Situation::Trickles
                && !self.recording[thread].info.is_main
        };
        match self.case.processes[process.index()].verdict {
            Verdict::Crashed => (Standing::Crashed, lead(process)),
            Verdict::Deadlock => (Standing::Deadlocked, lead(process)),
            Verdict::Stopped => (
                Standing::Stopped,
                main_thread(self.recording, process).or(lead(process)),
            ),
            Verdict::Progressing if !lead(process).is_some_and(only_relays) => {
                (Standing::Working, lead(process))
            }
            Verdict::Stalled
            | Verdict::Progressing
            | Verdict::Hung
            | Verdict::Idle
            | Verdict::Unknown => {
                let job = self.recording[process]
                    .info
                    .rank
                    .as_ref()
                    .and_then(|rank| rank.job.as_deref());
                match (
                    self.waiting_thread(process),
                    self.working_helpers.get(&(job, number)),
                ) {
                    (Some(thread), _) => (Standing::Waiting, Some(thread)),
                    (None, Some(&helper)) => (Standing::Working, lead(helper)),
                    (None, None) => (Standing::Elsewhere, lead(process)),
                }
            }
        }
    }

    fn is_held_up(&self, thread: Option<ThreadId>) -> bool {
        let rank_of = |thread| {
            self.recording
                .process_of(thread)
                .info
                .rank
                .as_ref()
                .map(|rank| rank.number)
        };
        thread.is_some_and(|thread| {
            let root = self.case.root(thread);
            rank_of(root).is_some_and(|holder| Some(holder) != rank_of(thread))
                && self
                    .waiting_thread(self.recording[root].info.process)
                    .is_none()
        })
    }

    pub fn any_waits_for_ranks(&self) -> bool {
        let mut threads = self.recording.threads.iter().zip(self.threads);
        threads
            .any(|(record, thread)| !record.exited && waits_for_others(thread) == Some(Kind::Ranks))
    }

    /// Ranks are compared by the same thread of each, so the choice must not depend on timing.
    fn waiting_thread(&self, process: ProcessId) -> Option<ThreadId> {
        let rated = self.recording[process]
            .live_threads
            .iter()
            .filter_map(|&id| {
                let kind = waits_for_others(&self.threads[id.index()])?;
                Some((
                    kind != Kind::Ranks,
                    !self.recording[id].info.is_main,
                    self.recording[id].info.tid,
                    id,
                ))
            });
        rated.min().map(|(.., id)| id)
    }
}

pub fn main_thread(recording: &Recording, process: ProcessId) -> Option<ThreadId> {
    recording[process]
        .live_threads
        .iter()
        .copied()
        .find(|&thread| recording[thread].info.is_main)
}

fn waits_for_others(thread: &ThreadAssessment) -> Option<Kind> {
    let is_still =
        !thread.background && !matches!(thread.state, ThreadState::Progressing | ThreadState::Idle);
    thread
        .wait
        .as_ref()
        .map(|wait| wait.kind)
        .filter(|kind| is_still && matches!(kind, Kind::Ranks | Kind::Gpu))
}

fn spot(thread: &ThreadAssessment) -> Option<Spot> {
    let call = thread
        .wait
        .as_ref()
        .filter(|wait| matches!(wait.kind, Kind::Ranks | Kind::Gpu))
        .map(|wait| (wait.name.clone(), wait.frame));
    Some(Spot {
        stack: thread.stack?,
        call,
        focus: thread.focus,
    })
}
