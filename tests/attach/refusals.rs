use std::process::Command;

use super::{program, start, subject};
use crate::support::{
    OrdinaryUser, Scratch, Target, attach, forbid, hangprobe, run, snapshot, thread_named,
    thread_state, wrap,
};

/// Above the kernel's highest pid.
const NO_PID: u32 = 4_200_000;

#[track_caller]
fn assert_refused(mut hangprobe: Command, pid: u32, cause: &str, fix: &str) {
    let output = run(hangprobe.args(["attach", &pid.to_string()]))
        .code(1)
        .stderr_has(cause)
        .stderr_has(fix);
    assert_eq!(output.stdout, "");
}

#[test]
fn no_such_process() {
    assert_refused(hangprobe(), NO_PID, "there is no process 4200000", "`ps`");
}

#[test]
fn a_zombie() {
    let parent = Target::start(program("subject").command().arg("zombie"));
    assert_refused(
        hangprobe(),
        parent.ready_number(0),
        "is a zombie",
        &format!("pid {}", parent.pid()),
    );
}

#[test]
#[ignore = "needs kernel-threads"]
fn a_kernel_thread() {
    assert_refused(hangprobe(), 2, "is a kernel thread", "/proc/2/stack");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_process() {
    let build = crate::support::Build::new("tests/attach/programs/thirty_two.S").flags([
        "-m32",
        "-nostdlib",
        "-static",
    ]);
    let target = Target::start(&mut build.command());
    assert_refused(hangprobe(), target.pid(), "32-bit", "gdb");
}

#[test]
#[ignore = "needs root"]
fn another_users_process() {
    let (user, target) = (OrdinaryUser::default(), subject("idle"));
    assert_refused(
        user.hangprobe(),
        target.pid(),
        "another user (uid 0)",
        "sudo",
    );
}

#[test]
#[ignore = "needs root"]
fn root_in_a_container_without_the_capability() {
    let user = OrdinaryUser::default();
    let target = start(user.command(&program("subject").path()), "idle");
    let mut container = Command::new("setpriv");
    container.args(["--bounding-set", "-sys_ptrace"]);
    assert_refused(
        wrap(container, &hangprobe()),
        target.pid(),
        "CAP_SYS_PTRACE",
        "--cap-add SYS_PTRACE",
    );
}

#[test]
fn a_process_that_is_not_dumpable() {
    let user = OrdinaryUser::default();
    let target = start(user.command(&program("subject").path()), "undumpable");
    assert_refused(user.hangprobe(), target.pid(), "non-dumpable", "sudo");
}

#[test]
fn a_seccomp_filter() {
    let target = subject("idle");
    let filtered = forbid(
        &[libc::SYS_ptrace, libc::SYS_process_vm_readv],
        &hangprobe(),
    );
    assert_refused(filtered, target.pid(), "seccomp", "--cap-add SYS_PTRACE");
}

#[test]
fn one_bad_pid_does_not_cost_the_others() {
    let (first, second) = (subject("idle"), subject("idle"));
    let report = attach(
        first.pid(),
        &[
            &NO_PID.to_string(),
            &second.pid().to_string(),
            "--samples",
            "1",
        ],
    );
    for target in [&first, &second] {
        report.stack(target.pid()).frame("main");
    }
    assert!(
        report.json["notes"]
            .to_string()
            .contains("there is no process 4200000"),
        "{}",
        report.json
    );
}

#[test]
fn a_thread_id_means_its_process() {
    let target = subject("idle");
    let report = snapshot(thread_named(target.pid(), "second"));
    assert_eq!(report.process(target.pid()).threads.len(), 2);
}

#[test]
fn a_process_that_a_debugger_holds_is_read() {
    let debugger = Target::start(program("subject").command().arg("held"));
    let held = debugger.ready_number(0);
    for mode in ["running", "all"] {
        let report = attach(held, &["--samples", "2", "--stop", mode]);
        report
            .assert_verdict("stopped")
            .stack(held)
            .assert_complete()
            .frame("main");
        assert_eq!(thread_state(held), Some('t'));
    }
}

#[test]
fn wrong_usage_is_told_apart() {
    for (flags, message) in [
        (&["--interval", "0"][..], "between 100us and a year"),
        (&["--interval", "-1"], "-1"),
        (&["--duration", "soon"], "try 10ms"),
        (&["--duration", "1e30"], "between 100us and a year"),
        (&["--samples", "0"], "--samples"),
        (
            &["--samples", "2", "--duration", "1"],
            "cannot be used with",
        ),
        (&["--stop", "some"], "running, all, none"),
        (&["--debug-dir", "/no/such/place"], "No such file"),
    ] {
        run(hangprobe().args(["attach", "1"]).args(flags))
            .code(2)
            .stderr_has(message);
    }
}

#[test]
fn an_unwritable_output_fails_before_sampling() {
    let (target, scratch) = (subject("idle"), Scratch::default());
    for flag in ["-o", "--save"] {
        // Had sampling begun, it would go on until the test gave up.
        let mut command = hangprobe();
        command
            .args([
                "attach",
                &target.pid().to_string(),
                "--interval",
                "1s",
                flag,
            ])
            .arg(scratch.join("missing/file"));
        run(&mut command).code(1).stderr_has("cannot write");
    }
}
