//! Real PyTorch jobs.

use super::{interpreter, script};
use crate::support::{
    Network, Scratch, Target, forbid, hangprobe, is_long, run, snapshot, wait_for,
};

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

    let text =
        run(hangprobe().args(["attach", &pid.to_string(), "--samples", "1", "--all"])).success();
    text.stdout_has("train_step")
        .stdout_has("all_reduce.py:")
        .stdout_has("c10d::Work::wait")
        .stdout_has("gloo::");
}

#[test]
#[ignore = "needs pytorch, perf-events"]
fn a_thread_that_computes_and_saves_keeps_its_python_frames() {
    let scratch = Scratch::default();
    let mut command = script(&interpreter("pytorch"), "validates.py");
    let target = Target::start(command.arg(scratch.join("weights")));
    let samples: u32 = if is_long() { 2000 } else { 60 };
    let without_perf = forbid(&[libc::SYS_perf_event_open], &hangprobe());
    for mut hangprobe in [hangprobe(), without_perf] {
        hangprobe.args(["attach", &target.pid().to_string(), "--format", "folded"]);
        hangprobe.args(["--interval", "20ms", "--samples", &samples.to_string()]);
        let folded = run(&mut hangprobe).success().stdout;
        let count = |line: &str| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap();
        let in_loop = folded.lines().filter(|line| line.contains(";validate;"));
        let with_frames: u32 = in_loop.map(count).sum();
        assert!(with_frames * 100 >= samples * 95, "{folded}");
    }
}
