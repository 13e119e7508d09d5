//! `run`, `watch` and `doctor`.

mod doctor;
mod outside;
mod stalled;
mod stalls;
mod transparency;

use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::*;

/// The status with which the puppet exits after its last step.
const DONE: i32 = 7;

fn puppet(steps: &str) -> Command {
    let mut command = Build::new("tests/watchdog/programs/puppet.c").command();
    command.args(steps.split_whitespace());
    command
}

fn watched(flags: &[&str], job: &Command) -> Command {
    let mut command = hangprobe();
    command.arg("run").args(flags).arg("--");
    wrap(command, job)
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]);
    command
}

fn send(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

#[track_caller]
fn wait_message(target: &Target, text: &str, times: usize) {
    wait_until(&format!("{text:?} on standard error"), || {
        target.stderr().matches(text).count() >= times
    });
}
