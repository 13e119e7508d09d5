//! Compares ranks by what NCCL says of them. Its collectives run on the GPU, so the stacks of all ranks may look the same.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use hangprobe_model::{
    Job, NcclCommunicator, NcclComparison, NcclFault, NcclLag, NcclMember, NcclState, NcclStatus,
    ProcessId, RankSet,
};
use rustc_hash::FxHashMap;

use crate::facts::Facts;

/// A process as NCCL names it: its node's address, and its pid.
type Place<'a> = (&'a Arc<str>, u32);

/// `None` without an answer that is this job's and still holds.
pub fn compare(facts: &Facts, job: &Job) -> Option<NcclComparison> {
    if job.has_repeats {
        return None;
    }
    let status = (job.ranks.iter()).find_map(|&(_, process)| current_status(facts, process))?;
    let numbers = numbers(facts, job, status);
    let number = |member: &NcclMember| numbers.get(&place(member)?).copied();

    let mut comparison = NcclComparison::default();
    let mut faults = BTreeMap::<_, Vec<u32>>::new();
    for communicator in &status.communicators {
        let members = || communicator.members.iter();
        let is_in_use = members().any(|member| member.state == NcclState::Running);
        for member in members() {
            let is_lost = member.state <= NcclState::Unresponsive;
            let has_dropped_out = is_in_use && member.state == NcclState::Aborted;
            if is_lost || has_dropped_out || member.error.is_some() {
                let ranks = faults.entry((member.state, member.error)).or_default();
                ranks.extend(number(member));
            }
        }
        compare_counts(communicator, &number, &mut comparison);
    }
    faults.retain(|_, ranks| !ranks.is_empty());
    comparison.faults = (faults.into_iter())
        .map(|((state, error), ranks)| NcclFault {
            state,
            error,
            ranks: ranks.into_iter().collect(),
        })
        .collect();
    comparison.lags.sort_by_key(|lag| lag.behind.0.len());
    (comparison.suspects, comparison.is_by_minority) = suspects(&comparison);
    let places = numbers
        .iter()
        .filter(|(_, number)| comparison.suspects.contains(**number));
    comparison.places =
        (places.map(|(&(host, pid), &number)| (number, host.clone(), pid))).collect();
    comparison.places.sort();
    Some(comparison)
}

/// Counts are stale once the rank has moved.
fn current_status<'a>(facts: &Facts<'a>, process: ProcessId) -> Option<&'a NcclStatus> {
    let record = &facts.recording[process];
    let gpu = record.gpu.as_deref()?;
    let age = record.last_time?.saturating_sub(gpu.time?);
    let quiet_for = facts.summary(facts.main_thread(process)?)?.quiet_for?;
    gpu.nccl.as_ref().filter(|_| age <= quiet_for.into())
}

fn place(member: &NcclMember) -> Option<Place<'_>> {
    member.host.as_ref().zip(member.pid)
}

/// The job's number for each process. NCCL knows nodes only by address, so sampled ranks are recognised by their pids.
fn numbers<'a>(facts: &Facts, job: &Job, status: &'a NcclStatus) -> FxHashMap<Place<'a>, u32> {
    let pid_of = |process: ProcessId| {
        let record = &facts.recording[process];
        (record.gpu.as_ref().and_then(|gpu| gpu.inner_pid)).or(record.info.pid)
    };
    // A communicator of the whole job that numbers the sampled ranks as the job does gives the other ranks' numbers too.
    let agrees = |member: &NcclMember| {
        let index = member.rank.and_then(|rank| job.index_of(rank));
        (index.zip(member.pid)).is_none_or(|(index, pid)| pid_of(job.ranks[index].1) == Some(pid))
    };
    let worlds = (status.communicators.iter())
        .filter(|it| Some(it.size) == job.size && it.members.iter().all(agrees))
        .flat_map(|world| &world.members)
        .filter(|member| member.rank < job.size);
    let mut numbers = unique(worlds.filter_map(|member| place(member).zip(member.rank)));

    let members = status.communicators.iter().flat_map(|it| &it.members);
    let sampled =
        (job.ranks.iter()).filter_map(|&(number, process)| Some((pid_of(process)?, number)));
    let sampled = unique(sampled);
    for (pid, place) in unique(members.filter_map(place).map(|place| (place.1, place))) {
        if let Some(&number) = sampled.get(&pid) {
            numbers.entry(place).or_insert(number);
        }
    }
    numbers
}

fn compare_counts(
    communicator: &NcclCommunicator,
    number: &impl Fn(&NcclMember) -> Option<u32>,
    comparison: &mut NcclComparison,
) {
    let counted = (communicator.members.iter()).filter(|it| it.state >= NcclState::Aborted);
    let mut highest = BTreeMap::<_, u64>::new();
    for (collective, &count) in counted.clone().flat_map(|member| &member.launched) {
        let highest = highest.entry(collective).or_default();
        *highest = count.max(*highest);
    }
    for (collective, highest) in highest {
        comparison.launched = comparison.launched.saturating_add(highest);
        let count = |member: &NcclMember| member.launched.get(collective).copied().unwrap_or(0);
        let lowest = counted.clone().map(count).min().unwrap_or(highest);
        let (behind, ahead): (Vec<_>, Vec<_>) = counted.clone().partition(|it| count(it) == lowest);
        let ranks = |members: &[&NcclMember]| -> RankSet {
            members.iter().filter_map(|member| number(member)).collect()
        };
        let next = ahead.iter().map(|member| count(member)).min();
        if let Some(next) = next.filter(|_| !ranks(&behind).is_empty()) {
            comparison.lags.push(NcclLag {
                communicator: communicator.hash.clone(),
                collective: collective.clone(),
                behind: (ranks(&behind), lowest),
                ahead: (ranks(&ahead), next),
            });
        }
    }
}

/// And whether they are only the minority.
fn suspects(comparison: &NcclComparison) -> (RankSet, bool) {
    // When one rank dies, its neighbours' communicators fail too.
    let lost = (comparison.faults.iter()).filter(|fault| fault.state <= NcclState::Unresponsive);
    let lost: RankSet = lost.flat_map(|fault| fault.ranks.iter()).collect();
    if !lost.is_empty() {
        return (lost, false);
    }
    let lags = || comparison.lags.iter();
    // A rank that is ahead somewhere waits there, and may be behind elsewhere only for that reason.
    let ahead: RankSet = lags().flat_map(|lag| lag.ahead.0.iter()).collect();
    let behind = lags().flat_map(|lag| lag.behind.0.iter());
    let only_behind: RankSet = behind.filter(|&rank| !ahead.contains(rank)).collect();
    if !only_behind.is_empty() {
        return (only_behind, false);
    }
    let most_outnumbered = lags()
        .filter(|lag| lag.behind.0.len() < lag.ahead.0.len())
        .min_by_key(|lag| (lag.behind.0.len(), Reverse(lag.ahead.0.len())));
    match most_outnumbered {
        Some(lag) => (lag.behind.0.clone(), true),
        None => (RankSet::default(), false),
    }
}

/// Keys that come with different values are left out.
fn unique<K: Eq + Hash, V: Copy + PartialEq>(
    pairs: impl Iterator<Item = (K, V)>,
) -> FxHashMap<K, V> {
    let mut found = FxHashMap::default();
    for (key, value) in pairs {
        let sole = found.entry(key).or_insert(Some(value));
        sole.take_if(|known| *known != value);
    }
    (found
        .into_iter()
        .filter_map(|(key, sole)| Some((key, sole?))))
    .collect()
}
