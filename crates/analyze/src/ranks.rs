//! Compares the ranks of a job, to find the ones that the others wait for.
//!
//! [`job`] sorts the processes into jobs, [`position`] says where each rank is, [`blame`] picks the suspects, and
//! [`tree`] merges their stacks.

mod blame;
mod job;
mod position;
mod site;
#[cfg(test)]
mod tests;
mod tree;

use std::cmp::Reverse;

use hangprobe_model::{Job, ProcessId, RankComparison, RankNode, Recording};

use crate::analysis::Analysis;
pub(crate) use job::all as all_jobs;
use position::Locator;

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
    let compare = |job| {
        let groups = blame::group(job, &mut locator);
        let tree = tree::merge(&locator.sites, job, &groups);
        (blame::blame(job, groups, &locator.sites), tree)
    };
    let mut compared: Vec<_> = analysis.jobs.iter().map(compare).collect();
    compared.sort_by_key(|(it, _)| {
        (
            it.suspect_ranks().next().is_none(),
            Reverse(it.job.ranks.len()),
        )
    });
    let (comparisons, trees): (Vec<_>, Vec<_>) = compared.into_iter().unzip();
    (comparisons, trees.into_iter().next().unwrap_or_default())
}
