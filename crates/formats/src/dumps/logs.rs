//! Joins what a log says of one process in several places: in its own traces and messages, and in its launcher's.

use hangprobe_model::{Failure, FailureKind, FrameId, WorkCounts};
use rustc_hash::{FxHashMap, FxHashSet};

use super::processes::Process;
use super::snapshot::{Snapshot, Teller};

/// Containers give many processes one pid.
const MAX_NAMESAKES: usize = 64;

/// `srun`'s tasks are no ranks if each is an agent that starts some.
pub fn unnumber_agents(processes: &mut [Process]) {
    let snapshots = || processes.iter().flat_map(Process::snapshots);
    let outer = |snapshot: &Snapshot| match snapshot.facts.rank {
        Some(rank) if snapshot.teller == Teller::Itself => {
            snapshot.source.rank.filter(|&task| task != rank)
        }
        _ => snapshot
            .source
            .task
            .filter(|&task| Some(task) != snapshot.source.rank),
    };
    let agents: FxHashSet<_> = snapshots().filter_map(outer).collect();
    let has_agents = !agents.is_empty() || snapshots().any(|snapshot| snapshot.facts.has_agent);
    for process in processes {
        let Snapshot {
            source,
            facts,
            teller,
            ..
        } = process.first();
        let is_agent = match teller {
            Teller::Srun => has_agents,
            _ if facts.rank.is_some() || source.task.is_some() || source.is_global => false,
            _ => source
                .rank
                .is_some_and(|task| agents.contains(&task) || has_agents && !process.may_be_rank),
        };
        if is_agent {
            process.rank = None;
        }
    }
}

/// Takes out the processes that are known only by reports, wherever those are of another.
pub fn join(mut processes: Vec<Process>) -> Vec<Process> {
    drop_unprefixed_repeats(&mut processes);
    let processes = join_by(processes, Process::pid);
    let mut processes = join_by(processes, |it| it.rank_number().filter(|_| it.may_be_rank));
    join_only_match(&mut processes);
    // That an agent failed, or that a process of no known rank was told to end, follows from the rest.
    processes.retain(|process| {
        let is_news = |failure: &Failure| match failure.kind {
            FailureKind::Signal(15) => false,
            FailureKind::Status(_) => process.first().teller != Teller::Srun,
            _ => true,
        };
        !process.is_hearsay() || process.rank.is_some() || process.failures().any(is_news)
    });
    processes
}

/// PyTorch repeats a message without its `[rank3]:`, and the number inside it may be the rank in some smaller group.
fn drop_unprefixed_repeats(processes: &mut Vec<Process>) {
    let is_message = |it: &Snapshot| {
        it.teller == Teller::Itself && it.traces.is_empty() && it.message_line.is_some()
    };
    if processes
        .iter()
        .flat_map(Process::snapshots)
        .any(|it| is_message(it) && it.source.is_global)
    {
        for process in processes.iter_mut() {
            process
                .reports
                .retain(|it| !is_message(it) || it.source.is_global);
        }
        processes.retain(|process| process.snapshots().next().is_some());
    }
}

fn join_by(mut processes: Vec<Process>, key: impl Fn(&Process) -> Option<u32>) -> Vec<Process> {
    // Those that say most of who they are come first, so that the others find one to join.
    let mut order: Vec<_> = (0..processes.len()).collect();
    order.sort_by_key(|&index| {
        let process = &processes[index];
        (
            process.samples.is_empty(),
            process.rank.is_none(),
            process.is_hearsay(),
        )
    });
    let mut known = FxHashMap::<_, Vec<usize>>::default();
    for index in order {
        let Some(key) = key(&processes[index]) else {
            continue;
        };
        let namesakes = known.entry(key).or_default();
        let fits = |other: &&usize| may_be_same(&processes[index], &processes[**other]);
        let fitting = namesakes.iter().rev().take(MAX_NAMESAKES).filter(fits);
        match only(fitting).filter(|_| processes[index].samples.is_empty()) {
            Some(&other) => absorb(&mut processes, other, index),
            None => namesakes.push(index),
        }
    }
    processes.retain(|process| process.snapshots().next().is_some());
    processes
}

fn may_be_same(one: &Process, other: &Process) -> bool {
    fn agree<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
        one.zip(other).is_none_or(|(one, other)| one == other)
    }
    fn node(process: &Process) -> Option<&str> {
        process.host()?.split('.').next()
    }
    agree(one.pid(), other.pid())
        && agree(one.rank_number(), other.rank_number())
        && agree(node(one), node(other))
}

fn absorb(processes: &mut [Process], into: usize, from: usize) {
    let Ok([into, from]) = processes.get_disjoint_mut([into, from]) else {
        return;
    };
    into.rank = into.rank.take().or(from.rank.take());
    into.pid = into.pid.or(from.pid);
    into.host = into.host.take().or(from.host.take());
    into.reports.append(&mut from.reports);
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// A trace with no rank is of the rank that the launcher names, if there is one of each and they tell of the same end.
fn join_only_match(processes: &mut Vec<Process>) {
    let end = |process: &Process| {
        process.failures().find_map(|failure| match failure.kind {
            FailureKind::Signal(9 | 15) => None,
            FailureKind::Signal(number) => Some(Some(number)),
            FailureKind::Status(_)
            | FailureKind::Exception {
                is_uncaught: true, ..
            } => Some(None),
            _ => None,
        })
    };
    let mut by_end = FxHashMap::<_, [Vec<usize>; 2]>::default();
    for (index, process) in processes.iter().enumerate() {
        let is_half = process.may_be_rank && process.rank.is_some() == process.is_hearsay();
        if let Some(end) = end(process).filter(|_| is_half) {
            by_end.entry(end).or_default()[usize::from(process.is_hearsay())].push(index);
        }
    }
    for [traced, named] in by_end.into_values() {
        if let ([traced], [named]) = (&traced[..], &named[..])
            && may_be_same(&processes[*traced], &processes[*named])
        {
            absorb(processes, *traced, *named);
        }
    }
    processes.retain(|process| process.snapshots().next().is_some());
}

/// Makes each trace of the reports a thread of the last sample. Gives the failures that came with no trace.
pub fn fold_reports(process: &mut Process) -> Vec<Failure> {
    let mut reports = std::mem::take(&mut process.reports);
    let mut failures: Vec<_> = reports
        .iter_mut()
        .filter_map(|it| it.failure.take())
        .collect();
    let traces: Vec<_> = reports
        .iter_mut()
        .flat_map(|it| std::mem::take(&mut it.traces))
        .collect();
    if process.samples.is_empty() {
        process.samples.extend(reports.into_iter().next());
    }
    let Some(sample) = process.samples.last_mut() else {
        return failures;
    };
    let mut has_main = sample.traces.iter().any(|trace| trace.is_main);
    let mut signals = FxHashSet::default();
    let mut seen = FxHashSet::<(Option<u32>, Vec<FrameId>)>::default();
    for mut trace in traces {
        // The handlers of several libraries each print the one crash, and the kernel reports a task again and again.
        let is_again = trace
            .header
            .fatal_signal
            .is_some_and(|signal| !signals.insert(signal))
            || !seen.insert((trace.header.tid, trace.frames.clone()));
        if is_again {
            failures.extend(trace.failure.map(|failure| *failure));
        } else {
            trace.is_main &= !has_main;
            has_main |= trace.is_main;
            sample.traces.push(trace);
        }
    }
    failures
}

pub fn take_counts(process: &mut Process) -> Vec<WorkCounts> {
    Vec::from_iter(process.reports.iter_mut().filter_map(|it| it.counts.take()))
}
