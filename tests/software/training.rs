//! PyTorch, Lightning and JAX, and the file locks that guard their caches.

use super::case::{IDLE, PROGRESSING, cases, fault};
use super::job::Job;

fn torchrun(ranks: usize, mode: &'static str) -> Job {
    Job::torchrun(ranks, &[], mode)
}

fn torch(mode: &'static str) -> Job {
    Job::python("torch_job.py", mode).ready_calls(2)
}

/// The first of two nodes. It starts no rank before the second has joined.
fn torchrun_on_one_node_of_two() -> Job {
    let flags = [
        "--nnodes=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:29400",
        "--rdzv-conf=is_host=1",
    ];
    Job::torchrun(1, &flags, "trains")
        .env(
            "TORCH_LOGS",
            "torch.distributed.elastic.rendezvous.dynamic_rendezvous",
        )
        .ready_message("attempts to join")
}

fn lightning(ranks: usize, mode: &'static str) -> Job {
    Job::python("lightning_job.py", mode).ready_calls(ranks)
}

fn jax(mode: &'static str) -> Job {
    Job::python("jax_job.py", mode)
}

fn filelock(mode: &'static str) -> Job {
    Job::python("filelock_job.py", mode)
}

cases! {
    #[ignore = "needs frameworks, netns"]
    torch_trains: torchrun(2, "trains") => PROGRESSING;
    #[ignore = "needs frameworks, netns"]
    torch_one_rank_evaluates: torchrun(2, "one_rank_evaluates") => PROGRESSING;
    #[ignore = "needs frameworks, netns"]
    torch_idle_server: torchrun(2, "idle_server") => IDLE;
    #[ignore = "needs frameworks, netns"]
    torch_other_group: torchrun(3, "other_group") => fault("deadlock", "mismatched_call");
    #[ignore = "needs frameworks, netns"]
    torch_rank_stuck_exiting: torchrun(2, "rank_stuck_exiting") => fault("stalled", "absent_rank");
    #[ignore = "needs frameworks, netns"]
    torch_loader_on_silent_socket: torch("loader_on_silent_socket") => fault("stalled", "silent_peer");
    #[ignore = "needs frameworks, netns"]
    torch_missing_rank: torch("missing_rank") => fault("stalled", "unsampled_ranks");
    #[ignore = "needs frameworks, netns"]
    torch_missing_node: torchrun_on_one_node_of_two() => fault("stalled", "silent_peer").in_function("next_rendezvous");

    #[ignore = "needs frameworks, netns"]
    lightning_trains: lightning(2, "trains") => PROGRESSING;
    #[ignore = "needs frameworks, netns"]
    lightning_checkpoint_on_one_rank: lightning(3, "checkpoint_on_one_rank") => fault("deadlock", "mismatched_call");

    #[ignore = "needs frameworks, netns"]
    jax_trains: jax("trains") => PROGRESSING;
    #[ignore = "needs frameworks, netns"]
    jax_missing_process: jax("missing_process").ready_message("Connecting to JAX") => fault("stalled", "silent_peer");
    #[ignore = "needs frameworks, netns"]
    jax_callback_never_returns: jax("callback_never_returns") => fault("stalled", "unknown_waker");

    #[ignore = "needs frameworks, netns"]
    filelock_holder_works: filelock("holder_works") => PROGRESSING;
    #[ignore = "needs frameworks, netns"]
    filelock_holder_sleeps: filelock("holder_sleeps") => fault("stalled", "sleep").saying(&["weights.lock, held by", " old."]);
    #[ignore = "needs frameworks, netns"]
    filelock_stale_lock: filelock("stale_lock") => fault("stalled", "stale_lock").saying(&["weights.lock, in", "is 24 h old", "pid 4100 on another-node"]);
    #[ignore = "needs frameworks, netns"]
    filelock_soft_holder_sleeps: filelock("soft_holder_sleeps") => fault("stalled", "sleep").saying(&["weights.lock, held by"]);
    #[ignore = "needs frameworks, netns"]
    filelock_cycle: filelock("holder_joins_waiter") => fault("hung", "lock_cycle");
    #[ignore = "needs frameworks, netns"]
    torch_stale_build_lock: filelock("stale_build_lock") => fault("stalled", "stale_lock").saying(&["build/lock, in", "The lock file is ", "No process"]);
}
