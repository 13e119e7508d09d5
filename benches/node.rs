//! A full node: eight PyTorch ranks with four loader workers each, and an idle Ray cluster.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Row;
use crate::measure::{measure, race};
use crate::sheet::{Goal, Sheet};
use crate::software::{Job, RunningJob};
use crate::support::{Report, Target, conda, descendants, hangprobe, pip, source, venv};
use crate::workload::attach;

pub const ROWS: &[Row] = &[
    Row {
        name: "node-pytorch",
        needs: &["frameworks", "py-spy", "netns"],
        run: hung_node,
    },
    Row {
        name: "node-ray",
        needs: &["frameworks", "netns"],
        run: |sheet| default_window(sheet, &Job::python("ray_job.py", "idle_cluster").start()),
    },
    Row {
        name: "node-watchdog",
        needs: &["frameworks", "netns"],
        run: watched_node,
    },
];

const RANKS: usize = 8;
const WORKERS: usize = 32;

fn start_node(mode: &'static str) -> RunningJob {
    let mut torchrun = Command::new(venv("frameworks").join("bin/python"));
    torchrun
        .arg(conda("pytorch").join("bin/torchrun"))
        .arg(format!("--nproc-per-node={RANKS}"))
        .args(["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"])
        .arg(source("benches/programs/node.py"));
    Job::new("node.py", torchrun, mode)
        .ready_calls(RANKS)
        .start()
}

fn hung_node(sheet: &Sheet) {
    let job = start_node("hangs");
    let pids: Vec<_> = descendants(job.pid()).iter().map(u32::to_string).collect();
    assert_eq!(pids.len(), RANKS + WORKERS);
    let mut py_spy = Command::new("sh");
    py_spy
        .args(["-ec", r#"for pid; do "$0" dump --pid "$pid"; done"#])
        .arg(pip("py-spy"))
        .args(&pids);
    let snapshot = attach(job.pid(), &["--tree", "--samples=1", "--all"]);
    let [ours, py_spy] = race([&snapshot, &py_spy]);
    for cost in [&ours, &py_spy] {
        let frames = ["_worker_loop", "all_reduce"];
        assert!(
            frames.iter().all(|it| cost.stdout.contains(it)),
            "{}",
            cost.stdout
        );
    }
    sheet.cost("hangprobe, native and Python", &ours);
    sheet.against("py-spy dump on each, Python only", &py_spy, &ours, 3.0);
    default_window(sheet, &job);
}

/// Samples at the default rate. The cost of a snapshot is taken for that of the first sample.
fn default_window(sheet: &Sheet, job: &RunningJob) {
    let look = |flag| measure(&attach(job.pid(), &["--tree", "--format=json", flag]));
    let [_, first, window] = ["--samples=1", "--samples=1", "--duration=5"].map(look);
    let report = Report::parse(&window.stdout);
    sheet.figure("processes", report.processes.len());
    let skipped = report.json["missed_ticks"].as_f64().unwrap();
    sheet.goal(
        "samples skipped in 5 s",
        skipped,
        "samples",
        Goal::AtMost(0.0),
    );
    let share = (window.cpu.saturating_sub(first.cpu)).div_duration_f64(window.wall - first.wall);
    sheet.goal(
        "CPU time after the first sample",
        100.0 * share,
        "% of a core",
        Goal::AtMost(20.0),
    );
}

/// Both watchdogs run side by side, with the default `--stall`. The launcher of `job` starts its node on this machine.
fn watched_node(sheet: &Sheet) {
    const START: Duration = Duration::from_secs(5);
    const WINDOW: Duration = Duration::from_secs(60);
    let job = start_node("trains");
    let mut through_job = hangprobe();
    through_job
        .args([
            "job",
            "--hosts=here",
            "--launcher=env HOST={host}",
            "--stall=10m",
        ])
        .arg(r"--name=torchrun .*benches/programs/node\.py");
    let watchdogs = [
        Target::spawn(hangprobe().args(["watch", &job.pid().to_string()])),
        Target::spawn(&mut through_job),
    ];
    let cpu_times = || watchdogs.each_ref().map(|it| cpu_time(it.pid()));
    sleep(START);
    let (start, before) = (Instant::now(), cpu_times());
    sleep(WINDOW);
    let (elapsed, after) = (start.elapsed(), cpu_times());
    job.assert_alive();
    for (index, name) in ["watch", "job --stall"].into_iter().enumerate() {
        let started = format!("{} ms", before[index].as_millis());
        sheet.figure(&format!("{name}: CPU time to start"), started);
        let share = 100.0 * (after[index] - before[index]).div_duration_f64(elapsed);
        sheet.goal(
            &format!("{name}: after that"),
            share,
            "% of a core",
            Goal::AtMost(0.5),
        );
    }
}

/// With that of its descendants.
fn cpu_time(pid: u32) -> Duration {
    let of_one = |pid: u32| {
        let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid.cast_signed()));
        Duration::from(
            clock
                .and_then(|clock| clock.now())
                .expect("the watchdog has ended"),
        )
    };
    of_one(pid) + descendants(pid).into_iter().map(of_one).sum()
}
