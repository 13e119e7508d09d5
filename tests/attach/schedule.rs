use std::fs::File;
use std::io::Read;

use nix::pty::{Winsize, openpty};
use nix::sys::signal::{SIGINT, SIGTERM};

use super::subject;
use crate::support::{
    Report, Target, attach, forbid, hangprobe, run, thread_named, wait_asleep, wait_running,
    wait_state,
};

fn sample_on(pid: u32) -> Target {
    let mut stopping = forbid(&[libc::SYS_perf_event_open], &hangprobe());
    let probe = Target::spawn(stopping.args([
        "attach",
        &pid.to_string(),
        "--interval",
        "1ms",
        "--format",
        "json",
    ]));
    // A tracer that has worked this long has finished a sample.
    wait_running(thread_named(probe.pid(), "tracer"));
    probe
}

#[test]
fn samples_are_counted_exactly() {
    let target = subject("idle");
    let report = attach(target.pid(), &["--interval", "0.01", "--samples", "7"]);
    assert_eq!(report.json["processes"][0]["samples"], 7);
    assert!(
        report.observed_seconds >= Some(0.06),
        "{:?}",
        report.observed_seconds
    );
}

#[test]
fn a_duration_is_covered_whatever_the_interval() {
    let target = subject("idle");
    let report = attach(target.pid(), &["--interval", "1h", "--duration", "200ms"]);
    assert_eq!(report.json["processes"][0]["samples"], 2);
    assert!(
        report.observed_seconds >= Some(0.2),
        "{:?}",
        report.observed_seconds
    );
}

#[test]
fn by_default_only_a_hang_gets_the_long_look() {
    let (idle, stuck) = (subject("idle"), subject("stuck"));
    wait_asleep(stuck.pid());
    let samples = |report: &Report| report.json["processes"][0]["samples"].as_u64().unwrap();
    let short = attach(idle.pid(), &[]);
    assert!(
        short.assert_verdict("idle").observed_seconds >= Some(2.0) && samples(&short) <= 21,
        "{}",
        short.json
    );
    let long = attach(stuck.pid(), &[]);
    assert!(
        long.assert_verdict("hung").observed_seconds >= Some(10.0),
        "{}",
        long.json
    );
}

#[test]
fn a_signal_ends_sampling_with_a_report() {
    let target = subject("spin");
    for signal in [SIGINT, SIGTERM] {
        let probe = sample_on(target.pid());
        probe.signal(signal);
        Report::of(probe.finish().success()).thread_in("count");
    }
}

#[test]
fn the_targets_exit_ends_sampling_with_a_report() {
    let target = subject("spin");
    let probe = sample_on(target.pid());
    drop(target);
    let report = Report::of(probe.finish().success());
    report.thread_in("count");
    assert_eq!(report.json["processes"][0]["exited"], true);
}

#[test]
fn ticks_that_cannot_be_kept_are_reported() {
    let target = subject("spin");
    let probe = sample_on(target.pid());
    probe.signal(nix::sys::signal::SIGTSTP);
    wait_state(probe.pid(), 'T');
    wait_running(target.pid());
    probe.signal(nix::sys::signal::SIGCONT);
    wait_running(thread_named(probe.pid(), "tracer"));
    probe.signal(SIGINT);
    let report = Report::of(probe.finish().success());
    assert!(
        report.json["missed_ticks"].as_u64() > Some(0),
        "{}",
        report.json
    );
}

#[test]
fn progress_is_shown_only_on_a_terminal() {
    let target = subject("idle");
    let command = || {
        let mut command = hangprobe();
        command
            .args(["attach", &target.pid().to_string(), "--duration", "1s"])
            .env("TERM", "xterm");
        command
    };
    assert_eq!(run(&mut command()).success().stderr, "");

    let terminal = openpty(
        &Winsize {
            ws_row: 24,
            ws_col: 80,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
        None,
    )
    .unwrap();
    let output = command()
        .stderr(terminal.slave.try_clone().unwrap())
        .output()
        .unwrap();
    let mut shown = [0; 4096];
    let length = File::from(terminal.master).read(&mut shown).unwrap();
    assert!(String::from_utf8_lossy(&shown[..length]).contains("Ctrl-C reports now"));
    assert!(output.status.success() && !String::from_utf8_lossy(&output.stdout).contains("Ctrl-C"));
}
