//! A real PyTorch job, hung in a collective.

use super::{interpreter, script};
use crate::support::{Network, Scratch, Target, hangprobe, run, snapshot, wait_for};

#[test]
#[ignore = "needs pytorch, netns"]
fn a_hung_all_reduce_shows_python_and_native_frames_and_gloos_worker() {
    let (network, scratch) = (Network::default(), Scratch::default());
    let ranks = ["0", "1"].map(|rank| {
        let mut command = script(&interpreter("pytorch"), "all_reduce.py");
        command
            .arg(rank)
            .arg(scratch.join("store"))
            .arg("2")
            .env("GLOO_SOCKET_IFNAME", "lo");
        Target::spawn(&mut network.enter(&command))
    });
    let pid = ranks[0].wait_line("ready").parse().unwrap();
    let report = wait_for("the all_reduce to start", || {
        let report = snapshot(pid);
        let functions = || report.stacks.iter().flat_map(|stack| stack.functions());
        let started = ["c10d::Work::wait", "waitRecv"]
            .map(|part| functions().any(|name| name.contains(part)));
        (started == [true; 2]).then_some(report)
    });

    let main = report.stack(pid).assert_complete();
    main.assert_order(&["c10d::Work::wait", "all_reduce", "train_step", "<module>"]);
    main.assert_at(
        "train_step",
        "tests/python/programs/all_reduce.py",
        "hangs here",
    );
    let worker = report.thread_in("gloo::transport::tcp::UnboundBuffer::waitRecv");
    report
        .stack_of(worker)
        .assert_order(&["c10d::ProcessGroupGloo::runLoop"])
        .assert_complete();

    let text = run(hangprobe().args(["attach", &pid.to_string(), "--samples", "1"])).success();
    text.stdout_has("train_step")
        .stdout_has("all_reduce.py:")
        .stdout_has("c10d::Work::wait")
        .stdout_has("gloo::");
}
