//! Turns a recording into states, findings and a verdict. It does no I/O.
//!
//! The [`rules`] name what each stack waits in. Each thread's history gives its pace and then its conduct, the wait
//! graph gives its outlook, and from those follow the verdicts. Only then is anything put in words.

#![forbid(unsafe_code)]

mod conduct;
mod crash;
mod findings;
mod graph;
mod grounds;
mod groups;
mod judge;
mod pace;
mod ranks;
pub mod rules;
mod teams;
#[cfg(test)]
mod tests;
mod words;

use std::time::Duration;

use hangprobe_model::{
    Diagnosis, RankSet, Recording, StackId, ThreadId, ThreadReport, ThreadState, Verdict,
};

use conduct::{Situation, ThreadSummary};
use graph::Liveness;
use judge::Analysis;
use pace::Pace;
pub use ranks::jobs;
use rules::NamedWait;
pub use rules::{RuleError, Rules};
use words::duration;

/// How long nothing must progress before `hung` is more than a long GPU kernel or a slow rank.
pub const DEFAULT_WINDOW: Duration = Duration::from_secs(10);

pub struct ThreadAssessment {
    pub state: ThreadState,
    /// The stack that tells the most. `None` for a thread that was never sampled.
    pub stack: Option<StackId>,
    /// The index in `stack` of the user's call site.
    pub focus: Option<usize>,
    /// Fits after "it is": `spinning in MPI_Allreduce`, `blocked reading /scratch/in.h5 (lustre)`.
    pub activity: String,
    /// A parked pool worker or helper, a heartbeat, or a thread that has ended.
    pub background: bool,
    /// The wait in `stack`, also where the thread progresses.
    pub wait: Option<NamedWait>,
}

#[derive(Clone, Copy)]
pub struct ProcessAssessment {
    pub verdict: Verdict,
    /// The cause if the process is stuck; else the thread that tells the most.
    pub lead: Option<ThreadId>,
    pub stuck_for: Option<Duration>,
}

/// Judges the end of the recording: its last 10 s, or longer if the job has come out of longer pauses.
pub fn analyze(recording: &Recording, rules: &Rules) -> Diagnosis {
    report(&Analysis::new(recording, rules, None))
}

/// Judges the last `window` of the recording.
pub fn analyze_last(recording: &Recording, rules: &Rules, window: Duration) -> Diagnosis {
    report(&Analysis::new(recording, rules, Some(window)))
}

/// Whether the report rests on a wait that may yet end.
pub fn needs_longer_look(report: &Diagnosis) -> bool {
    report.verdict == Verdict::Hung && report.stuck_for < Some(DEFAULT_WINDOW)
}

fn report(case: &Analysis) -> Diagnosis {
    let recording = case.recording;
    let ids = || (0..recording.threads.len()).map(ThreadId::from_index);
    let threads: Vec<_> = ids().map(|thread| assess(case, thread)).collect();
    let (verdict, stuck_for) = case.verdict();
    let leads = findings::leads(case, &threads, verdict);
    let mut is_cause = vec![false; threads.len()];
    for &thread in leads
        .iter()
        .filter(|lead| lead.is_cause)
        .flat_map(|lead| &lead.threads)
    {
        let cycle = case.graph.cycles.get(&thread).into_iter().flatten();
        cycle
            .chain([&thread])
            .for_each(|thread| is_cause[thread.index()] = true);
    }
    let mut report = Diagnosis {
        verdict,
        headline: headline(case, verdict, stuck_for),
        observed: recording.observed(),
        stuck_for,
        findings: findings::findings(case, &leads),
        suspect_ranks: RankSet::default(),
        partial: false,
        process_verdicts: case
            .processes
            .iter()
            .map(|process| process.verdict)
            .collect(),
        threads: ids()
            .zip(&threads)
            .map(|(thread, assessed)| thread_report(case, thread, assessed.state))
            .collect(),
        groups: groups::groups(case, &threads, &is_cause),
        waits: findings::wait_edges(case),
        rank_tree: Vec::new(),
    };
    ranks::compare(case, &threads, &mut report);
    report
}

fn assess(case: &Analysis, thread: ThreadId) -> ThreadAssessment {
    let conduct = case.conduct(thread);
    let keeps_time = matches!(case.situation(thread), Situation::Paced | Situation::Timer)
        && !case.recording[thread].info.is_main;
    ThreadAssessment {
        state: case.state(thread),
        stack: conduct.map(|conduct| conduct.stack),
        focus: case.focus(thread),
        activity: case.activity(thread),
        background: keeps_time
            || matches!(
                case.situation(thread),
                Situation::Parked | Situation::Exited
            ),
        wait: conduct.and_then(|conduct| conduct.wait.clone()),
    }
}

fn headline(case: &Analysis, verdict: Verdict, stuck_for: Option<Duration>) -> String {
    let recording = case.recording;
    let observed = recording
        .observed()
        .filter(|time| !time.is_zero())
        .map(duration);
    let has_exited =
        !recording.processes.is_empty() && recording.processes.iter().all(|process| process.exited);
    let outside = case
        .graph
        .outlooks
        .iter()
        .zip(&case.conducts)
        .filter(|(outlook, _)| **outlook == Liveness::Outside);
    let is_socket = |conduct: &ThreadSummary| {
        conduct.situation == Situation::Outside && conduct.owned.is_none()
    };
    let awaits_socket = outside
        .map(|(_, conduct)| conduct.as_ref().is_some_and(is_socket))
        .max();
    let text = match (verdict, stuck_for.map(duration), observed) {
        (Verdict::Hung | Verdict::Stalled, time, _) => {
            format!("no progress in {}", time.unwrap_or_default())
        }
        (Verdict::Deadlock, Some(time), _) => format!("a wait that can never end, seen for {time}"),
        (Verdict::Deadlock, ..) => "a wait that can never end".to_owned(),
        (Verdict::Crashed, Some(time), _) => {
            format!("a thread crashed, and has not left the handler in {time}")
        }
        (Verdict::Crashed, ..) => "a thread crashed".to_owned(),
        (Verdict::Stopped, ..) => "it cannot run until it is continued".to_owned(),
        (Verdict::Unknown, _, Some(time)) if has_exited => {
            return format!("it exited after {time}");
        }
        (_, _, None) => "one look cannot tell a hang from slow work".to_owned(),
        (Verdict::Progressing, _, Some(time)) => format!("it made progress in the {time} observed"),
        (Verdict::Idle, _, Some(time)) => {
            format!("it waited only for input or a timer in the {time} observed")
        }
        (Verdict::Unknown, ..) if awaits_socket == Some(true) => {
            "it waits for another process".to_owned()
        }
        (Verdict::Unknown, ..) if awaits_socket.is_some() => {
            "it waits for a process that was not sampled".to_owned()
        }
        (Verdict::Unknown, _, Some(time)) => format!("too little evidence in {time}"),
    };
    if has_exited {
        format!("{text}, then it exited")
    } else {
        text
    }
}

fn thread_report(case: &Analysis, thread: ThreadId, state: ThreadState) -> ThreadReport {
    let began = case.recording[thread]
        .history
        .first()
        .and_then(|seen| seen.since);
    let Some(began) = began else {
        return ThreadReport {
            state,
            timeline: Vec::new(),
        };
    };
    let is_last_state_quiet = !matches!(state, ThreadState::Progressing | ThreadState::Unknown);
    let quiet = if is_last_state_quiet {
        state
    } else {
        ThreadState::Blocked
    };
    let mut timeline: Vec<(Duration, ThreadState)> = Vec::new();
    let mut enter = |time, state| match timeline.last_mut() {
        Some((_, last)) if *last == state => {}
        _ => timeline.push((time, state)),
    };
    let mut reached = began;
    for step in &case.steps[thread.index()] {
        if step.from > reached {
            enter(reached, quiet);
        }
        let during = match step.pace {
            Pace::Works => ThreadState::Progressing,
            Pace::Trickles if !is_last_state_quiet => ThreadState::Progressing,
            Pace::Unsure => ThreadState::Unknown,
            Pace::Stays if !is_last_state_quiet => ThreadState::Spinning,
            Pace::Ticks if !is_last_state_quiet => ThreadState::Polling,
            _ => quiet,
        };
        enter(step.from.max(reached), during);
        reached = step.until;
    }
    if is_last_state_quiet || case.steps[thread.index()].is_empty() {
        enter(reached, state);
    }
    ThreadReport { state, timeline }
}
