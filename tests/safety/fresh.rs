//! A hangprobe that has only just met a thread knows nothing of its habits, and still harms none of its calls.

use std::process::Command;

use super::{hangprobe_without_perf, program};
use crate::support::{
    Scratch, Target, attach_with, hangprobe, is_long, run, status_field, thread_named, wait_running,
};

/// How many of the target's calls were harmed, after so many attaches.
fn harm_done(case: &str, hangprobe: fn() -> Command, flags: &[&str], attaches: u32) -> u64 {
    // Without libc's debug information to load, an attach takes milliseconds.
    let target = Target::start(program("fragile").flag("-static").command().arg(case));
    for _ in 0..attaches {
        attach_with(
            hangprobe(),
            target.pid(),
            &[&["--samples", "1"], flags].concat(),
        );
    }
    let output = target.finish().success();
    let (_, harmed) = output.stdout.trim().split_once(' ').unwrap();
    harmed.parse().unwrap()
}

/// In the long form, `targets` copies of the program share the 2,000 attaches.
fn assert_unharmed(case: &str, short_form: u32, targets: u32) {
    let (targets, attaches) = if is_long() {
        (targets, 2000 / targets)
    } else {
        (1, short_form)
    };
    for hangprobe in [hangprobe, hangprobe_without_perf] {
        std::thread::scope(|scope| {
            for _ in 0..targets {
                scope.spawn(|| assert_eq!(harm_done(case, hangprobe, &[], attaches), 0));
            }
        });
    }
}

#[test]
fn long_reads() {
    // Without perf events, each attach spends a second waiting for evidence.
    assert_unharmed("long_read", 2, 4);
}

#[test]
fn large_getrandom_calls() {
    assert_unharmed("getrandom", 10, 1);
}

#[test]
fn large_reads_of_zeros() {
    assert_unharmed("zeros", 10, 1);
}

#[test]
fn large_sends() {
    assert_unharmed("send", 20, 1);
}

#[test]
fn large_pipe_writes() {
    assert_unharmed("pipe", 20, 1);
}

#[test]
fn a_sleeper_that_may_not_call_restart_syscall() {
    assert_unharmed("filtered_sleep", 10, 1);
}

/// Shows that the tests above would notice.
#[test]
fn stopping_every_thread_does_cut_long_reads() {
    assert!(harm_done("long_read", hangprobe, &["--stop", "all"], 5) > 0);
}

#[test]
#[ignore = "needs perf-events"]
fn with_perf_events_not_even_the_first_look_is_a_stop() {
    let target = Target::start(program("states").command().arg("plain"));
    let spinner = thread_named(target.pid(), "spinner");
    wait_running(spinner);
    let before = status_field(spinner, "voluntary_ctxt_switches");
    for flags in [
        &["--samples", "1"][..],
        &["--samples", "3", "--interval", "100ms"],
    ] {
        let report = attach_with(hangprobe(), target.pid(), flags);
        report.stack(spinner).assert_complete().frame("spin");
    }
    assert_eq!(status_field(spinner, "voluntary_ctxt_switches"), before);
}

#[test]
fn one_long_read_under_the_watchdog_is_whole() {
    let scratch = Scratch::default();
    for mut hangprobe in [hangprobe(), hangprobe_without_perf()] {
        let command = "run -- dd if=/dev/urandom of=key bs=128M count=1";
        run(hangprobe
            .args(command.split(' '))
            .current_dir(scratch.path()))
        .success();
        assert_eq!(scratch.join("key").metadata().unwrap().len(), 128 << 20);
    }
}
