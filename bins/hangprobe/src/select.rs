//! Which processes to sample, and which rank each is.

mod environment;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::{Result, bail};
use clap::Args;
use hangprobe_attach::{Refusal, identify};
use hangprobe_cluster::{LocalProcess, OWN_LAUNCHER, Variables, assign_ranks};
use hangprobe_formats::plain;
use hangprobe_model::{ProcessInfo, Rank};
use regex::Regex;

pub use environment::in_core as environment_in_core;
use table::{Table, in_parallel};
pub use table::{has_exited, read_entry};

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Processes")]
pub struct Selection {
    /// The processes to sample; a thread id stands for its process
    #[arg(value_name = "PID", required_unless_present = "name")]
    pub pids: Vec<u32>,
    /// Also sample all their descendants: give the launcher's pid to get every rank
    #[arg(long)]
    pub tree: bool,
    /// Sample the processes whose command line matches
    #[arg(long, value_name = "REGEX")]
    pub name: Option<Regex>,
}

impl Selection {
    /// The processes as they are now, each once. Only a pid that was asked for is refused for being gone.
    pub fn resolve(&self) -> Result<Vec<Result<ProcessInfo, Refusal>>> {
        let mut table = Table::default();
        let pids = self.pids_in(&mut table);
        if let Some(error) = table.failures.remove(&0) {
            bail!("cannot list the processes in /proc: {error}");
        }
        // Any of these may be one that was asked for.
        let unreadable = table.failures.iter().filter(|(pid, _)| !pids.contains(pid));
        let unreadable: Vec<_> = unreadable
            .map(|(&pid, error)| Refusal::Other {
                pid,
                reason: error.to_string(),
            })
            .collect();
        let has_no_match = pids.is_empty() && unreadable.is_empty();
        if let Some(name) = self.name.as_ref().filter(|_| has_no_match) {
            bail!(
                "no process has a command line that matches `{}`",
                plain(name.as_str())
            );
        }
        let mut ranks = ranks_of(&pids, &mut table);
        let mut ranked = |info: ProcessInfo| ProcessInfo {
            rank: info.pid.and_then(|pid| ranks.remove(&pid)),
            ..info
        };
        let mut found = in_parallel(&pids, identify);
        found.retain(|found| {
            found
                .as_ref()
                .err()
                .is_none_or(|refusal| self.cares_about(refusal))
        });
        Ok(found
            .into_iter()
            .map(|found| found.map(&mut ranked))
            .chain(unreadable.into_iter().map(Err))
            .collect())
    }

    pub fn cares_about(&self, refusal: &Refusal) -> bool {
        match refusal {
            Refusal::NoSuchProcess(pid) | Refusal::Zombie { pid, .. } => self.pids.contains(pid),
            _ => true,
        }
    }

    /// The pids that [`Self::resolve`] would describe. Without `--name` this reads no process's memory, and is quick.
    pub fn current_pids(&self) -> Vec<u32> {
        self.pids_in(&mut Table::default())
    }

    fn pids_in(&self, table: &mut Table) -> Vec<u32> {
        let mut pids: Vec<_> = self.pids.iter().map(|&id| table::process_of(id)).collect();
        if let Some(name) = &self.name {
            pids.extend(matching(name, table));
        }
        if self.tree {
            pids.extend(table.descendants_but_ours(&pids));
        }
        let mut seen = BTreeSet::new();
        pids.retain(|&pid| seen.insert(pid));
        pids
    }
}

/// Of processes, not threads. hangprobe's own are left out.
pub fn descendants(pids: &[u32]) -> Vec<u32> {
    Table::default().descendants_but_ours(pids)
}

pub fn is_hangprobe(pid: u32) -> bool {
    Table::default().is_hangprobe(pid)
}

fn matching(name: &Regex, table: &mut Table) -> Vec<u32> {
    // Whatever starts hangprobe has the pattern in its own command line, and is never what is meant.
    static OUR_COMMAND: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"hangprobe\S* (attach|job|watch) .*--name").unwrap());
    let ours = table.ancestors(&[std::process::id()]);
    let mut pids = table.all();
    pids.retain(|&pid| !ours.contains(&pid) && !table.is_hangprobe(pid));
    let commands = in_parallel(&pids, table::command_line);
    let mut matches: Vec<_> = (pids.into_iter().zip(commands))
        .filter(|(_, command)| {
            !command
                .as_ref()
                .is_some_and(|command| OUR_COMMAND.is_match(command))
        })
        .filter(|(pid, command)| {
            command
                .as_ref()
                .is_some_and(|command| name.is_match(command))
                || table
                    .get(*pid)
                    .is_some_and(|entry| name.is_match(&entry.name))
        })
        .map(|(pid, _)| pid)
        .collect();
    // On a shared node, other users run programs of the same name.
    if matches.iter().any(|&pid| table::may_read(pid)) {
        matches.retain(|&pid| table::may_read(pid));
    }
    matches
}

/// The processes that `belongs` picks by their pid and variables, but for hangprobe's and Slurm's own.
pub fn with_variables(belongs: impl Fn(u32, &Variables) -> bool) -> Vec<u32> {
    let mut table = Table::default();
    let mut pids = table.all();
    pids.retain(|&pid| !table.is_hangprobe(pid) && table::may_read(pid));
    let mut processes = BTreeMap::new();
    describe(pids, &mut table, &mut processes);
    let is_picked = |(pid, process): (u32, LocalProcess)| {
        let variables = process.variables.unwrap_or_default();
        (process.name != "slurmstepd"
            && variables.get(OWN_LAUNCHER).is_none()
            && belongs(pid, &variables))
        .then_some(pid)
    };
    processes.into_iter().filter_map(is_picked).collect()
}

pub fn variables_of(pid: u32) -> Option<Variables> {
    environment::read(pid).variables
}

/// A process's rank depends on its relatives, whether or not they are sampled.
fn ranks_of(pids: &[u32], table: &mut Table) -> BTreeMap<u32, Rank> {
    let mut processes = BTreeMap::new();
    describe(pids.to_vec(), table, &mut processes);
    let claimants = |processes: &BTreeMap<u32, LocalProcess>| -> Vec<u32> {
        let has_rank =
            |process: &LocalProcess| process.variables.as_ref().is_some_and(Variables::has_rank);
        processes
            .iter()
            .filter(|(_, process)| has_rank(process))
            .map(|(&pid, _)| pid)
            .collect()
    };
    describe(table.ancestors(pids), table, &mut processes);
    describe(
        table.descendants(&claimants(&processes)),
        table,
        &mut processes,
    );
    let launchers: BTreeSet<_> = (claimants(&processes)
        .iter()
        .map(|pid| processes[pid].parent))
    .filter(|parent| processes.get(parent).is_some_and(LocalProcess::is_launcher))
    .collect();
    describe(
        launchers
            .into_iter()
            .flat_map(|launcher| table.children(launcher))
            .collect(),
        table,
        &mut processes,
    );
    let mut ranks = assign_ranks(&processes);
    // A rank that could not be read is not known to be lost.
    if !table.failures.is_empty() {
        ranks.values_mut().for_each(|rank| rank.lost_neighbours = 0);
    }
    ranks
}

fn describe(mut pids: Vec<u32>, table: &mut Table, processes: &mut BTreeMap<u32, LocalProcess>) {
    pids.retain(|&pid| !processes.contains_key(&pid) && table.get(pid).is_some());
    for (&pid, environment) in pids.iter().zip(in_parallel(&pids, environment::read)) {
        let Some(entry) = table.get(pid) else {
            continue;
        };
        let process = LocalProcess {
            parent: entry.parent,
            name: entry.name.clone(),
            program: environment.program,
            started: entry.started,
            is_copy: entry.is_copy,
            communicates: environment.communicates,
            variables: environment.variables,
        };
        processes.insert(pid, process);
    }
}
