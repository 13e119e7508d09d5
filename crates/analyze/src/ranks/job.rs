//! Which ranks each job has in the recording, and what became of the rest.

use std::collections::BTreeMap;
use std::sync::Arc;

use hangprobe_model::{Job, ProcessId, Rank, RankSet, Recording};
use rustc_hash::{FxHashMap, FxHashSet};

type Member<'a> = (&'a Rank, ProcessId);

/// Those that still have a live rank.
pub fn all(recording: &Recording) -> Vec<Job> {
    let mut by_name = BTreeMap::<_, Vec<Member>>::new();
    for (index, process) in recording.processes.iter().enumerate() {
        if let Some(rank) = process.info.rank.as_ref().filter(|rank| !rank.helper) {
            by_name
                .entry((&rank.job, rank.size))
                .or_default()
                .push((rank, ProcessId::from_index(index)));
        }
    }
    let is_live = |(_, process): &&Member| !recording[*process].exited;
    let mut jobs: Vec<_> = by_name
        .into_values()
        .filter(|members| members.iter().any(|it| is_live(&it)))
        .collect();

    // One job can have several names, as when mpiexec starts some ranks itself and the rest through srun.
    let mut numbers = FxHashSet::default();
    let sizes: FxHashSet<_> = jobs
        .iter()
        .filter_map(|members| members[0].0.size)
        .collect();
    if jobs.len() > 1
        && sizes.len() <= 1
        && jobs
            .iter()
            .filter(|members| members[0].0.job.is_some())
            .count()
            <= 1
        && jobs
            .iter()
            .flatten()
            .filter(is_live)
            .all(|(rank, _)| numbers.insert(rank.number))
    {
        jobs = vec![jobs.concat()];
    }
    jobs.into_iter()
        .map(|members| job(recording, &members))
        .collect()
}

fn job(recording: &Recording, members: &[Member]) -> Job {
    let mut job = Job {
        name: members.iter().find_map(|(rank, _)| rank.job.clone()),
        handle: members.iter().find_map(|(rank, _)| rank.handle.clone()),
        size: members
            .iter()
            .find_map(|(rank, _)| rank.size)
            .filter(|&size| size <= RankSet::MAX_SIZE),
        ..Job::default()
    };
    (job.exited, job.ranks) = (members
        .iter()
        .map(|&(rank, process)| (rank.number, process)))
    .partition(|&(_, process)| recording[process].exited);
    job.ranks.sort_unstable();
    job.has_repeats = job.ranks.windows(2).any(|pair| pair[0].0 == pair[1].0);
    // A launcher may start a failed rank again.
    let mut seen: FxHashSet<_> = job.ranks.iter().map(|&(number, _)| number).collect();
    job.exited.retain(|&(number, _)| seen.insert(number));

    let highest = seen
        .iter()
        .copied()
        .max()
        .filter(|&highest| highest < RankSet::MAX_SIZE);
    let missing: RankSet = (0..job.size.or(highest).unwrap_or(0))
        .filter(|number| !seen.contains(number))
        .collect();
    let lost = lost_by_host(&job, recording);
    let lost_count: usize = lost.values().map(|&count| count as usize).sum();
    if recording.whole_job && recording.unreached.is_empty() || lost_count >= missing.len() {
        job.gone = missing;
    } else {
        (job.unsampled, job.lost) = (missing, lost);
    }
    job.is_whole =
        job.unsampled.is_empty() && !job.has_repeats && (job.size.is_some() || recording.whole_job);
    job
}

fn lost_by_host(job: &Job, recording: &Recording) -> BTreeMap<Option<Arc<str>>, u32> {
    let mut lost = FxHashMap::<_, u32>::default();
    for &(_, process) in &job.ranks {
        let info = &recording[process].info;
        let count = lost.entry(&info.host).or_insert(u32::MAX);
        // Ranks that were looked at while the job started miss neighbours that have come since.
        *count = (*count).min(info.rank.as_ref().map_or(0, |rank| rank.lost_neighbours));
    }
    for &(_, process) in &job.exited {
        lost.entry(&recording[process].info.host)
            .and_modify(|count| *count = count.saturating_sub(1));
    }
    lost.into_iter()
        .filter(|&(_, count)| count > 0)
        .map(|(host, count)| (host.clone(), count))
        .collect()
}
