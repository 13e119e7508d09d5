//! Frequent samples stop a thread only where nothing else gives its whole stack.

use std::process::Command;
use std::sync::Arc;

use hangprobe_attach::{
    CaptureOptions, Capturer, Change, IdleThreadFilter, Process, Stillness, StopMode, Thread,
};
use hangprobe_model::Memory;

use super::program;
use crate::support::{
    Target, attach_with, forbid, hangprobe, status_field, thread_named, wait_all_asleep,
};

const SAMPLES: u64 = 60;

/// How often the spinner was stopped. Each of its samples must be whole.
fn stops(mode: &str, hangprobe: Command) -> u64 {
    let target = Target::start(program("busy").command().arg(mode));
    let spinner = thread_named(target.pid(), "spinner");
    let sleeps = || {
        status_field(spinner, "voluntary_ctxt_switches")
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = sleeps();
    let report = attach_with(
        hangprobe,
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
#[ignore = "needs perf-events"]
fn a_busy_thread_is_never_stopped() {
    assert_eq!(stops("shallow", hangprobe()), 0);
}

#[test]
#[ignore = "needs perf-events"]
fn a_stack_too_deep_for_a_perf_sample_is_copied_while_the_thread_is_preempted() {
    let stops = stops("deep", hangprobe());
    assert!(stops < SAMPLES / 2, "{stops} stops");
}

#[test]
#[ignore = "needs perf-events"]
fn a_stack_below_a_device_or_a_deep_one_on_a_cpu_out_of_reach_takes_a_stop() {
    let unmovable = forbid(&[libc::SYS_sched_setaffinity], &hangprobe());
    for (mode, hangprobe) in [("deep", unmovable), ("device", hangprobe())] {
        let stops = stops(mode, hangprobe);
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
        .unwrap()
        .into_iter()
        .map(|tid| Thread::new(process.clone(), tid, std::time::Duration::ZERO))
        .collect();
    let mut capturer = Capturer::new(process.clone(), StopMode::None, false);
    for thread in &mut threads {
        capturer.capture(
            thread,
            CaptureOptions {
                last_call: true,
                stillness: Stillness::Unneeded,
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

#[test]
fn a_device_that_takes_the_place_of_memory_is_noticed_before_a_read() {
    let mut target = Target::start(&mut program("remap").command());
    let line = target.read_line();
    let (stays, replaced) = line.split_once(' ').unwrap();
    let [stays, replaced] = [stays, replaced].map(|address| address.parse().unwrap());
    let memory = Process::open(target.pid()).unwrap().memory;
    memory.refresh();
    assert_eq!(memory.read_u32(replaced), Some(0));

    target.send_line("");
    target.wait_line("replaced");
    memory.refresh_lazily();
    assert_eq!(memory.read_u32(stays), Some(7));
    assert_eq!(memory.read_u32(replaced), None);
    assert!(memory.maps().find(replaced).unwrap().shared);
}
