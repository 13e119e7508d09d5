//! Tells the ranks on a host from their launchers, wrappers and children.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hangprobe_model::{JobHandle, Rank};

use crate::variables::{Claim, Variables};

/// Programs that start ranks and stay their parent, by the kernel's name for them: 15 bytes at most.
const LAUNCHERS: &[&str] = &[
    "mpirun",
    "mpiexec",
    "orterun",
    "orted",
    "prterun",
    "prte",
    "prted",
    "hydra_pmi_proxy",
    "pmi_proxy",
    "mpispawn",
    "slurmstepd",
    "srun",
    "palsd",
    "flux-shell",
    "torchrun",
    "pt_elastic",
];

/// Programs that run beside or around the real one.
const WRAPPERS: &[&str] = &[
    "sh",
    "bash",
    "dash",
    "zsh",
    "ksh",
    "csh",
    "tcsh",
    "time",
    "timeout",
    "tee",
    "cat",
    "sed",
    "grep",
    "awk",
    "uv",
    "pixi",
    "conda",
    "nsys",
    "ncu",
    "perf",
    "strace",
    "gdb",
    "starter",
    "starter-suid",
    "hangprobe",
];

/// What is known of a live process.
#[derive(Clone, Debug, Default)]
pub struct LocalProcess {
    pub parent: u32,
    /// The kernel's name for it.
    pub name: String,
    /// The file name of its program, which for a script is the interpreter's.
    pub program: String,
    /// In ticks since boot.
    pub started: u64,
    /// It was forked and has not run a program of its own.
    pub is_copy: bool,
    /// It has loaded a library for talking to other ranks.
    pub communicates: bool,
    /// `None` where its environment could not be read.
    pub variables: Option<Variables>,
}

impl LocalProcess {
    pub fn is_launcher(&self) -> bool {
        // Debian adds the library's name, as in `mpirun.openmpi`.
        self.name
            .split('.')
            .next()
            .is_some_and(|name| LAUNCHERS.contains(&name))
    }

    fn is_wrapper(&self) -> bool {
        self.is_launcher()
            || WRAPPERS.contains(&self.program.as_str())
            || WRAPPERS.contains(&self.name.as_str())
    }
}

/// The processes that share one claim: the one that a launcher started, and its descendants.
struct Family {
    claim: Claim,
    /// Parents come before their children.
    members: Vec<u32>,
    /// It started ranks of its own, as the agents of `srun torchrun` do.
    launches: bool,
}

impl Family {
    /// Whether this family, whose parent is no known launcher, is a daemon that a rank once started.
    ///
    /// A daemon keeps the rank's claim, but is adopted by an ancestor of the launchers, such as that of `other`.
    fn is_daemon_beside(&self, other: &Family, processes: &BTreeMap<u32, LocalProcess>) -> bool {
        let [ours, theirs] = [self, other].map(|family| &processes[&family.members[0]]);
        let parent = |process: &LocalProcess| processes.get(&process.parent);
        let launcher = parent(theirs);
        // Two jobs that were numbered by hand may well make the same claims.
        let is_launched =
            other.claim.job.is_some() || launcher.is_some_and(LocalProcess::is_launcher);
        if ours.parent == theirs.parent || !is_launched {
            return false;
        }
        let above = std::iter::successors(launcher, |process| parent(process));
        let is_adopted = above
            .take(processes.len())
            .any(|process| process.parent == ours.parent);
        let is_from_other = self.claim == other.claim && ours.started >= theirs.started;
        // A rank that has outlived its launcher is adopted too, but has loaded a library such as MPI.
        let is_left_over = || {
            (self.claim.job.is_some() || self.claim.local_size.is_some())
                && !self.members.iter().any(|pid| processes[pid].communicates)
        };
        is_adopted && (is_from_other || is_left_over())
    }
}

/// The rank of each process that is one or belongs to one.
///
/// `processes` must hold the ancestors and descendants of the processes of interest, and their launchers' children.
pub fn assign_ranks(processes: &BTreeMap<u32, LocalProcess>) -> BTreeMap<u32, Rank> {
    let mut children = BTreeMap::<u32, Vec<u32>>::new();
    for (&pid, process) in processes {
        children.entry(process.parent).or_default().push(pid);
    }
    let families = families(processes, &children);
    let parent_of = |pid: &u32| processes.get(pid).map(|process| process.parent);
    let mut ranks = BTreeMap::new();

    for family in families.iter().filter(|family| !family.launches) {
        let Family { claim, members, .. } = family;
        let first = &processes[&members[0]];
        let parent = processes.get(&first.parent);
        let has_launcher = parent.is_some_and(LocalProcess::is_launcher);
        // Any child of the launcher may be a rank that hides its environment, so each counts as one.
        let survivors = children[&first.parent].len() as u32;
        let lost_neighbours = claim
            .local_size
            .filter(|_| has_launcher)
            .unwrap_or(0)
            .saturating_sub(survivors);
        // A data loader that outlives its rank is adopted by another program, and must not pass for the rank.
        let is_orphan =
            first.is_copy && parent.is_none_or(|parent| parent.program != first.program);
        let is_daemon = !has_launcher
            && families
                .iter()
                .any(|other| family.is_daemon_beside(other, processes));
        let leader = (members
            .iter()
            .enumerate()
            .filter(|_| !is_orphan && !is_daemon))
        .max_by_key(|&(order, pid)| {
            let process = &processes[pid];
            (
                !process.is_wrapper(),
                process.communicates,
                Reverse((process.started, order)),
            )
        })
        .map(|(_, &pid)| pid);
        let slurm_job = first
            .variables
            .as_ref()
            .and_then(|variables| variables.get("SLURM_JOB_ID")?.parse().ok());
        let is_all_here = has_launcher && claim.size.is_some() && claim.local_size == claim.size;
        let handle = slurm_job
            .map(JobHandle::Slurm)
            .or(is_all_here.then_some(JobHandle::Launcher(first.parent)));
        let wrappers: Vec<_> = std::iter::successors(leader, parent_of)
            .skip(1)
            .take(members.len())
            .collect();
        for &pid in members.iter().filter(|pid| !wrappers.contains(pid)) {
            let (number, size, job, handle) =
                (claim.number, claim.size, claim.job.clone(), handle.clone());
            ranks.insert(
                pid,
                Rank {
                    number,
                    size,
                    job,
                    helper: leader != Some(pid),
                    lost_neighbours,
                    handle,
                    is_own_choice: claim.is_own_choice,
                },
            );
        }
    }
    ranks
}

fn families(
    processes: &BTreeMap<u32, LocalProcess>,
    children: &BTreeMap<u32, Vec<u32>>,
) -> Vec<Family> {
    let nothing = Variables::default();
    let mut families: Vec<Family> = Vec::new();
    let roots = processes
        .iter()
        .filter(|(_, process)| !processes.contains_key(&process.parent));
    let mut pending: Vec<(u32, &Variables, Option<usize>)> =
        roots.map(|(&pid, _)| (pid, &nothing, None)).collect();

    while let Some((pid, inherited, outer)) = pending.pop() {
        let variables = processes[&pid].variables.as_ref().unwrap_or(inherited);
        // A script that exports RANK=$SLURM_PROCID only repeats what it is.
        let repeats = |claim: &Claim| {
            let outer = outer.map(|outer| &families[outer].claim);
            outer.is_some_and(|outer| {
                (claim.job.is_none() || claim.job == outer.job) && claim.is_same_rank(outer)
            })
        };
        let family = match variables
            .claim_over(inherited)
            .filter(|claim| !repeats(claim))
        {
            Some(claim) => {
                if let Some(outer) = outer.map(|outer| &mut families[outer]) {
                    // Where rank 0 starts its own peers, it stays a rank.
                    outer.launches |=
                        (claim.size, &claim.job) != (outer.claim.size, &outer.claim.job);
                }
                families.push(Family {
                    claim,
                    members: Vec::new(),
                    launches: false,
                });
                Some(families.len() - 1)
            }
            None => outer,
        };
        if let Some(family) = family {
            families[family].members.push(pid);
        }
        pending.extend(
            children
                .get(&pid)
                .into_iter()
                .flatten()
                .map(|&child| (child, variables, family)),
        );
    }
    families
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a pid, its parent, its name and the variables that it adds to its parent's. A `+` after the name
    /// marks a process that has loaded MPI or PyTorch, and a `*` one that was only forked.
    fn ranks(rows: &[(u32, u32, &str, &str)]) -> Vec<String> {
        let mut environments = BTreeMap::<u32, String>::new();
        let mut processes = BTreeMap::new();
        for &(pid, parent, name, added) in rows {
            let environment = format!(
                "{added} {}",
                environments.get(&parent).cloned().unwrap_or_default()
            );
            let process = LocalProcess {
                parent,
                name: name.trim_end_matches(['+', '*']).to_owned(),
                is_copy: name.contains('*'),
                communicates: name.contains('+'),
                variables: Some(Variables::from_entries(environment.split(' '))),
                ..LocalProcess::default()
            };
            environments.insert(pid, environment);
            processes.insert(pid, process);
        }
        let describe = |(pid, rank): (u32, Rank)| {
            let lost = if rank.lost_neighbours > 0 {
                format!(", {} lost", rank.lost_neighbours)
            } else {
                String::new()
            };
            format!(
                "{pid} {} {}{lost}",
                if rank.helper { "helps" } else { "is" },
                rank.number
            )
        };
        assign_ranks(&processes).into_iter().map(describe).collect()
    }

    #[test]
    fn wrappers_are_not_ranks_and_children_belong_to_theirs() {
        let found = ranks(&[
            (10, 1, "mpirun", ""),
            (11, 10, "bash", "PMI_RANK=0 PMI_SIZE=2"),
            (12, 11, "tee", ""),
            (13, 11, "python", ""),
            (14, 13, "python+", ""),
            (15, 14, "python+*", ""),
            (21, 10, "bash", "PMI_RANK=1 PMI_SIZE=2"),
            (22, 21, "static-solver", ""),
            (23, 22, "gzip", ""),
        ]);
        assert_eq!(
            found,
            [
                "12 helps 0",
                "14 is 0",
                "15 helps 0",
                "22 is 1",
                "23 helps 1"
            ]
        );
    }

    #[test]
    fn an_agent_is_no_rank_even_with_the_number_of_its_only_worker() {
        let found = ranks(&[
            (10, 1, "slurmstepd", ""),
            (
                11,
                10,
                "python+",
                "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=7",
            ),
            (
                12,
                11,
                "python+",
                "RANK=1 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none",
            ),
        ]);
        assert_eq!(found, ["12 is 1"]);
    }

    #[test]
    fn a_rank_that_renames_its_number_keeps_its_children() {
        let found = ranks(&[
            (
                11,
                1,
                "python+",
                "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=7",
            ),
            (12, 11, "python+", "RANK=1 WORLD_SIZE=2"),
        ]);
        assert_eq!(found, ["11 is 1", "12 helps 1"]);
    }

    #[test]
    fn a_rank_may_start_its_peers() {
        let found = ranks(&[
            (11, 1, "python+", "RANK=0 WORLD_SIZE=2"),
            (12, 11, "python+", "RANK=1"),
        ]);
        assert_eq!(found, ["11 is 0", "12 is 1"]);
    }

    #[test]
    fn a_daemon_belongs_to_its_rank_and_another_job_does_not() {
        let claim = "PMI_RANK=0 PMI_SIZE=2";
        let beside_rank = |launcher, adopter| {
            ranks(&[
                (9, 1, "hangprobe", ""),
                (10, 9, launcher, ""),
                (11, 10, "solver+", claim),
                (12, 9, launcher, ""),
                (13, adopter, "monitor+", claim),
            ])
        };
        assert_eq!(beside_rank("hydra_pmi_proxy", 9), ["11 is 0", "13 helps 0"]);
        assert_eq!(beside_rank("hydra_pmi_proxy", 1), ["11 is 0", "13 helps 0"]);
        assert_eq!(beside_rank("hydra_pmi_proxy", 12), ["11 is 0", "13 is 0"]);
        assert_eq!(beside_rank("bash", 9), ["11 is 0", "13 is 0"]);
    }

    #[test]
    fn a_daemon_of_an_earlier_step_is_no_rank() {
        let beside_step = |name, claim| {
            ranks(&[
                (9, 1, "hangprobe", ""),
                (10, 9, name, claim),
                (11, 9, "hydra_pmi_proxy", ""),
                (12, 11, "solver+", "PMI_RANK=0 PMI_SIZE=2"),
            ])
        };
        let (launched, by_hand) = (
            "PMI_RANK=3 PMI_SIZE=4 MPI_LOCALNRANKS=4",
            "RANK=3 WORLD_SIZE=4",
        );
        assert_eq!(beside_step("vmstat", launched), ["10 helps 3", "12 is 0"]);
        assert_eq!(beside_step("solver+", launched), ["10 is 3", "12 is 0"]);
        assert_eq!(beside_step("python", by_hand), ["10 is 3", "12 is 0"]);
    }

    #[test]
    fn a_lost_rank_is_counted_only_under_its_launcher() {
        let rank = |number| format!("PMI_RANK={number} PMI_SIZE=6 MPI_LOCALNRANKS=3");
        let (first, second, third) = (rank(0), rank(1), rank(2));
        let job = |launcher| {
            ranks(&[
                (10, 1, launcher, ""),
                (11, 10, "solver+", &first),
                (13, 10, "solver+", &third),
                (14, 1, "solver+*", &second),
            ])
        };
        assert_eq!(
            job("hydra_pmi_proxy"),
            ["11 is 0, 1 lost", "13 is 2, 1 lost", "14 helps 1"]
        );
        assert_eq!(job("containerd-shim"), ["11 is 0", "13 is 2", "14 helps 1"]);
    }
}
