//! Running threads: no sample may mix two instants, or name code that has since been freed.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::{bridges, on_pythons, program, python_frames, python_functions, script};
use crate::support::{
    Frame, Report, Stack, Target, attach, attach_with, forbid, hangprobe, is_long, wait_for,
    wait_running, wait_until,
};

on_pythons!(every_sample_is_of_one_instant);
on_pythons!(reused_addresses_give_no_stale_names:
    debian "python3" #[ignore = "needs python3"]
    v3_9 "python3.9" #[ignore = "needs python3.9"]
    v3_12 "python3.12" #[ignore = "needs python3.12"]
    v3_14_free_threaded "python3.14t" #[ignore = "needs python3.14t"]
);
on_pythons!(a_thread_that_is_never_stopped_keeps_its_frames_true:
    v3_9 "python3.9" #[ignore = "needs root, python3.9"]
    v3_12 "python3.12" #[ignore = "needs root, python3.12"]
    v3_14 "python3.14" #[ignore = "needs root, python3.14"]
);
on_pythons!(frames_that_are_read_on_the_run_are_true:
    v3_9 "python3.9" #[ignore = "needs python3.9"]
    v3_12 "python3.12" #[ignore = "needs python3.12"]
);

const SPINS: &str = "tests/python/programs/spins.py";

fn profile(target: &Target, samples: u32, stop: &str) -> Report {
    wait_running(target.pid());
    let samples = if is_long() { samples * 100 } else { samples };
    attach(
        target.pid(),
        &[
            "--interval",
            "1ms",
            "--samples",
            &samples.to_string(),
            "--stop",
            stop,
        ],
    )
}

/// Gives `check` every stack with Python frames, and samples on until it has named `enough` different functions.
fn check_stacks(
    target: &Target,
    samples: u32,
    enough: usize,
    check: impl Fn(&Stack) -> Vec<String>,
) {
    let mut seen = BTreeSet::new();
    wait_until(
        &format!("{enough} different functions to be caught"),
        || {
            let report = profile(target, samples, "running");
            seen.extend(
                report
                    .stacks
                    .iter()
                    .filter(|stack| python_frames(stack).next().is_some())
                    .flat_map(&check),
            );
            seen.len() >= enough
        },
    );
}

fn every_sample_is_of_one_instant(python: &Path) {
    let target = Target::start(script(python, "busy.py").arg(bridges()));
    let source = fs::read_to_string(program("busy.py")).unwrap();
    let lines: Vec<_> = source.lines().collect();
    let name = |frame: &Frame| {
        frame
            .function
            .as_deref()
            .unwrap()
            .trim_matches(['<', '>'])
            .to_owned()
    };

    check_stacks(&target, 100, 5, |stack| {
        let is_ours = |frame: &&Frame| {
            frame.kind == "python" || frame.is("bridge_one") || frame.is("bridge_two")
        };
        let frames: Vec<_> = stack.frames.iter().filter(is_ours).collect();
        assert!(
            stack.end != "complete" || frames.last().unwrap().is("<module>"),
            "{stack}"
        );
        for (callee, caller) in frames.iter().zip(&frames[1..]) {
            let (callee, caller_name) = (name(callee), name(caller));
            let calls_it = match callee.strip_prefix("from_") {
                Some(number) => caller_name == format!("bridge_{number}"),
                None => {
                    caller.kind == "python"
                        && lines[caller.line.unwrap() as usize - 1].contains(&callee)
                }
            };
            assert!(
                calls_it,
                "{caller_name} does not call {callee} there:\n{stack}"
            );
        }
        frames.into_iter().map(name).collect()
    });
}

fn reused_addresses_give_no_stale_names(python: &Path) {
    let target = Target::start(&mut script(python, "recompile.py"));
    check_stacks(&target, 40, 3, |stack| {
        let [function, caller, ..] = python_functions(stack)[..] else {
            return Vec::new();
        };
        let Some(letter) = caller.strip_prefix("call_") else {
            return Vec::new();
        };
        let (frame, loop_line) = (
            python_frames(stack).next().unwrap(),
            2 + "abc".find(letter).unwrap() as u32,
        );
        assert_eq!(function, format!("made_{letter}"), "{stack}");
        assert_eq!(frame.file, Some(format!("<{letter}>")), "{stack}");
        assert!(
            frame.line.is_none_or(|line| line == 1 || line == loop_line),
            "{stack}"
        );
        vec![letter.to_owned()]
    });
}

/// Perf samples a thread without holding it, so its Python frames are read a moment later.
fn a_thread_that_is_never_stopped_keeps_its_frames_true(python: &Path) {
    let spinner =
        |rounds: &str| Target::start(script(python, "spins.py").arg(bridges()).arg(rounds));
    let target = spinner("-1");
    let has_stack = |report: &Report| report.stack(target.pid()).has("spin_one");
    let report = wait_for("perf to catch the thread", || {
        Some(profile(&target, 1, "none")).filter(has_stack)
    });
    report
        .stack(target.pid())
        .assert_order(&["spin_one", "alternate"])
        .assert_at("alternate", SPINS, "first");
    drop(target);

    let target = spinner("3000000");
    for stack in profile(&target, 40, "none")
        .stacks
        .iter()
        .filter(|stack| stack.has("alternate"))
    {
        for (spin, marker) in [("spin_one", "first"), ("spin_two", "second")] {
            if stack.has(spin) {
                stack.assert_at("alternate", SPINS, marker);
            }
        }
    }
}

/// With no perf events, no ptrace and no way onto the thread's CPU, only reads that agree are left to go by.
fn frames_that_are_read_on_the_run_are_true(python: &Path) {
    let target = Target::start(script(python, "busy.py").arg(bridges()));
    wait_running(target.pid());
    let source = fs::read_to_string(program("busy.py")).unwrap();
    let lines: Vec<_> = source.lines().collect();
    let calls = [libc::SYS_perf_event_open, libc::SYS_sched_setaffinity];
    let samples = if is_long() { "2000" } else { "20" };
    let flags = ["--stop", "none", "--interval", "10ms", "--samples", samples];
    let report = attach_with(forbid(&calls, &hangprobe()), target.pid(), &flags);
    let mut has_seen_loop = false;
    for stack in report.json["stacks"].as_array().unwrap() {
        let frames = stack["unplaced_python"].as_array().unwrap();
        for pair in frames.windows(2) {
            let callee = pair[0]["function"]
                .as_str()
                .unwrap()
                .trim_matches(['<', '>']);
            let line = lines[pair[1]["line"].as_u64().unwrap() as usize - 1];
            assert!(line.contains(callee), "{stack}");
            has_seen_loop |= callee == "churn";
        }
    }
    assert!(has_seen_loop, "{report}");
}
