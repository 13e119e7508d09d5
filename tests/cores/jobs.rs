//! The cores of several ranks are one job.

use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{RELAY, SCENES};
use crate::support::cores::{abort, gcore, report};
use crate::support::{
    Build, Mpi, MpiJob, Network, Report, Scratch, Target, Transport, attach, conda, source,
    wait_all_asleep, wait_for, wrap,
};

/// Once each rank's call is known.
fn snapshot_of_ranks(launcher: u32, pids: &[u32]) -> Report {
    wait_for("the ranks to wait", || {
        let live = attach(launcher, &["--tree", "--samples=1"]);
        let calls = Vec::from_iter(pids.iter().map(|&pid| &live.thread(pid).json["rank_call"]));
        let is_there = calls[1..]
            .iter()
            .all(|call| call["operations"][0]["peer"].is_number());
        (is_there && !calls[0].is_null()).then_some(live)
    })
}

#[track_caller]
fn assert_same_ring(found: &Report, live: &Report, pids: &[u32]) {
    for (rank, &pid) in (0..).zip(pids) {
        assert_eq!(found.process(pid).rank, Some(rank), "{found}");
        let operations =
            |report: &Report| report.thread(pid).json["rank_call"]["operations"].clone();
        assert_eq!(operations(found), operations(live), "{found}");
    }
    assert_eq!(found.suspect_ranks, [1, 2, 3], "{found}");
    found.finding("1 → 2 → 3 → 1");
}

fn ring(mpi: Mpi, scratch: &Scratch) -> (MpiJob, Vec<u32>, Report) {
    let program = Build::new("tests/cores/programs/ring.c")
        .mpi(mpi)
        .flag("-O2");
    let job = mpi.launch(
        Transport::SharedMemory,
        4,
        program.command().arg(scratch.path()),
    );
    let pids = job.wait_ranks();
    let live = snapshot_of_ranks(job.launcher.pid(), &pids);
    (job, pids, live)
}

#[test]
#[ignore = "needs openmpi, netns, kernel-cores"]
fn open_mpis_ranks_that_were_aborted_show_their_ring() {
    let scratch = Scratch::default();
    let (job, pids, live) = ring(Mpi::OpenMpi4, &scratch);
    // It would kill the others when the first has died.
    kill(
        Pid::from_raw(job.launcher.pid().cast_signed()),
        Signal::SIGSTOP,
    )
    .unwrap();
    let cores = Vec::from_iter(pids.iter().map(|&pid| abort(pid)));
    assert_same_ring(&report(&cores, &[]), &live, &pids);

    let some = report(&cores[1..3], &[]);
    assert!(
        some.json.to_string().contains("the core file of each rank"),
        "{some}"
    );
    assert_eq!(
        some.assert_verdict("unknown").process(pids[2]).rank,
        Some(2)
    );
}

#[test]
#[ignore = "needs mpich, netns, gdb"]
fn mpichs_ranks_show_their_ring() {
    let scratch = Scratch::default();
    let (_job, pids, live) = ring(Mpi::Mpich4, &scratch);
    let cores = Vec::from_iter(pids.iter().map(|&pid| gcore(pid, &scratch)));
    assert_same_ring(&report(&cores, &[]), &live, &pids);
}

#[test]
#[ignore = "needs pytorch, netns, gdb"]
fn pytorchs_ranks_are_numbered_by_their_groups_and_show_their_ring() {
    let mut python = Command::new(conda("pytorch").join("bin/python"));
    python
        .arg(source("tests/jobs/programs/peers.py"))
        .arg("stages");
    let (network, scratch) = (Network::default(), Scratch::default());
    let parent = Target::spawn(&mut network.enter(python.env("GLOO_SOCKET_IFNAME", "lo")));
    let mut pids = [0; 4];
    for _ in 0..4 {
        let line = parent.wait_line("ready");
        let (rank, pid) = line.trim().split_once(' ').unwrap();
        pids[rank.parse::<usize>().unwrap()] = pid.parse().unwrap();
    }
    let live = snapshot_of_ranks(parent.pid(), &pids);
    let cores = pids.map(|pid| gcore(pid, &scratch));
    assert_same_ring(&report(&cores, &[]), &live, &pids);
}

#[test]
#[ignore = "needs root, kernel-cores"]
fn ranks_with_one_pid_on_several_nodes_stay_apart() {
    let scratch = Scratch::default();
    let program = Build::new(SCENES).source(RELAY);
    let cores = [(0, "plain"), (1, "deadlock"), (2, "plain")].map(|(rank, scene)| {
        // The first process of a namespace ignores the signal, so it is a shell.
        let mut container = Command::new("unshare");
        container.args(["--pid", "--fork", "sh", "-c", r#""$@"; :"#, "sh"]);
        let mut command = wrap(container, program.command().args([scene, "PMI_RANK=9"]));
        command.envs([("PMI_RANK", &*rank.to_string()), ("PMI_SIZE", "3")]);
        let outer = Target::start(command.current_dir(scratch.path()));
        let child = |pid| crate::support::children(pid)[0];
        let pid = child(child(outer.pid()));
        wait_all_asleep(pid);
        abort(pid)
    });
    let found = report(&cores, &[]);
    let names = found
        .processes
        .iter()
        .map(|it| (it.pid, it.rank, &*it.verdict));
    let expected = [(0, "unknown"), (1, "deadlock"), (2, "unknown")];
    assert!(
        names.eq(expected.map(|(rank, verdict)| (Some(2), Some(rank), verdict))),
        "{found}"
    );
}
