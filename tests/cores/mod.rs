//! Core files of real programs, from the kernel and from gdb.

mod damage;
mod files;
mod jobs;
mod native;
mod python;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{Build, Report, Scratch, Target, Thread, wait_all_asleep};

const SCENES: &str = "tests/cores/programs/scenes.c";
const RELAY: &str = "tests/cores/programs/relay.c";

/// As linked for Arm by default, all of it would be in the first page, which a core holds.
fn relay() -> Build {
    let flags = ["-O2", "-Wl,-z,separate-code,-z,max-page-size=4096"];
    Build::new(RELAY).flags(flags).shared_library("librelay.so")
}

/// A running copy of the program and its library, in a directory of their own.
struct Scene {
    target: Target,
    scratch: Scratch,
}

impl Scene {
    fn start(arguments: &[&str]) -> Self {
        Self::built_with(&[], arguments)
    }

    fn built_with(flags: &[&str], arguments: &[&str]) -> Self {
        let scratch = Scratch::default();
        let library = relay().flags(flags).path();
        let program = (Build::new(SCENES).flags(["-O2", "-lrelay", "-Wl,-rpath,$ORIGIN", "-L"]))
            .flag(library.parent().unwrap())
            .flags(flags);
        scratch.copy(&library);
        let mut command = Command::new(scratch.copy(&program.path()));
        let target = Target::start(command.args(arguments).current_dir(scratch.path()));
        wait_all_asleep(target.pid());
        Self { target, scratch }
    }

    fn pid(&self) -> u32 {
        self.target.pid()
    }
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn notes(report: &Report) -> String {
    report.json["notes"].to_string()
}

/// The module and address of each frame, and its name and line. How it was found depends on the registers at hand.
fn frames(report: &Report, thread: &Thread) -> Vec<(String, String)> {
    let frames = report.stack_of(thread).frames.iter();
    let frames = frames.filter(|frame| frame.kind != "kernel").enumerate();
    // On Arm, a thread that a signal finds in a system call is put back at the call's instruction.
    let is_exact = |index| index > 0 || cfg!(target_arch = "x86_64");
    Vec::from_iter(frames.map(|(index, it)| {
        let offset = it.offset.filter(|_| is_exact(index));
        (
            format!("{} {offset:x?}", it.module_name()),
            format!("{:?} {:?}:{:?}", it.function, it.file, it.line),
        )
    }))
}

/// Of a process whose threads have all slept since the snapshot.
#[track_caller]
fn assert_same(core: &Report, live: &Report) {
    assert_eq!(core.verdict, live.verdict, "{core}\n{live}");
    assert_eq!(core.threads().count(), live.threads().count());
    for name in ["pid", "program", "script", "rank"] {
        let of = |report: &Report| report.json["processes"][0][name].clone();
        assert_eq!(of(core), of(live), "{name}");
    }
    for expected in live.threads() {
        let found = core.thread(expected.tid.unwrap());
        assert_eq!(frames(core, found), frames(live, expected));
        assert_eq!(core.stack_of(found).end, live.stack_of(expected).end);
        assert_eq!(owned_wait(found), owned_wait(expected));
        for name in ["python_name", "gil", "python"] {
            assert_eq!(found.json[name], expected.json[name], "{name}");
        }
    }
}

/// The other end of a pipe is known only to the kernel.
fn owned_wait(thread: &Thread) -> Option<&Value> {
    Some(&thread.json["wait"]).filter(|wait| !wait.is_null() && wait["kind"] != "pipe_read")
}

/// Each stack is the start of the true one, and each name is the true one.
#[track_caller]
fn assert_nothing_false(core: &Report, live: &Report) {
    for thread in core.threads() {
        let (found, truth) = (
            frames(core, thread),
            frames(live, live.thread(thread.tid.unwrap())),
        );
        let mut truth = truth.iter();
        for (place, name) in &found {
            let is_nameless = name.starts_with("None");
            let is_same = |(true_place, true_name): &(String, String)| {
                is_nameless || (place, name) == (true_place, true_name)
            };
            assert!(
                truth.next().is_some_and(is_same),
                "{place} {name}\n{core}\n{live}"
            );
        }
    }
}
