//! A stop or a page fault in the middle of a spin is no progress.

use nix::sys::signal::{SIGCONT, SIGINT, SIGSTOP};

use super::score::hangprobe_with_perf;
use super::subject::{build, python};
use crate::support::{
    Report, Scratch, Target, samples_so_far, settle, wait_running, wait_state, wait_until,
};

/// Holds the target up twice while it is sampled: between two samples as a rule, and then for most of the window.
fn sample_through(
    mut target: Target,
    has_perf: bool,
    hold: impl Fn(&mut Target),
    release: impl Fn(&mut Target),
) -> Report {
    settle(&[target.pid()]);
    let files = Scratch::default();
    let saved = files.join("saved");
    let mut command = hangprobe_with_perf(has_perf);
    command.args([
        "attach",
        &target.pid().to_string(),
        "--interval",
        "50ms",
        "--no-follow",
    ]);
    let sampler = Target::spawn(command.args(["--format", "json", "--save"]).arg(&saved));
    let wait_samples = |count| {
        let wanted = samples_so_far(&saved) + count;
        wait_until("more samples", || samples_so_far(&saved) >= wanted);
    };
    wait_samples(24);
    for length in [0, 64] {
        hold(&mut target);
        wait_samples(length);
        release(&mut target);
        wait_running(target.pid());
        wait_samples(3);
    }
    sampler.signal(SIGINT);
    Report::of(sampler.finish().success())
}

fn sample_through_stops(target: Target, has_perf: bool) -> Report {
    let stop = |target: &mut Target| {
        target.signal(SIGSTOP);
        wait_state(target.pid(), 'T');
    };
    sample_through(target, has_perf, stop, |target| target.signal(SIGCONT))
}

#[test]
fn an_endless_loop_that_was_stopped_is_still_hung() {
    for has_perf in [true, false] {
        let target = Target::start(&mut build("hung/plain_flag.c", &[]).command());
        sample_through_stops(target, has_perf).assert_first("hung", "endless_loop", &[]);
    }
}

#[test]
#[ignore = "needs g++"]
fn a_spin_through_calls_that_was_stopped_is_still_stalled() {
    let target = Target::start(&mut build("hung/atomic_spin.cc", &["-O0"]).command());
    sample_through_stops(target, true).assert_first("stalled", "polling_loop", &[]);
}

#[test]
#[ignore = "needs python3.13"]
fn a_spin_in_python_that_was_stopped_is_still_stalled() {
    let target = Target::start(&mut python("python3.13", "hung/busy_flag.py"));
    sample_through_stops(target, true).assert_first("stalled", "polling_loop", &[]);
}

#[test]
fn work_that_was_stopped_is_still_progress() {
    let target = Target::start(&mut build("healthy/one_function.c", &[]).command());
    sample_through_stops(target, true).assert_verdict("progressing");
}

#[test]
fn a_spin_on_a_flag_that_was_paged_out_is_still_stalled() {
    for has_perf in [true, false] {
        let target = Target::start(&mut build("hung/paged_flag.c", &[]).command());
        let page_out = |target: &mut Target| {
            target.send_line("");
            wait_state(target.pid(), 'S');
        };
        sample_through(target, has_perf, page_out, |target| target.send_line("")).assert_first(
            "stalled",
            "polling_loop",
            &[],
        );
    }
}
