//! Who holds the GIL, and who waits for it.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::{bridges, interpreter, on_pythons, script};
use crate::support::{Report, Target, attach, children, snapshot, wait_asleep, wait_for, wrap};

on_pythons!(the_holder_and_its_waiter_are_named);

/// A free-threaded build turns its GIL on when it is told to.
fn gil_script(python: &Path, holder: &str) -> Command {
    let mut command = script(python, "gil.py");
    command.arg(bridges()).arg(holder).env("PYTHON_GIL", "1");
    command
}

/// The main thread sleeps for a moment before it asks for the GIL, and then wakes often to ask again.
fn once_main_waits(pid: u32) -> Report {
    let waits = |report: &Report| report.thread(pid).json["gil"] == "waits";
    wait_for("the main thread to wait for the GIL", || {
        Some(snapshot(pid)).filter(waits)
    })
}

fn assert_roles(report: &Report, pid: u32) {
    let named = |name: &str| {
        report
            .threads()
            .find(|thread| thread.json["python_name"] == name)
            .unwrap()
    };
    let (main, hog, bystander) = (named("MainThread"), named("hog"), named("bystander"));
    assert_eq!(hog.json["gil"], "holds");
    assert!(bystander.json["gil"].is_null());
    assert_eq!(main.json["wait"]["kind"], "gil");
    assert_eq!(
        main.json["wait"]["owners"],
        json!([{"thread": {"pid": pid, "tid": hog.tid}}])
    );
    report
        .stack_of(hog)
        .assert_order(&["wait_for_ever", "hog", "run"]);
}

fn the_holder_and_its_waiter_are_named(python: &Path) {
    let target = Target::start(&mut gil_script(python, "wait_for_ever"));
    wait_asleep(target.ready_number(0));
    assert_roles(&once_main_waits(target.pid()), target.pid());
}

#[test]
#[ignore = "needs python3"]
fn a_sleeping_holder_of_the_gil_is_to_blame() {
    let target = Target::start(&mut gil_script(&interpreter("python3"), "wait_for_ever"));
    once_main_waits(target.pid());
    let report = attach(target.pid(), &["--samples", "10", "--interval", "100ms"]);
    report.assert_state(target.pid(), "blocked");
    assert!(
        report
            .finding("GIL")
            .tids()
            .contains(&target.ready_number(0)),
        "{report}"
    );
}

#[test]
#[ignore = "needs python3"]
fn a_gil_that_will_never_be_released_is_a_deadlock() {
    for holder in ["want_mutex", "leave"] {
        let target = Target::start(&mut gil_script(&interpreter("python3"), holder));
        once_main_waits(target.pid());
        let report = attach(target.pid(), &[]);
        let text = report.assert_verdict("deadlock").finding("GIL").text();
        assert!(!text.contains("timeout"), "{report}");
    }
}

#[test]
#[ignore = "needs python3.14t"]
fn no_one_holds_a_disabled_gil() {
    let target = Target::start(
        gil_script(&interpreter("python3.14t"), "wait_for_ever").env_remove("PYTHON_GIL"),
    );
    wait_asleep(target.ready_number(0));
    let report = snapshot(target.pid());
    report
        .stack(target.ready_number(0))
        .assert_order(&["wait_for_ever", "hog"]);
    assert!(
        report.threads().all(|thread| thread.json["gil"].is_null()),
        "{report}"
    );
}

#[test]
#[ignore = "needs root, python3.9, python3.12"]
fn threads_are_matched_across_a_pid_namespace() {
    for need in ["python3.9", "python3.12"] {
        let mut unshare = Command::new("unshare");
        unshare.args(["--pid", "--fork"]);
        let target = Target::start(&mut wrap(
            unshare,
            &gil_script(&interpreter(need), "wait_for_ever"),
        ));
        let pid = children(target.pid())[0];
        assert_roles(&once_main_waits(pid), pid);
    }
}
