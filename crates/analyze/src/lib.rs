//! Turns a recording into a [`Diagnosis`]. It does no I/O, and writes no sentences.
//!
//! The [`rules`] name what each stack waits in. A thread's history gives its `pace` and then its `summary`, and `roles`
//! says whether the job needs it, and `details` what lies behind its wait. The `graph` follows the waits to their ends, and `decision` turns what is there into
//! the verdict. `findings`, `groups` and `ranks` then say what to show, and change no verdict.

#![forbid(unsafe_code)]

mod activity;
mod analysis;
mod awaited;
mod crash;
mod decision;
mod details;
mod facts;
mod findings;
mod graph;
mod groups;
mod late_cycle;
mod pace;
mod post_mortem;
mod ranks;
mod roles;
pub mod rules;
mod script_folders;
mod sharing;
mod states;
mod summary;
mod tasks;
#[cfg(test)]
mod tests;
mod timeline;
mod turnover;
mod variables;
mod window;

use std::time::Duration;

use hangprobe_model::{
    Activity, Blame, Diagnosis, FindingKind, Recording, ThreadDiagnosis, Verdict,
};

use analysis::Analysis;
pub use awaited::{Awaited, awaited};
use facts::Facts;
pub use ranks::jobs;
pub use rules::{RuleError, Rules};
pub use window::DEFAULT_WINDOW;
use window::RECENT;

/// Judges the end of the recording: its last 10 s, or longer if the job has come out of longer pauses.
///
/// Of a watchdog's recording it judges the window that the watchdog chose, in which a wait for a straggler is a stall too.
pub fn analyze(recording: &Recording, rules: &Rules) -> Diagnosis {
    let view = recording.schedule.and_then(|schedule| schedule.watchdog);
    let stall = view.map(|view| view.window);
    let diagnosis = diagnose(recording, rules, stall);
    if stall.is_some() || matches!(diagnosis.verdict, Verdict::Deadlock | Verdict::Crashed) {
        return diagnosis;
    }
    // A proven cycle needs no time to pass, so the work before it does not count.
    let late = late_cycle::lasted(recording)
        .map(|time| judge(Facts::new(recording, rules, Some(time)), None));
    let is_proven = |late: &Diagnosis| {
        let first = late.findings.first();
        late.verdict == Verdict::Deadlock
            && first.is_some_and(|it| it.kind == FindingKind::LockCycle)
    };
    late.filter(is_proven).unwrap_or(diagnosis)
}

/// Whether the diagnosis rests on a wait that may yet end, or on progress that may be over.
pub fn needs_longer_look(diagnosis: &Diagnosis) -> bool {
    // A large message that is on its way can pass for a cycle of ranks for some seconds.
    let mut comparisons = diagnosis.comparisons.iter();
    let has_rank_cycle = diagnosis.verdict == Verdict::Deadlock
        && comparisons.any(|it| matches!(it.blame, Blame::Cycle | Blame::Mismatch));
    (has_rank_cycle || matches!(diagnosis.verdict, Verdict::Hung | Verdict::Stalled))
        && diagnosis.stuck_for < Some(DEFAULT_WINDOW)
        || diagnosis.verdict == Verdict::Progressing && since_progress(diagnosis) >= Some(RECENT)
}

/// A stuck loop that goes through a few states shows a new one at each sleep of its first round, and then no more.
fn since_progress(diagnosis: &Diagnosis) -> Option<Duration> {
    let threads = diagnosis.threads.iter();
    threads
        .filter(|thread| thread.role.background().is_none())
        .filter_map(|thread| thread.summary.as_ref())
        .filter(|summary| matches!(summary.activity, Activity::Works | Activity::Advances))
        .filter_map(|summary| summary.quiet_for.map(Duration::from))
        .min()
}

/// `stall` is the watchdog's limit.
fn diagnose(recording: &Recording, rules: &Rules, stall: Option<Duration>) -> Diagnosis {
    judge(Facts::new(recording, rules, stall), stall)
}

fn judge(facts: Facts, stall: Option<Duration>) -> Diagnosis {
    let (recording, analysis) = (facts.recording, Analysis::new(facts));
    let (comparisons, rank_tree) = ranks::compare(&analysis);
    let decision = decision::decide(&analysis, &comparisons, stall);

    let mut findings = findings::findings(&analysis, &comparisons, &decision);
    let post_mortem = post_mortem::examine(&analysis);
    if let Some(post_mortem) = &post_mortem {
        findings::of_logs::add(&analysis, post_mortem, &mut findings);
    }
    let by_log = post_mortem
        .as_ref()
        .and_then(|it| Some((post_mortem::verdict(it)?, it.suspects.clone())));
    let (verdict, suspect_ranks) = by_log.unwrap_or_else(|| {
        let suspects = comparisons.iter().flat_map(|it| it.suspect_ranks());
        (decision.verdict, suspects.collect())
    });
    let states = states::states(&analysis, &findings);
    let groups = groups::groups(&analysis, &states, &findings, !rank_tree.is_empty());
    let kinds = analysis.map_threads(|thread| findings::kind(&analysis, thread));
    let variables = variables::diagnose(&analysis, &comparisons);
    let script_folders = script_folders::find(&analysis, &groups);
    let Analysis { facts, graph } = analysis;
    let threads = (drain(facts.summaries)
        .zip(drain(facts.roles))
        .zip(drain(states))
        .zip(drain(graph.nodes))
        .zip(kinds))
    .map(
        |((((summary, role), (state, timeline)), node), kind)| ThreadDiagnosis {
            kind,
            state,
            timeline,
            role,
            summary,
            liveness: node.liveness,
            next: node.next,
            root: node.root,
            in_cycle: node.in_cycle,
            depends_on: node.depends_on,
        },
    );
    Diagnosis {
        verdict,
        observed: recording.observed(),
        stuck_for: decision.stuck_for,
        findings,
        suspect_ranks,
        partial: decision.partial,
        process_verdicts: decision.processes,
        threads: threads.collect(),
        groups,
        comparisons,
        rank_tree,
        variables,
        script_folders,
        post_mortem,
    }
}

/// Unlike `into_iter`, this frees the memory as it goes, so that a large job's tables are never there twice.
fn drain<T>(mut items: Vec<T>) -> impl Iterator<Item = T> {
    const SPARE_ITEMS: usize = 1 << 16;
    items.reverse();
    (0..items.len()).map(move |_| {
        if items.capacity() - items.len() > SPARE_ITEMS {
            items.shrink_to_fit();
        }
        items.pop().expect("there is one for each turn")
    })
}
