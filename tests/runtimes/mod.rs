//! Whole, true stacks through the real libraries of GPU and HPC jobs.

mod amd;
mod cuda;
mod julia;
mod mpi;
mod mpi_calls;
mod mpi_damage;
mod opencl;
mod openmp;

use crate::support::{Frame, Report, Stack};

/// Every thread's stack is whole, and the main thread's goes through `main` to `_start` with no guess.
#[track_caller]
fn main_stack(report: &Report, pid: u32) -> &Stack {
    for thread in report.threads() {
        report.stack_of(thread).assert_complete();
    }
    let stack = report
        .stack(pid)
        .assert_certain()
        .assert_order(&["main", "_start"]);
    assert!(
        stack.frames.last().unwrap().is("_start"),
        "nothing calls _start:\n{stack}"
    );
    stack
}

fn frames_in<'a>(stack: &'a Stack, library: &str) -> Vec<&'a Frame> {
    stack
        .frames
        .iter()
        .filter(|frame| frame.module_name().starts_with(library))
        .collect()
}

/// The names that the stack gives to a library's frames, innermost first.
fn names_in<'a>(stack: &'a Stack, library: &str) -> Vec<Option<&'a str>> {
    frames_in(stack, library)
        .into_iter()
        .map(|frame| frame.function.as_deref())
        .collect()
}

#[track_caller]
fn assert_ioctl(report: &Report, tid: u32, request: &str) {
    let call = &report.thread(tid).json["call"];
    assert!(
        call["name"] == "ioctl" && call["request"] == request,
        "thread {tid} should be in {request}, not {call}"
    );
}
