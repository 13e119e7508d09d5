//! Nothing false is said about runtimes that hangprobe does not understand.

use std::collections::BTreeSet;
use std::env::consts::ARCH;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{asleep, look};
use crate::support::{Frame, Report, Scratch, Target, attach, run, source, wait_for};

/// Those of Go's functions that leave their caller's stack for another.
const SWITCHES: [&str; 3] = ["runtime.mcall", "runtime.morestack", "runtime.systemstack"];

/// `systemstack` calls these to save the goroutine's state while it is still on that one's stack.
const BEFORE_SWITCH: [&str; 2] = ["gosave_systemstack_switch", "runtime.save_g"];

/// `linker_flags` must leave the code where it is.
fn go_program(name: &str, linker_flags: &str) -> PathBuf {
    let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("goroutines-{name}-{ARCH}"));
    let mut go = Command::new("go");
    go.args(["build", "-ldflags", linker_flags, "-o"]);
    run(go
        .arg(&output)
        .arg(source("tests/stacks/programs/goroutines.go")))
    .success();
    output
}

fn is_among(frame: &Frame, functions: &[&str]) -> bool {
    let name = frame.function.as_deref().unwrap_or_default();
    functions.contains(&name.trim_end_matches(".abi0"))
}

/// On Arm that code is in the vDSO, whose symbol ends at the system call.
fn returns_from_signal(frame: &Frame) -> bool {
    is_among(frame, &["runtime.sigreturn"]) || frame.module_name().contains("vdso")
}

/// The offsets of the frames that have made a switch, each of which must end its stack. A signal may come before it.
#[track_caller]
fn assert_ends_at_switches(report: &Report) -> BTreeSet<u64> {
    let mut offsets = BTreeSet::new();
    for stack in &report.stacks {
        // Nothing calls `goexit`. Once a goroutine has returned to it, what lies above is no return address.
        match stack
            .frames
            .iter()
            .position(|it| is_among(it, &["runtime.goexit"]))
        {
            Some(index) => assert_eq!(index + 1, stack.frames.len(), "{stack}"),
            // Inside `rt_sigreturn`, a thread has only the frame that its registers give.
            None if matches!(&stack.frames[..], [only] if returns_from_signal(only)) => {}
            None => assert_ne!(stack.end, "bad_return_address", "{stack}"),
        }
        for (index, frame) in stack.frames.iter().enumerate().skip(1) {
            // On the system's own stack, `systemstack` only jumps to its argument.
            if !is_among(frame, &SWITCHES) || frame.found_by == "tail_call" {
                continue;
            }
            let callee = &stack.frames[index - 1];
            if is_among(callee, &BEFORE_SWITCH) && stack.end == "complete" {
                let outermost = stack.frames.last().unwrap();
                assert!(is_among(outermost, &["runtime.goexit"]), "{stack}");
            } else if callee.kind != "signal" {
                assert_eq!(
                    (index + 1, &*stack.end),
                    (stack.frames.len(), "stack_switch"),
                    "{stack}"
                );
                offsets.extend(frame.offset);
            }
        }
    }
    offsets
}

#[test]
#[ignore = "needs go"]
fn a_go_stack_ends_where_the_runtime_switched_to_it() {
    let report = look(&asleep(&mut Command::new(go_program("whole", ""))), &[]);
    let switches = assert_ends_at_switches(&report);
    assert!(!switches.is_empty(), "{report}");
    let goroutine = report
        .stack_of(report.thread_in("main.receive"))
        .assert_complete();
    let outermost = goroutine.functions().pop().unwrap();
    assert!(outermost.starts_with("runtime.goexit"), "{goroutine}");

    for (name, flags) in [("untabled", "-w"), ("stripped", "-s -w")] {
        let report = look(&asleep(&mut Command::new(go_program(name, flags))), &[]);
        let is_switch = |frame: &Frame| frame.offset.is_some_and(|at| switches.contains(&at));
        let mut stacks = report
            .stacks
            .iter()
            .filter(|stack| stack.frames.iter().any(is_switch))
            .peekable();
        // On Arm, a stack without tables ends in Go's innermost function.
        assert!(stacks.peek().is_some() || ARCH == "aarch64", "{report}");
        for stack in stacks {
            assert_eq!(
                stack.frames.iter().position(is_switch),
                Some(stack.frames.len() - 1),
                "{stack}"
            );
        }
    }
}

#[test]
#[ignore = "needs go"]
fn so_do_those_of_a_busy_go_program() {
    let target = Target::start(Command::new(go_program("busy", "")).arg("busy"));
    let report = attach(target.pid(), &["--samples", "100", "--interval", "10ms"]);
    assert!(!assert_ends_at_switches(report.assert_verdict("progressing")).is_empty());
}

/// Java's own threads tick all the while, and its compiler is still at work just after the start.
#[test]
#[ignore = "needs java"]
fn a_java_deadlock_is_no_progress_and_a_sleep_is_no_hang() {
    let classes = Scratch::default();
    let program = source("tests/stacks/programs/Monitors.java");
    run(Command::new("javac")
        .arg("-d")
        .arg(classes.path())
        .arg(program))
    .success();
    for (arguments, allowed) in [
        (&[][..], ["stalled", "deadlock"]),
        (&["sleep"], ["stalled", "idle"]),
    ] {
        let mut java = Command::new("java");
        java.args(["-XX:-UsePerfData", "-cp"]).arg(classes.path());
        let target = Target::start(java.arg("Monitors").args(arguments));
        let report = wait_for("a verdict other than progressing", || {
            let report = attach(target.pid(), &["--samples", "20", "--interval", "100ms"]);
            (report.verdict != "progressing").then_some(report)
        });
        assert!(allowed.contains(&&*report.verdict), "{report}");
        let names_monitor = report
            .findings
            .iter()
            .any(|it| it.text().contains("on a Java monitor"));
        assert_eq!(names_monitor, arguments.is_empty(), "{report}");
        for finding in &report.findings {
            let text = finding.text();
            assert!(
                !(text.contains("Java monitor") && text.contains("timeout")),
                "{report}"
            );
            assert!(!text.contains("(G1 ") && !text.contains("(VM "), "{report}");
        }
        assert!(
            report
                .stacks
                .iter()
                .all(|stack| stack.end != "bad_return_address"),
            "{report}"
        );
    }
}
