//! Recordings that span no time.

use super::*;

#[test]
fn one_sample_gives_no_verdict_but_ranks_the_suspects() {
    let report = judged(&record(3, 0, |thread, _| match thread {
        0 => Second::Sleeps("pthread_join < app!main", "futex"),
        1 => Second::Sleeps("pthread_cond_wait < th_worker", "futex"),
        _ => Second::Spins(0),
    }));
    assert_eq!((report.verdict, report.stuck_for), (Verdict::Unknown, None));
    let suspects: Vec<_> = report
        .findings
        .iter()
        .map(|finding| finding.threads[0])
        .collect();
    assert_eq!(suspects, [ThreadId(2), ThreadId(0)]);
    assert_eq!(report.groups[2].pool.as_deref(), Some("numexpr worker"));
}

#[test]
fn a_recording_with_nothing_in_it_is_unknown() {
    assert_eq!(judged(&Recording::default()).verdict, Verdict::Unknown);
    assert_eq!(
        judged(&record(0, 5, |_, _| Second::Computes)).verdict,
        Verdict::Unknown
    );
}

#[test]
fn a_process_that_a_snapshot_reaches_later_is_not_taken_for_a_new_one() {
    let mut recording = record(1, 0, |_, _| ON_CONDITION);
    let mut later = recording.clone();
    let time = Some(Duration::from_millis(80));
    (later.processes[0].first_time, later.processes[0].last_time) = (time, time);
    recording.merge(later);
    let report = judged(&recording);
    let activity = |thread| report[ThreadId(thread)].summary.as_ref().unwrap().activity;
    assert_eq!(activity(1), activity(0));
}
