//! What lies at the end of the waits, and the verdict that follows from it.

use super::*;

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
        let facts = Arc::make_mut(&mut thread.history[0].facts);
        facts.gil = Some(Gil::Waits);
        Arc::make_mut(facts.wait.as_mut().unwrap()).kind = WaitKind::Gil;
    }
    assert_eq!(judged(&recording).verdict, Verdict::Unknown);
}

#[test]
fn a_wait_in_the_kernel_names_the_file_system() {
    let stack = "kernel!ptlrpc_set_wait < libc.so.6!read < app!load < app!main";
    let mut recording = record(1, 10, |_, _| Second::Sleeps(stack, "read"));
    let sample = Arc::make_mut(&mut recording.threads[0].history[0].facts);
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
fn a_server_that_woke_before_its_last_sample_was_read_is_idle() {
    let verdict = |last_read| {
        let script = |_, second| Second::Listens(second < last_read);
        judged(&record(1, 10, script)).verdict
    };
    assert_eq!((verdict(9), verdict(0)), (Verdict::Idle, Verdict::Unknown));
}
