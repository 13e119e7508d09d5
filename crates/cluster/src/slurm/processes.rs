//! Tells which processes of a node belong to a job.

use std::time::Duration;

use super::SlurmId;
use super::tool::{ask, tool};
use crate::Variables;

/// The ids are plain job numbers, one for each component of the job, as [`super::SlurmJob::node_ids`] gives them.
pub struct SlurmProcesses<'a> {
    ids: &'a [SlurmId],
    /// Slurm's own list includes processes that dropped its variables, and tells components apart.
    tracked: Vec<u32>,
}

impl<'a> SlurmProcesses<'a> {
    pub fn list(ids: &'a [SlurmId], timeout: Duration) -> Self {
        let table = |id: &SlurmId| {
            ask(
                tool("scontrol").args(["listpids", &id.to_string()]),
                timeout,
            )
        };
        let tables: String = ids.iter().flat_map(table).collect();
        let pid = |line: &str| line.split_whitespace().next()?.parse().ok();
        let tracked = tables.lines().filter_map(pid).collect();
        Self { ids, tracked }
    }

    pub fn contains(&self, pid: u32, variables: &Variables) -> bool {
        let is_tracked = self.tracked.contains(&pid);
        let Some(node) = variables.get("SLURMD_NODENAME") else {
            return is_tracked;
        };
        // One host may run several of Slurm's nodes.
        let is_here = std::env::var("SLURMD_NODENAME").is_ok_and(|ours| ours == node);
        let is_named = |id: &SlurmId| {
            variables.get("SLURM_JOB_ID") == Some(&id.job)
                && (id.step.is_none() || variables.get("SLURM_STEP_ID") == id.step.as_deref())
        };
        is_here && (is_tracked || self.ids.iter().any(is_named))
    }
}
