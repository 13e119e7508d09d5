//! Compares the ranks of a job, to find the ones that the others wait for.
//!
//! [`job`] sorts the processes into jobs. [`waits`] follows the calls' peers, [`nccl`] compares NCCL's counts, and
//! [`position`] says where each rank is. From these [`blame`] picks the suspects, and [`tree`] merges the stacks.

mod blame;
mod job;
mod nccl;
mod places;
mod position;
mod rendezvous;
mod site;
#[cfg(test)]
mod tests;
mod tree;
mod waits;

use std::cmp::Reverse;

use hangprobe_model::{Job, ProcessId, RankComparison, RankNode, Recording};

use crate::analysis::Analysis;
pub(crate) use job::all as all_jobs;
use position::Locator;
pub(crate) use waits::{RankWaits, lasting_call};

/// The live ranks of each job. Where jobs cannot be told apart, each of their ranks is given alone.
pub fn jobs(recording: &Recording) -> Vec<Vec<ProcessId>> {
    let parts = |job: Job| -> Vec<Vec<_>> {
        let size = if job.has_repeats { 1 } else { job.ranks.len() };
        job.ranks
            .chunks(size)
            .map(|part| part.iter().map(|&(_, process)| process).collect())
            .collect()
    };
    all_jobs(recording).into_iter().flat_map(parts).collect()
}

/// One comparison for each job, the most telling first, and the merged stacks of that one.
pub(crate) fn compare(analysis: &Analysis) -> (Vec<RankComparison>, Vec<RankNode>) {
    let mut locator = Locator::new(analysis);
    let compare = |(job, waits)| {
        let groups = places::group(job, &mut locator);
        let tree = tree::merge(&mut locator, job, &groups);
        let nccl = nccl::compare(analysis, job);
        let comparison = RankComparison {
            not_joined: rendezvous::not_joined(analysis.recording, job),
            ..blame::blame(job, groups, &locator.sites, waits, nccl)
        };
        (comparison, tree)
    };
    let jobs = analysis.jobs.iter().zip(&analysis.rank_waits.jobs);
    let mut compared: Vec<_> = jobs.map(compare).collect();
    compared.sort_by_key(|(it, _)| {
        (
            it.suspect_ranks().next().is_none(),
            Reverse(it.job.ranks.len()),
        )
    });
    let (comparisons, trees): (Vec<_>, Vec<_>) = compared.into_iter().unzip();
    (comparisons, trees.into_iter().next().unwrap_or_default())
}
