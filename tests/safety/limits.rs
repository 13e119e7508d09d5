//! hangprobe has less than it would like: few files, no privileges, or a rival.

use std::process::Command;

use super::{
    NONE, end_sampling, hangprobe_without_perf, held_threads, program, seconds, start_sampling_with,
};
use crate::support::{
    OrdinaryUser, Report, Target, attach, attach_with, hangprobe, status_field, thread_named,
    wait_all_asleep, wait_asleep, wait_running, wait_until, wrap,
};

fn start(command: &mut Command) -> Target {
    let target = Target::start(command.arg("plain"));
    wait_running(thread_named(target.pid(), "spinner"));
    wait_asleep(thread_named(target.pid(), "sleeper"));
    target
}

fn assert_both_stacks(report: &Report) {
    report
        .stack_of(report.thread_named("spinner"))
        .assert_complete()
        .frame("spin");
    report
        .stack_of(report.thread_named("sleeper"))
        .assert_complete()
        .frame("doze");
}

#[test]
fn an_ordinary_user_samples_their_own_process() {
    let user = OrdinaryUser::default();
    let target = start(&mut user.command(&program("states").path()));
    for mode in ["running", "all"] {
        assert_both_stacks(&attach_with(
            user.hangprobe(),
            target.pid(),
            &["--samples", "3", "--stop", mode],
        ));
    }
}

#[test]
#[ignore = "needs root"]
fn ten_thousand_threads_with_few_open_files() {
    let target = Target::start(program("states").command().args(["sleepers", "10000"]));
    wait_all_asleep(target.pid());
    let mut limited = Command::new("prlimit");
    limited.arg("--nofile=1024:1024");
    let report = attach_with(
        wrap(limited, &hangprobe()),
        target.pid(),
        &["--samples", "2"],
    );
    assert_eq!(
        report
            .threads()
            .filter(|thread| report.stack_of(thread).end == "complete")
            .count(),
        10_000
    );
}

#[test]
fn two_hangprobes_share_a_target() {
    let target = start(&mut program("states").command());
    let first = start_sampling_with(
        hangprobe_without_perf(),
        target.pid(),
        &["--interval", "1ms"],
    );
    let has_spinner = |report: &Report| {
        let mut stacks = report.stacks.iter();
        stacks.any(|stack| stack.has("spin") && stack.end == "complete")
    };
    // A spinner that the two of them starve takes longer to give the evidence for a stop.
    let mut duration: u32 = seconds().parse().unwrap();
    wait_until("the second hangprobe to get the spinner's stack", || {
        let flags = ["--interval", "1ms", "--duration", &duration.to_string()];
        duration *= 2;
        has_spinner(&attach_with(hangprobe_without_perf(), target.pid(), &flags))
    });
    let first = end_sampling(first);
    assert!(has_spinner(&first), "{first}");
    assert_eq!(held_threads(target.pid()), NONE);
}

#[test]
#[ignore = "needs perf-events"]
fn stop_none_does_without_ptrace() {
    let target = start(&mut program("states").command());
    let spinner = thread_named(target.pid(), "spinner");
    let before = status_field(spinner, "voluntary_ctxt_switches");
    assert_both_stacks(&attach(target.pid(), &["--stop", "none", "--samples", "3"]));
    assert_eq!(status_field(spinner, "voluntary_ctxt_switches"), before);
}

#[test]
fn stop_none_without_perf_events_says_what_it_could_not_read() {
    let target = start(&mut program("states").command());
    let report = attach_with(
        hangprobe_without_perf(),
        target.pid(),
        &["--stop", "none", "--samples", "2"],
    );
    let spinner = report.stack_of(report.thread_named("spinner"));
    assert_eq!((spinner.frames.len(), &*spinner.end), (0, "not_stopped"));
    report
        .stack_of(report.thread_named("sleeper"))
        .assert_complete();
}
