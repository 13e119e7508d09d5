//! Stacks are whole and true, and their frames have the right names and lines.

mod arguments;
mod assembled;
mod damage;
mod debug_info;
mod files;
mod languages;
mod layouts;
mod runtimes;
mod signals;
mod sleepers;
mod stepping;
mod subject;
mod tail_calls;
mod untabled;

use std::process::Command;

use crate::support::{Build, Report, Stack, Target, attach, wait_all_asleep};

const CHAIN: &str = "tests/stacks/programs/chain.c";

fn program(name: &str) -> Build {
    Build::new(format!("tests/stacks/programs/{name}"))
}

/// `chain.c` as a library for `host.c`.
fn chain_library() -> Build {
    Build::new(CHAIN)
        .shared_library("libchain.so")
        .flags(["-O2", "-DLIBRARY"])
}

fn asleep(command: &mut Command) -> Target {
    let target = Target::start(command);
    wait_all_asleep(target.pid());
    target
}

fn look(target: &Target, flags: &[&str]) -> Report {
    attach(target.pid(), &[&["--samples", "1"], flags].concat())
}

fn main_stack(mut report: Report) -> Stack {
    let process = &report.processes[0];
    let index = report.thread(process.pid.unwrap()).stack.unwrap();
    report.stacks.swap_remove(index)
}

/// The main thread's stack, once the command sleeps.
fn stack_of(command: &mut Command, flags: &[&str]) -> Stack {
    main_stack(look(&asleep(command), flags))
}

/// Every frame of `chain.c` is there, at its line.
#[track_caller]
fn assert_chain_with_lines(stack: &Stack) {
    stack
        .assert_complete()
        .assert_chain(&["inner", "middle", "outer"])
        .assert_order(&["outer", "main"]);
    stack
        .assert_at("middle", CHAIN, "calls inner")
        .assert_at("outer", CHAIN, "calls middle");
    assert_eq!(stack.frame("middle").kind, "inline");
}

/// The walk went through `chain.c`, and named only what it exports.
#[track_caller]
fn assert_chain_with_exports_only(stack: &Stack) {
    stack.assert_complete().assert_order(&["outer", "main"]);
    let (inner, outer) = (
        &stack.frames[stack.position("outer") - 1],
        stack.frame("outer"),
    );
    assert_eq!(
        (&inner.function, &inner.module, outer.line),
        (&None, &outer.module, None),
        "{stack}"
    );
}

/// The notes that mention `file`.
fn notes_on<'a>(report: &'a Report, file: &str) -> Vec<&'a str> {
    let notes = report.json["notes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|note| note["text"].as_str().unwrap());
    notes.filter(|text| text.contains(file)).collect()
}
