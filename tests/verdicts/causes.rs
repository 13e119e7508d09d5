//! What lies behind a wait: another process, a death, a fork or an exit.

use std::fs;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::subject::{Subject, build};
use crate::support::{
    Build, Mpi, Report, Scratch, Target, Transport, attach_with, children, descendants, hangprobe,
    run, settle, source, wait_in_call, wait_until, wrap,
};

/// A wait is followed only once it has lasted, and what it leads to then needs samples of its own.
pub const TIMING: &[&str] = &["--samples", "32", "--interval", "50ms"];

pub fn program(file: &str) -> Build {
    build(&format!("waits/{file}"), &[])
}

pub fn sample(hangprobe: Command, pid: u32, flags: &[&str]) -> Report {
    attach_with(hangprobe, pid, &[TIMING, flags].concat())
}

fn report_on(file: &str, flags: &[&str], mode: &str) -> Report {
    let subject = Subject::native(&format!("waits/{file}"), flags, &[mode]);
    settle(&[vec![subject.pid], descendants(subject.pid)].concat());
    sample(hangprobe(), subject.pid, &[])
}

fn shell(script: &str, files: &Scratch) -> Target {
    Target::start(
        Command::new("sh")
            .args(["-c", script])
            .current_dir(files.path()),
    )
}

#[test]
fn the_holder_of_a_lock_and_then_its_child_are_sampled() {
    let files = Scratch::default();
    let holder = shell(
        "exec flock -o lock sh -c 'echo ready $$; exec sleep 600'",
        &files,
    );
    let waiter = shell("echo ready; exec flock lock true", &files);
    wait_in_call(waiter.pid(), libc::SYS_flock);
    settle(&[holder.pid(), holder.ready_number(0)]);
    let report = sample(hangprobe(), waiter.pid(), &[]);
    report.assert_first(
        "stalled",
        "sleep",
        &[&format!("sleep (pid {})", holder.ready_number(0))],
    );
    assert_eq!(report.processes.len(), 3, "{report}");

    let flags = ["attach", &waiter.pid().to_string(), "--format=folded"];
    let profile = run(hangprobe().args(flags).args(TIMING)).success().stdout;
    assert!(
        profile.contains("flock") && !profile.contains("sleep"),
        "{profile}"
    );
}

#[test]
fn with_no_timing_flag_a_child_is_watched_as_long_as_its_parent_would_be() {
    let subject = Subject::native("waits/after_fork.c", &["-fopenmp"], &["own_lock"]);
    settle(&descendants(subject.pid));
    let report = attach_with(hangprobe(), subject.pid, &[]);
    report.assert_first("hung", "no_waker", &["after_fork.c"]);
    assert_eq!(report.json["processes"][1]["followed"], "descendant");
    assert!(
        report.json["stuck_seconds"].as_f64() > Some(9.0),
        "{report}"
    );
    assert!(!report.findings[0].text().contains("forked"), "{report}");
}

#[test]
fn a_fifo_that_nobody_opens_or_writes_says_so() {
    let files = Scratch::default();
    let reader = shell("mkfifo queue; echo ready; exec cat queue", &files);
    wait_in_call(reader.pid(), libc::SYS_openat);
    settle(&[reader.pid()]);
    let words = ["queue to read, and no process has opened it to write"];
    sample(hangprobe(), reader.pid(), &[]).assert_first("stalled", "silent_peer", &words);

    let writer = shell("exec 3>queue; echo ready; exec sleep 600", &files);
    settle(&[reader.pid(), writer.pid()]);
    let words = [
        "Nothing has been written to ",
        &format!("sleep (pid {})", writer.pid()),
    ];
    sample(hangprobe(), reader.pid(), &[]).assert_first("stalled", "sleep", &words);
}

#[test]
#[ignore = "needs python3"]
fn a_wait_for_a_commands_output_leads_to_what_it_left_running() {
    let subject = Subject::python("python3", "waits/background_output.py");
    subject.settle();
    sample(hangprobe(), subject.pid, &[]).assert_first(
        "stalled",
        "sleep",
        &["process sleep (pid", "background_output.py"],
    );
}

#[test]
fn a_forked_child_is_told_what_stayed_in_its_parent() {
    for (mode, words) in [
        ("team", "a team of threads that stayed"),
        ("lock", "held by a thread that stayed"),
    ] {
        let report = report_on("after_fork.c", &["-fopenmp"], mode);
        report.assert_first("hung", "owner_in_parent", &[words, "which has 2 threads"]);
        assert_eq!(report.findings[0].basis, "suspected");
    }
}

#[test]
#[ignore = "needs g++"]
fn what_holds_up_an_exit_is_named() {
    for (mode, words) in [
        (
            "condition",
            "to stop waiting on a condition that it is destroying",
        ),
        ("destructor", "the static destructor Writer::~Writer"),
        ("handler", "the exit handler flush_logs"),
    ] {
        let report = report_on("at_exit.cc", &[], mode);
        report.assert_first(
            "hung",
            "no_waker",
            &["The process is exiting", words, "at_exit.cc"],
        );
    }
}

#[test]
#[ignore = "needs openmpi, netns"]
fn a_rank_in_mpi_finalize_is_exiting() {
    let subject = Subject::mpi(
        Mpi::OpenMpi4,
        Transport::SharedMemory,
        "waits/early_finalize.c",
        &[],
    );
    subject.settle();
    let report = sample(hangprobe(), subject.pid, &[]);
    report
        .assert_verdict("stalled")
        .finding("is exiting, and MPI_Finalize holds it up");
    assert_eq!(report.thread(subject.pid).json["exiting"], "finalize");
}

#[test]
fn a_pool_that_is_too_large_is_not_sampled_in_part() {
    let subject = Subject::native("waits/large_pool.c", &[], &[]);
    wait_in_call(subject.pid, libc::SYS_wait4);
    let report = sample(hangprobe(), subject.pid, &[]);
    assert_eq!(report.assert_verdict("unknown").processes.len(), 1);
    assert!(
        report.json["notes"]
            .to_string()
            .contains("300 more processes"),
        "{}",
        report.json["notes"]
    );
}

#[test]
fn a_join_on_newer_glibc_has_its_owner() {
    report_on("join_state.c", &[], "").assert_first(
        "deadlock",
        "lock_cycle",
        &["for the end of thread"],
    );
}

#[test]
fn a_dead_child_explains_only_a_wait_that_it_could_have_ended() {
    for (mode, verdict, kind, words) in [
        ("failed", "hung", "dead_child", "exited with status 3"),
        ("killed", "hung", "dead_child", "died of SIGKILL"),
        (
            "sibling",
            "stalled",
            "dead_child",
            "Its parent's other child",
        ),
        ("unrelated", "hung", "no_waker", "exited with status 3"),
    ] {
        let report = report_on("child_dies.c", &[], mode);
        report.assert_first(verdict, kind, &[words]);
        let hint = report.json["findings"][0]["hint"].to_string();
        assert_eq!(hint.contains("SIGKILL"), mode == "killed", "{hint}");
    }
}

/// The group's files are stand-ins, in a mount namespace that only hangprobe is in.
#[test]
#[ignore = "needs root"]
fn an_out_of_memory_kill_is_read_from_the_control_group() {
    let (subject, files) = (
        Subject::native("waits/child_dies.c", &[], &["killed"]),
        Scratch::default(),
    );
    subject.settle();
    let groups = fs::read_to_string(format!("/proc/{}/cgroup", subject.pid)).unwrap();
    let group = |controller| {
        groups
            .lines()
            .find_map(|line| Some(line.split_once(controller)?.1))
    };
    let (group, file, mount) = match group(":memory:") {
        Some(group) => (group, "memory.oom_control", "/sys/fs/cgroup/memory"),
        None => (group("0::").unwrap(), "memory.events", "/sys/fs/cgroup"),
    };
    let stand_in = files.join(format!(".{group}"));
    fs::create_dir_all(&stand_in).unwrap();
    fs::write(stand_in.join(file), "oom_kill_disable 0\noom_kill 2\n").unwrap();
    let mut covered = Command::new("unshare");
    let script = format!(
        "mount --bind {} {mount}; exec \"$@\"",
        files.path().display()
    );
    covered.args(["--mount", "sh", "-ec", &script, "sh"]);
    let words = ["out-of-memory killer has ended 2 processes"];
    sample(wrap(covered, &hangprobe()), subject.pid, &[]).assert_first(
        "hung",
        "dead_child",
        &words,
    );
}

#[test]
#[ignore = "needs python3"]
fn a_pool_worker_that_is_replaced_while_watched_is_the_cause() {
    for start_method in ["fork", "spawn", "forkserver"] {
        assert_replaced_worker_is_the_cause(start_method);
    }
}

fn assert_replaced_worker_is_the_cause(start_method: &str) {
    let (mut command, files) = (Command::new("/usr/bin/python3"), Scratch::default());
    let programs = source("tests/verdicts/programs");
    command
        .args(["-B".as_ref(), programs.join("waits/pool.py").as_os_str()])
        .arg(start_method)
        .env("PYTHONPATH", programs);
    let pool = Target::start(&mut command);
    let (worker, report) = (pool.ready_number(0), files.join("report.json"));
    settle(&descendants(pool.pid()));
    let flags = [
        "watch",
        &pool.pid().to_string(),
        "--stall=2s",
        "--kill",
        "--format=json",
        "-o",
    ];
    let watch = Target::spawn(hangprobe().args(flags).arg(&report));
    // The first report is of the sleeping worker, so the watchdog has seen it by then.
    wait_until("the first report", || {
        fs::read_to_string(&report).is_ok_and(|text| text.contains("stalled"))
    });
    kill(Pid::from_raw(worker.cast_signed()), Signal::SIGKILL).unwrap();
    watch.finish().success();
    let words = [&format!("Its worker with pid {worker} ended")[..]];
    Report::parse(&fs::read_to_string(report).unwrap()).assert_first("hung", "dead_child", &words);
}

#[test]
fn a_parent_in_vfork_waits_for_its_newest_child() {
    let subject = Subject::native("waits/slow_spawn.c", &[], &[]);
    wait_until("the second child", || children(subject.pid).len() == 2);
    settle(&[vec![subject.pid], descendants(subject.pid)].concat());
    let scratch = Scratch::default();
    let saved = scratch.join("spawn.rec");
    let report = sample(
        hangprobe(),
        subject.pid,
        &["--save", saved.to_str().unwrap()],
    );
    report.assert_first("stalled", "silent_peer", &["input"]);
    assert_eq!(report.processes.len(), 2, "{report}");
    run(hangprobe().arg("report").arg(&saved)).stdout_has("waits for a child process to call exec");
}
