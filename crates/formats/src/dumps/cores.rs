//! Joins what a log says of a process to that process's core file.

use hangprobe_model::{Failure, FailureKind, ProcessId, Recording};
use rustc_hash::FxHashMap;

use super::logs;
use super::processes::Process;

/// Takes out the processes of which the log has no stack that the core lacks.
pub fn join(processes: &mut Vec<Process>, cores: &mut Recording) {
    let (mut by_rank, mut by_pid) = (FxHashMap::default(), FxHashMap::default());
    for (index, info) in cores.processes.iter().map(|it| &it.info).enumerate() {
        let add = |known: &mut FxHashMap<u32, Option<ProcessId>>, key| {
            let only = Some(ProcessId::from_index(index));
            known.entry(key).and_modify(|it| *it = None).or_insert(only);
        };
        let rank = info.rank.as_ref().filter(|rank| !rank.helper);
        rank.into_iter().for_each(|it| add(&mut by_rank, it.number));
        info.pid.into_iter().for_each(|pid| add(&mut by_pid, pid));
    }
    processes.retain_mut(|process| {
        let core = match process.rank_number() {
            Some(rank) => by_rank.get(&rank),
            None => process.pid.and_then(|pid| by_pid.get(&pid)),
        };
        let is_same = |&core: &ProcessId| {
            process
                .pid
                .is_none_or(|it| cores[core].info.pid == Some(it))
        };
        match core.copied().flatten().filter(is_same) {
            Some(core) if process.samples.is_empty() => !absorb(process, cores, core),
            _ => true,
        }
    });
}

/// False if some stack is left, such as an exception's. It then stands beside the rank.
fn absorb(process: &mut Process, cores: &mut Recording, core: ProcessId) -> bool {
    let crashed = (cores[core].threads.iter()).position(|&it| {
        cores[it]
            .latest()
            .is_some_and(|seen| seen.fatal_signal.is_some())
    });
    let mut traces = process.reports.iter().flat_map(|report| &report.traces);
    if !traces.all(|trace| crashed.is_some() && trace.header.fatal_signal.is_some()) {
        process.rank.iter_mut().for_each(|rank| rank.helper = true);
        return false;
    }
    let at_crash = |failure: &Failure| Failure {
        thread: crashed.filter(|_| matches!(failure.kind, FailureKind::Signal(_))),
        ..failure.clone()
    };
    let log = &mut cores.processes[core.index()].log;
    log.failures.extend(process.failures().map(at_crash));
    log.counts.extend(logs::take_counts(process));
    true
}
