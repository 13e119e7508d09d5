//! No call fails, comes up short or loses its timeout.

use std::collections::BTreeMap;
use std::process::Command;

use super::{hangprobe_without_perf, program, seconds};
use crate::support::{
    Report, Target, attach_with, hangprobe, status_field, threads, wait_all_asleep,
};

#[derive(Debug)]
struct Tally {
    done: u64,
    interrupted: u64,
    cut_short: u64,
}

fn tallies(target: &mut Target) -> BTreeMap<String, Tally> {
    target.send_line("");
    let lines = std::iter::repeat_with(|| target.read_line()).take_while(|line| line != "end");
    let tally = |line: String| {
        let (name, numbers) = line.split_once(' ').unwrap();
        let numbers: Vec<_> = numbers
            .split(' ')
            .map(|number| number.parse().unwrap())
            .collect();
        (
            name.to_owned(),
            Tally {
                done: numbers[0],
                interrupted: numbers[1],
                cut_short: numbers[2],
            },
        )
    };
    lines.map(tally).collect()
}

/// What each call did while it was sampled at 100 Hz.
fn sampled(
    calls: &str,
    pace: &str,
    hangprobe: Command,
    flags: &[&str],
) -> (BTreeMap<String, Tally>, Report) {
    let mut target = Target::start(program("calls").command().args([calls, pace]));
    let before = tallies(&mut target);
    let report = attach_with(
        hangprobe,
        target.pid(),
        &[&["--interval", "10ms", "--duration", &seconds()], flags].concat(),
    );
    let mut after = tallies(&mut target);
    target.finish().success();
    after
        .iter_mut()
        .for_each(|(name, tally)| tally.done -= before[name].done);
    (after, report)
}

fn assert_unharmed(calls: &str, pace: &str) {
    for hangprobe in [hangprobe(), hangprobe_without_perf()] {
        let (tallies, report) = sampled(calls, pace, hangprobe, &[]);
        for (name, tally) in &tallies {
            assert!(
                tally.interrupted == 0 && tally.cut_short == 0,
                "{name}: {tally:?}"
            );
            // A timeout that each sample starts again would never end.
            assert!(tally.done >= 2 || calls == "transfers", "{name}: {tally:?}");
        }
        assert!(
            report
                .stacks
                .iter()
                .any(|stack| stack.has("exercise") && stack.end == "complete"),
            "{report}"
        );
    }
}

#[test]
fn waits_that_sleep() {
    assert_unharmed("waits", "asleep");
}

#[test]
fn waits_in_a_tight_loop() {
    assert_unharmed("waits", "busy");
}

#[test]
fn transfers_that_sleep() {
    assert_unharmed("transfers", "asleep");
}

#[test]
fn transfers_at_full_speed() {
    assert_unharmed("transfers", "busy");
}

/// Shows that the tests above would notice.
#[test]
fn stopping_every_thread_does_cut_transfers_short() {
    let (tallies, _) = sampled("transfers", "asleep", hangprobe(), &["--stop", "all"]);
    assert!(
        tallies["pipe_write"].cut_short > 0 && tallies["recv_all"].cut_short > 0,
        "{tallies:?}"
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn stopping_every_thread_fails_no_wait() {
    let (tallies, _) = sampled("waits", "asleep", hangprobe(), &["--stop", "all"]);
    assert!(
        tallies
            .values()
            .all(|tally| tally.interrupted == 0 && tally.done >= 2),
        "{tallies:?}"
    );
}

#[test]
fn sleepers_are_never_woken() {
    let target = Target::start(program("states").command().args(["sleepers", "20"]));
    wait_all_asleep(target.pid());
    let sleeps = || {
        threads(target.pid())
            .into_iter()
            .map(|tid| status_field(tid, "voluntary_ctxt_switches"))
    };
    let before: Vec<_> = sleeps().collect();
    let report = attach_with(
        hangprobe(),
        target.pid(),
        &["--interval", "5ms", "--samples", "20"],
    );
    assert_eq!(sleeps().collect::<Vec<_>>(), before);
    report
        .threads()
        .for_each(|thread| _ = report.stack_of(thread).assert_complete());
}
