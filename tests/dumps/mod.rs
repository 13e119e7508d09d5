//! `hangprobe report` on what the real tools print, as it is and as people paste it.

mod command;
mod crashes;
mod logs;
mod native;
mod pastes;
mod python;
mod ranks;

use std::process::Command;

use crate::support::*;

const PROGRAM: &str = "tests/dumps/programs/stuck.cc";

fn stuck() -> Target {
    let target = Target::start(&mut Build::new(PROGRAM).command());
    wait_all_asleep(target.pid());
    target
}

fn gdb() -> Command {
    let mut command = Command::new("gdb");
    command
        .args(["-nx", "-q"])
        .env_remove("DEBUGINFOD_URLS")
        .env("LC_ALL", "C");
    command
}

/// What gdb prints for the commands.
fn gdb_dump(pid: u32, commands: &[&str]) -> String {
    let commands = commands.iter().flat_map(|command| ["-ex", command]);
    run(gdb()
        .args(["-batch", "-p", &pid.to_string()])
        .args(commands))
    .success()
    .stdout
}

#[track_caller]
fn report(dump: impl AsRef<[u8]>) -> Report {
    Report::of(
        run_with_input(hangprobe().args(["report", "-", "--format", "json"]), dump).success(),
    )
}

#[track_caller]
fn assert_all_read(report: &Report) {
    let json = report.json.to_string();
    assert!(
        !json.contains("could not be read") && !json.contains("frames missing"),
        "{json}"
    );
}

/// Each failure of a log as `rank part kind`, the cause first.
fn failures(report: &Report) -> Vec<String> {
    let show = |it: &serde_json::Value| {
        format!("{} {} {}", it["rank"], it["part"], it["kind"]).replace('"', "")
    };
    let failures = report.json["failures"].as_array();
    failures.into_iter().flatten().map(show).collect()
}

/// All that a report knows of each thread of its first process.
fn threads_of(report: &Report) -> Vec<String> {
    let describe = |thread: &Thread| {
        format!(
            "{:?} {:?}\n{}",
            thread.tid,
            thread.name,
            report.stack_of(thread)
        )
    };
    report.processes[0].threads.iter().map(describe).collect()
}
