//! Python frames, on real interpreters.

mod builds;
mod direct;
mod exits;
mod faults;
mod gil;
mod locks;
mod mutations;
mod objects;
mod outputs;
mod pytorch;
mod queues;
mod running;
mod scenes;
mod tasks;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use crate::support::{
    Build, Frame, Report, Stack, attach, interpreter, on_pythons, patience, python_script, source,
};

fn program(name: &str) -> PathBuf {
    source("tests/python/programs").join(name)
}

fn script(interpreter: &Path, name: &str) -> Command {
    python_script(interpreter, &program(name))
}

/// Long enough for the tasks of a loop to be read twice.
const WINDOW: [&str; 4] = ["--samples", "7", "--interval", "200ms"];

/// The first report that `is_settled`. A program may still be on its way into its waits when it says that it is ready.
#[track_caller]
fn settled(pid: u32, flags: &[&str], is_settled: impl Fn(&Report) -> bool) -> Report {
    let deadline = Instant::now() + patience();
    loop {
        let report = attach(pid, flags);
        if is_settled(&report) || Instant::now() > deadline {
            return report;
        }
    }
}

#[track_caller]
fn assert_says(report: &Report, kind: &str, parts: &[&str]) {
    let finding = report.finding_of(kind);
    let words = format!("{} {}", finding.summary, finding.evidence.join(" "));
    for part in parts {
        assert!(words.contains(part), "no `{part}` in: {words}");
    }
}

fn bridges() -> PathBuf {
    Build::new(program("bridges.c"))
        .shared_library("libbridges.so")
        .flag("-O2")
        .path()
}

fn python_frames(stack: &Stack) -> impl Iterator<Item = &Frame> {
    stack.frames.iter().filter(|frame| frame.kind == "python")
}

fn python_functions(stack: &Stack) -> Vec<&str> {
    python_frames(stack)
        .filter_map(|frame| frame.function.as_deref())
        .collect()
}

fn is_plumbing(frame: &Frame) -> bool {
    frame.json["plumbing"] == true
}
