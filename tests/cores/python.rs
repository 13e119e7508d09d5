//! Python's frames, locks and tasks.

use std::path::Path;
use std::process::Command;

use super::{assert_same, notes};
use crate::support::cores::{abort, gcore, kernel_core, report};
use crate::support::{
    Report, Scratch, Target, attach, conda, python_script, snapshot, source, wait_all_asleep,
    wait_until,
};

pub fn start(interpreter: &Path) -> (Target, Scratch) {
    let scratch = Scratch::default();
    let mut python = python_script(interpreter, &source("tests/cores/programs/stuck.py"));
    let target = Target::start(python.current_dir(scratch.path()));
    wait_until("the threads to be stuck", || {
        let found = snapshot(target.pid());
        found.verdict == "deadlock"
            && found.stacks.iter().any(|stack| stack.has("select"))
            && found.threads().all(|thread| thread.json["gil"].is_null())
    });
    wait_all_asleep(target.pid());
    (target, scratch)
}

fn gives_what_a_snapshot_gave(interpreter: &Path) {
    let (target, scratch) = start(interpreter);
    let live = attach(target.pid(), &["--samples=1", "--locals"]);
    assert_eq!(live.processes[0].rank, Some(5));
    let by_gdb = gcore(target.pid(), &scratch);
    wait_all_asleep(target.pid());
    for core in [by_gdb, abort(target.pid())] {
        let found = report(&[core], &["--locals"]);
        assert_same(&found, &live);
        let variables = |report: &Report| {
            let frames = report.thread(target.pid()).json["variables"]["frames"].as_array();
            frames
                .unwrap()
                .iter()
                .find(|it| it["function"] == "<module>")
                .unwrap()
                .clone()
        };
        assert_eq!(variables(&found), variables(&live));
        assert_eq!(found.findings[0].summary, live.findings[0].summary);
        assert!(found.json.to_string().contains("consumer"), "{found}");
    }
}

#[test]
#[ignore = "needs python3, gdb, kernel-cores"]
fn debians_python_gives_what_a_snapshot_gave() {
    gives_what_a_snapshot_gave(Path::new("/usr/bin/python3"));
}

#[test]
#[ignore = "needs python3.8, gdb, kernel-cores"]
fn the_oldest_python_gives_what_a_snapshot_gave() {
    gives_what_a_snapshot_gave(&conda("python3.8").join("bin/python3"));
}

#[test]
#[ignore = "needs python3.14t, gdb, kernel-cores"]
fn the_newest_python_gives_what_a_snapshot_gave() {
    gives_what_a_snapshot_gave(&conda("python3.14t").join("bin/python3"));
}

#[test]
#[ignore = "needs python3, kernel-cores"]
fn a_crash_under_faulthandler_has_its_python_frames() {
    let script = "import ctypes\ndef peek():\n input('ready\\n'); ctypes.string_at(8)\npeek()";
    let (scratch, mut python) = (Scratch::default(), Command::new("/usr/bin/python3"));
    python.args(["-u", "-X", "faulthandler", "-c", script]);
    let mut target = Target::start(python.current_dir(scratch.path()));
    let pid = target.pid();
    let found = report(&[kernel_core(pid, None, || target.send_line(""))], &[]);
    found.assert_first("crashed", "crash", &["SIGSEGV in peek"]);
    found
        .stack(pid)
        .assert_order(&["string_at", "peek", "<module>"])
        .assert_complete();
    assert_eq!(notes(&found), "[]");
}
