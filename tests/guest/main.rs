//! Real refusals by the kernel. These tests change its settings, so they run only in the guest of `scripts/test-arm64`,
//! one at a time and in the order of their names: only a reboot undoes the last.

#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::process::Command;

use support::{
    Build, OrdinaryUser, Report, Target, attach_with, hangprobe, run, snapshot, status_field,
    wait_asleep, wait_running,
};

fn set_kernel(setting: &str, value: u32) {
    let is_in_guest = fs::read_to_string("/proc/cmdline")
        .unwrap()
        .contains("hangprobe-guest");
    assert!(is_in_guest, "only scripts/test-arm64 may run this test");
    fs::write(format!("/proc/sys/kernel/{setting}"), value.to_string()).unwrap();
}

/// Unlike the tests' own programs, it does not invite tracers.
fn sleeper(user: &OrdinaryUser) -> Target {
    let target =
        Target::start(&mut user.enter(Command::new("sh").args(["-c", "echo ready; read line"])));
    wait_asleep(target.pid());
    target
}

/// It spins on a flag for good, and invites any tracer.
fn spinner(user: &OrdinaryUser) -> Target {
    let program = Build::new("tests/verdicts/programs/hung/plain_flag.c")
        .flag("-O2")
        .path();
    let target = Target::start(&mut user.command(&program));
    wait_running(target.pid());
    target
}

#[track_caller]
fn assert_refused(hangprobe: impl Fn() -> Command, target: &Target, scope: u32, fix: &str) {
    let pid = target.pid().to_string();
    let refusal = run(hangprobe().args(["attach", &pid])).code(1);
    assert_eq!(
        refusal
            .stderr_has(&format!("kernel.yama.ptrace_scope is {scope}"))
            .stderr_has(fix)
            .stdout,
        ""
    );
    run(hangprobe().args(["doctor", &pid]))
        .stdout_has("ptrace_scope")
        .stdout_has(fix);
    assert_eq!(
        status_field(target.pid(), "TracerPid").as_deref(),
        Some("0")
    );
}

#[test]
fn forbidden_perf_events_are_named_and_leave_the_verdict_right() {
    let user = OrdinaryUser::default();
    let target = spinner(&user);
    let doctor = || run(user.hangprobe().arg("doctor")).stdout;
    set_kernel("perf_event_paranoid", 2);
    assert!(!doctor().contains("perf_event_paranoid=2"), "{}", doctor());
    set_kernel("perf_event_paranoid", 3);
    assert!(doctor().contains("perf_event_paranoid=2"), "{}", doctor());
    attach_with(
        user.hangprobe(),
        target.pid(),
        &["--samples", "24", "--interval", "50ms"],
    )
    .assert_verdict("hung");
}

#[test]
fn yama_1_refuses_a_stranger_but_not_root_nor_one_invited() {
    set_kernel("yama/ptrace_scope", 1);
    // Another test forbids perf events, without which one sample may not be enough to stop a running thread.
    set_kernel("perf_event_paranoid", 2);
    let user = OrdinaryUser::default();
    let (private, inviting) = (sleeper(&user), spinner(&user));
    assert_refused(
        || user.hangprobe(),
        &private,
        1,
        "sysctl kernel.yama.ptrace_scope=0",
    );
    snapshot(private.pid())
        .stack(private.pid())
        .assert_complete();
    attach_with(user.hangprobe(), inviting.pid(), &["--samples", "1"])
        .stack(inviting.pid())
        .assert_complete();
}

#[test]
fn yama_1_lets_run_watch_its_own_command() {
    set_kernel("yama/ptrace_scope", 1);
    let user = OrdinaryUser::default();
    let full_pipe = ["sh", "-c", "yes | sleep 600"];
    run(user
        .hangprobe()
        .args(["run", "--stall=2s", "--act-on=stalled", "--kill"])
        .args(["-o", "report.json", "--"])
        .args(full_pipe))
    .code(3);
    let report = Report::parse(&fs::read_to_string(user.home.join("report.json")).unwrap());
    report
        .assert_verdict("stalled")
        .stack_of(report.thread_named("yes"))
        .assert_complete();
}

#[test]
fn yama_2_refuses_all_but_root() {
    set_kernel("yama/ptrace_scope", 2);
    let user = OrdinaryUser::default();
    let target = spinner(&user);
    assert_refused(|| user.hangprobe(), &target, 2, "sudo");
    snapshot(target.pid()).stack(target.pid()).assert_complete();
}

#[test]
fn yama_3_refuses_even_root() {
    set_kernel("yama/ptrace_scope", 3);
    assert_refused(hangprobe, &sleeper(&OrdinaryUser::default()), 3, "reboot");
}
