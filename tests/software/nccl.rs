//! The real NCCL library with its proxy thread spinning, which must neither hide a hang nor look like work.

use super::case::{IDLE, cases, fault};
use super::job::{Job, program};
use crate::support::{Build, Mpi, pip, run};
use std::process::Command;

#[derive(Clone, Copy)]
enum Library {
    Named,
    Stripped,
}
use Library::{Named, Stripped};

fn nccl(library: Library, mode: &'static str) -> Job {
    let script = "import nvidia.nccl as nccl; print(*nccl.__path__, end='')";
    let package = run(Command::new(pip("python")).args(["-c", script]))
        .success()
        .stdout;
    let original = format!("{package}/lib/libnccl.so.2");
    let build = Build::new(program("nccl_job.c"))
        .mpi(Mpi::OpenMpi4)
        .flags(["-O2", &original, "-Wl,-rpath,$ORIGIN"])
        .then(&format!("nm '{original}' >symbols"))
        .then(&match library {
            Named => format!("ln -s '{original}' ."),
            Stripped => format!("strip -o libnccl.so.2 '{original}'"),
        });
    let mut command = build.command();
    command.arg(build.path().with_file_name("symbols"));
    Job::new("nccl_job.c", command, mode)
}

cases! {
    #[ignore = "needs nccl, binutils, openmpi, netns"]
    nccl_waits_for_ranks: nccl(Named, "waits_for_ranks").under_mpi(2) => fault("deadlock", "rank_cycle");
    #[ignore = "needs nccl, binutils, openmpi, netns"]
    nccl_waits_for_ranks_stripped: nccl(Stripped, "waits_for_ranks").under_mpi(2) => fault("deadlock", "rank_cycle");
    #[ignore = "needs nccl, binutils, openmpi, netns"]
    nccl_missing_rank: nccl(Named, "missing_rank") => fault("stalled", "rank_wait");
    #[ignore = "needs nccl, binutils, openmpi, netns"]
    nccl_missing_rank_stripped: nccl(Stripped, "missing_rank") => fault("stalled", "rank_wait");
    #[ignore = "needs nccl, binutils, openmpi, netns"]
    nccl_idle_server: nccl(Named, "idle_server") => IDLE;
    #[ignore = "needs nccl, binutils, openmpi, netns"]
    nccl_idle_server_stripped: nccl(Stripped, "idle_server") => IDLE;
}
