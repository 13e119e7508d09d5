//! Recordings that real programs would take too long to make, or that need hardware.

use std::sync::Arc;

use hangprobe_model::{
    Counters, Event, Evidence, FileKind, OpenFile, Owner, ProcessId, ProcessInfo, Proof, Sample,
    SchedulerState, SystemCall, ThreadInfo, ThreadSample, Wait, WaitKind,
};

use super::*;
use crate::rules::example_stack;

const PID: u32 = 100;
const IN_MPI: &str = "opal_progress < libmpi.so!PMPI_Allreduce < app!step < app!main";
const ON_MUTEX: &str = "pthread_mutex_lock < app!update < app!main";

/// What a thread does for one second.
#[derive(Clone, Copy)]
enum Second {
    Computes,
    /// In `MPI_Allreduce`, which has not returned since that second.
    Spins(u64),
    Beats,
    /// It never wakes.
    Sleeps(&'static str, &'static str),
    /// On a mutex that the thread with that index holds.
    Awaits(u32),
}

/// One process, sampled once a second. Thread 0 is its main thread.
fn record(threads: u32, seconds: u64, script: impl Fn(u32, u64) -> Second) -> Recording {
    let mut recording = Recording::default();
    let process = recording.add_process(ProcessInfo {
        pid: Some(PID),
        ..ProcessInfo::default()
    });
    for index in 0..threads {
        let info = ThreadInfo {
            process,
            tid: Some(PID + index),
            is_main: index == 0,
            name: None,
            python_name: None,
        };
        recording.add_thread(info).unwrap();
    }
    let mut totals = vec![Counters::default(); threads as usize];
    for second in 0..=seconds {
        let look = |(index, total): (u32, &mut Counters)| {
            look(&mut recording, index, total, script(index, second))
        };
        let threads = (0..).zip(&mut totals).map(look).collect();
        recording
            .add_sample(&Sample {
                process,
                time: Some(Duration::from_secs(second)),
                threads,
            })
            .unwrap();
    }
    recording
}

fn look(
    recording: &mut Recording,
    index: u32,
    total: &mut Counters,
    second: Second,
) -> ThreadSample {
    let (stack, call, cpu_nanos) = match second {
        Second::Computes => ("app!relax < app!step < app!main", None, 1_000_000_000),
        Second::Spins(_) => (IN_MPI, None, 1_000_000_000),
        Second::Beats => ("nanosleep < app!beat", Some("nanosleep"), 50_000),
        Second::Sleeps(stack, call) => (stack, Some(call), 0),
        Second::Awaits(_) => (ON_MUTEX, Some("futex"), 0),
    };
    total.cpu_nanos += cpu_nanos;
    total.runs += u64::from(cpu_nanos > 0);
    total.sleeps += u64::from(matches!(second, Second::Beats));
    let mut sample = ThreadSample::new(
        ThreadId(index),
        example_stack(&mut recording.catalog, stack),
    );
    sample.counters = Some(*total);
    sample.scheduler = if call.is_some() {
        SchedulerState::Sleeping
    } else {
        SchedulerState::Running
    };
    let described = |name: &str| SystemCall {
        name: name.into(),
        timed: Some(name == "nanosleep"),
        file: None,
        request: None,
        wchan: None,
    };
    sample.call = call.map(|name| Arc::new(described(name)));
    match second {
        Second::Spins(since) => {
            sample.evidence = Some(Evidence {
                proof: Proof::NoReturn,
                since: Duration::from_secs(since),
                looks: 9,
            })
        }
        Second::Awaits(owner) => {
            let owners = vec![Owner::Thread {
                pid: PID,
                tid: PID + owner,
            }];
            sample.wait = Some(Arc::new(Wait {
                kind: WaitKind::Mutex,
                object: Some(format!("{owner:#x}").into()),
                owners,
            }));
        }
        _ => {}
    }
    sample
}

fn judged(recording: &Recording) -> Diagnosis {
    analyze(recording, &Rules::builtin())
}

#[test]
fn a_hang_after_hours_of_work_is_timed_from_its_start() {
    let hang = 20_000;
    let recording = record(2, hang + 300, |thread, second| match thread {
        0 if second < hang => Second::Computes,
        0 => Second::Spins(hang),
        _ => Second::Beats,
    });
    let report = analyze_last(&recording, &Rules::builtin(), Duration::from_secs(300));
    assert_eq!(
        (report.verdict, report.stuck_for),
        (Verdict::Hung, Some(Duration::from_secs(300)))
    );
    assert_eq!(
        analyze_last(&recording, &Rules::builtin(), Duration::from_secs(310)).verdict,
        Verdict::Progressing
    );
    let timeline = [
        (Duration::ZERO, ThreadState::Progressing),
        (Duration::from_secs(hang), ThreadState::Spinning),
    ];
    assert_eq!(report.threads[0].timeline, timeline);
}

#[test]
fn work_that_ended_long_ago_is_not_taken_for_recent_by_a_thread_that_still_wakes() {
    let recording = record(2, 20_600, |thread, second| match thread {
        0 => Second::Sleeps(ON_MUTEX, "futex"),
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
    assert_eq!(hung_for(10).headline, "no progress in 10 s");
}

#[test]
fn a_stuck_thread_is_listed_beside_one_that_works() {
    let report = judged(&record(2, 10, |thread, _| {
        if thread == 0 {
            Second::Computes
        } else {
            Second::Spins(0)
        }
    }));
    assert_eq!(report.verdict, Verdict::Progressing);
    assert_eq!(
        report.findings[1].summary,
        "Thread 101 is spinning in MPI_Allreduce, called from step."
    );
}

#[test]
fn a_chain_leads_to_the_thread_that_holds_up_the_rest() {
    let report = judged(&record(3000, 1, |thread, _| {
        if thread == 2999 {
            Second::Spins(0)
        } else {
            Second::Awaits(thread + 1)
        }
    }));
    assert_eq!(report.verdict, Verdict::Hung);
    assert!(
        report.findings[0]
            .summary
            .starts_with("Thread 3099 holds up 2999 other threads: it is spinning")
    );
    assert_eq!(report.groups[0].threads, [ThreadId(2999)]);
}

#[test]
fn a_cycle_is_a_deadlock_even_in_one_sample_and_beside_work() {
    let script = |thread, _| {
        if thread == 0 {
            Second::Computes
        } else {
            Second::Awaits(3 - thread)
        }
    };
    for seconds in [0, 2] {
        let report = judged(&record(3, seconds, script));
        assert_eq!(report.verdict, Verdict::Deadlock);
        assert_eq!(report.waits.iter().filter(|wait| wait.in_cycle).count(), 2);
    }
}

#[test]
fn starved_threads_that_take_turns_are_in_no_deadlock() {
    let mut recording = record(3, 10, |thread, second| {
        Second::Awaits((thread + 1 + second as u32 % 2) % 3)
    });
    assert_eq!(judged(&recording).verdict, Verdict::Progressing);

    recording = record(2, 0, |thread, _| Second::Awaits(1 - thread));
    for thread in &mut recording.threads {
        Arc::make_mut(thread.history[0].sample.wait.as_mut().unwrap()).kind = WaitKind::Gil;
    }
    assert_eq!(judged(&recording).verdict, Verdict::Unknown);
}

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
    let mut recording = record(2, 10, |thread, _| {
        if thread == 0 {
            Second::Beats
        } else {
            Second::Sleeps(ON_MUTEX, "futex")
        }
    });
    assert_eq!(judged(&recording).verdict, Verdict::Hung);
    recording.threads[1].history[0].since = Some(Duration::from_secs(10));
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
fn a_wait_in_the_kernel_names_the_path_and_the_file_system() {
    let stack = "kernel!ptlrpc_set_wait < libc.so.6!read < app!load < app!main";
    let mut recording = record(1, 10, |_, _| Second::Sleeps(stack, "read"));
    let sample = &mut recording.threads[0].history[0].sample;
    let file = OpenFile {
        kind: FileKind::File,
        name: "/scratch/in.h5".into(),
        file_system: Some("lustre".into()),
    };
    Arc::make_mut(sample.call.as_mut().unwrap()).file = Some(file);
    let report = judged(&recording);
    assert_eq!(report.verdict, Verdict::Hung);
    assert_eq!(
        report.findings[0].summary,
        "The main thread (100) is blocked reading /scratch/in.h5 (lustre), in load."
    );
    assert!(
        report.findings[0]
            .hint
            .as_ref()
            .unwrap()
            .contains("lfs check")
    );
}

#[test]
fn a_recording_with_nothing_in_it_is_unknown() {
    assert_eq!(judged(&Recording::default()).verdict, Verdict::Unknown);
    assert_eq!(
        judged(&record(0, 5, |_, _| Second::Computes)).verdict,
        Verdict::Unknown
    );
}
