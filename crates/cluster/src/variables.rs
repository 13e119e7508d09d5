//! What launchers tell a process about its place in the job.

use std::collections::BTreeMap;
use std::sync::Arc;

/// Set for the launchers that hangprobe starts, so that nodes do not take them for part of the job.
pub const OWN_LAUNCHER: &str = "HANGPROBE_LAUNCHER";

/// What a program has told PyTorch or JAX is kept under these names, which no environment can have.
const FRAMEWORK_RANK: &str = "\0rank";
const FRAMEWORK_SIZE: &str = "\0size";

/// The variables of one kind of launcher.
struct Launcher {
    rank: &'static str,
    size: Option<&'static str>,
    /// How many ranks it started on this host.
    local_size: Option<&'static str>,
    /// Together these name the job.
    job: &'static [&'static str],
    /// Without this, `rank` was set by something else.
    requires: Option<&'static str>,
}

const fn launcher(
    rank: &'static str,
    size: Option<&'static str>,
    job: &'static [&'static str],
) -> Launcher {
    Launcher {
        rank,
        size,
        local_size: None,
        job,
        requires: None,
    }
}

/// Where one launcher sets several of these, the first has the say.
const LAUNCHERS: &[Launcher] = &[
    Launcher {
        local_size: Some("LOCAL_WORLD_SIZE"),
        requires: Some("TORCHELASTIC_RUN_ID"),
        ..launcher("RANK", Some("WORLD_SIZE"), &["TORCHELASTIC_RUN_ID"])
    },
    Launcher {
        local_size: Some("OMPI_COMM_WORLD_LOCAL_SIZE"),
        ..launcher(
            "OMPI_COMM_WORLD_RANK",
            Some("OMPI_COMM_WORLD_SIZE"),
            &["PMIX_NAMESPACE"],
        )
    },
    Launcher {
        local_size: Some("MV2_COMM_WORLD_LOCAL_SIZE"),
        ..launcher(
            "MV2_COMM_WORLD_RANK",
            Some("MV2_COMM_WORLD_SIZE"),
            &["MPIRUN_ID"],
        )
    },
    Launcher {
        local_size: Some("PALS_LOCAL_SIZE"),
        ..launcher("PALS_RANKID", None, &["PALS_APID"])
    },
    launcher("FLUX_TASK_RANK", Some("FLUX_JOB_SIZE"), &["FLUX_JOB_ID"]),
    // A batch script has SLURM_PROCID too, but is no task of a step.
    Launcher {
        requires: Some("SLURM_STEP_NUM_TASKS"),
        ..launcher(
            "SLURM_PROCID",
            Some("SLURM_STEP_NUM_TASKS"),
            &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        )
    },
    launcher("PMIX_RANK", None, &["PMIX_NAMESPACE"]),
    Launcher {
        local_size: Some("MPI_LOCALNRANKS"),
        ..launcher("PMI_RANK", Some("PMI_SIZE"), &[])
    },
    Launcher {
        local_size: Some("MPI_LOCALNRANKS"),
        ..launcher("PMI_ID", Some("PMI_SIZE"), &[])
    },
    // Late, since scripts export it by hand, and often with one value for all.
    launcher("RANK", Some("WORLD_SIZE"), &[]),
    launcher(FRAMEWORK_RANK, Some(FRAMEWORK_SIZE), &[]),
];

/// Lists the tasks of a Slurm step that are on this node.
const SLURM_LOCAL_TASKS: &str = "SLURM_GTIDS";

const OTHER_NAMES: [&str; 4] = [
    SLURM_LOCAL_TASKS,
    "SLURMD_NODENAME",
    OWN_LAUNCHER,
    crate::RAS_ADDRESS,
];

impl Launcher {
    fn names(&self) -> impl Iterator<Item = &'static str> {
        [Some(self.rank), self.size, self.local_size, self.requires]
            .into_iter()
            .flatten()
            .chain(self.job.iter().copied())
    }

    fn claim(&self, variables: &Variables) -> Option<Claim> {
        if self
            .requires
            .is_some_and(|name| variables.get(name).is_none())
        {
            return None;
        }
        let number = |name: Option<&str>| variables.get(name?)?.trim().parse::<u32>().ok();
        let slurm_tasks = variables
            .get(SLURM_LOCAL_TASKS)
            .filter(|_| self.rank == "SLURM_PROCID");
        let job: Vec<_> = self
            .job
            .iter()
            .filter_map(|name| variables.get(name))
            .collect();
        let claim = Claim {
            number: number(Some(self.rank))?,
            size: number(self.size),
            local_size: number(self.local_size)
                .or(slurm_tasks.map(|tasks| tasks.split(',').count() as u32)),
            job: (!job.is_empty()).then(|| job.join(".").into()),
            is_own_choice: self.rank == FRAMEWORK_RANK,
        };
        claim
            .size
            .is_none_or(|size| claim.number < size)
            .then_some(claim)
    }
}

/// The launchers' variables in a process's environment. Nothing else of the environment is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Variables(BTreeMap<&'static str, String>);

/// What an environment says that its process is. Children inherit it, so it need not be true.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub number: u32,
    pub size: Option<u32>,
    pub local_size: Option<u32>,
    pub job: Option<Arc<str>>,
    pub is_own_choice: bool,
}

impl Claim {
    pub fn is_same_rank(&self, other: &Claim) -> bool {
        self.number == other.number
            && self
                .size
                .zip(other.size)
                .is_none_or(|(ours, theirs)| ours == theirs)
    }
}

impl Variables {
    /// Takes entries of the form `NAME=value`.
    pub fn from_entries(entries: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let names: Vec<_> = LAUNCHERS
            .iter()
            .flat_map(Launcher::names)
            .chain(OTHER_NAMES)
            .collect();
        let mut variables = BTreeMap::new();
        for entry in entries {
            let value_of = |name: &str| {
                entry
                    .as_ref()
                    .strip_prefix(name.as_bytes())?
                    .strip_prefix(b"=")
            };
            if let Some((name, value)) =
                names.iter().find_map(|&name| Some((name, value_of(name)?)))
            {
                variables
                    .entry(name)
                    .or_insert_with(|| String::from_utf8_lossy(value).into_owned());
            }
        }
        Self(variables)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn set_framework_rank(&mut self, rank: u32, size: u32) {
        self.0.insert(FRAMEWORK_RANK, rank.to_string());
        self.0.insert(FRAMEWORK_SIZE, size.to_string());
    }

    /// Whether torchrun has numbered it, and so knows better than any framework.
    pub fn is_from_torchrun(&self) -> bool {
        LAUNCHERS[0].claim(self).is_some()
    }

    pub fn has_rank(&self) -> bool {
        self.claim_over(&Self::default()).is_some()
    }

    /// The claim among these variables that was not merely inherited: the innermost launcher's.
    pub(crate) fn claim_over(&self, inherited: &Variables) -> Option<Claim> {
        let mut new = (LAUNCHERS.iter()).filter_map(|launcher| {
            launcher
                .claim(self)
                .filter(|claim| launcher.claim(inherited).as_ref() != Some(claim))
        });
        let mut claim = new.next()?;
        for other in new {
            if other.is_same_rank(&claim) {
                claim.size = claim.size.or(other.size);
                claim.local_size = claim.local_size.or(other.local_size);
                claim.job = claim.job.or(other.job);
            }
        }
        // The only task of a job has no peers. Often it is an interactive shell, and all that it runs would be rank 0.
        (claim.size != Some(1)).then_some(claim)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(own: &str, inherited: &str) -> Option<(u32, Option<u32>, String)> {
        let parse = |text: &str| Variables::from_entries(text.split(' '));
        let claim = parse(&format!("{own} {inherited}")).claim_over(&parse(inherited))?;
        Some((
            claim.number,
            claim.size,
            claim.job.as_deref().unwrap_or_default().to_owned(),
        ))
    }

    const TASK: &str = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=7 SLURM_STEP_ID=0";

    #[test]
    fn each_launcher_gives_its_rank() {
        for (variables, size, job) in [
            ("RANK=3 WORLD_SIZE=8 TORCHELASTIC_RUN_ID=a", Some(8), "a"),
            ("RANK=3", None, ""),
            (
                "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=8 PMIX_RANK=3 PMIX_NAMESPACE=a",
                Some(8),
                "a",
            ),
            ("PMIX_RANK=3 PMIX_NAMESPACE=a", None, "a"),
            ("PMI_RANK=3 PMI_SIZE=8", Some(8), ""),
            ("PMI_ID=3", None, ""),
            (
                "MV2_COMM_WORLD_RANK=3 MV2_COMM_WORLD_SIZE=8 MPIRUN_ID=a",
                Some(8),
                "a",
            ),
            (
                "PALS_RANKID=3 PALS_APID=a PMI_RANK=3 PMI_SIZE=8",
                Some(8),
                "a",
            ),
            (
                "FLUX_TASK_RANK=3 FLUX_JOB_SIZE=8 FLUX_JOB_ID=a",
                Some(8),
                "a",
            ),
            (
                "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=8 SLURM_JOB_ID=7 SLURM_STEP_ID=0 RANK=0",
                Some(8),
                "7.0",
            ),
        ] {
            assert_eq!(
                claim(variables, ""),
                Some((3, size, job.to_owned())),
                "{variables}"
            );
        }
    }

    #[test]
    fn the_innermost_launcher_wins_in_either_order() {
        let torchrun = "RANK=9 WORLD_SIZE=16 TORCHELASTIC_RUN_ID=a";
        assert_eq!(claim(torchrun, TASK), Some((9, Some(16), "a".to_owned())));
        assert_eq!(
            claim("PMI_RANK=2 PMI_SIZE=4", torchrun),
            Some((2, Some(4), String::new()))
        );
        assert_eq!(claim("", TASK), None);
    }

    #[test]
    fn scripts_shells_and_nonsense_are_no_ranks() {
        for variables in [
            "SLURM_PROCID=0 SLURM_JOB_ID=7 SLURM_NTASKS=8",
            "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0",
            "RANK=captain",
            "RANK=-1",
            "RANK=8 WORLD_SIZE=8",
            "RANKS=3",
        ] {
            assert_eq!(claim(variables, ""), None, "{variables}");
        }
    }

    #[test]
    fn other_variables_are_not_kept() {
        assert_eq!(
            Variables::from_entries(["TOKEN=secret", "RANK_TOKEN=secret", "RANK"]),
            Variables::default()
        );
    }
}
