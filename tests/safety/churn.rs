//! Threads, programs and libraries come and go while they are sampled.

use std::process::Command;

use super::{
    NONE, end_sampling, hangprobe_without_perf, held_threads, program, seconds, start_sampling_with,
};
use crate::support::{
    Report, Target, attach_with, binary, hangprobe, run, snapshot, source, thread_named,
    wait_asleep, wait_running, wait_state, wait_until,
};

/// Samples until each of `functions` has been seen, which on a slow machine takes several runs. The target checks its
/// own work, and exits with 0 if all went well.
fn sample_churn(arguments: &[&str], mode: &str, functions: &[&str], check: impl Fn(&Report)) {
    let target = Target::start(program("churn").command().args(arguments));
    let flags = [
        "--stop",
        mode,
        "--interval",
        "1ms",
        "--duration",
        &seconds(),
    ];
    let mut unseen = functions.to_vec();
    wait_until(&format!("samples in {functions:?}"), || {
        for hangprobe in [hangprobe, hangprobe_without_perf] {
            let report = attach_with(hangprobe(), target.pid(), &flags);
            assert_eq!(held_threads(target.pid()), NONE);
            assert_eq!(report.json["processes"][0]["exited"], false, "{report}");
            check(&report);
            unseen.retain(|function| !report.stacks.iter().any(|stack| stack.has(function)));
        }
        unseen.is_empty()
    });
    target.finish().success().stdout_has("finished");
}

fn assert_not_stuck(report: &Report) {
    assert!(
        ["progressing", "unknown"].contains(&&*report.verdict),
        "{report}"
    );
}

#[test]
fn threads_come_and_go() {
    for mode in ["running", "all"] {
        sample_churn(&["threads"], mode, &["short_life"], assert_not_stuck);
    }
}

#[test]
fn the_target_forks() {
    sample_churn(&["forks"], "running", &["forks"], assert_not_stuck);
}

#[test]
fn the_target_starts_other_programs() {
    for mode in ["running", "all"] {
        sample_churn(&["execs"], mode, &["work"], assert_not_stuck);
    }
}

#[test]
fn a_process_is_found_in_the_midst_of_an_exec() {
    let target = Target::start(program("churn").command().arg("execs"));
    for _ in 0..2000 {
        hangprobe_attach::identify(target.pid()).unwrap();
        hangprobe_attach::Process::open(target.pid()).unwrap();
    }
}

#[test]
fn a_library_in_the_place_of_another_is_not_taken_for_it() {
    let has_right_callers = |report: &Report| {
        for (inner, caller) in [("in_first", "call_first"), ("in_other", "call_other")] {
            for stack in report.stacks.iter().filter(|stack| stack.has(inner)) {
                stack.assert_order(&[inner, caller, "main"]);
            }
        }
    };
    for naps in ["-DNAPS=0", "-DNAPS=1"] {
        let library = |name: &str| {
            let build = program("plugin").shared_library(&format!("lib{name}.so"));
            build
                .flags([naps, &format!("-DNAME=in_{name}")])
                .path()
                .to_str()
                .unwrap()
                .to_owned()
        };
        let arguments = ["libraries", &library("first"), &library("other")];
        sample_churn(
            &arguments,
            "running",
            &["in_first", "in_other"],
            has_right_callers,
        );
    }
}

#[test]
fn the_main_thread_is_a_zombie() {
    let target = Target::start(program("states").command().arg("zombie-main"));
    let (spinner, sleeper) = (
        thread_named(target.pid(), "spinner"),
        thread_named(target.pid(), "sleeper"),
    );
    wait_state(target.pid(), 'Z');
    wait_running(spinner);
    wait_asleep(sleeper);
    let report = snapshot(target.pid());
    assert_eq!(report.threads().count(), 2, "{report}");
    report.stack(spinner).assert_complete().frame("spin");
    report.stack(sleeper).assert_complete().frame("doze");
}

#[test]
fn the_main_thread_exits_while_it_is_sampled() {
    let mut target = Target::start(program("states").command().arg("later-zombie-main"));
    let probe = start_sampling_with(
        hangprobe_without_perf(),
        target.pid(),
        &["--interval", "1ms"],
    );
    thread_named(probe.pid(), "tracer");
    target.send_line("");
    wait_state(target.pid(), 'Z');
    wait_running(thread_named(probe.pid(), "worker"));
    let report = end_sampling(probe);
    assert_eq!(report.json["processes"][0]["exited"], false, "{report}");
    report
        .stack_of(report.thread_named("spinner"))
        .assert_complete()
        .frame("spin");
}

#[test]
#[ignore = "needs root"]
fn a_pid_that_is_used_again_is_not_followed() {
    let mut command = Command::new("unshare");
    command
        .args(["--pid", "--fork", "--mount-proc", "sh"])
        .arg(source("tests/safety/programs/reuse_pid.sh"))
        .arg(binary());
    let report = Report::of(run(&mut command).success());
    assert_eq!(report.json["processes"][1]["exited"], true, "{report}");
    assert!(
        report
            .threads()
            .all(|thread| thread.name.as_deref() != Some("tail")),
        "{report}"
    );
}
