//! Asks Slurm where a job runs, starts a step beside it, and ends it.

use std::fmt;
use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use regex::Regex;

use crate::Variables;
use crate::child::Launched;
use crate::hosts::{BadHosts, parse_hosts};

/// These say how to reach the cluster. Slurm's other variables describe whatever job hangprobe itself runs in.
const KEPT_VARIABLES: [&str; 4] = [
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_CLUSTERS",
    "SLURM_JWT",
];

const MAX_ANSWER_BYTES: u64 = 4 << 20;

/// A job, or one step of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlurmJob {
    id: String,
    step: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum SlurmError {
    #[error("expected a job id such as 4711 or 4711_3, or a step such as 4711.0")]
    BadId,
    #[error("could not run {0}: {1}")]
    Start(String, io::Error),
    #[error("{0} failed: {1}")]
    Failed(String, String),
    #[error("Slurm job {0} is not running")]
    NotRunning(SlurmJob),
    #[error("Slurm job {0} is not running: it is {1}")]
    InState(SlurmJob, String),
    #[error("{0} stands for several Slurm jobs: name one of {1}")]
    Several(SlurmJob, String),
    #[error("could not read the job's nodes: {0}")]
    Nodes(#[from] BadHosts),
}

impl FromStr for SlurmJob {
    type Err = SlurmError;

    fn from_str(text: &str) -> Result<Self, SlurmError> {
        static ID: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^([0-9]+(?:[_+][0-9]+)?)(?:\.([0-9]+))?$").unwrap());
        let parts = ID.captures(text.trim()).ok_or(SlurmError::BadId)?;
        Ok(Self {
            id: parts[1].to_owned(),
            step: parts.get(2).map(|step| step.as_str().to_owned()),
        })
    }
}

impl fmt::Display for SlurmJob {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.id)?;
        self.step
            .iter()
            .try_for_each(|step| write!(formatter, ".{step}"))
    }
}

impl SlurmJob {
    /// The job under the id that its processes know, which differs for an array's task, and its nodes.
    pub fn locate(&self, timeout: Duration) -> Result<(Self, Vec<Arc<str>>), SlurmError> {
        let squeue = |arguments: [&str; 2]| match ask(
            tool("squeue").arg("--noheader").args(arguments),
            timeout,
        ) {
            Err(SlurmError::Failed(_, words)) if words.contains("Invalid job id") => {
                Ok(String::new())
            }
            answer => answer,
        };
        let jobs = squeue(["--format=%A %i %T %N", &format!("--jobs={}", self.id)])?;
        let jobs: Vec<Vec<&str>> = jobs
            .lines()
            .map(|line| line.split_whitespace().collect())
            .collect();
        let (id, nodes) = match jobs.as_slice() {
            [] => return Err(SlurmError::NotRunning(self.clone())),
            [job] => match job[..] {
                [id, _, "RUNNING", nodes] => (id, nodes),
                [_, _, state, ..] => {
                    return Err(SlurmError::InState(self.clone(), state.to_lowercase()));
                }
                _ => return Err(SlurmError::NotRunning(self.clone())),
            },
            _ => {
                let names: Vec<_> = jobs
                    .iter()
                    .filter_map(|job| job.get(1).copied())
                    .take(8)
                    .collect();
                return Err(SlurmError::Several(self.clone(), names.join(", ")));
            }
        };
        let job = Self {
            id: id.to_owned(),
            step: self.step.clone(),
        };
        if job.step.is_none() {
            return Ok((job, parse_hosts(nodes)?));
        }
        let nodes = squeue(["--format=%N", &format!("--steps={job}")])?;
        if nodes.trim().is_empty() {
            return Err(SlurmError::NotRunning(self.clone()));
        }
        Ok((job, parse_hosts(&nodes)?))
    }

    /// Only Slurm's word counts: a controller that does not answer says nothing of the job.
    pub fn has_ended(&self, timeout: Duration) -> bool {
        match self.locate(timeout) {
            Err(SlurmError::NotRunning(_)) => true,
            Err(SlurmError::InState(_, state)) => {
                !["suspended", "stopped", "resizing"].contains(&state.as_str())
            }
            _ => false,
        }
    }

    pub fn cancel(&self, timeout: Duration) -> Result<(), SlurmError> {
        ask(tool("scancel").arg(self.to_string()), timeout).map(drop)
    }

    /// Starts one task on each of `nodes`, on the resources that the job already uses.
    pub(crate) fn srun(&self, nodes: &[Arc<str>]) -> Command {
        let mut srun = tool("srun");
        srun.args([
            format!("--jobid={}", self.id),
            format!("--nodelist={}", nodes.join(",")),
        ]);
        srun.args([
            format!("--nodes={}", nodes.len()),
            format!("--ntasks={}", nodes.len()),
        ]);
        srun.args([
            "--overlap",
            "--ntasks-per-node=1",
            "--job-name=hangprobe",
            "--mpi=none",
            "--gres=none",
        ]);
        srun.args(["--chdir=/", "--quiet", "--input=all", "--export=ALL"]);
        // One node's failure must not end the others' tasks.
        srun.args(["--no-kill", "--kill-on-bad-exit=0", "--wait=0"]);
        srun
    }

    /// Whether a process is part of the job on this node. `None` if its variables do not say.
    pub fn started(&self, variables: &Variables) -> Option<bool> {
        let node = variables.get("SLURMD_NODENAME")?;
        Some(
            variables.get("SLURM_JOB_ID")? == self.id
                && self.step.as_deref().is_none_or(|step| variables.get("SLURM_STEP_ID") == Some(step))
                // One host may run several of Slurm's nodes.
                && std::env::var("SLURMD_NODENAME").is_ok_and(|ours| ours == node),
        )
    }

    /// The pids that Slurm counts to the job on this node, which include those that dropped its variables.
    pub fn tracked_pids(&self, timeout: Duration) -> Result<Vec<u32>, SlurmError> {
        let table = ask(
            tool("scontrol").args(["listpids", &self.to_string()]),
            timeout,
        )?;
        Ok(table
            .lines()
            .filter_map(|line| line.split_whitespace().next()?.parse().ok())
            .collect())
    }
}

fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    for (variable, _) in std::env::vars_os() {
        let text = variable.to_string_lossy();
        let is_slurms = ["SLURM_", "SRUN_", "SQUEUE_", "SCANCEL_"]
            .iter()
            .any(|prefix| text.starts_with(prefix));
        if is_slurms && !KEPT_VARIABLES.contains(&&*text) {
            command.env_remove(&variable);
        }
    }
    command
}

fn ask(command: &mut Command, timeout: Duration) -> Result<String, SlurmError> {
    let name = command.get_program().to_string_lossy().into_owned();
    let (mut tool, output) = Launched::spawn(command.stdin(Stdio::null()))
        .map_err(|error| SlurmError::Start(name.clone(), error))?;
    let mut answer = Vec::new();
    let read = output
        .set_read_timeout(Some(timeout))
        .and_then(|()| output.take(MAX_ANSWER_BYTES).read_to_end(&mut answer));
    match read
        .ok()
        .and_then(|_| tool.wait_until(Instant::now() + timeout))
    {
        Some(status) if status.success() => Ok(String::from_utf8_lossy(&answer).into_owned()),
        Some(status) => Err(SlurmError::Failed(
            name,
            tool.last_words().unwrap_or_else(|| status.to_string()),
        )),
        None => Err(SlurmError::Failed(
            name,
            format!("no answer in {timeout:?}"),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_job_and_step_ids_parse() {
        for id in ["4711", "4711.0", "4711_3", "4711_3.2", "4711+1"] {
            assert_eq!(id.parse::<SlurmJob>().unwrap().to_string(), id);
        }
        for id in ["", "--help", "4711,4712", "4711.", "4711;id"] {
            assert!(id.parse::<SlurmJob>().is_err(), "{id}");
        }
    }
}
