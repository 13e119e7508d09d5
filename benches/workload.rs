//! The process that most rows look at, and the commands that look.

use std::process::Command;
use std::time::Duration;

use crate::support::{Build, Target, hangprobe, wait_all_asleep};

/// A C++ process whose threads are 25 frames deep, with inlined frames between. All sleep but `busy` of them.
pub fn pool(threads: usize, busy: usize) -> Target {
    let mut program = Build::new("benches/programs/pool.cc")
        .flags(["-O2", "-std=c++17"])
        .command();
    let target = Target::start(program.args([threads.to_string(), busy.to_string()]));
    if busy == 0 {
        wait_all_asleep(target.pid());
    }
    target
}

/// What the busy threads of a [`pool`] went through.
pub struct Progress {
    pub elapsed: Duration,
    pub rounds: u64,
    /// Summed over the threads.
    pub stopped: Duration,
}

impl Progress {
    pub fn during<T>(pool: &mut Target, action: impl FnOnce() -> T) -> (Self, T) {
        let mut totals = || -> Vec<u64> {
            pool.send_line("");
            pool.read_line()
                .split(' ')
                .map(|word| word.parse().unwrap())
                .collect()
        };
        let (before, result, after) = (totals(), action(), totals());
        let [elapsed, rounds, stopped] = [0, 1, 2].map(|index| after[index] - before[index]);
        (
            Self {
                elapsed: Duration::from_nanos(elapsed),
                rounds,
                stopped: Duration::from_nanos(stopped),
            },
            result,
        )
    }

    pub fn rounds_per_second(&self) -> f64 {
        self.rounds as f64 / self.elapsed.as_secs_f64()
    }
}

pub fn attach(pid: u32, flags: &[&str]) -> Command {
    let mut command = hangprobe();
    command.args(["attach", &pid.to_string()]).args(flags);
    command
}

pub fn eu_stack(pid: u32, flags: &[&str]) -> Command {
    let mut command = Command::new("eu-stack");
    command
        .args(["-p", &pid.to_string()])
        .args(flags)
        .env_remove("DEBUGINFOD_URLS");
    command
}

pub fn gdb(pid: u32) -> Command {
    gdb_with(pid, "thread apply all bt")
}

pub fn gdb_with(pid: u32, order: &str) -> Command {
    let mut command = Command::new("gdb");
    command
        .args(["-nx", "-batch", "-p", &pid.to_string(), "-ex", order])
        .env_remove("DEBUGINFOD_URLS");
    command
}
