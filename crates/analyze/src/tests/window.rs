//! Which part of a recording is judged, and for how long a hang is said to have lasted.

use super::*;

#[test]
fn a_hang_after_hours_of_work_is_timed_from_its_start() {
    let hang = 20_000;
    let recording = record(2, hang + 300, |thread, second| match thread {
        0 if second < hang => Second::Computes,
        0 => Second::Spins(hang),
        _ => Second::Beats,
    });
    let report = diagnose(
        &recording,
        &Rules::builtin(),
        Some(Duration::from_secs(300)),
    );
    assert_eq!(
        (report.verdict, report.stuck_for),
        (Verdict::Hung, Some(Duration::from_secs(300)))
    );
    assert_eq!(
        diagnose(
            &recording,
            &Rules::builtin(),
            Some(Duration::from_secs(310))
        )
        .verdict,
        Verdict::Progressing
    );
    let timeline = [
        (Duration::ZERO, ThreadState::Progressing),
        (Duration::from_secs(hang), ThreadState::Spinning),
    ];
    assert_eq!(*report.threads[0].timeline, timeline);
}

#[test]
fn work_that_ended_long_ago_is_not_taken_for_recent_by_a_thread_that_still_wakes() {
    let recording = record(2, 20_600, |thread, second| match thread {
        0 => ON_CONDITION,
        _ if second < 20_000 => Second::Computes,
        _ => Second::Beats,
    });
    let stuck_for = judged(&recording).stuck_for.unwrap().as_secs();
    assert!((400..=600).contains(&stuck_for), "{stuck_for}");
}

#[test]
fn a_job_whose_steps_take_long_is_given_longer() {
    let step = |second: u64| {
        if second.is_multiple_of(20) {
            Second::Computes
        } else {
            Second::Spins(second / 20 * 20 + 1)
        }
    };
    assert_eq!(
        judged(&record(1, 59, |_, second| step(second))).verdict,
        Verdict::Progressing
    );
    let then_hung = record(1, 100, |_, second| {
        if second < 42 {
            step(second)
        } else {
            Second::Spins(41)
        }
    });
    assert_eq!(judged(&then_hung).verdict, Verdict::Hung);
}

#[test]
fn a_short_hang_asks_for_a_longer_look() {
    let hung_for = |seconds| judged(&record(1, seconds, |_, _| Second::Spins(0)));
    assert!(needs_longer_look(&hung_for(2)) && !needs_longer_look(&hung_for(10)));
    assert_eq!(hung_for(10).stuck_for, Some(Duration::from_secs(10)));
}

#[test]
fn so_does_progress_that_has_stopped() {
    let works_until = |end| {
        let script = |_, second| match second < end {
            true => Second::Computes,
            false => ON_CONDITION,
        };
        let report = judged(&record(1, 4, script));
        (report.verdict, needs_longer_look(&report))
    };
    assert_eq!(works_until(2), (Verdict::Progressing, true));
    assert_eq!(works_until(5), (Verdict::Progressing, false));
}

#[test]
fn a_wait_that_began_in_the_window_is_no_hang_yet() {
    let script = |_, second| {
        if second < 4 {
            Second::Beats
        } else {
            Second::Sleeps("sem_wait < app!main", "futex")
        }
    };
    assert_eq!(judged(&record(1, 10, script)).verdict, Verdict::Progressing);
    assert_eq!(
        judged(&record(1, 15, script)).stuck_for,
        Some(Duration::from_secs(11))
    );
}

#[test]
fn a_wait_of_a_thread_that_has_only_just_started_is_no_hang_yet() {
    let script = |thread, _| {
        if thread == 0 {
            Second::Sleeps("nanosleep < app!main", "nanosleep")
        } else {
            Second::Spins(0)
        }
    };
    let mut recording = record(2, 10, script);
    assert_eq!(judged(&recording).verdict, Verdict::Hung);
    recording.threads[1].history.drain(..10);
    assert_eq!(judged(&recording).verdict, Verdict::Progressing);
}

#[test]
fn a_short_wait_that_ended_with_the_process_was_no_hang() {
    for (seconds, verdict) in [(4, Verdict::Unknown), (60, Verdict::Hung)] {
        let mut recording = record(1, seconds, |_, _| Second::Spins(0));
        recording.apply(&Event::Exited(ProcessId(0))).unwrap();
        assert_eq!(judged(&recording).verdict, verdict);
    }
}

#[test]
fn the_progress_file_overrules_the_threads() {
    let judged = |second: Second, unchanged_for| {
        let mut recording = record(1, 100, |_, _| second);
        recording.progress = Some(ProgressFile {
            path: "log".into(),
            unchanged_for: Duration::from_secs(unchanged_for),
            has_changed: true,
        });
        let report = diagnose(&recording, &Rules::builtin(), Some(Duration::from_secs(60)));
        (report.verdict, report.findings[0].kind)
    };
    assert_eq!(
        judged(Second::Spins(0), 59),
        (Verdict::Progressing, FindingKind::ProgressFile)
    );
    assert_eq!(
        judged(Second::Spins(0), 60),
        (Verdict::Hung, FindingKind::GpuWait)
    );
    assert_eq!(
        judged(Second::Computes, 59),
        (Verdict::Progressing, FindingKind::Work)
    );
    assert_eq!(
        judged(Second::Computes, 60),
        (Verdict::Stalled, FindingKind::ProgressFile)
    );
}
