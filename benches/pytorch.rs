//! One look at every thread of a PyTorch process, beside the tools that also mix Python and native frames.

use std::process::Command;

use crate::Row;
use crate::measure::race;
use crate::sheet::{Goal, Sheet};
use crate::support::{Network, Scratch, Target, conda, pip, snapshot, source, threads, wait_for};
use crate::workload::attach;

pub const ROWS: &[Row] = &[Row {
    name: "pytorch-snapshot",
    needs: &["pytorch", "py-spy", "pystack", "netns"],
    run: hung_all_reduce,
}];

/// With these in PyTorch's pool, and gloo's own, rank 0 has about 30 threads.
const POOL_THREADS: &str = "14";

/// Gives the ranks, and the pid of the one that waits in `all_reduce`.
pub fn start_ranks(network: &Network, scratch: &Scratch) -> ([Target; 2], u32) {
    let ranks = ["0", "1"].map(|rank| {
        let mut python = Command::new(conda("pytorch").join("bin/python3"));
        python
            .arg("-B")
            .arg(source("tests/python/programs/all_reduce.py"));
        python
            .arg(rank)
            .arg(scratch.join("store"))
            .arg(POOL_THREADS)
            .env("GLOO_SOCKET_IFNAME", "lo");
        Target::spawn(&mut network.enter(&python))
    });
    let pid: u32 = ranks[0].wait_line("ready").parse().unwrap();
    wait_for("the all_reduce to start", || {
        snapshot(pid)
            .stack(pid)
            .has("c10d::Work::wait")
            .then_some(())
    });
    (ranks, pid)
}

fn hung_all_reduce(sheet: &Sheet) {
    let (network, scratch) = (Network::default(), Scratch::default());
    let (_ranks, pid) = start_ranks(&network, &scratch);
    let (mut pystack, mut py_spy) = (Command::new(pip("pystack")), Command::new(pip("py-spy")));
    pystack
        .args(["remote", "--native-all", &pid.to_string()])
        .env_remove("DEBUGINFOD_URLS");
    py_spy.args(["dump", "--native", "--pid", &pid.to_string()]);
    let [ours, pystack, py_spy] = race([
        &attach(pid, &["--samples", "1", "--all"]),
        &pystack,
        &py_spy,
    ]);
    for cost in [&ours, &pystack, &py_spy] {
        assert!(
            ["train_step", "c10d::Work::wait"]
                .iter()
                .all(|frame| cost.stdout.contains(frame)),
            "{}",
            cost.stdout
        );
    }
    sheet.figure("threads", threads(pid).len());
    sheet.cost("hangprobe", &ours);
    sheet.against("pystack remote --native-all", &pystack, &ours, 10.0);
    sheet.against("py-spy dump --native", &py_spy, &ours, 5.0);
    sheet.goal(
        "peak memory",
        ours.peak_megabytes,
        "MB",
        Goal::AtMost(pystack.peak_megabytes.min(py_spy.peak_megabytes)),
    );
}
