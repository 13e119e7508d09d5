//! Signals to the target arrive as they would without us, and signals to hangprobe leave nothing behind.

use std::time::Duration;

use nix::sys::signal::{SIGINT, SIGKILL, SIGTSTP, SIGUSR1, kill};
use nix::unistd::Pid;

use super::{
    NONE, end_sampling, hangprobe_without_perf, held_threads, program, start_sampling,
    start_sampling_with,
};
use crate::support::{
    Mpi, Target, Transport, attach, hangprobe, is_long, thread_named, thread_state, threads,
    wait_state, wait_until,
};

/// Arm leaves a thread alone that keeps taking signals, since that is time in the kernel.
const IS_RECEIVER_STOPPED_BY_DEFAULT: bool = cfg!(target_arch = "x86_64");

/// Sent, received, out of order, and the breakpoints that are free.
fn counts(target: &mut Target) -> Vec<u32> {
    target.send_line("");
    target
        .read_line()
        .split(' ')
        .map(|number| number.parse().unwrap())
        .collect()
}

#[test]
fn no_real_time_signal_is_lost_or_doubled() {
    let mut target = Target::start(program("signals").command().arg("30000"));
    let mode = match IS_RECEIVER_STOPPED_BY_DEFAULT {
        true => "running",
        false => "all",
    };
    let probe = start_sampling_with(
        hangprobe_without_perf(),
        target.pid(),
        &["--stop", mode, "--interval", "500us"],
    );
    thread_named(probe.pid(), "tracer");
    assert_eq!(counts(&mut target)[..3], [30_000, 30_000, 0]);
    end_sampling(probe).thread_in("cudaDeviceSynchronize");
}

#[test]
fn a_stopped_target_stays_stopped_and_its_parent_sees_nothing() {
    let mut parent = Target::start(program("states").flag("-O0").command().arg("parent"));
    let child = parent.ready_number(0);
    for mode in ["running", "all", "none"] {
        let report = attach(
            child,
            &["--stop", mode, "--interval", "10ms", "--samples", "5"],
        );
        report.assert_verdict("stopped").thread_in("spin");
        threads(child)
            .into_iter()
            .for_each(|tid| wait_state(tid, 'T'));
    }
    parent.send_line("");
    assert_eq!(parent.read_line(), "0 0");
}

fn end_at_random_moments(mode: &str) {
    let mut target = Target::start(program("signals").command().arg("0"));
    let pid = target.pid();
    target.send_line("");
    let free_breakpoints = counts(&mut target)[3];
    let mut seed = 0x9e37_79b9_u64;
    for round in 0..if is_long() { 1000 } else { 12 } {
        let has_perf = round % 2 == 0 || mode != "running";
        let command = if has_perf {
            hangprobe()
        } else {
            hangprobe_without_perf()
        };
        let probe = start_sampling_with(command, pid, &["--stop", mode, "--interval", "200us"]);
        // Most rounds go for the time of steady sampling, and the rest for the start.
        if round % 4 != 0 && (mode == "all" || !has_perf && IS_RECEIVER_STOPPED_BY_DEFAULT) {
            thread_named(probe.pid(), "tracer");
        }
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        std::thread::sleep(Duration::from_micros((seed >> 33) % 60_000));

        let signal = [SIGKILL, SIGINT, SIGTSTP][round % 3];
        probe.signal(signal);
        if signal == SIGTSTP {
            wait_until("hangprobe to be suspended", || {
                threads(probe.pid())
                    .into_iter()
                    .all(|tid| thread_state(tid) == Some('T'))
            });
            assert_eq!(
                held_threads(pid),
                NONE,
                "round {round}, while hangprobe was suspended"
            );
            probe.signal(SIGKILL);
        }
        probe.finish();
        assert_eq!(held_threads(pid), NONE, "round {round}, after {signal}");
    }
    let [sent, received, out_of_order, free] = counts(&mut target)[..] else {
        unreachable!()
    };
    assert_eq!((received, out_of_order, free), (sent, 0, free_breakpoints));
}

#[test]
fn ending_hangprobe_leaves_nothing_behind() {
    end_at_random_moments("running");
}

#[test]
fn ending_hangprobe_that_stops_all_leaves_nothing_behind() {
    end_at_random_moments("all");
}

#[test]
fn ending_hangprobe_that_stops_none_leaves_nothing_behind() {
    end_at_random_moments("none");
}

#[test]
#[ignore = "needs openmpi, netns"]
fn an_mpi_computation_gives_the_same_bits() {
    let job = Mpi::OpenMpi4.launch(
        Transport::Tcp,
        2,
        &program("relax").mpi(Mpi::OpenMpi4).command(),
    );
    let ranks = job.wait_ranks();
    let probe = start_sampling(ranks[0], &[&ranks[1].to_string(), "--interval", "2ms"]);
    ranks
        .iter()
        .for_each(|&pid| kill(Pid::from_raw(pid as i32), SIGUSR1).unwrap());
    for _ in &ranks {
        let digests = job.launcher.wait_line("digests");
        let (alone, sampled) = digests.split_once(' ').unwrap();
        assert_eq!(alone, sampled);
    }
    let report = crate::support::Report::of(probe.finish().success());
    assert!(
        report.stacks.iter().any(|stack| stack.has("relax")),
        "{report}"
    );
}
