//! Frequent samples spare the target more than single ones, and show as much.

use std::sync::Arc;

use hangprobe_attach::{
    CaptureOptions, Capturer, Change, IdleThreadFilter, Process, StopMode, Thread,
};

use super::program;
use crate::support::{Target, attach, status_field, thread_named, wait_all_asleep};

const SAMPLES: u64 = 60;

/// How often the spinner was stopped. Each of its samples must be whole.
fn stops(mode: &str) -> u64 {
    let target = Target::start(program("busy").command().arg(mode));
    let spinner = thread_named(target.pid(), "spinner");
    let sleeps = || {
        status_field(spinner, "voluntary_ctxt_switches")
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = sleeps();
    let report = attach(
        target.pid(),
        &["--interval", "5ms", "--samples", &SAMPLES.to_string()],
    );
    report
        .stack_of(report.thread_named("spinner"))
        .frame("descend");
    for stack in report.stacks.iter().filter(|stack| stack.has("descend")) {
        stack.assert_complete().frame("spin");
    }
    sleeps() - before
}

#[test]
#[ignore = "needs root, perf-events"]
fn a_busy_thread_is_seldom_stopped() {
    let stops = stops("shallow");
    assert!(stops < SAMPLES / 2, "{stops} stops");
}

#[test]
#[ignore = "needs perf-events"]
fn a_stack_too_deep_for_a_perf_sample_or_below_a_device_takes_a_stop() {
    for mode in ["deep", "device"] {
        let stops = stops(mode);
        assert!(stops > SAMPLES / 2, "{mode}: {stops} stops");
    }
}

#[test]
fn one_of_many_sleepers_does_not_wake_unnoticed() {
    let mut target = Target::start(program("states").command().args(["echoing-sleepers", "50"]));
    wait_all_asleep(target.pid());
    let process = Arc::new(Process::open(target.pid()).unwrap());
    let mut threads: Vec<_> = process
        .thread_ids()
        .into_iter()
        .map(|tid| Thread::new(process.clone(), tid))
        .collect();
    let mut capturer = Capturer::new(process.clone(), StopMode::None, false);
    for thread in &mut threads {
        capturer.capture(
            thread,
            CaptureOptions {
                last_call: true,
                needs_stillness: false,
                prefers_perf: false,
            },
            |_| (),
        );
    }
    let mut idle_thread_filter = IdleThreadFilter::default();
    let mut woken = || {
        let changes =
            idle_thread_filter.changes(&process, &mut threads.iter_mut().collect::<Vec<_>>());
        (0..changes.len())
            .filter(|&thread| changes[thread] != Change::None)
            .collect::<Vec<_>>()
    };
    assert_eq!([woken().len(), woken().len()], [0, 0]);
    target.send_line("");
    target.read_line();
    wait_all_asleep(target.pid());
    assert_eq!(woken(), [0]);
}
