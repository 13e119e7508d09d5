use std::process::Command;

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
    assert_blames(
        &found,
        "stalled",
        &[1],
        &[&waiting, "Rank 1", "never got there"],
    );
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
