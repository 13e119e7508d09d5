//! Where perf events are forbidden, a thread that spins still gets its stack, however much of its time is the kernel's.

use super::{hangprobe_without_perf, program};
use crate::support::{
    Build, Mpi, Target, Transport, attach_with, thread_named, wait_for, wait_running,
};

/// A thread that is starved for a whole second gives no evidence, so an overloaded machine may take another attach.
fn assert_sampled(pid: u32, tid: u32, function: &str) {
    let report = wait_for("the spinner's stack", || {
        let report = attach_with(hangprobe_without_perf(), pid, &["--samples", "1"]);
        report.stack(tid).has(function).then_some(report)
    });
    report.stack(tid).assert_complete();
}

#[test]
fn a_thread_that_yields_or_polls_a_socket() {
    for mode in ["yield", "poll"] {
        let target = Target::start(program("poller").command().arg(mode));
        assert_sampled(
            target.pid(),
            thread_named(target.pid(), "spinner"),
            "await_data",
        );
    }
}

#[test]
#[ignore = "needs openmpi, netns"]
fn a_rank_that_waits_over_tcp_or_shared_memory() {
    let program = Build::new("tests/runtimes/programs/mismatch.c").mpi(Mpi::OpenMpi4);
    for transport in [Transport::Tcp, Transport::SharedMemory] {
        let job = Mpi::OpenMpi4.launch(transport, 2, &program.command());
        for rank in job.wait_ranks() {
            wait_running(rank);
            assert_sampled(rank, rank, "main");
        }
    }
}
