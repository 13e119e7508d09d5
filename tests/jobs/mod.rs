//! Whole jobs: finding the ranks, naming the guilty one, and reaching other nodes.

mod cluster;
mod gpus;
mod launchers;
mod mpi;
mod selection;
mod slurm;
mod ssh;
mod stand_ins;
mod torch;

use std::path::PathBuf;
use std::process::Command;

use crate::support::{Build, Mpi, Report, Scratch, run};

const SOLVER: &str = "tests/jobs/programs/solver.c";

/// Long enough to judge ranks that share one CPU, and no longer, since they spin.
const WINDOW: [&str; 2] = ["--duration", "1s"];

#[track_caller]
fn report(hangprobe: &mut Command) -> Report {
    Report::of(run(hangprobe.args(["--format", "json"])).success())
}

#[track_caller]
fn assert_blames(report: &Report, verdict: &str, suspects: &[u32], words: &[&str]) {
    assert_eq!(
        (&*report.verdict, &*report.suspect_ranks),
        (verdict, suspects),
        "{report}"
    );
    for words in words {
        assert!(
            report.findings[0].text().contains(words),
            "the first finding should say {words:?}:\n{report}"
        );
    }
}

/// The number and host of each process that is a rank itself.
fn ranks(report: &Report) -> Vec<(u32, &str)> {
    let is_helper = |index: usize| report.json["processes"][index]["helper"] == true;
    let processes = report
        .processes
        .iter()
        .enumerate()
        .filter(|&(index, _)| !is_helper(index));
    let mut ranks: Vec<_> = processes
        .filter_map(|(_, it)| Some((it.rank?, it.host.as_deref()?)))
        .collect();
    ranks.sort_unstable();
    ranks
}

fn fifo(files: &Scratch) -> PathBuf {
    let path = files.join("in.h5");
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    path
}

/// A copy of solver.c's program that no other test's pattern matches. All its ranks share one CPU.
fn solver(mpi: Mpi, files: &Scratch, plan: &str, guilty: u32) -> Command {
    let allowed = nix::sched::sched_getaffinity(nix::unistd::Pid::this()).unwrap();
    let cpus: Vec<_> = (0..nix::sched::CpuSet::count())
        .filter(|&cpu| allowed.is_set(cpu) == Ok(true))
        .collect();
    let mut command = Command::new("taskset");
    command.args([
        "--cpu-list",
        &cpus[mpi as usize / 2 % cpus.len()].to_string(),
    ]);
    command
        .arg(files.copy(&Build::new(SOLVER).mpi(mpi).path()))
        .args([plan, &guilty.to_string()])
        .arg(fifo(files));
    command
}
