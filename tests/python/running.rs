//! Running threads: no sample may mix two instants, or name code that has since been freed.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::{bridges, on_every_python, program, python_frames, python_functions, script};
use crate::support::{Frame, Report, Stack, Target, attach, is_long, wait_for, wait_running};

on_every_python!(every_sample_is_of_one_instant);
on_every_python!(reused_addresses_give_no_stale_names);
on_every_python!(a_thread_that_is_never_stopped_keeps_its_frames_true:
    v3_9 "python3.9" #[ignore = "needs root, python3.9"]
    v3_12 "python3.12" #[ignore = "needs root, python3.12"]
    v3_14 "python3.14" #[ignore = "needs root, python3.14"]
);

const SPINS: &str = "tests/python/programs/spins.py";

fn profile(target: &Target, samples: u32, stop: &str) -> Report {
    wait_running(target.pid());
    let samples = if is_long() { samples * 100 } else { samples };
    attach(target.pid(), &["--interval", "1ms", "--samples", &samples.to_string(), "--stop", stop])
}

/// The main thread's stacks, of which nearly all must have their Python frames.
fn python_stacks(report: &Report, pid: u32) -> Vec<&Stack> {
    let shares = report.thread(pid).json["stacks"].as_array().unwrap().iter();
    let shares =
        shares.map(|it| (&report.stacks[it["stack"].as_u64().unwrap() as usize], it["samples"].as_u64().unwrap()));
    let (with, without): (Vec<_>, Vec<_>) = shares.partition(|(stack, _)| python_frames(stack).next().is_some());
    let samples = |shares: &[(&Stack, u64)]| shares.iter().map(|(_, samples)| samples).sum::<u64>();
    assert!(samples(&without) * 10 < samples(&with), "{} samples have no Python frames:\n{report}", samples(&without));
    with.into_iter().map(|(stack, _)| stack).collect()
}

fn every_sample_is_of_one_instant(python: &Path) {
    let target = Target::start(script(python, "busy.py").arg(bridges()));
    let report = profile(&target, 200, "running");
    let source = fs::read_to_string(program("busy.py")).unwrap();
    let lines: Vec<_> = source.lines().collect();
    let name = |frame: &Frame| frame.function.as_deref().unwrap().trim_matches(['<', '>']).to_owned();

    let mut seen = BTreeSet::new();
    for stack in python_stacks(&report, target.pid()) {
        let is_ours = |frame: &&Frame| frame.kind == "python" || frame.is("bridge_one") || frame.is("bridge_two");
        let frames: Vec<_> = stack.frames.iter().filter(is_ours).collect();
        assert!(stack.end != "complete" || frames.last().unwrap().is("<module>"), "{stack}");
        for (callee, caller) in frames.iter().zip(&frames[1..]) {
            let (callee, caller_name) = (name(callee), name(caller));
            let calls_it = match callee.strip_prefix("from_") {
                Some(number) => caller_name == format!("bridge_{number}"),
                None => caller.kind == "python" && lines[caller.line.unwrap() as usize - 1].contains(&callee),
            };
            assert!(calls_it, "{caller_name} does not call {callee} there:\n{stack}");
            seen.insert(callee);
        }
    }
    assert!(seen.len() >= 5, "too few functions were caught: {seen:?}");
}

fn reused_addresses_give_no_stale_names(python: &Path) {
    let target = Target::start(&mut script(python, "recompile.py"));
    let report = profile(&target, 80, "running");
    let mut seen = BTreeSet::new();
    for stack in python_stacks(&report, target.pid()) {
        let [function, caller, ..] = python_functions(stack)[..] else { continue };
        let Some(letter) = caller.strip_prefix("call_") else { continue };
        let (frame, loop_line) = (python_frames(stack).next().unwrap(), 2 + "abc".find(letter).unwrap() as u32);
        assert_eq!(function, format!("made_{letter}"), "{stack}");
        assert_eq!(frame.file, Some(format!("<{letter}>")), "{stack}");
        assert!(frame.line.is_none_or(|line| line == 1 || line == loop_line), "{stack}");
        seen.insert(letter);
    }
    assert_eq!(seen.len(), 3);
}

/// Perf samples a thread without holding it, so its Python frames are read a moment later.
fn a_thread_that_is_never_stopped_keeps_its_frames_true(python: &Path) {
    let spinner = |rounds: &str| Target::start(script(python, "spins.py").arg(bridges()).arg(rounds));
    let target = spinner("-1");
    let has_stack = |report: &Report| report.stack(target.pid()).has("spin_one");
    let report = wait_for("perf to catch the thread", || Some(profile(&target, 1, "none")).filter(has_stack));
    report.stack(target.pid()).assert_order(&["spin_one", "alternate"]).assert_at("alternate", SPINS, "first");
    drop(target);

    let target = spinner("3000000");
    for stack in profile(&target, 40, "none").stacks.iter().filter(|stack| stack.has("alternate")) {
        for (spin, marker) in [("spin_one", "first"), ("spin_two", "second")] {
            if stack.has(spin) {
                stack.assert_at("alternate", SPINS, marker);
            }
        }
    }
}
