//! Where perf events are forbidden, a thread that spins still gets its stack, however much of its time is the kernel's.
//! Arm cannot make a call again that a stop has cut short, so there such a thread is left alone.

use super::{hangprobe_without_perf, program};
use crate::support::{Target, attach_with, thread_named, wait_running};

/// A thread that is starved for a whole second gives no evidence, so an overloaded machine may take another attach.
#[cfg(target_arch = "x86_64")]
fn assert_sampled(pid: u32, tid: u32, function: &str) {
    let report = crate::support::wait_for("the spinner's stack", || {
        let report = attach_with(hangprobe_without_perf(), pid, &["--samples", "1"]);
        report.stack(tid).has(function).then_some(report)
    });
    report.stack(tid).assert_complete();
}

fn spinner(mode: &str) -> (Target, u32) {
    let target = Target::start(program("poller").command().arg(mode));
    let spinner = thread_named(target.pid(), "spinner");
    (target, spinner)
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_thread_that_yields_or_polls_a_socket() {
    for mode in ["yield", "poll"] {
        let (target, spinner) = spinner(mode);
        assert_sampled(target.pid(), spinner, "await_data");
    }
}

#[test]
#[cfg(target_arch = "aarch64")]
fn a_thread_that_yields_or_polls_a_socket_is_not_stopped() {
    for mode in ["yield", "poll"] {
        let (target, spinner) = spinner(mode);
        wait_running(spinner);
        let sleeps = || crate::support::status_field(spinner, "voluntary_ctxt_switches");
        let before = sleeps();
        let flags = ["--samples", "24", "--interval", "50ms"];
        let report = attach_with(hangprobe_without_perf(), target.pid(), &flags);
        assert_eq!(sleeps(), before, "{report}");
        assert_eq!(report.stack(spinner).end, "not_stopped", "{report}");
        crate::support::snapshot(target.pid())
            .stack(spinner)
            .assert_complete()
            .frame("await_data");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs openmpi, netns"]
fn a_rank_that_waits_over_tcp_or_shared_memory() {
    use crate::support::{Build, Mpi, Transport};

    let program = Build::new("tests/runtimes/programs/mismatch.c").mpi(Mpi::OpenMpi4);
    for transport in [Transport::Tcp, Transport::SharedMemory] {
        let job = Mpi::OpenMpi4.launch(transport, 2, &program.command());
        for rank in job.wait_ranks() {
            wait_running(rank);
            assert_sampled(rank, rank, "main");
        }
    }
}
