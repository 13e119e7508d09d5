//! Under gVisor, whose /proc has no `syscall` file and no counts, and which has no perf events.

use std::process::Command;

use super::program;
use crate::support::{Build, Output, Report, Scratch, binary, run};

/// Runs a shell script in a sandbox without a network. `$0` is hangprobe, and `$1` the program.
fn sandboxed(script: &str, program: &Build) -> Output {
    let state = Scratch::default();
    let mut command = Command::new("unshare");
    command.args([
        "--net",
        "runsc",
        "--network=none",
        "--ignore-cgroups",
        "--root",
    ]);
    command.arg(state.path()).args(["do", "bash", "-c", script]);
    run(command.arg(binary()).arg(program.path()))
}

#[test]
#[ignore = "needs root, runsc"]
fn attach_reads_running_and_sleeping_threads() {
    let script = r#"coproc "$1" plain; read -u ${COPROC[0]}
        "$0" attach $COPROC_PID --samples 5 --interval 200ms --format json; exit $?"#;
    let report = Report::of(sandboxed(script, &program("states")).success());
    for (thread, function) in [("spinner", "spin"), ("sleeper", "doze")] {
        let stack = report.stack_of(report.thread_named(thread));
        stack.assert_complete().frame(function);
    }
    assert!(
        !["hung", "deadlock"].contains(&&*report.verdict),
        "{report}"
    );
}

#[test]
#[ignore = "needs root, runsc"]
fn attach_fails_no_wait() {
    let script = r#"coproc "$1" waits asleep; read -u ${COPROC[0]}
        "$0" attach $COPROC_PID --samples 5 --interval 50ms >/dev/null || exit
        echo >&${COPROC[1]}; sed /^end/Q <&${COPROC[0]}"#;
    let output = sandboxed(script, &program("calls")).success();
    let output = output.stdout_has("epoll_wait");
    let is_unharmed = |line: &str| line.ends_with(" 0 0");
    assert!(output.stdout.lines().all(is_unharmed), "{}", output.stdout);
}

#[test]
#[ignore = "needs root, runsc"]
fn run_passes_on_an_exit_status_and_ends_a_deadlock() {
    let deadlock = Build::new("examples/deadlock.c");
    sandboxed(r#""$0" run -- sh -c 'sleep 0.3; exit 7'"#, &deadlock).code(7);
    sandboxed(r#""$0" run --stall 2s --kill -- "$1""#, &deadlock)
        .code(3)
        .stderr_has("write_checkpoints");
}
