//! A file that is missing, or cannot be read, is no fact about the target.

use std::process::Command;

use hangprobe_model::SchedulerState;

use super::program;
use crate::support::{
    Report, Scratch, Target, Thread, attach_with, children, hangprobe, status_field, thread_named,
    wait_asleep, wait_running, wrap,
};

fn with_poor_proc(variables: &[(&str, &str)]) -> Command {
    let library = program("poor_proc").shared_library("libpoor_proc.so");
    let mut command = hangprobe();
    command.env("LD_PRELOAD", library.path());
    command.envs(variables.iter().copied());
    command
}

/// The target, its spinner and its sleeper.
fn start() -> (Target, u32, u32) {
    let target = Target::start(program("states").command().arg("plain"));
    let [spinner, sleeper] = ["spinner", "sleeper"].map(|name| thread_named(target.pid(), name));
    wait_running(spinner);
    wait_asleep(sleeper);
    (target, spinner, sleeper)
}

fn sleeps(tid: u32) -> u64 {
    let count = status_field(tid, "voluntary_ctxt_switches");
    count.unwrap().parse().unwrap()
}

/// The report, and each thread's last sample.
fn record(hangprobe: Command, pid: u32) -> (Report, Vec<hangprobe_model::Observation>) {
    let scratch = Scratch::default();
    let path = scratch.join("saved.hangprobe");
    let flags = ["--interval", "10ms", "--samples", "10", "--save"];
    let report = attach_with(
        hangprobe,
        pid,
        &[&flags[..], &[path.to_str().unwrap()]].concat(),
    );
    let recording = hangprobe_formats::read_recording(&std::fs::read(path).unwrap()).unwrap();
    let samples = recording
        .threads
        .iter()
        .filter_map(|thread| thread.latest());
    (report, samples.cloned().collect())
}

#[test]
fn more_processes_than_descriptors() {
    // The arm64 guest's shared folder has stopped answering when hundreds of threads opened a file of it at once.
    let files = Scratch::default();
    let target = Target::start(Command::new(files.copy(&program("brood").path())).arg("400"));
    children(target.pid()).into_iter().for_each(wait_asleep);
    for limit in ["--nofile=1024:1024", "--nofile=256:256"] {
        let mut limited = Command::new("prlimit");
        limited.arg(limit);
        let flags = ["--tree", "--samples", "2"];
        let report = attach_with(wrap(limited, &hangprobe()), target.pid(), &flags);
        let processes = report.json["processes"].as_array().unwrap();
        assert!(processes.iter().all(|process| process["exited"] == false));
        let is_whole = |thread: &&Thread| report.stack_of(thread).end == "complete";
        assert_eq!(report.threads().filter(is_whole).count(), 401);
    }
}

#[test]
fn a_thread_that_cannot_be_read_has_neither_exited_nor_stood_still() {
    let (target, ..) = start();
    let hangprobe = with_poor_proc(&[("FAILING", "/schedstat")]);
    let report = attach_with(hangprobe, target.pid(), &["--samples", "2"]);
    assert_eq!(report.json["processes"][0]["exited"], false, "{report}");
    assert_eq!(report.threads().count(), 3, "{report}");
    report.assert_verdict("unknown");
    let notes = report.json["notes"].to_string();
    assert!(notes.contains("Too many open files"), "{report}");
}

#[test]
fn a_kernel_without_the_syscall_file() {
    let (target, spinner, sleeper) = start();
    let before = sleeps(sleeper);
    let (report, _) = record(with_poor_proc(&[("MISSING", "/syscall")]), target.pid());
    report.stack(spinner).assert_complete().frame("spin");
    report.stack(sleeper).assert_complete().frame("doze");
    wait_asleep(sleeper);
    // One stop: it sleeps in that, and again in its call.
    assert_eq!(sleeps(sleeper) - before, 2);
}

#[test]
fn a_kernel_without_scheduler_statistics_still_counts_switches() {
    let (target, spinner, sleeper) = start();
    let hangprobe = with_poor_proc(&[("MISSING", "/schedstat /sched")]);
    let (report, samples) = record(hangprobe, target.pid());
    report.stack(spinner).assert_complete().frame("spin");
    report.stack(sleeper).assert_complete().frame("doze");
    for sample in samples {
        assert!(sample.counters().unwrap().runs > 0, "{sample:?}");
    }
}

#[test]
fn a_kernel_without_any_counts_gives_no_counters() {
    let (target, spinner, sleeper) = start();
    let variables = [
        ("MISSING", "/schedstat /sched /syscall"),
        ("NO_SWITCHES", "1"),
    ];
    let (report, samples) = record(with_poor_proc(&variables), target.pid());
    report.stack(spinner).assert_complete().frame("spin");
    report.stack(sleeper).assert_complete().frame("doze");
    assert!(samples.iter().all(|sample| sample.counters().is_none()));
    assert!(
        samples
            .iter()
            .any(|sample| sample.scheduler == SchedulerState::Running)
    );
}
