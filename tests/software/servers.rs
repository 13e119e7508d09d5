//! Servers, each with a client that is out of sight.

use super::case::{IDLE, PROGRESSING, cases, fault};
use super::job::Job;

/// The server calls `ready` once, and so does the client or the stuck handler.
fn grpc(mode: &'static str, peer: &'static str) -> Job {
    Job::python("grpc_job.py", mode)
        .with_peer(peer)
        .ready_calls(2)
}

fn uvicorn(mode: &'static str, peer: &'static str) -> Job {
    Job::python("uvicorn_job.py", mode).with_peer(peer)
}

fn ipykernel(mode: &'static str, peer: &'static str) -> Job {
    Job::python("ipykernel_job.py", mode).with_peer(peer)
}

cases! {
    #[ignore = "needs frameworks, netns"]
    grpc_serves: grpc("serves", "busy_client") => PROGRESSING;
    #[ignore = "needs frameworks, netns"]
    grpc_idle_server: grpc("serves", "idle_client") => IDLE;
    #[ignore = "needs frameworks, netns"]
    grpc_handler_calls_own_server: grpc("handler_calls_own_server", "unanswered_call") => fault("stalled", "silent_peer");
    #[ignore = "needs frameworks, netns"]
    grpc_server_never_started: Job::python("grpc_job.py", "server_never_started") => fault("stalled", "silent_peer").saying(&["a gRPC connection"]);
    // Here the client is sampled, and the server is out of sight.
    #[ignore = "needs frameworks, netns"]
    grpc_unanswered_call: grpc("unanswered_call", "serves") => fault("stalled", "silent_peer");

    #[ignore = "needs frameworks, netns"]
    uvicorn_serves: uvicorn("serves", "busy_client") => PROGRESSING;
    #[ignore = "needs frameworks, netns"]
    uvicorn_idle_server: uvicorn("serves", "idle_client") => IDLE;
    #[ignore = "needs frameworks, netns"]
    uvicorn_dead_engine: uvicorn("dead_engine", "client_that_asks_too_much") => fault("stalled", "dead_child").saying(&["died of SIGKILL", "has had nothing back"]);

    #[ignore = "needs frameworks, netns"]
    ipykernel_cell_computes: ipykernel("kernel", "busy_client") => PROGRESSING;
    #[ignore = "needs frameworks, netns"]
    ipykernel_idle: ipykernel("kernel", "idle_client") => IDLE;
    #[ignore = "needs frameworks, netns"]
    ipykernel_cell_hangs: ipykernel("cell_hangs", "client_that_loads_a_table") => fault("stalled", "unknown_waker");
}
