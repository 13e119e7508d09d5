//! The target, or what it depends on, does not answer. The report still comes, and nothing else is held up.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use hangprobe_attach::Process;
use hangprobe_model::ProcessFiles;

use super::{NONE, held_threads, program, seconds};
use crate::support::{
    OrdinaryUser, Report, Scratch, Target, attach, attach_with, hangprobe, run, thread_named,
    wait_running, wait_state, wait_until, wrap,
};

const BRIEFLY: [&str; 4] = ["--interval", "20ms", "--samples", "10"];

fn assert_spinner_is_free(pid: u32) {
    assert_eq!(held_threads(pid), NONE);
    wait_running(thread_named(pid, "spinner"));
}

#[test]
fn a_thread_that_cannot_be_stopped() {
    let target = Target::start(program("states").command().arg("wedged"));
    let (wedged, spinner) = (
        thread_named(target.pid(), "wedged"),
        thread_named(target.pid(), "spinner"),
    );
    wait_state(wedged, 'D');
    for mode in ["running", "all"] {
        let report = attach(target.pid(), &[&BRIEFLY[..], &["--stop", mode]].concat());
        report.stack(spinner).assert_complete().frame("spin");
        assert_eq!(report.thread(wedged).json["scheduler"], "uninterruptible");
        assert!(!report.stack(wedged).frames.is_empty(), "{report}");
        assert_spinner_is_free(target.pid());
    }
}

#[test]
fn a_thread_that_becomes_unstoppable_at_any_moment() {
    let target = Target::start(program("states").command().arg("wedging"));
    for mode in ["running", "all"] {
        let report = attach(
            target.pid(),
            &[
                "--interval",
                "1ms",
                "--duration",
                &seconds(),
                "--stop",
                mode,
            ],
        );
        report.thread_in("spin");
        assert_spinner_is_free(target.pid());
    }
}

#[test]
#[ignore = "needs netns"]
fn a_process_that_cannot_finish_its_exit() {
    let user = OrdinaryUser::default();
    let parent = Target::start(&mut user.command(&program("stuck_exit").path()));
    let pid = parent.ready_number(0);
    wait_until("the wait for its namespace", || {
        fs::read_to_string(format!("/proc/{pid}/wchan")).unwrap() == "zap_pid_ns_processes"
    });
    let report = attach_with(user.hangprobe(), pid, &BRIEFLY);
    assert_eq!(report.json["processes"][0]["exited"], false, "{report}");
    assert_eq!(report.thread(pid).json["scheduler"], "sleeping");
    assert!(report.stack(pid).frames.is_empty(), "{report}");
    assert!(!report.json.to_string().contains("perf events"), "{report}");
}

/// A control group that is thawed and removed at the end.
struct Freezer {
    group: PathBuf,
    switch: &'static str,
    thawed: &'static str,
}

impl Freezer {
    /// One for each version of control groups that the machine has.
    fn all(pid: u32) -> Vec<Self> {
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let freezer = |line: &str| {
            let [_, point, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let group = PathBuf::from(point).join(format!("hangprobe-test-{pid}"));
            match kind {
                "cgroup2" => Some(Self {
                    group,
                    switch: "cgroup.freeze",
                    thawed: "0",
                }),
                "cgroup" if options.contains("freezer") => Some(Self {
                    group,
                    switch: "freezer.state",
                    thawed: "THAWED",
                }),
                _ => None,
            }
        };
        mounts.lines().filter_map(freezer).collect()
    }

    fn freeze(&self, pid: u32) {
        let (order, witness, proof) = if self.thawed == "0" {
            ("1", "cgroup.events", "frozen 1")
        } else {
            ("FROZEN", self.switch, "FROZEN")
        };
        fs::create_dir(&self.group).unwrap();
        fs::write(self.group.join("cgroup.procs"), pid.to_string()).unwrap();
        fs::write(self.group.join(self.switch), order).unwrap();
        wait_until("the group to freeze", || {
            fs::read_to_string(self.group.join(witness))
                .unwrap()
                .contains(proof)
        });
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        fs::write(self.group.join(self.switch), self.thawed).ok();
        for pid in fs::read_to_string(self.group.join("cgroup.procs"))
            .unwrap_or_default()
            .lines()
        {
            fs::write(self.group.with_file_name("cgroup.procs"), pid).ok();
        }
        fs::remove_dir(&self.group).ok();
    }
}

#[test]
#[ignore = "needs root, freezer"]
fn a_frozen_control_group_is_stopped_and_not_hung() {
    let target = Target::start(program("states").command().arg("plain"));
    wait_running(thread_named(target.pid(), "spinner"));
    let freezers = Freezer::all(target.pid());
    assert!(!freezers.is_empty());
    for freezer in freezers {
        freezer.freeze(target.pid());
        for mode in ["running", "all"] {
            let report = attach(target.pid(), &[&BRIEFLY[..], &["--stop", mode]].concat());
            report.assert_verdict("stopped").thread_in("spin");
        }
        drop(freezer);
        assert_spinner_is_free(target.pid());
    }
}

/// The server, the pid of the process that uses its mount, and the thread that waits for it.
pub fn dead_mount(directory: &Scratch) -> (Target, u32, u32) {
    let library = program("remote").shared_library("libremote.so").path();
    let server = Target::start(
        program("dead_mount")
            .command()
            .arg(directory.path())
            .arg(library),
    );
    let pid = server.ready_number(0);
    let reader = thread_named(pid, "reader");
    let wchan = || fs::read_to_string(format!("/proc/{reader}/wchan")).unwrap();
    wait_until("the read to reach the server", || {
        ["request_wait", "folio_wait"]
            .iter()
            .any(|name| wchan().contains(name))
    });
    (server, pid, reader)
}

fn has_note(report: &Report, text: &str) -> bool {
    report.json["notes"].to_string().contains(text)
}

#[test]
#[ignore = "needs root, fuse"]
fn a_dead_mount() {
    let directory = Scratch::default();
    let (_server, pid, reader) = dead_mount(&directory);
    let runs = || fs::read_to_string(format!("/proc/{reader}/schedstat")).unwrap();
    let before = runs();
    let report = attach(pid, &BRIEFLY);
    report.stack(reader).assert_complete().frame("read_data");
    report
        .stack_of(report.thread_named("spinner"))
        .frame("spin");
    let file = &report.thread(reader).json["call"]["file"];
    assert_eq!(file["file_system"], "fuse.test");
    assert_eq!(file["name"], directory.join("data").to_str().unwrap());
    assert_eq!(runs(), before);
    assert_spinner_is_free(pid);
}

#[test]
#[ignore = "needs root, fuse"]
fn a_dead_home_directory() {
    let (directory, linking_home) = (Scratch::default(), Scratch::default());
    let (server, ..) = dead_mount(&directory);
    std::os::unix::fs::symlink(directory.path(), linking_home.join(".cache")).unwrap();
    let stripped = program("states").then(r#"objcopy --strip-debug "$1""#);
    let target = Target::start(stripped.command().arg("plain"));
    for home in [&directory, &linking_home] {
        let mut beside_it = Command::new("nsenter");
        beside_it.args(["--mount", "--target", &server.pid().to_string()]);
        let mut command = wrap(beside_it, &hangprobe());
        command
            .env("HOME", home.path())
            .env_remove("XDG_CACHE_HOME")
            .env_remove("DEBUGINFOD_CACHE_PATH");
        let report = attach_with(command, target.pid(), &BRIEFLY);
        report
            .stack_of(report.thread_named("spinner"))
            .assert_complete()
            .frame("spin");
        assert_eq!(report.json["notes"], serde_json::json!([]));
    }
}

#[test]
#[ignore = "needs root, fuse"]
fn a_dead_mount_that_came_later_or_is_reached_indirectly() {
    let (directory, later) = (Scratch::default(), Scratch::default());
    let (_server, pid, _) = dead_mount(&directory);
    let files = Process::open(pid).unwrap().files;
    let is_refused = |path: &Path, is_local: bool| {
        let (files, path) = (files.clone(), path.to_owned());
        let open = move || {
            if is_local {
                files.open_local(&path)
            } else {
                files.open_in_root(&path)
            }
        };
        let opened =
            hangprobe_attach::within(Duration::from_secs(20), open).expect("the mount was touched");
        opened.is_err_and(|error| error.kind() == std::io::ErrorKind::TimedOut)
    };
    assert!(!is_refused(&later.join("data"), false));
    assert!(is_refused(
        Path::new(&format!("/proc/{pid}/cwd/data")),
        true
    ));

    let mut mount = Command::new("nsenter");
    mount.args([
        "--mount",
        "--target",
        &pid.to_string(),
        "mount",
        "--no-canonicalize",
        "--no-mtab",
        "--bind",
    ]);
    run(mount.arg(directory.path()).arg(later.path())).success();
    // Until the table is read again, only a path that the mount does not have to look up is safe to try.
    wait_until("the new mount to be noticed", || {
        is_refused(later.path(), false)
    });
    assert!(is_refused(&later.join("data"), false));
}

#[test]
#[ignore = "needs root, fuse"]
fn a_held_mmap_lock() {
    let directory = Scratch::default();
    let (mut server, pid, reader) = dead_mount(&directory);
    server.send_line("");
    wait_state(pid, 'D');
    let report = attach(pid, &BRIEFLY);
    assert!(
        has_note(&report, "memory did not answer"),
        "{}",
        report.json
    );
    assert_eq!(report.thread(pid).json["call"]["name"], "mmap");
    assert!(
        report
            .stack(reader)
            .frames
            .iter()
            .any(|frame| frame.kind == "kernel"),
        "{report}"
    );
    assert_spinner_is_free(pid);
}
