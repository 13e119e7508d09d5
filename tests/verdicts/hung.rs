//! The hung half of the scored suite. The first finding must name the line that each program marks as the culprit.

use super::score::scored;
use super::subject::Subject;
use crate::support::Mpi::{Mpich4, OpenMpi4};
use crate::support::Transport::{SharedMemory, Tcp};
use crate::support::gpu::{self, Rocr};

fn native(file: &str) -> Subject {
    Subject::native(file, &[], &[])
}

scored! {
    lock_order: native("hung/lock_order.c") => "deadlock", "lock_cycle";
    timed_cycle: native("hung/timed_cycle.c") => "hung", "lock_cycle", "has a timeout";
    early_return: native("hung/early_return.c") => "deadlock", "lock_cycle";
    owner_exited: native("hung/owner_exited.c") => "deadlock", "owner_exited";
    fork_with_lock: native("hung/fork_with_lock.c").with_children() => "deadlock", "owner_in_parent";
    join_under_write_lock: native("hung/join_under_write_lock.c") => "deadlock", "lock_cycle";
    loader_lock: native("hung/loader_lock.c") => "deadlock", "lock_cycle";
    wait_before_read: native("hung/wait_before_read.c").with_children() => "deadlock", "lock_cycle";
    file_lock_order: native("hung/file_lock_order.c").with_children().asleep_in_a_leaf_of_main() => "deadlock", "lock_cycle", "data.lock", "index.lock";
    crash_in_logger: native("hung/crash_in_logger.c") => "crashed", "crash", "SIGSEGV";
    lost_signal: native("hung/lost_signal.c") => "stalled", "unknown_waker";
    counting_helpers: native("hung/counting_helpers.c") => "stalled", "unknown_waker";
    counting_helpers_unoptimized: Subject::native("hung/counting_helpers.c", &["-O0"], &[]) => "stalled", "unknown_waker";
    plain_flag: native("hung/plain_flag.c") => "hung", "endless_loop";
    polled_flag: native("hung/polled_flag.c") => "stalled", "polling_loop";
    talkative_poll: native("hung/talkative_poll.c") => "stalled", "polling_loop";
    main_exited: native("hung/main_exited.c") => "hung", "no_waker";
    polled_store: native("hung/polled_store.c") => "hung or stalled", "rank_wait";
    short_barrier: native("hung/short_barrier.c") => "hung", "no_waker", "is waiting too";
    spin_lock: native("hung/spin_lock.c") => "hung", "no_waker";
    read_under_lock: native("hung/read_under_lock.c") => "stalled", "silent_peer";
    barrier_in_branch: Subject::native("hung/barrier_in_branch.c", &["-fopenmp"], &[]) => "hung", "no_waker";

    #[ignore = "needs g++"]
    philosophers: native("hung/philosophers.cc") => "deadlock", "lock_cycle";
    #[ignore = "needs g++"]
    pool_shutdown: native("hung/pool_shutdown.cc") => "hung", "no_waker";
    #[ignore = "needs g++"]
    unkept_promise: native("hung/unkept_promise.cc") => "stalled", "unknown_waker";
    #[ignore = "needs g++"]
    atomic_spin: Subject::native("hung/atomic_spin.cc", &["-O0"], &[]).spinning_through_calls() => "stalled", "polling_loop";
    #[ignore = "needs g++"]
    monitored_poll: native("hung/monitored_poll.cc") => "stalled", "polling_loop";
    #[ignore = "needs g++"]
    monitored_poll_unoptimized: Subject::native("hung/monitored_poll.cc", &["-O0"], &[]) => "stalled", "polling_loop";
    #[ignore = "needs gfortran"]
    lock_in_loop: Subject::native("hung/lock_in_loop.f90", &["-fopenmp"], &[]) => "hung", "no_waker";
    mutex_order: native("hung/mutex_order.rs") => "hung", "no_waker";
    sender_not_dropped: native("hung/sender_not_dropped.rs") => "hung", "no_waker";
    polled_flag_in_rust: native("hung/polled_flag.rs") => "stalled", "polling_loop";

    #[ignore = "needs python3.12"]
    python_lock_order: Subject::python("python3.12", "hung/lock_order.py") => "deadlock", "lock_cycle";
    #[ignore = "needs python3"]
    wait_for_file: Subject::python("python3", "hung/wait_for_file.py") => "stalled", "polling_loop";
    #[ignore = "needs python3.13"]
    busy_flag: Subject::python("python3.13", "hung/busy_flag.py") => "stalled", "polling_loop";
    #[ignore = "needs python3"]
    missing_sentinel: Subject::python("python3", "hung/missing_sentinel.py") => "hung", "no_waker";
    #[ignore = "needs python3"]
    unset_event: Subject::python("python3", "hung/unset_event.py") => "stalled", "unknown_waker";
    #[ignore = "needs python3"]
    deleted_script: Subject::python("python3", "hung/deleted_script.py") => "stalled", "unknown_waker";
    #[ignore = "needs python3"]
    skipped_task_done: Subject::python("python3", "hung/skipped_task_done.py") => "stalled", "unknown_waker";
    #[ignore = "needs python3"]
    starved_executor: Subject::python("python3", "hung/starved_executor.py") => "deadlock", "lock_cycle";
    #[ignore = "needs python3.9"]
    popen_wait: Subject::python("python3.9", "hung/popen_wait.py").with_children() => "deadlock", "lock_cycle", "head";
    #[ignore = "needs python3.12"]
    pool_worker_killed: Subject::python("python3.12", "hung/pool_worker_killed.py").with_children() => "hung", "no_waker";
    #[ignore = "needs python3.12"]
    join_before_get: Subject::python("python3.12", "hung/join_before_get.py").with_children() => "deadlock", "lock_cycle", "room in pipe";
    #[ignore = "needs python3.12"]
    lock_with_gil: Subject::python("python3.12", "hung/lock_with_gil.py") => "deadlock", "lock_cycle", "GIL";
    #[ignore = "needs pytorch, netns"]
    uneven_batches: Subject::pytorch("hung/uneven_batches.py") => "stalled", "rank_wait", "all_reduce";

    #[ignore = "needs openmpi, gfortran, netns"]
    reduce_on_one_rank: Subject::mpi(OpenMpi4, SharedMemory, "hung/reduce_on_one_rank.f90", &[]) => "stalled", "rank_wait", "MPI_Allreduce";
    #[ignore = "needs openmpi, netns"]
    send_first_over_tcp: Subject::mpi(OpenMpi4, Tcp, "hung/send_first.c", &[]) => "stalled", "rank_wait", "MPI_Send";
    #[ignore = "needs mpich, netns"]
    send_first_on_mpich: Subject::mpi(Mpich4, SharedMemory, "hung/send_first.c", &[]) => "stalled", "rank_wait", "MPI_Send";
    #[ignore = "needs openmpi, netns"]
    counted_probes: Subject::mpi(OpenMpi4, SharedMemory, "hung/counted_probes.c", &["count"]) => "stalled", "rank_wait", "MPI_Iprobe";
    #[ignore = "needs openmpi, netns"]
    timed_probes: Subject::mpi(OpenMpi4, SharedMemory, "hung/counted_probes.c", &["clock"]) => "stalled", "rank_wait", "MPI_Iprobe";
    #[ignore = "needs openmpi, netns"]
    wrong_tag: Subject::mpi(OpenMpi4, SharedMemory, "hung/wrong_tag.c", &[]) => "stalled", "rank_wait", "MPI_Test";
    #[ignore = "needs mpich, netns"]
    wrong_tag_with_sleeps: Subject::mpi(Mpich4, SharedMemory, "hung/wrong_tag.c", &["sleep"]) => "stalled", "rank_wait", "MPI_Test";

    #[ignore = "needs pocl"]
    user_event: Subject::opencl("hung/user_event.c") => "hung", "gpu_wait";
    #[ignore = "needs rocr"]
    rocr_blocked: Subject::gpu(gpu::rocr_blocked(Rocr::Five)) => "hung", "gpu_wait", "await_kernel", "AMDKFD_IOC_WAIT_EVENTS";
    #[ignore = "needs rocr6"]
    rocr_spinning: Subject::gpu(gpu::rocr_spinning(Rocr::Six)) => "hung", "gpu_wait", "await_kernel";
    #[ignore = "needs cuda13"]
    cuda_wedged: Subject::gpu(gpu::cuda_wedged("cuda13")) => "hung", "gpu_wait", "cuInit";
}
