//! The healthy half of the scored suite: programs whose stacks look like those of a hang.

use super::score::{BRIEFLY, Expected, score, scored};
use super::subject::{Subject, build};
use crate::support::Mpi::{Mpich4, OpenMpi4};
use crate::support::Transport::{SharedMemory, Tcp};
use crate::support::{children, gpu, status_field, wait_in_call, wait_until};

fn native(file: &str) -> Subject {
    Subject::native(file, &[], &[])
}

#[test]
fn a_wait_of_four_seconds() {
    score(
        || native("healthy/four_seconds.c"),
        &Expected {
            verdict: "progressing",
            facts: &[],
            timing: &[],
        },
    );
}

/// Linux 6.1 wakes the writer of a full pipe at every read, which shows that the reader gets on. Newer kernels wait
/// until there is room.
#[test]
fn unsampled_reader() {
    let start = || native("healthy/slow_pipeline.c").alone();
    let (verdict, facts) = match is_woken_by_its_reader(&start()) {
        true => ("progressing", &[][..]),
        false => ("unknown", &["unsampled_process"][..]),
    };
    let expected = Expected {
        verdict,
        facts,
        timing: BRIEFLY,
    };
    score(start, &expected);
}

fn is_woken_by_its_reader(writer: &Subject) -> bool {
    let sleeps = |pid| {
        status_field(pid, "voluntary_ctxt_switches")?
            .parse::<u64>()
            .ok()
    };
    let reader = children(writer.pid)[0];
    wait_in_call(writer.pid, libc::SYS_write);
    let before = [writer.pid, reader].map(|pid| sleeps(pid).unwrap());
    wait_until("ten reads", || sleeps(reader) > Some(before[1] + 10));
    sleeps(writer.pid) > Some(before[0] + 1)
}

scored! {
    one_function: native("healthy/one_function.c") => "progressing";
    only_doubles: native("healthy/only_doubles.c") => "progressing";
    contended_lock: native("healthy/contended_lock.c") => "progressing";
    long_critical_section: native("healthy/long_critical_section.c") => "progressing", "work", "rebuild";
    paced_critical_section: Subject::native("healthy/long_critical_section.c", &[], &["paced"]) => "stalled";
    slow_pipeline: native("healthy/slow_pipeline.c").with_children() => "progressing";
    followed_reader: native("healthy/slow_pipeline.c") => "progressing";
    unsampled_child: native("healthy/unsampled_child.c").alone() => "unknown", "unsampled_process";
    guard_page: native("healthy/guard_page.c") => "progressing";
    idle_server: native("healthy/idle_server.c") => "idle";
    accept_lock: native("healthy/accept_lock.c").with_children() => "idle";
    long_sleep: native("healthy/long_sleep.c") => "idle", "sleep";
    sleeping_children: native("healthy/sleeping_children.c").with_children() => "idle";
    keep_alive: native("healthy/keep_alive.c") => "stalled", "polling_loop";
    paced_steps: native("healthy/paced_steps.c") => "progressing or stalled";
    paced_steps_unoptimized: Subject::native("healthy/paced_steps.c", &["-O0"], &[]) => "progressing";
    paced_teammate: Subject::native("healthy/paced_teammate.c", &["-fopenmp"], &[]) => "stalled";
    relay_of_sleeping_threads: Subject::native("healthy/thread_relay.c", &[], &["70000"]) => "stalled", "unknown_waker", "came and went";
    relay_of_threads_too_brief_to_read: Subject::native("healthy/thread_relay.c", &[], &["0"]) => "progressing or stalled or unknown";
    #[ignore = "needs python3"]
    rearmed_timer: Subject::python("python3", "healthy/rearmed_timer.py") => "stalled", "unknown_waker", "came and went";
    alarm_clock: native("healthy/alarm_clock.c") => "stalled";
    paced_then_signals: Subject::native("healthy/paced_upload.c", &[], &["condition"]) => "stalled";
    paced_then_sets_flag: Subject::native("healthy/paced_upload.c", &[], &["flag"]) => "stalled";
    polled_count: Subject::native("healthy/paced_upload.c", &[], &["count"]) => "stalled";
    long_sleep_then_posts: Subject::native("healthy/paced_upload.c", &[], &["semaphore"]) => "stalled";
    daemon_on_flag: native("healthy/daemon.c") => "stalled";
    daemon_on_semaphore: Subject::native("healthy/daemon.c", &[], &["semaphore"]) => "stalled";
    child_signal_to_own_pipe: Subject::native("healthy/outside_waker.c", &[], &["self-pipe"]).with_children() => "stalled";
    child_signal_to_semaphore: Subject::native("healthy/outside_waker.c", &[], &["semaphore"]).with_children() => "stalled";
    eventfd_of_a_child: Subject::native("healthy/outside_waker.c", &[], &["eventfd"]).with_children() => "stalled";
    polled_shared_lock: Subject::native("healthy/outside_waker.c", &[], &["shared-lock"]).with_children() => "stalled";
    workers_on_a_fifo: Subject::native("healthy/outside_waker.c", &[], &["fifo"]).with_children() => "stalled";
    alarm_that_feeds_a_child: Subject::native("healthy/outside_waker.c", &[], &["alarm"]).with_children() => "stalled";
    parked_team: Subject::native("healthy/parked_team.c", &["-fopenmp"], &[]) => "idle";

    #[ignore = "needs g++"]
    ping_pong: native("healthy/ping_pong.cc") => "progressing";
    #[ignore = "needs g++"]
    slow_producer: native("healthy/slow_producer.cc") => "progressing";
    #[ignore = "needs g++"]
    paced_batches: Subject::native("healthy/paced_batches.cc", &[], &["condition"]) => "stalled";
    #[ignore = "needs g++"]
    polled_batches_unoptimized: Subject::native("healthy/paced_batches.cc", &["-O0"], &[]) => "progressing";
    #[ignore = "needs g++"]
    paced_latch: native("healthy/paced_latch.cc") => "stalled";
    #[ignore = "needs g++"]
    paced_latch_unoptimized: Subject::native("healthy/paced_latch.cc", &["-O0"], &[]) => "stalled";
    #[ignore = "needs g++"]
    paced_async: native("healthy/paced_future.cc") => "progressing or stalled";
    #[ignore = "needs g++"]
    paced_promise: Subject::native("healthy/paced_future.cc", &[], &["promise"]) => "stalled";
    #[ignore = "needs gfortran"]
    stencil: Subject::native("healthy/stencil.f90", &["-fopenmp"], &[]).spinning_through_calls() => "progressing";
    shared_receiver: native("healthy/shared_receiver.rs") => "idle";
    channel_pipeline: native("healthy/channel_pipeline.rs") => "progressing";
    paced_channel: native("healthy/paced_channel.rs") => "stalled";

    #[ignore = "needs python3"]
    paced_event: Subject::python("python3", "healthy/paced_event.py") => "stalled";
    #[ignore = "needs python3.12"]
    paced_results: Subject::python("python3.12", "healthy/paced_results.py") => "progressing";
    #[ignore = "needs python3"]
    paced_task: Subject::python("python3", "healthy/paced_future.py") => "stalled";
    #[ignore = "needs python3"]
    python_timer: Subject::python("python3", "healthy/timer.py") => "stalled";
    #[ignore = "needs python3"]
    unsampled_child_of_a_loop: Subject::python("python3", "healthy/polled_children.py").alone() => "unknown";
    #[ignore = "needs python3"]
    python_daemon: Subject::python("python3", "healthy/daemon.py") => "stalled";
    #[ignore = "needs python3"]
    python_daemon_on_future: Subject::python("python3", "healthy/daemon_on_future.py") => "stalled", "unknown_waker", "signal handler";
    #[ignore = "needs python3"]
    python_daemon_on_lock: Subject::python("python3", "healthy/daemon_on_lock.py") => "stalled", "unknown_waker", "signal handler";
    #[ignore = "needs python3"]
    task_written_in_c: Subject::python("python3", "healthy/builtin_task.py").with_children() => "stalled", "sleep";
    #[ignore = "needs python3"]
    gil_contention: Subject::python("python3", "healthy/gil_contention.py") => "progressing";
    #[ignore = "needs python3.12"]
    rate_limited: Subject::python("python3.12", "healthy/rate_limited.py") => "progressing";
    #[ignore = "needs python3"]
    paced_uploads: Subject::python("python3", "healthy/paced_uploads.py") => "progressing";
    #[ignore = "needs python3.12"]
    throttled_pool: Subject::python("python3.12", "healthy/throttled_pool.py") => "progressing";
    #[ignore = "needs python3.13"]
    polled_steps: Subject::python("python3.13", "healthy/polled_steps.py") => "progressing";
    #[ignore = "needs python3.12"]
    short_steps: Subject::python("python3.12", "healthy/short_steps.py") => "progressing";
    #[ignore = "needs python3.9"]
    web_server: Subject::python("python3.9", "healthy/web_server.py") => "idle";
    #[ignore = "needs python3"]
    python_keep_alive: Subject::python("python3", "healthy/keep_alive.py") => "stalled";
    #[ignore = "needs python3.12"]
    busy_pool: Subject::python("python3.12", "healthy/busy_pool.py").with_children() => "progressing";
    #[ignore = "needs python3"]
    polled_child: Subject::python("python3", "healthy/polled_child.py").with_children() => "stalled";
    #[ignore = "needs python3"]
    unsampled_polled_child: Subject::python("python3", "healthy/polled_child.py").alone() => "stalled";
    #[ignore = "needs pytorch, netns"]
    slow_partner: Subject::pytorch("healthy/slow_partner.py") => "progressing";

    #[ignore = "needs openmpi, netns"]
    allreduce_loop: Subject::mpi(OpenMpi4, SharedMemory, "healthy/allreduce_loop.c", &[]) => "progressing";
    #[ignore = "needs mpich, netns"]
    allreduce_loop_on_mpich: Subject::mpi(Mpich4, SharedMemory, "healthy/allreduce_loop.c", &[]) => "progressing";
    // With no breakpoint and no counter, only a look that catches the rank outside the call shows that it gets on.
    #[ignore = "needs openmpi, netns"]
    barrier_loop: Subject::mpi(OpenMpi4, SharedMemory, "healthy/barrier_loop.c", &[]) => "progressing or unknown";
    #[ignore = "needs openmpi, netns"]
    barrier_loop_over_tcp: Subject::mpi(OpenMpi4, Tcp, "healthy/barrier_loop.c", &[]) => "progressing";
    #[ignore = "needs mpich, netns"]
    barrier_loop_on_mpich: Subject::mpi(Mpich4, SharedMemory, "healthy/barrier_loop.c", &[]) => "progressing or unknown";
    #[ignore = "needs openmpi, netns"]
    slow_operator: Subject::mpi(OpenMpi4, SharedMemory, "healthy/slow_operator.c", &[]).with_other_ranks() => "progressing";
    #[ignore = "needs openmpi, netns"]
    much_work_between_tests: Subject::mpi(OpenMpi4, SharedMemory, "healthy/work_between_tests.c", &["1000000"]).with_other_ranks() => "progressing";
    #[ignore = "needs openmpi, netns"]
    little_work_between_tests: Subject::mpi(OpenMpi4, SharedMemory, "healthy/work_between_tests.c", &["1"]).with_other_ranks() => "progressing or stalled";
    #[ignore = "needs openmpi, netns"]
    late_sender: Subject::mpi(OpenMpi4, SharedMemory, "healthy/late_sender.c", &[]).with_other_ranks() => "stalled";
    #[ignore = "needs openmpi, netns"]
    overlap: Subject::mpi(OpenMpi4, SharedMemory, "healthy/overlap.c", &[]) => "progressing";
    #[ignore = "needs openmpi, gfortran, netns"]
    straggler: Subject::mpi(OpenMpi4, SharedMemory, "healthy/straggler.f90", &[]).with_other_ranks() => "progressing";
    #[ignore = "needs openmpi, netns"]
    paced_straggler: Subject::mpi(OpenMpi4, SharedMemory, "healthy/paced_root.c", &[]).with_other_ranks() => "progressing or stalled";

    #[ignore = "needs pocl"]
    opencl_copies: Subject::opencl("healthy/opencl_copies.c") => "progressing";
    #[ignore = "needs rocr"]
    signal_loop: Subject::gpu(gpu::on_kfd(build("healthy/signal_loop.c", &["-lhsa-runtime64"]), &[])) => "progressing";
}
