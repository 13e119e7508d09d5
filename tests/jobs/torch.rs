use std::process::Command;

use serde_json::{Value, json};

use super::{WINDOW, assert_blames, fifo, ranks, report};
use crate::support::*;

const TRAIN: &str = "tests/jobs/programs/train.py";

#[test]
#[ignore = "needs pytorch, netns"]
fn torchrun_with_a_rank_whose_data_loader_is_stuck() {
    let (network, files) = (Network::default(), Scratch::default());
    let mut torchrun = Command::new(conda("pytorch").join("bin/torchrun"));
    torchrun
        .args(["--nproc-per-node=3", "--master-addr=127.0.0.1"])
        .arg(source(TRAIN))
        .arg(fifo(&files));
    torchrun
        .env("GLOO_SOCKET_IFNAME", "lo")
        .env("TMPDIR", files.path());
    let agent = Target::spawn(&mut network.enter(&torchrun));
    let mut loader = 0;
    for _ in 0..3 {
        let line = agent.wait_line("ready");
        let (who, pid) = line.split_once(' ').unwrap();
        let pid = pid.parse().unwrap();
        wait_in_call(
            pid,
            if who == "loader" {
                libc::SYS_read
            } else {
                libc::SYS_futex
            },
        );
        wait_asleep(pid);
        loader = if who == "loader" { pid } else { loader };
    }

    let found = report(
        hangprobe()
            .args(["attach", "--tree", &agent.pid().to_string()])
            .args(WINDOW),
    );
    let waiting = format!(
        "Ranks 0,2 wait in all_reduce at train.py:{} (collective 1) for rank 1.",
        marker_line(TRAIN, "reduces")
    );
    assert_blames(&found, "stalled", &[1], &[&waiting, "Rank 1", "holds up"]);
    assert_eq!(
        ranks(&found)
            .iter()
            .map(|&(rank, _)| rank)
            .collect::<Vec<_>>(),
        [0, 1, 2]
    );
    assert_eq!(
        (found.process(agent.pid()).rank, found.process(loader).rank),
        (None, Some(1))
    );
    found.finding("in.h5");
}

/// Gives the report on the whole tree, and each rank's pid.
fn spawned(mode: &str, ranks: usize, is_there: impl Fn(&Report) -> bool) -> (Report, Vec<u32>) {
    let mut python = Command::new(conda("pytorch").join("bin/python"));
    python
        .arg(source("tests/jobs/programs/peers.py"))
        .arg(mode)
        .env("GLOO_SOCKET_IFNAME", "lo");
    let network = Network::default();
    let parent = Target::spawn(&mut network.enter(&python));
    let mut pids = vec![0; ranks];
    for _ in 0..ranks {
        let line = parent.wait_line("ready");
        let (rank, pid) = line.split_once(' ').unwrap();
        pids[rank.parse::<usize>().unwrap()] = pid.parse().unwrap();
    }
    let attach = |flags: &[&str]| attach(parent.pid(), &[&["--tree"], flags].concat());
    wait_until("the ranks to wait", || is_there(&attach(&["--samples=1"])));
    settle(&pids);
    let found = attach(&WINDOW);
    for (rank, &pid) in (0..).zip(&pids) {
        assert_eq!(found.process(pid).rank, Some(rank), "{found}");
    }
    assert_eq!(found.process(parent.pid()).rank, None);
    (found, pids)
}

fn count_in(report: &Report, function: &str) -> usize {
    let stacks = report.threads().filter_map(|thread| thread.stack);
    stacks
        .filter(|&stack| report.stacks[stack].has(function))
        .count()
}

fn operation(report: &Report, pid: u32) -> &Value {
    &report.thread(pid).json["rank_call"]["operations"][0]
}

#[test]
#[ignore = "needs pytorch, netns"]
fn a_ring_of_receives_in_a_group_is_a_deadlock_in_the_jobs_own_numbers() {
    let (found, pids) = spawned("stages", 4, |it| {
        count_in(it, "recv") >= 3 && count_in(it, "broadcast") >= 1
    });
    assert_blames(&found, "deadlock", &[1, 2, 3], &["1 → 2 → 3 → 1"]);
    found.finding("for tag 9 from rank 2 (on pipeline)");
    let (receive, broadcast) = (operation(&found, pids[1]), operation(&found, pids[0]));
    assert_eq!(
        json!([
            receive["peer"],
            receive["communicator"]["members"],
            broadcast["root"],
            broadcast["sequence"]
        ]),
        json!([2, "1-3", 2, 2])
    );
}

#[test]
#[ignore = "needs pytorch, netns"]
fn ranks_in_one_collective_have_one_sequence_number() {
    let (found, _) = spawned("evaluates", 4, |it| count_in(it, "all_reduce") == 3);
    assert_blames(
        &found,
        "stalled",
        &[3],
        &["Ranks 0-2 wait in all_reduce", "(collective 7) for rank 3"],
    );
    assert_eq!(found.findings[0].basis, "proven");
}

#[test]
#[ignore = "needs pytorch, netns"]
fn a_rank_that_was_never_started_has_not_joined() {
    let (found, _) = spawned("absent", 3, |it| {
        count_in(it, "init_process_group") == 3
            && count_in(it, "c10d::detail::SocketImpl::waitForInput") >= 2
    });
    assert_blames(
        &found,
        "stalled",
        &[3],
        &["127.0.0.1:29500 needs 4 ranks. Rank 3 has not joined."],
    );
}

#[test]
#[ignore = "needs pytorch, netns"]
fn a_backward_pass_and_an_asynchronous_wait_have_their_groups() {
    let is_there = |report: &Report| {
        count_in(report, "c10d::Reducer::finalize_backward") + count_in(report, "c10d::Work::wait")
            >= 2
    };
    let (found, pids) = spawned("overlaps", 4, is_there);
    for (rank, name) in [(0, "replicas"), (2, "metrics")] {
        let group = &found.thread(pids[rank]).json["rank_call"]["operations"][0]["communicator"];
        assert_eq!(group["name"], name, "{found}");
    }
    assert_blames(&found, "stalled", &[1, 3], &[]);
}
