//! Where Python's frames cannot be read or placed, the rest is still shown.

use std::process::Command;

use super::{bridges, interpreter, python_functions, script};
use crate::support::{Report, Target, attach, snapshot, wait_all_asleep, wait_asleep};

fn notes_on_python(report: &Report) -> Vec<&str> {
    let notes = report.json["notes"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|note| note["text"].as_str());
    notes.filter(|note| note.contains("Python")).collect()
}

/// Checks that the victim has its native stack and no more, and that one line says `why`.
fn damaged(damage: &str, why: &str) -> (Report, u32) {
    let mut target = Target::spawn(script(&interpreter("python3.12"), "corrupt.py").arg(damage));
    wait_all_asleep(target.pid());
    target.send_line("damage");
    let victim = target.wait_line("ready").parse().unwrap();
    wait_all_asleep(target.pid());
    let report = attach(target.pid(), &["--samples", "3", "--interval", "1ms"]);
    let stack = report
        .stack(victim)
        .assert_complete()
        .assert_order(&["_PyEval_EvalFrameDefault"]);
    assert!(python_functions(stack).is_empty(), "{stack}");
    let notes = notes_on_python(&report);
    assert!(
        notes.len() == 1 && notes[0].contains(why),
        "{damage}: {notes:?}"
    );
    (report, target.pid())
}

#[test]
#[ignore = "needs python3.12"]
fn corrupt_frames_cost_only_their_thread_its_python() {
    for damage in ["wild-code", "not-code", "frame-cycle"] {
        let (report, main) = damaged(damage, "corrupt");
        assert_eq!(python_functions(report.stack(main)), ["park", "<module>"]);
    }
}

#[test]
#[ignore = "needs python3.12"]
fn a_corrupt_list_of_threads_leaves_the_native_stacks() {
    damaged("thread-cycle", "corrupt");
}

#[test]
#[ignore = "needs python3.12"]
fn a_version_from_the_future_is_named() {
    damaged("future", "Python 3.99");
}

#[test]
#[ignore = "needs python3.7"]
fn a_version_from_the_past_is_refused() {
    let mut python = Command::new(interpreter("python3.7"));
    python
        .args(["-Bc", "import witness; witness.ready(); witness.park()"])
        .current_dir(super::program(""));
    let target = Target::start(&mut python);
    wait_asleep(target.pid());
    let report = snapshot(target.pid());
    assert!(python_functions(report.stack(target.pid()).assert_complete()).is_empty());
    assert!(
        matches!(notes_on_python(&report)[..], [note] if note.contains("older than 3.8")),
        "{report}"
    );
}

#[test]
#[ignore = "needs python3.9, python3.12"]
fn frames_that_cannot_be_placed_are_shown_apart() {
    for need in ["python3.9", "python3.12"] {
        let target = Target::start(script(&interpreter(need), "other_stack.py").arg(bridges()));
        wait_asleep(target.pid());
        let report = snapshot(target.pid());
        assert_eq!(
            python_functions(report.stack(target.pid())),
            ["park", "inside"]
        );
        let apart =
            report.json["stacks"][report.thread(target.pid()).stack.unwrap()]["unplaced_python"]
                .as_array();
        let apart: Vec<_> = apart
            .unwrap()
            .iter()
            .filter_map(|frame| frame["function"].as_str())
            .collect();
        assert_eq!(apart, ["outside", "<module>"]);
    }
}
