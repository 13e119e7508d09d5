//! Runs the binary under test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hangprobe_formats::read_recording;

use super::{Report, run, source};

/// The one that cargo built, unless `HANGPROBE_BINARY` names another, such as a release.
pub fn binary() -> PathBuf {
    std::env::var_os("HANGPROBE_BINARY").map_or(env!("CARGO_BIN_EXE_hangprobe").into(), source)
}

pub fn hangprobe() -> Command {
    let mut command = Command::new(binary());
    isolate(&mut command);
    command
}

/// Keeps the settings of whoever runs the tests out of their results.
pub(super) fn isolate(command: &mut Command) {
    for name in [
        "NO_COLOR",
        "CLICOLOR",
        "CLICOLOR_FORCE",
        "COLUMNS",
        "DEBUGINFOD_URLS",
    ] {
        command.env_remove(name);
    }
}

/// The report of `hangprobe attach PID FLAGS`.
#[track_caller]
pub fn attach(pid: u32, flags: &[&str]) -> Report {
    attach_with(hangprobe(), pid, flags)
}

/// As [`attach`], by a hangprobe that runs as another user or under a wrapper.
#[track_caller]
pub fn attach_with(mut hangprobe: Command, pid: u32, flags: &[&str]) -> Report {
    Report::of(
        run(hangprobe
            .args(["attach", &pid.to_string(), "--format", "json"])
            .args(flags))
        .success(),
    )
}

#[track_caller]
pub fn snapshot(pid: u32) -> Report {
    attach(pid, &["--samples", "1"])
}

/// Of the first process, in a recording that may still be growing.
pub fn samples_so_far(file: &Path) -> u64 {
    let recording = fs::read(file)
        .ok()
        .and_then(|bytes| read_recording(&bytes).ok());
    recording.map_or(0, |recording| recording.processes[0].samples)
}
