//! Jobs of rank.c's processes, for the tests of everything but MPI.

use std::process::Command;

use crate::support::{Build, Scratch, Target, wait_all_asleep};

pub const RANK: &str = "tests/jobs/programs/rank.c";

pub struct StandIns {
    pub ranks: Vec<Target>,
    /// Its path is in each rank's command line, and in no other test's.
    pub files: Scratch,
}

impl StandIns {
    /// One rank for each role, in a job that has `size` of them.
    pub fn start(roles: &[&str], size: usize) -> Self {
        Self::start_named(roles, size, &[])
    }

    /// Each of `names` is the name of a job, which takes the next `size` roles.
    pub fn start_named(roles: &[&str], size: usize, names: &[&str]) -> Self {
        let files = Scratch::default();
        let start = |(number, &role): (usize, &&str)| {
            let mut command = stand_in(&files, number % size, size);
            if let Some(name) = names.get(number / size) {
                command
                    .env_remove("PMI_RANK")
                    .env_remove("PMI_SIZE")
                    .env("TORCHELASTIC_RUN_ID", name);
                command.envs([
                    ("RANK", (number % size).to_string()),
                    ("WORLD_SIZE", size.to_string()),
                ]);
            }
            let rank = Target::start(command.arg(role));
            if role != "busy" {
                wait_all_asleep(rank.pid());
            }
            rank
        };
        Self {
            ranks: roles.iter().enumerate().map(start).collect(),
            files,
        }
    }

    pub fn pattern(&self) -> String {
        format!("rank {}", self.files.path().display())
    }
}

pub fn stand_in(files: &Scratch, number: usize, size: usize) -> Command {
    let mut command = Build::new(RANK).command();
    command.arg(files.path()).envs([
        ("PMI_RANK", number.to_string()),
        ("PMI_SIZE", size.to_string()),
    ]);
    command
}
