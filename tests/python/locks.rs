//! Who holds Python's locks, and whose end or result a thread waits for.

use std::collections::BTreeMap;
use std::path::Path;

use super::{WINDOW, assert_says, interpreter, on_pythons, script, settled};
use crate::support::{Report, Target, attach, is_long, snapshot, wait_all_asleep, wait_asleep};

on_pythons!(owners_are_named);

/// For each thread that has such a wait: its name, the kind of wait, and the names of the owners.
fn waits(report: &Report) -> Vec<String> {
    let name = |json: &serde_json::Value| json["python_name"].as_str().unwrap_or("?").to_owned();
    let names: BTreeMap<_, _> = (report.threads())
        .map(|thread| (thread.tid.map(u64::from), name(&thread.json)))
        .collect();
    let mut waits: Vec<_> = (report.threads())
        .filter_map(|thread| {
            let wait = &thread.json["wait"];
            let owners = wait["owners"].as_array()?.iter().map(|owner| {
                let known = names.get(&owner["thread"]["tid"].as_u64());
                known.unwrap_or_else(|| owner.as_object().unwrap().keys().next().unwrap())
            });
            let owners: String = owners.map(|owner| format!(" {owner}")).collect();
            Some(format!(
                "{} {}{owners}",
                name(&thread.json),
                wait["kind"].as_str()?
            ))
        })
        .collect();
    waits.sort();
    waits
}

fn owners_are_named(python: &Path) {
    let scenes = "cycles twice wrapped joins results signals imports abandoned";
    let target = Target::start(script(python, "locks.py").args(scenes.split(' ')));
    let expected = [
        "again import_lock importer",
        "any future pool_0",
        "behind-Unlocked python_lock",
        "behind-condition python_lock",
        "behind-generator python_lock generator",
        "behind-stack python_lock stack",
        "behind-unlocked python_lock",
        "completed future pool_0",
        "condition-1 python_lock condition-2",
        "condition-2 python_rlock condition-1",
        "gate python_lock",
        "handed-to-callback python_lock",
        "handed-to-thread python_lock",
        "handed-to-timer python_lock",
        "heir python_rlock exited",
        "importer join again",
        "joiner join joined",
        "lender python_lock",
        "lock-1 python_lock lock-2",
        "lock-2 python_lock lock-1",
        "queued future pool_0",
        "result future pool_0",
        "rlock-1 python_rlock rlock-2",
        "rlock-2 python_rlock rlock-1",
        "timed-joiner join joined-for-a-time",
        "twice python_lock twice",
    ];
    let report = settled(target.pid(), &["--samples", "1"], |it| {
        waits(it) == expected
    });
    assert_eq!(waits(&report), expected);
    report.assert_verdict("deadlock");
    report.finding("the Lock `self.guard`, held by this same thread");

    let target = Target::start(script(python, "locks.py").arg("finder"));
    let expected = ["behind-finder import_lock finder"];
    let report = settled(target.pid(), &["--samples", "1"], |it| {
        waits(it) == expected
    });
    assert_eq!(waits(&report), expected);
}

on_pythons!(a_handler_that_wants_its_own_threads_lock_is_a_deadlock);

fn a_handler_that_wants_its_own_threads_lock_is_a_deadlock(python: &Path) {
    let target = Target::start(script(python, "locks.py").arg("handler"));
    let report = settled(target.pid(), &["--samples", "1"], |it| {
        it.verdict == "deadlock"
    });
    let parts = ["held by this same thread, inside the SIGUSR1 handler on_signal"];
    assert_says(&report, "lock_cycle", &parts);
}

/// Looks once the scene has so many waits.
fn watch(need: &str, scene: &str, count: usize) -> Report {
    let target = Target::start(script(&interpreter(need), "locks.py").arg(scene));
    settled(target.pid(), &["--samples", "1"], |it| {
        waits(it).len() == count
    });
    wait_all_asleep(target.pid());
    attach(target.pid(), &WINDOW)
}

#[test]
#[ignore = "needs python3"]
fn a_pool_whose_workers_all_wait_for_it_is_a_deadlock() {
    let report = watch("python3", "starved", 3);
    report.assert_verdict("deadlock");
    assert_says(
        &report,
        "lock_cycle",
        &["a future that is queued behind", "1 other worker"],
    );
}

#[test]
#[ignore = "needs python3, python3.13"]
fn a_lock_that_another_may_release_is_no_deadlock() {
    for need in ["python3", "python3.13"] {
        watch(need, "signals", 8).assert_verdict("stalled");
    }
}

#[test]
#[ignore = "needs python3, python3.14t"]
fn a_librarys_lock_is_told_from_the_users_of_the_same_name() {
    for need in ["python3", "python3.14t"] {
        let report = watch(need, "logs_under_lock", 2);
        let parts = [
            "the RLock `self.lock`, held by",
            "the RLock `self.lock` of Handler.",
        ];
        assert_says(report.assert_verdict("deadlock"), "lock_cycle", &parts);
    }
}

#[test]
#[ignore = "needs python3"]
fn a_wait_for_futures_that_keeps_ending_has_no_timeout_and_counts_each_worker_once() {
    let target = Target::start(script(&interpreter("python3"), "locks.py").arg("paced_futures"));
    let sentence = |report: &Report| {
        let mut evidence = report.findings.iter().flat_map(|it| &it.evidence);
        evidence
            .find(|it| it.contains("for futures, to be run by"))
            .cloned()
    };
    let report = settled(target.pid(), &WINDOW, |it| sentence(it).is_some());
    let sentence = sentence(&report).unwrap();
    assert!(sentence.starts_with("It waits for futures"), "{report}");
    assert_eq!(sentence.matches("by thread").count(), 1, "{report}");
    assert!(
        !sentence.contains("more") && sentence.contains("other worker"),
        "{report}"
    );
}

#[test]
#[ignore = "needs python3"]
fn a_cycle_with_a_timeout_is_no_deadlock_and_its_holder_is_named() {
    let report = watch("python3", "backing_off", 2);
    report.assert_verdict("stalled");
    let parts = [
        "with a timeout, for the Lock `inner`, held by thread",
        "(insists)",
    ];
    assert_says(&report, "unknown_waker", &parts);
}

#[test]
#[ignore = "needs python3.12"]
fn a_lock_that_was_acquired_by_hand_has_only_a_likely_holder() {
    let report = watch("python3.12", "by_hand", 2);
    report.assert_verdict("hung");
    assert_says(
        &report,
        "no_waker",
        &[
            "It is probably held, or to be released, by",
            "take (locks.py:",
        ],
    );
}

#[test]
#[ignore = "needs python3.8, python3, python3.14, python3.15"]
fn a_forked_child_is_told_that_the_holder_stayed_in_the_parent() {
    for need in ["python3.8", "python3", "python3.14", "python3.15"] {
        for (scene, basis) in [("fork_rlock", "proven"), ("fork_lock", "suspected")] {
            let target = Target::start(script(&interpreter(need), "locks.py").arg(scene));
            let child = target.wait_line("child").parse().unwrap();
            wait_asleep(child);
            let report = attach(child, &["--samples", "4", "--interval", "100ms"]);
            assert_eq!(
                report.finding_of("owner_in_parent").basis,
                basis,
                "{report}"
            );
        }
    }
}

#[test]
#[ignore = "needs python3.8, python3, python3.14t"]
fn no_snapshot_of_contended_locks_is_a_deadlock() {
    for need in ["python3.8", "python3", "python3.14t"] {
        let target = Target::start(&mut script(&interpreter(need), "contended.py"));
        for _ in 0..if is_long() { 300 } else { 12 } {
            snapshot(target.pid()).assert_verdict("unknown");
        }
    }
}
