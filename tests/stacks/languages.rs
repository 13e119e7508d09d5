//! Programs that know their own call chain, in each language, with and without optimization.

use std::process::Command;

use super::{CHAIN, asleep, assert_chain_with_lines, look, main_stack, stack_of};
use crate::support::{Build, Stack, Target, run, wait_running};

const LEVELS: [&str; 2] = ["-O0", "-O2"];

#[test]
fn c_asleep() {
    for level in LEVELS {
        let stack = stack_of(&mut Build::new(CHAIN).flag(level).command(), &[]);
        assert_chain_with_lines(&stack);
        stack
            .assert_certain()
            .assert_at("inner", CHAIN, "sleeps")
            .assert_at("main", CHAIN, "calls outer");
        assert_eq!(stack.functions().first(), Some(&"pause"));
        assert_eq!(stack.functions().last(), Some(&"_start"));
    }
}

#[test]
fn c_running() {
    for level in LEVELS {
        let target = Target::start(Build::new(CHAIN).flag(level).command().arg("spin"));
        wait_running(target.pid());
        let stack = main_stack(look(&target, &[]));
        assert_chain_with_lines(&stack);
        stack.assert_certain().assert_at("inner", CHAIN, "spins");
        assert!(
            stack.frames[0].is("inner") && stack.frames[0].found_by == "registers",
            "{stack}"
        );
    }
}

#[test]
#[ignore = "needs g++"]
fn cpp() {
    const FILE: &str = "tests/stacks/programs/chain.cc";
    for level in LEVELS {
        let report = look(&asleep(&mut Build::new(FILE).flag(level).command()), &[]);
        let chain = [
            "grid::exchange<double>(double)",
            "grid::Solver::step(int)",
            "grid::Solver::run()",
            "grid::work",
        ];
        let stack = report.stack_of(report.thread_in("grid::work"));
        stack
            .assert_complete()
            .assert_certain()
            .assert_chain(&chain)
            .assert_order(&["std::mutex::lock", chain[0]]);
        for (function, marker) in
            chain
                .into_iter()
                .zip(["locks", "calls exchange", "calls step", "calls run"])
        {
            stack.assert_at(function, FILE, marker);
        }
    }
}

#[test]
#[ignore = "needs gfortran"]
fn fortran() {
    const FILE: &str = "tests/stacks/programs/chain.f90";
    for level in LEVELS {
        let build = Build::new(FILE)
            .source("tests/stacks/programs/park.c")
            .flags([level, "-fstack-arrays"]);
        let stack = stack_of(&mut build.command(), &[]);
        let chain = ["settle", "solver::step", "advance", "weather"];
        stack
            .assert_complete()
            .assert_certain()
            .assert_chain(&chain)
            .assert_chain(&["park", "settle"]);
        for (function, marker) in
            chain
                .into_iter()
                .zip(["calls park", "calls settle", "calls step", "calls advance"])
        {
            stack.assert_at(function, FILE, marker);
        }
    }
}

#[test]
fn rust() {
    const FILE: &str = "tests/stacks/programs/chain.rs";
    for flags in [
        &["-Copt-level=0"][..],
        &["-Copt-level=2", "-Csymbol-mangling-version=v0"],
    ] {
        let stack = stack_of(&mut Build::new(FILE).flags(flags).command(), &[]);
        let step = "<chain::solver::Grid as chain::solver::Step>::step";
        stack.assert_complete().assert_certain().assert_chain(&[
            "chain::solver::exchange",
            step,
            "chain::main",
        ]);
        stack
            .assert_at("chain::solver::exchange", FILE, "calls wait")
            .assert_at(step, FILE, "calls exchange");
        let wait = stack.frames[stack.position("chain::solver::exchange") - 1]
            .function
            .as_deref();
        assert!(
            wait.is_some_and(|name| name.starts_with("chain::solver::wait")),
            "{stack}"
        );
    }
}

#[test]
#[ignore = "needs clang"]
fn clang_whose_units_are_not_indexed() {
    for level in LEVELS {
        assert_chain_with_lines(&stack_of(
            &mut Build::new(CHAIN).compiler("clang").flag(level).command(),
            &[],
        ));
    }
}

/// `file:line` of each frame that has one and is not inferred, as far as `main` or a thread's start.
fn places(stack: &Stack) -> Vec<String> {
    let frames = stack
        .frames
        .iter()
        .filter(|frame| frame.found_by != "tail_call");
    frames
        .filter_map(|frame| {
            Some(format!(
                "{}:{}",
                frame.file.as_ref()?.rsplit('/').next()?,
                frame.line?
            ))
        })
        .collect()
}

fn second_opinion(command: &mut Command) -> Vec<String> {
    let output = run(command.env_remove("DEBUGINFOD_URLS")).success();
    let place = |word: &str| {
        let mut parts = word.rsplit('/').next()?.split(':');
        let (file, line) = (
            parts.next().filter(|file| file.contains('.'))?,
            parts.next()?.parse::<u32>().ok()?,
        );
        Some(format!("{file}:{line}"))
    };
    // eu-stack gives `_start`, which has no line, that of the code before it.
    let text = output.stdout.replace(" _start\n    ", " _start:");
    text.lines()
        .filter(|line| !line.contains(" _start:"))
        .filter_map(|line| place(line.split_whitespace().last()?))
        .collect()
}

#[test]
#[cfg(target_arch = "x86_64")] // It stops at the first signed return address on Arm.
#[ignore = "needs elfutils, g++"]
fn eu_stack_agrees_on_every_line() {
    for build in LEVELS
        .into_iter()
        .flat_map(|level| ["chain.c", "chain.cc"].map(|name| super::program(name).flag(level)))
    {
        let target = asleep(&mut build.command());
        let report = look(&target, &[]);
        let ours: Vec<_> = report
            .threads()
            .flat_map(|thread| places(report.stack_of(thread)))
            .collect();
        assert!(ours.len() >= 4, "{report}");
        assert_eq!(
            ours,
            second_opinion(Command::new("eu-stack").args([
                "-s",
                "-i",
                "-p",
                &target.pid().to_string()
            ]))
        );
    }
}

#[test]
#[ignore = "needs gdb"]
fn gdb_agrees_on_every_line() {
    for level in LEVELS {
        let target = asleep(&mut Build::new(CHAIN).flag(level).command());
        let ours = places(&main_stack(look(&target, &[])));
        assert!(ours.len() >= 4, "{ours:?}");
        let mut gdb = Command::new("gdb");
        gdb.args([
            "-nx",
            "-batch",
            "-ex",
            "set backtrace past-main",
            "-ex",
            "bt",
            "-p",
            &target.pid().to_string(),
        ]);
        let mut theirs = second_opinion(&mut gdb);
        // gdb also shows the innermost frame when it attaches.
        theirs.dedup();
        assert_eq!(ours, theirs);
    }
}
