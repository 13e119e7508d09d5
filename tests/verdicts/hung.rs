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
    lock_order: native("hung/lock_order.c") => "deadlock", "wait for each other";
    early_return: native("hung/early_return.c") => "deadlock", "this same thread";
    owner_exited: native("hung/owner_exited.c") => "deadlock", "which has exited";
    fork_with_lock: native("hung/fork_with_lock.c").with_children() => "deadlock", "in the parent at fork";
    join_under_write_lock: native("hung/join_under_write_lock.c") => "deadlock", "read-write lock";
    loader_lock: native("hung/loader_lock.c") => "deadlock", "wait for each other";
    wait_before_read: native("hung/wait_before_read.c").with_children() => "deadlock", "room in pipe";
    file_lock_order: native("hung/file_lock_order.c").with_children() => "deadlock", "data.lock", "index.lock";
    crash_in_logger: native("hung/crash_in_logger.c") => "crashed", "SIGSEGV";
    lost_signal: native("hung/lost_signal.c") => "hung", "a condition";
    counting_helpers: native("hung/counting_helpers.c") => "hung", "a semaphore";
    counting_helpers_unoptimized: Subject::native("hung/counting_helpers.c", &["-O0"], &[]) => "hung", "a semaphore";
    plain_flag: native("hung/plain_flag.c") => "hung", "no way out";
    polled_flag: native("hung/polled_flag.c") => "hung", "polling";
    talkative_poll: native("hung/talkative_poll.c") => "hung", "polling";
    short_barrier: native("hung/short_barrier.c") => "hung", "a barrier";
    spin_lock: native("hung/spin_lock.c") => "hung", "spinning on a spin lock";
    read_under_lock: native("hung/read_under_lock.c") => "hung", "holds up 8 other threads";
    barrier_in_branch: Subject::native("hung/barrier_in_branch.c", &["-fopenmp"], &[]) => "hung", "barrier";

    #[ignore = "needs g++"]
    philosophers: native("hung/philosophers.cc") => "deadlock", "5 threads wait for each other";
    #[ignore = "needs g++"]
    pool_shutdown: native("hung/pool_shutdown.cc") => "hung", "a condition";
    #[ignore = "needs g++"]
    unkept_promise: native("hung/unkept_promise.cc") => "hung", "task to finish";
    #[ignore = "needs g++"]
    atomic_spin: Subject::native("hung/atomic_spin.cc", &["-O0"], &[]) => "hung", "spinning on a flag";
    #[ignore = "needs g++"]
    monitored_poll: native("hung/monitored_poll.cc") => "hung", "polling";
    #[ignore = "needs g++"]
    monitored_poll_unoptimized: Subject::native("hung/monitored_poll.cc", &["-O0"], &[]) => "hung", "polling";
    #[ignore = "needs gfortran"]
    lock_in_loop: Subject::native("hung/lock_in_loop.f90", &["-fopenmp"], &[]) => "hung", "an OpenMP lock";
    // The arm64 guest's programs are cross-compiled, and Rust ones are not.
    #[cfg(target_arch = "x86_64")]
    mutex_order: native("hung/mutex_order.rs") => "hung", "a mutex";
    #[cfg(target_arch = "x86_64")]
    sender_not_dropped: native("hung/sender_not_dropped.rs") => "hung", "a queue";
    #[cfg(target_arch = "x86_64")]
    polled_flag_in_rust: native("hung/polled_flag.rs") => "hung", "polling";

    #[ignore = "needs python3.12"]
    python_lock_order: Subject::python("python3.12", "hung/lock_order.py") => "hung", "a Python lock";
    #[ignore = "needs python3"]
    wait_for_file: Subject::python("python3", "hung/wait_for_file.py") => "hung", "polling";
    #[ignore = "needs python3.13"]
    busy_flag: Subject::python("python3.13", "hung/busy_flag.py") => "hung", "spinning";
    #[ignore = "needs python3"]
    missing_sentinel: Subject::python("python3", "hung/missing_sentinel.py") => "hung", "a queue";
    #[ignore = "needs python3"]
    unset_event: Subject::python("python3", "hung/unset_event.py") => "hung", "a condition";
    #[ignore = "needs python3"]
    skipped_task_done: Subject::python("python3", "hung/skipped_task_done.py") => "hung", "a queue";
    #[ignore = "needs python3"]
    starved_executor: Subject::python("python3", "hung/starved_executor.py") => "hung", "task to finish";
    #[ignore = "needs python3.9"]
    popen_wait: Subject::python("python3.9", "hung/popen_wait.py").with_children() => "deadlock", "head";
    #[ignore = "needs python3.12"]
    pool_worker_killed: Subject::python("python3.12", "hung/pool_worker_killed.py").with_children() => "hung";
    #[ignore = "needs python3.12"]
    lock_with_gil: Subject::python("python3.12", "hung/lock_with_gil.py") => "deadlock", "the GIL";
    #[ignore = "needs pytorch, netns"]
    uneven_batches: Subject::pytorch("hung/uneven_batches.py") => "hung", "all_reduce";

    #[ignore = "needs openmpi, gfortran, netns"]
    reduce_on_one_rank: Subject::mpi(OpenMpi4, SharedMemory, "hung/reduce_on_one_rank.f90", &[]) => "hung", "MPI_Allreduce";
    #[ignore = "needs openmpi, netns"]
    send_first_over_tcp: Subject::mpi(OpenMpi4, Tcp, "hung/send_first.c", &[]) => "hung", "MPI_Send";
    #[ignore = "needs mpich, netns"]
    send_first_on_mpich: Subject::mpi(Mpich4, SharedMemory, "hung/send_first.c", &[]) => "hung", "MPI_Send";
    #[ignore = "needs openmpi, netns"]
    wrong_tag: Subject::mpi(OpenMpi4, SharedMemory, "hung/wrong_tag.c", &[]) => "hung", "MPI_Test";
    #[ignore = "needs mpich, netns"]
    wrong_tag_with_sleeps: Subject::mpi(Mpich4, SharedMemory, "hung/wrong_tag.c", &["sleep"]) => "hung", "polling";

    #[ignore = "needs pocl"]
    user_event: Subject::opencl("hung/user_event.c") => "hung";
    #[ignore = "needs rocr"]
    rocr_blocked: Subject::gpu(gpu::rocr_blocked(Rocr::Five)) => "hung", "await_kernel", "AMDKFD_IOC_WAIT_EVENTS";
    #[ignore = "needs rocr6"]
    rocr_spinning: Subject::gpu(gpu::rocr_spinning(Rocr::Six)) => "hung", "await_kernel", "spinning";
    #[ignore = "needs cuda13"]
    cuda_wedged: Subject::gpu(gpu::cuda_wedged("cuda13")) => "hung", "cuInit", "no signal reaches it";
}
