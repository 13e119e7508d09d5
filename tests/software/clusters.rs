//! Frameworks that run tasks on workers, among daemons and heartbeats that never rest.

use super::case::{IDLE, PROGRESSING, cases, fault};
use super::job::Job;

/// Ray gives its daemons 30 s to start, and has no setting for that.
fn ray(mode: &'static str) -> Job {
    Job::python("ray_job.py", mode).alone()
}

fn dask(mode: &'static str) -> Job {
    Job::python("dask_job.py", mode)
}

fn joblib(mode: &'static str) -> Job {
    Job::python("joblib_job.py", mode)
}

cases! {
    #[ignore = "needs frameworks, netns"]
    ray_runs_tasks: ray("runs_tasks") => PROGRESSING;
    #[ignore = "needs frameworks, netns"]
    ray_idle_cluster: ray("idle_cluster") => IDLE;
    #[ignore = "needs frameworks, netns"]
    ray_actors_wait_for_each_other: ray("actors_wait_for_each_other") => fault("hung", "lock_cycle").saying(&["ray::Learner", "ray::ReplayBuffer"]).waiting_for("actor_method");
    #[ignore = "needs frameworks, netns"]
    ray_actor_answers_on_another_thread: ray("actor_answers_on_another_thread") => fault("stalled", "silent_peer").in_function("get_objects");
    #[ignore = "needs frameworks, netns"]
    ray_ranks_in_two_collectives: ray("ranks_in_two_collectives").ready_calls(3) => fault("deadlock", "mismatched_call").saying(&["Ranks 0-1 ", "Rank 2 "]);

    #[ignore = "needs frameworks, netns"]
    dask_runs_tasks: dask("runs_tasks") => PROGRESSING;
    #[ignore = "needs frameworks, netns"]
    dask_idle_cluster: dask("idle_cluster") => IDLE;
    #[ignore = "needs frameworks, netns"]
    dask_task_wants_clients_lock: dask("task_wants_clients_lock") => fault("stalled", "silent_peer");
    #[ignore = "needs frameworks, netns"]
    dask_no_worker_has_a_gpu: dask("no_worker_has_a_gpu") => fault("stalled", "silent_peer").saying(&["the dask scheduler"]);
    #[ignore = "needs frameworks, netns"]
    dask_threaded_task_sleeps: dask("threaded_task_sleeps") => fault("stalled", "sleep");

    #[ignore = "needs frameworks, netns"]
    joblib_runs_tasks: joblib("runs_tasks") => PROGRESSING;
    #[ignore = "needs frameworks, netns"]
    joblib_idle_pool: joblib("idle_pool") => IDLE;
    #[ignore = "needs frameworks, netns"]
    joblib_input_never_written: joblib("input_never_written").ready_calls(2) => fault("stalled", "silent_peer").saying(&["unpacked.csv to read"]);
}
