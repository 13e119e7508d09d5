//! Recordings that real programs would take too long to make, or that need hardware.

use std::sync::Arc;

use hangprobe_model::*;

use super::*;
use crate::rules::example_stack;

const PID: u32 = 100;
const IN_GPU: &str = "libcuda.so.1!? < libcudart.so.12!cudaStreamSynchronize < app!step < app!main";
const ON_CONDITION: Second = Second::Sleeps("pthread_cond_wait < app!take < app!main", "futex");
const ON_MUTEX: &str = "pthread_mutex_lock < app!update < app!main";

mod timeline;

/// What a thread does for one second.
#[derive(Clone, Copy)]
enum Second {
    Computes,
    /// It is always on a CPU, with that stack.
    Runs(&'static str),
    /// In `cudaStreamSynchronize`, which has not returned since that second.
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
        add_thread(&mut recording, process, PID + index);
    }
    let mut totals = vec![Counters::default(); threads as usize];
    for second in 0..=seconds {
        let look = |(index, total): (u32, &mut Counters)| {
            look(&mut recording, index, total, script(index, second))
        };
        let threads = (0..).zip(&mut totals).map(look).collect();
        add_sample(&mut recording, process, second, threads);
    }
    recording
}

pub(crate) fn add_thread(recording: &mut Recording, process: ProcessId, tid: u32) -> ThreadId {
    let info = ThreadInfo {
        process,
        tid: Some(tid),
        is_main: recording[process].info.pid == Some(tid),
        name: None,
        python_name: None,
    };
    recording.add_thread(info).unwrap()
}

pub(crate) fn add_sample(
    recording: &mut Recording,
    process: ProcessId,
    second: u64,
    threads: Vec<ThreadSample>,
) {
    let sample = Sample {
        process,
        time: Some(Duration::from_secs(second)),
        threads,
    };
    recording.add_sample(&sample).unwrap();
}

fn look(
    recording: &mut Recording,
    index: u32,
    total: &mut Counters,
    second: Second,
) -> ThreadSample {
    let (stack, call, cpu_nanos) = match second {
        Second::Computes => ("app!relax < app!step < app!main", None, 1_000_000_000),
        Second::Runs(stack) => (stack, None, 1_000_000_000),
        Second::Spins(_) => (IN_GPU, None, 1_000_000_000),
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
        ..SystemCall::default()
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
    assert_eq!(report.threads[0].timeline, timeline);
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
        (report.findings[1].kind, &report.findings[1].threads[..]),
        (FindingKind::GpuWait, &[ThreadId(1)][..])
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
    let Finding {
        kind, basis, chain, ..
    } = &report.findings[0];
    assert_eq!((*kind, *basis), (FindingKind::GpuWait, Basis::Proven));
    assert!(chain.iter().copied().eq((0..3000).map(ThreadId)));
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
        assert_eq!(
            (report.verdict, report.findings[0].kind),
            (Verdict::Deadlock, FindingKind::LockCycle)
        );
        assert_eq!(
            report
                .threads
                .iter()
                .filter(|thread| thread.in_cycle)
                .count(),
            2
        );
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
        thread.history[0].sample.gil = Some(Gil::Waits);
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
fn a_wait_in_the_kernel_names_the_file_system() {
    let stack = "kernel!ptlrpc_set_wait < libc.so.6!read < app!load < app!main";
    let mut recording = record(1, 10, |_, _| Second::Sleeps(stack, "read"));
    let sample = &mut recording.threads[0].history[0].sample;
    let file = OpenFile::new(FileKind::File, "/scratch/in.h5");
    Arc::make_mut(sample.call.as_mut().unwrap()).file = Some(file);
    let report = judged(&recording);
    assert_eq!(report.verdict, Verdict::Hung);
    assert_eq!(report.findings[0].kind, FindingKind::KernelWait);
    assert_eq!(
        &*report.threads[0]
            .summary
            .as_ref()
            .unwrap()
            .wait
            .as_ref()
            .unwrap()
            .what,
        "a Lustre server"
    );
}

#[track_caller]
fn assert_judged(threads: &[Second], verdict: Verdict, kind: FindingKind) {
    let report = judged(&record(threads.len() as u32, 10, |thread, _| {
        threads[thread as usize]
    }));
    assert_eq!((report.verdict, report.findings[0].kind), (verdict, kind));
}

#[test]
fn a_wait_with_no_owner_is_judged_by_the_threads_that_could_end_it() {
    assert_judged(&[ON_CONDITION], Verdict::Hung, FindingKind::NoWaker);
    assert_judged(
        &[ON_CONDITION, ON_CONDITION],
        Verdict::Hung,
        FindingKind::NoWaker,
    );
    assert_judged(
        &[ON_CONDITION, Second::Beats],
        Verdict::Stalled,
        FindingKind::UnknownWaker,
    );
    assert_judged(
        &[ON_CONDITION, Second::Sleeps("accept < app!serve", "accept")],
        Verdict::Idle,
        FindingKind::Input,
    );
    assert_judged(
        &[ON_CONDITION, Second::Computes],
        Verdict::Progressing,
        FindingKind::Work,
    );
}

#[test]
fn a_sleep_is_a_stall_only_to_those_that_wait_for_it() {
    let sleep = Second::Sleeps("nanosleep < app!back_off", "nanosleep");
    assert_judged(&[sleep], Verdict::Idle, FindingKind::Sleep);
    assert_judged(
        &[Second::Awaits(1), sleep],
        Verdict::Stalled,
        FindingKind::Sleep,
    );
}

#[test]
fn work_that_a_dead_end_does_not_wait_for_makes_a_stall() {
    assert_judged(
        &[Second::Spins(0), Second::Beats],
        Verdict::Hung,
        FindingKind::GpuWait,
    );
    assert_judged(
        &[Second::Spins(0), Second::Computes],
        Verdict::Stalled,
        FindingKind::GpuWait,
    );
}

#[test]
fn a_helper_that_spins_neither_hides_a_hang_nor_makes_a_server_busy() {
    for helper in [
        "libnccl.so.2!ncclIbTest < libnccl.so.2!ncclProxyProgress(void*) < libc.so.6!start_thread",
        "libmlx5.so.1!? < libnccl.so.2!? < libstdc++.so.6!? < libc.so.6!?",
        "libc.so.6!recv < librccl.so.1!? < libc.so.6!?",
        "libcuda.so.1!? < cudaEventQuery < libtorch_cuda.so!c10d::ProcessGroupNCCL::Watchdog::runLoop() < libc.so.6!?",
        "libmpi.so.12!MPIDI_progress_test < libmpi.so.12!progress_fn < libc.so.6!start_thread",
    ] {
        assert_judged(
            &[Second::Spins(0), Second::Runs(helper)],
            Verdict::Hung,
            FindingKind::GpuWait,
        );
        assert_judged(
            &[
                Second::Sleeps("accept < app!main", "accept"),
                Second::Runs(helper),
            ],
            Verdict::Idle,
            FindingKind::Input,
        );
        assert_judged(
            &[Second::Awaits(1), Second::Runs(helper)],
            Verdict::Stalled,
            FindingKind::PollingLoop,
        );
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
