//! The `attach` command: whom it samples, for how long, and what it says when it cannot.

mod refusals;
mod schedule;
mod waits;

use std::process::Command;

use crate::support::{Build, Target, thread_named, wait_asleep};

fn program(name: &str) -> Build {
    Build::new(format!("tests/attach/programs/{name}.c")).flag("-O1")
}

/// Starts `subject` in a mode that has a second thread.
fn start(mut command: Command, mode: &str) -> Target {
    let target = Target::start(command.arg(mode));
    wait_asleep(thread_named(target.pid(), "second"));
    target
}

fn subject(mode: &str) -> Target {
    start(program("subject").command(), mode)
}
