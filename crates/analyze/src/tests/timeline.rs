//! The state of a thread at each time.

use hangprobe_model::ThreadState::{self, Blocked, Idle, Progressing};

use super::{Second, judged, record};

const ASLEEP: Second = Second::Sleeps("nanosleep < app!rest < app!main", "nanosleep");

/// Of the first of two threads, whose locks are each other's: the second at which each state began.
fn timeline(seconds: u64, script: impl Fn(u32, u64) -> Second) -> Vec<(u64, ThreadState)> {
    let report = judged(&record(2, seconds, script));
    let changes = report.threads[0].timeline.iter();
    changes.map(|&(at, state)| (at.as_secs(), state)).collect()
}

#[test]
fn a_deadlock_shows_from_its_start_whatever_the_verdict() {
    for seconds in [9, 60] {
        let timeline = timeline(seconds, |thread, second| match second {
            ..=4 => Second::Computes,
            _ => Second::Awaits(1 - thread),
        });
        assert_eq!(timeline, [(0, Progressing), (4, Blocked)]);
    }
}

#[test]
fn an_earlier_wait_keeps_its_own_state() {
    let sleep_then_lock = timeline(60, |thread, second| match second {
        ..=10 => ASLEEP,
        11..=20 => Second::Computes,
        _ => Second::Awaits(1 - thread),
    });
    assert_eq!(
        sleep_then_lock,
        [(0, Idle), (10, Progressing), (20, Blocked)]
    );
    let lock_then_sleep = timeline(60, |thread, second| match second {
        ..=10 if thread == 0 => Second::Awaits(1),
        ..=20 => Second::Computes,
        _ => ASLEEP,
    });
    assert_eq!(
        lock_then_sleep,
        [(0, Blocked), (10, Progressing), (20, Idle)]
    );
}
