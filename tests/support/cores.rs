//! Has the kernel or gdb write a process's core file, and reports on it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Report, Scratch, hangprobe, is_alive, run, wait_until};

/// The process goes on afterwards.
#[track_caller]
pub fn gcore(pid: u32, scratch: &Scratch) -> PathBuf {
    let core = scratch.join(format!("gcore.{pid}"));
    // This is what the `gcore` script runs, but without reading libraries' symbols, which for PyTorch takes long.
    let mut command = Command::new("gdb");
    command.args(["-nx", "-batch", "-iex", "set auto-solib-add off"]);
    command.args(["-p", &pid.to_string(), "-ex"]);
    command.arg(format!("gcore {}", core.display()));
    run(command.env_remove("DEBUGINFOD_URLS")).success();
    core
}

/// The core that the kernel writes once `end` has ended the process, which must work in a directory of the test's own.
/// `limit` is in bytes.
#[track_caller]
pub fn kernel_core(pid: u32, limit: Option<u64>, end: impl FnOnce()) -> PathBuf {
    let limit = limit.map_or("unlimited".into(), |bytes| bytes.to_string());
    run(Command::new("prlimit").args([format!("--pid={pid}"), format!("--core={limit}:")]))
        .success();
    let directory = fs::read_link(format!("/proc/{pid}/cwd")).unwrap();
    let list = || Vec::from_iter(directory.read_dir().unwrap().map(|it| it.unwrap().path()));
    let before = list();
    end();
    // The main thread is a zombie only once the core is written, whichever thread wrote it.
    wait_until("the core to be written", || !is_alive(pid));
    let written = list().into_iter().find(|path| !before.contains(path));
    let core = directory.join(format!("kernel.{pid}"));
    fs::rename(written.expect("the kernel writes a core"), &core).unwrap();
    core
}

/// As a user does to a job that hangs.
#[track_caller]
pub fn abort(pid: u32) -> PathBuf {
    kernel_core(pid, None, || send_abort(pid))
}

pub fn send_abort(pid: u32) {
    kill(Pid::from_raw(pid.cast_signed()), Signal::SIGABRT).unwrap();
}

pub fn report_command(cores: &[impl AsRef<Path>]) -> Command {
    let mut command = hangprobe();
    command.arg("report").args(cores.iter().map(AsRef::as_ref));
    command
}

#[track_caller]
pub fn report(cores: &[impl AsRef<Path>], flags: &[&str]) -> Report {
    Report::of(run(report_command(cores)
        .args(["--format", "json"])
        .args(flags)))
}
