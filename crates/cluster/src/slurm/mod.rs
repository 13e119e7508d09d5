//! Asks Slurm where a job runs, starts a step beside it, and ends it.
//!
//! A plain number is ambiguous to Slurm's commands. One task of an array has the array's own number, and the first
//! component of a heterogeneous job has that of the whole. So each command gets the form that it cannot mistake.

mod id;
mod processes;
mod tool;

use std::collections::BTreeSet;
use std::io;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use crate::hosts::{BadHosts, parse_hosts};
pub use id::SlurmId;
pub use processes::SlurmProcesses;
use tool::{ask, tool};

#[derive(Debug, thiserror::Error)]
pub enum SlurmError {
    #[error("expected a job id such as 4711, 4711_3 or 4711+1, or a step such as 4711.0")]
    BadId,
    #[error("could not run {0}: {1}")]
    Start(String, io::Error),
    #[error("{0} failed: {1}")]
    Failed(String, String),
    #[error("Slurm job {0} is not running")]
    NotRunning(SlurmId),
    #[error("Slurm job {0} is not running: it is {1}")]
    InState(SlurmId, String),
    #[error("{0} stands for several Slurm jobs: name one of {1}")]
    Several(SlurmId, String),
    #[error(
        "Slurm cannot cancel {0} without the rest of job {1}: watch all of it with --slurm {1}"
    )]
    Inseparable(SlurmId, String),
    #[error("could not read the job's nodes: {0}")]
    Nodes(#[from] BadHosts),
}

/// A job that was found running, or one step of it.
#[derive(Clone, Debug)]
pub struct SlurmJob {
    /// This stands for the same job whatever else starts or ends.
    id: SlurmId,
    /// One, unless the job is heterogeneous.
    components: Vec<Component>,
    is_whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlurmState {
    Running,
    Suspended,
    Ended,
}

/// A line of `squeue`.
#[derive(Clone, Debug)]
struct Component {
    /// Each task of an array and each component has a number of its own.
    number: String,
    /// Such as `4711`, `4711_3` or `4711+1`.
    name: String,
    state: String,
    nodes: Vec<Arc<str>>,
}

impl Component {
    /// The number of the whole heterogeneous job, and this component's place in it.
    fn het_group(&self) -> Option<(&str, &str)> {
        self.name.split_once('+')
    }

    /// squeue and scancel ignore the `+1` of `4711+1.0`.
    fn step_id(&self, step: &str) -> String {
        match self.het_group() {
            Some(_) => format!("{}.{step}", self.number),
            None => format!("{}.{step}", self.name),
        }
    }
}

impl SlurmJob {
    pub fn locate(asked: &SlurmId, timeout: Duration) -> Result<Self, SlurmError> {
        let listed = list_components(asked, timeout)?;
        let mut job = Self::choose(asked, &listed)?;
        if let Some(step) = &asked.step {
            for component in &mut job.components {
                let steps = format!("--steps={}", component.step_id(step));
                component.nodes = hosts(&squeue(["--format=%N", &steps], timeout)?)?;
            }
            job.components.retain(|it| !it.nodes.is_empty());
        }
        if job.components.is_empty() {
            return Err(SlurmError::NotRunning(asked.clone()));
        }
        Ok(job)
    }

    /// squeue lists every task and component that shares a number with what was asked for.
    fn choose(asked: &SlurmId, listed: &[Component]) -> Result<Self, SlurmError> {
        let those = |is_meant: &dyn Fn(&Component) -> bool| -> Vec<Component> {
            listed.iter().filter(|it| is_meant(it)).cloned().collect()
        };
        let is_running = |component: &Component| component.state == "RUNNING";
        let het_job = those(&|it| it.het_group().is_some_and(|(job, _)| job == asked.job));
        let is_het_job = !het_job.is_empty();
        // The tasks of an array that have yet to start go by its number too.
        let exact = those(&|it| it.name == asked.job || (it.number == asked.job && is_running(it)));
        let mut components = if is_het_job {
            het_job
        } else if !exact.is_empty() || asked.job.contains('+') {
            exact
        } else if listed.len() > 1 {
            let names: Vec<_> = listed.iter().take(8).map(|it| &*it.name).collect();
            return Err(SlurmError::Several(asked.clone(), names.join(", ")));
        } else {
            listed.to_vec()
        };
        let Some(first) = components.first().cloned() else {
            return Err(SlurmError::NotRunning(asked.clone()));
        };
        components.retain(is_running);
        if components.is_empty() {
            return Err(SlurmError::InState(
                asked.clone(),
                first.state.to_lowercase(),
            ));
        }
        let is_whole = is_het_job || first.het_group().is_none();
        let id = SlurmId {
            job: if is_het_job {
                asked.job.clone()
            } else {
                first.name
            },
            step: asked.step.clone(),
        };
        Ok(Self {
            id,
            components,
            is_whole,
        })
    }

    pub fn id(&self) -> &SlurmId {
        &self.id
    }

    pub fn nodes(&self) -> Vec<Arc<str>> {
        self.nodes_by_component().concat()
    }

    /// A node that two components share goes with the first.
    pub(crate) fn nodes_by_component(&self) -> Vec<Vec<Arc<str>>> {
        let mut seen = BTreeSet::new();
        let mut new_nodes = |component: &Component| {
            let nodes = component.nodes.iter().cloned();
            nodes.filter(|node| seen.insert(node.clone())).collect()
        };
        self.components.iter().map(&mut new_nodes).collect()
    }

    /// False for one component of a heterogeneous job, whose ranks may have peers in the others.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// The ids by which the job is known on its nodes.
    pub fn node_ids(&self) -> Vec<SlurmId> {
        let id = |component: &Component| SlurmId {
            job: component.number.clone(),
            step: self.id.step.clone(),
        };
        self.components.iter().map(id).collect()
    }

    /// Only Slurm's word counts: a controller that does not answer says nothing of the job.
    pub fn state(&self, timeout: Duration) -> SlurmState {
        match Self::locate(&self.id, timeout) {
            Err(SlurmError::InState(_, state)) => match &*state {
                "suspended" | "stopped" | "resizing" => SlurmState::Suspended,
                _ => SlurmState::Ended,
            },
            Err(SlurmError::NotRunning(_)) => SlurmState::Ended,
            _ => SlurmState::Running,
        }
    }

    /// Fails if [`Self::cancel`] would end more than this.
    pub fn require_separable(&self, timeout: Duration) -> Result<(), SlurmError> {
        let Some((whole, group)) = self.components[0].het_group() else {
            return Ok(());
        };
        if self.is_whole || self.id.step.is_some() {
            return Ok(());
        }
        let settings = ask(tool("scontrol").args(["show", "config"]), timeout)?.to_lowercase();
        let cancels_all = ["whole_hetjob", "whole_pack"].map(|option| settings.contains(option));
        if group == "0" || cancels_all.contains(&true) {
            return Err(SlurmError::Inseparable(self.id.clone(), whole.to_owned()));
        }
        Ok(())
    }

    pub fn cancel(&self, timeout: Duration) -> Result<(), SlurmError> {
        let ids = match &self.id.step {
            Some(step) => self.components.iter().map(|it| it.step_id(step)).collect(),
            None => vec![self.id.job.clone()],
        };
        ask(tool("scancel").args(ids), timeout).map(drop)
    }

    /// Starts one task on each of `nodes`, on the resources that the job already uses. They are of one component.
    pub(crate) fn srun(&self, nodes: &[Arc<str>]) -> Command {
        let component = (self.components.iter())
            .find(|component| component.nodes.contains(&nodes[0]))
            .unwrap_or(&self.components[0]);
        let mut srun = tool("srun");
        match component.het_group() {
            Some((job, group)) => {
                srun.args([format!("--jobid={job}"), format!("--het-group={group}")])
            }
            None => srun.arg(format!("--jobid={}", component.number)),
        };
        srun.args([
            format!("--nodelist={}", nodes.join(",")),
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
}

fn list_components(id: &SlurmId, timeout: Duration) -> Result<Vec<Component>, SlurmError> {
    let job = id.job.split_once('+').map_or(&*id.job, |(job, _)| job);
    let table = squeue(["--format=%A|%i|%T|%N", &format!("--jobs={job}")], timeout)?;
    let mut components = Vec::new();
    for line in table.lines() {
        if let [number, name, state, nodes] = line.trim().split('|').collect::<Vec<_>>()[..] {
            components.push(Component {
                number: number.to_owned(),
                name: name.to_owned(),
                state: state.to_owned(),
                nodes: hosts(nodes)?,
            });
        }
    }
    Ok(components)
}

fn hosts(list: &str) -> Result<Vec<Arc<str>>, BadHosts> {
    match list.trim() {
        "" => Ok(Vec::new()),
        list => parse_hosts(list),
    }
}

fn squeue(arguments: [&str; 2], timeout: Duration) -> Result<String, SlurmError> {
    match ask(tool("squeue").arg("--noheader").args(arguments), timeout) {
        Err(SlurmError::Failed(_, words)) if words.contains("Invalid job id") => Ok(String::new()),
        answer => answer,
    }
}
