//! Sleeping threads: the frames and names must equal the program's own account.

use std::collections::BTreeMap;
use std::path::Path;

use super::{bridges, is_plumbing, on_pythons, python_frames, script};
use crate::support::{Target, snapshot, wait_all_asleep};

/// Each thread's name, with the function, file and line of each of its frames.
type Account = BTreeMap<String, Vec<(String, String, u32)>>;

on_pythons!(frames_equal_the_programs_own);

pub(super) fn frames_equal_the_programs_own(python: &Path) {
    let mut target = Target::start(script(python, "scenes.py").arg(bridges()));
    wait_all_asleep(target.pid());
    let report = snapshot(target.pid());
    target.send_line("testify");
    let account: Account = serde_json::from_str(&target.wait_line("account")).unwrap();
    assert_eq!(account.len(), 14);

    let stack_of = |name: &str| {
        let thread = report
            .threads()
            .find(|thread| thread.json["python_name"] == name);
        report.stack_of(
            thread.unwrap_or_else(|| panic!("no thread has the Python name {name}:\n{report}")),
        )
    };
    for (name, expected) in &account {
        let stack = stack_of(name).assert_complete();
        let found: Vec<_> = python_frames(stack)
            .map(|frame| {
                (
                    frame.function.clone().unwrap(),
                    frame.file.clone().unwrap(),
                    frame.line.unwrap(),
                )
            })
            .collect();
        assert!(
            found == *expected,
            "thread {name} should have {expected:?}:\n{stack}"
        );
        let is_shown_eval =
            |frame: &&_| !is_plumbing(frame) && frame.is("_PyEval_EvalFrameDefault");
        assert!(stack.frames.iter().find(is_shown_eval).is_none(), "{stack}");
    }
    let mixed = [
        "park",
        "second_callback",
        "bridge_two",
        "first_callback",
        "bridge_one",
        "callbacks",
    ];
    stack_of("callbacks").assert_order(&mixed);
    stack_of("native").assert_order(&["park", "on_native_thread", "bridge_one", "native_thread"]);
    assert!(!is_plumbing(stack_of("callbacks").frame("bridge_two")));
    assert!(
        report.threads().all(|thread| thread.json["gil"].is_null()),
        "no thread has or wants the GIL"
    );
}
