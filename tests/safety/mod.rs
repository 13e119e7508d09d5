//! The contract of docs/safety.md: whatever the target does, and whatever happens to hangprobe, the target is unharmed
//! and a report comes.

mod calls;
mod churn;
mod failed_reads;
mod frequent;
mod fresh;
mod gvisor;
mod limits;
mod signals;
mod spinners;
pub mod stuck;

use std::process::Command;

use crate::support::{
    Build, Report, Target, forbid, hangprobe, is_long, status_field, thread_named, thread_state,
    threads,
};

const NONE: [u32; 0] = [];

fn program(name: &str) -> Build {
    Build::new(format!("tests/safety/programs/{name}.c")).flag("-O1")
}

/// How long a stress test samples.
fn seconds() -> String {
    (if is_long() { "30" } else { "1" }).to_owned()
}

/// Only a stop gives it the stack of a running thread.
fn hangprobe_without_perf() -> Command {
    forbid(&[libc::SYS_perf_event_open], &hangprobe())
}

/// A hangprobe that samples until it is told to end.
fn start_sampling(pid: u32, flags: &[&str]) -> Target {
    start_sampling_with(hangprobe(), pid, flags)
}

fn start_sampling_with(mut hangprobe: Command, pid: u32, flags: &[&str]) -> Target {
    let probe = Target::spawn(
        hangprobe
            .args(["attach", &pid.to_string(), "--format", "json"])
            .args(flags),
    );
    thread_named(probe.pid(), "worker");
    probe
}

fn end_sampling(probe: Target) -> Report {
    probe.signal(nix::sys::signal::SIGINT);
    Report::of(probe.finish().success())
}

/// The threads that are stopped, or still have a tracer.
fn held_threads(pid: u32) -> Vec<u32> {
    let is_traced = |tid| status_field(tid, "TracerPid").is_some_and(|tracer| tracer != "0");
    threads(pid)
        .into_iter()
        .filter(|&tid| is_traced(tid) || matches!(thread_state(tid), Some('t' | 'T')))
        .collect()
}
