//! Libraries on top of MPI. Every rank is in sight, so a fault is never just `stalled`.

use super::case::{IDLE, PROGRESSING, cases, fault};
use super::job::{Job, program};
use crate::support::{Build, Mpi, attach_with, forbid, hangprobe, run};
use std::process::Command;

fn native(file: &str, flags: &str, mode: &'static str) -> Job {
    let build = Build::new(program(file))
        .mpi(Mpi::OpenMpi4)
        .flag("-O2")
        .flags(flags.split_whitespace());
    Job::new(file, build.command(), mode).under_mpi(3)
}

fn pkg_config(package: &str) -> String {
    run(Command::new("pkg-config").args(["--cflags", "--libs", package]))
        .success()
        .stdout
}

fn lammps(mode: &'static str) -> Job {
    native("lammps_job.c", "-llammps", mode)
}

fn petsc(mode: &'static str) -> Job {
    native("petsc_job.c", &pkg_config("petsc"), mode)
}

fn hdf5(mode: &'static str) -> Job {
    native("hdf5_job.c", &pkg_config("hdf5-openmpi"), mode)
}

fn mpi4py(mode: &'static str) -> Job {
    Job::python("mpi4py_job.py", mode).under_mpi(3)
}

cases! {
    #[ignore = "needs lammps, openmpi, netns"]
    lammps_runs: lammps("runs") => PROGRESSING;
    #[ignore = "needs lammps, openmpi, netns"]
    lammps_restart_on_one_rank: lammps("restart_on_one_rank") => fault("deadlock", "mismatched_call");

    #[ignore = "needs petsc, openmpi, netns"]
    petsc_solves: petsc("solves") => PROGRESSING;
    #[ignore = "needs petsc, openmpi, netns"]
    petsc_norm_on_one_rank: petsc("norm_on_one_rank") => fault("deadlock", "mismatched_call");

    #[ignore = "needs hdf5, openmpi, netns"]
    hdf5_writes: hdf5("writes") => PROGRESSING;
    #[ignore = "needs hdf5, openmpi, netns"]
    hdf5_flush_on_one_rank: hdf5("flush_on_one_rank") => fault("deadlock", "mismatched_call");

    #[ignore = "needs frameworks, openmpi, netns"]
    mpi4py_reduces: mpi4py("reduces") => PROGRESSING;
    #[ignore = "needs frameworks, openmpi, netns"]
    mpi4py_idle_server: mpi4py("idle_server") => IDLE;
    // Without perf events, few looks or none catch `MPI_Finalize` in its short sleeps.
    #[ignore = "needs frameworks, openmpi, netns"]
    mpi4py_rank_raises: mpi4py("rank_raises") => fault("hung", "mismatched_call").in_function("ompi_mpi_finalize").saying(&["Look in its output for an error"]).without_perf(&["hung", "stalled", "unknown"]);
    #[ignore = "needs frameworks, openmpi, netns"]
    mpi4py_polls_wrong_tag: mpi4py("polls_wrong_tag") => fault("stalled", "absent_rank");
    // On a busy node, stops find both of these only where they yield the CPU.
    #[ignore = "needs frameworks, openmpi, netns"]
    mpi4py_spins_on_test: mpi4py("spins_on_test") => fault("stalled", "rank_cycle").without_perf(&["stalled", "unknown"]);
    #[ignore = "needs frameworks, openmpi, netns"]
    mpi4py_works_between_tests: mpi4py("works_between_tests") => PROGRESSING.without_perf(&["progressing", "unknown"]);
    #[ignore = "needs frameworks, openmpi, netns"]
    mpi4py_waits_in_each_step: mpi4py("waits_in_each_step") => PROGRESSING.without_perf(&["progressing", "unknown"]);
}

/// Its Python frames are then of another instant than its native ones.
#[test]
#[ignore = "needs frameworks, openmpi, netns"]
fn mpi4py_tests_are_judged_where_no_rank_can_be_preempted() {
    for (mode, verdict) in [
        ("spins_on_test", "stalled"),
        ("works_between_tests", "progressing"),
    ] {
        let job = mpi4py(mode).start();
        let unmovable = forbid(&[libc::SYS_sched_setaffinity], &hangprobe());
        let flags = ["--tree", "--samples=24", "--interval=50ms"];
        let report = attach_with(unmovable, job.pid(), &flags);
        assert_eq!(report.verdict, verdict, "{report}");
    }
}
