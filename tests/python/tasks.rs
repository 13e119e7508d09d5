//! asyncio's tasks, on the standard loop and on uvloop.

use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use serde_json::Value;

use super::{WINDOW, assert_says, interpreter, on_pythons, program, script, settled};
use crate::support::{
    Report, Scratch, Target, attach, hangprobe, marker_line, run, settle, snapshot, venv,
    wait_asleep, wait_until,
};

on_pythons!(each_task_is_listed_with_what_it_awaits);
on_pythons!(a_cycle_of_tasks_is_a_deadlock);

fn frameworks() -> PathBuf {
    venv("frameworks").join("bin/python")
}

fn start(python: &Path, file: &str, arguments: &[&str]) -> Target {
    let target = Target::start(script(python, file).args(arguments));
    settle(&[target.pid()]);
    target
}

fn watch(python: &Path, arguments: &[&str]) -> Report {
    attach(start(python, "tasks.py", arguments).pid(), &WINDOW)
}

fn groups(report: &Report) -> &[Value] {
    let groups = report.json["event_loops"][0]["tasks"].as_array();
    groups.map_or(&[], Vec::as_slice)
}

/// For each group: its first name, its size, its wait, the groups that it awaits, and the functions of this program.
fn listing(report: &Report) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let line = |group: &Value| {
        let awaited = group["awaited"].as_array().unwrap().iter();
        let mut awaited: Vec<_> = awaited
            .map(|index| text(&groups(report)[index.as_u64().unwrap() as usize]["names"][0]))
            .collect();
        awaited.sort();
        let frames = group["frames"].as_array().unwrap().iter();
        let own = frames.filter(|frame| text(&frame["file"]).ends_with("programs/tasks.py"));
        let own: Vec<_> = own.map(|frame| text(&frame["function"])).collect();
        let (name, wait) = (text(&group["names"][0]), text(&group["awaits"]));
        format!(
            "{name} x{} {wait} {awaited:?} {}",
            group["count"],
            own.join("<")
        )
        .replace('"', "")
    };
    let mut lines: Vec<_> = groups(report).iter().map(line).collect();
    lines.sort();
    lines
}

fn assert_kinds(report: &Report) {
    let expected = [
        "Task-1 x1 event [] rest<kinds",
        "behind-lock x1 lock [holder] hold",
        "behind-semaphore x1 semaphore [permitted] hold",
        "condition x1 condition [] await_condition",
        "consumer-0 x5 queue [] fetch<consume",
        "gathers x1 tasks [consumer-0, holder] call",
        "generator x1 timer [] lines<iterate",
        "holder x1 event [] rest<hold",
        "in-python x1 queue [] fetch",
        "permitted x1 event [] rest<hold",
        "promised x1 future [] call",
        "reader x1 socket [] call",
        "shields x1 tasks [holder] call",
        "signalled x1 semaphore [] call",
        "times x1 tasks [holder] call",
        "waits x1 tasks [holder] call",
    ];
    assert_eq!(listing(report), expected);
    report.assert_verdict("idle");
    let consumers = groups(report)
        .iter()
        .find(|group| group["count"] == 5)
        .unwrap();
    assert_eq!(consumers["names"][4], "consumer-4");
    assert_eq!(consumers["object"], "inbox");
    let focus = &consumers["frames"][consumers["focus"].as_u64().unwrap() as usize];
    assert_eq!(focus["line"], marker_line(program("tasks.py"), "the queue"));
}

fn each_task_is_listed_with_what_it_awaits(python: &Path) {
    assert_kinds(&watch(python, &["kinds"]));
}

fn a_cycle_of_tasks_is_a_deadlock(python: &Path) {
    let look = |scene| snapshot(start(python, "tasks.py", &[scene]).pid());
    let report = look("cycle");
    let line = marker_line(program("tasks.py"), "the second lock");
    let wait = format!(
        "Task one waits in take (tasks.py:{line}) for the Lock `inner`, held by task other."
    );
    assert_says(report.assert_verdict("deadlock"), "task_cycle", &[&wait]);
    assert_eq!(report.finding_of("task_cycle").basis, "proven");
    let parts = ["held by the main task", "for task child"];
    assert_says(
        look("parent_and_child").assert_verdict("deadlock"),
        "task_cycle",
        &parts,
    );
    for scene in [
        "timed_cycle",
        "supervised_cycle",
        "handed_over",
        "released_by_timer",
        "permits_cycle",
    ] {
        let report = look(scene);
        assert!(groups(&report).len() >= 2, "{scene}");
        report.assert_verdict("unknown");
    }
}

#[test]
#[ignore = "needs python3"]
fn a_cycle_that_may_yet_be_broken_is_a_stall() {
    for (scene, why) in [
        ("timed_cycle", "A timeout may yet"),
        ("permits_cycle", "not proven"),
    ] {
        let report = watch(&interpreter("python3"), &[scene]);
        assert_says(report.assert_verdict("stalled"), "task_cycle", &[why]);
        assert_eq!(report.finding_of("task_cycle").basis, "suspected");
    }
}

#[test]
#[ignore = "needs python3, python3.14, python3.15"]
fn task_groups_timeouts_and_children_are_followed() {
    for python in ["python3", "python3.14", "python3.15"].map(interpreter) {
        let look = |scene| snapshot(start(&python, "tasks.py", &[scene]).pid());
        let report = look("grouped_cycle");
        assert_says(
            report.assert_verdict("deadlock"),
            "task_cycle",
            &["for task member"],
        );
        let report = look("grouped_cycle_with_timeout");
        let mut tasks = groups(report.assert_verdict("unknown")).iter();
        assert!(tasks.len() == 2 && tasks.all(|group| group["timeout"] == true));
        let expected = ["Task-1 x1 child [] child_process", "reader x1 pipe [] call"];
        assert_eq!(listing(&look("child_process")), expected);
    }
}

#[test]
#[ignore = "needs python3"]
fn a_stuck_task_is_named() {
    for (scene, verdict, says) in [
        ("unfed", "hung", "Task consumer waits in fetch"),
        ("undrained", "hung", "for room in the queue `outbox`"),
        (
            "unfinished",
            "hung",
            "for the last task_done of the queue `jobs`",
        ),
        (
            "leaked",
            "stalled",
            "the Semaphore `permits`, which no task is seen to hold",
        ),
        ("polls", "stalled", "in polls (tasks.py:"),
    ] {
        let report = watch(&interpreter("python3"), &[scene]);
        assert_says(report.assert_verdict(verdict), "stuck_task", &[says]);
    }
}

#[test]
#[ignore = "needs python3"]
fn a_main_task_that_sleeps_or_gets_on_is_healthy() {
    let python = interpreter("python3");
    watch(&python, &["sleeps"]).assert_verdict("idle");
    let flags = ["--samples", "20", "--interval", "200ms"];
    attach(start(&python, "tasks.py", &["paced"]).pid(), &flags).assert_verdict("progressing");
    watch(&python, &["hands_to_pool"]).assert_verdict("progressing");
}

fn assert_blocked_loops(python: &Path, flavour: &[&str]) {
    let with = |scene| [&[scene], flavour].concat();
    let report = watch(python, &with("blocks"));
    let parts = [
        "load (tasks.py:",
        "in task loader, has blocked its event loop",
        "1 other task cannot run",
    ];
    assert_says(report.assert_verdict("stalled"), "sleep", &parts);
    for (scene, says) in [
        ("awaits_own_loop", "a future, to be run by this same thread"),
        ("lock_across_await", "held across an await by task first"),
    ] {
        let report = snapshot(start(python, "tasks.py", &with(scene)).pid());
        assert_says(report.assert_verdict("deadlock"), "lock_cycle", &[says]);
    }
}

#[test]
#[ignore = "needs python3.8, python3.14t"]
fn a_synchronous_call_blocks_the_loop() {
    assert_blocked_loops(&interpreter("python3.8"), &[]);
    assert_blocked_loops(&interpreter("python3.14t"), &[]);
}

#[test]
#[ignore = "needs frameworks"]
fn uvloop_is_read_too() {
    let report = watch(&frameworks(), &["kinds", "uvloop"]);
    assert_eq!(report.json["event_loops"][0]["uvloop"], true);
    assert_kinds(&report);
    watch(&frameworks(), &["cycle", "uvloop"]).assert_verdict("deadlock");
    assert_blocked_loops(&frameworks(), &["uvloop"]);
}

#[test]
#[ignore = "needs frameworks"]
fn a_server_whose_engine_died_is_not_idle() {
    let line = marker_line(program("server.py"), "the request's wait");
    let wait = format!("waits in generate (server.py:{line}) for an item from the queue `tokens`");
    for arguments in [
        ["uvloop", "lost"],
        ["asyncio", "stream"],
        ["aiohttp", "lost"],
        ["tornado", "lost"],
    ] {
        let target = start(&frameworks(), "server.py", &arguments);
        let report = settled(target.pid(), &WINDOW, |it| it.verdict != "progressing");
        assert_says(
            report.assert_verdict("stalled"),
            "stuck_task",
            &[&wait, "an HTTP request"],
        );
    }
}

#[test]
#[ignore = "needs frameworks"]
fn a_server_that_only_awaits_its_clients_is_idle() {
    for arguments in [
        ["uvloop", "answered"],
        ["asyncio", "upload"],
        ["aiohttp", "answered"],
    ] {
        let target = start(&frameworks(), "server.py", &arguments);
        let report = settled(target.pid(), &WINDOW, |it| it.verdict != "progressing");
        assert!(groups(report.assert_verdict("idle")).len() >= 2, "{report}");
    }
}

#[test]
#[ignore = "needs python3.13"]
fn no_more_than_100000_tasks_are_read() {
    let target =
        Target::start(script(&interpreter("python3.13"), "tasks.py").args(["crowd", "110000"]));
    wait_asleep(target.pid());
    let report = snapshot(target.pid());
    let counts = groups(&report)
        .iter()
        .map(|group| group["count"].as_u64().unwrap());
    assert!((100_000..=100_001).contains(&counts.sum::<u64>()));
    assert!(groups(&report).len() <= 4);
    assert_eq!(report.json["event_loops"][0]["complete"], false);
    // A task that was not read might release either lock of the cycle.
    report.assert_verdict("unknown");
}

#[test]
#[ignore = "needs python3"]
fn tasks_are_saved_and_are_text_in_every_format() {
    let target = start(&interpreter("python3"), "tasks.py", &["oddly_named"]);
    let scratch = Scratch::default();
    let saved = scratch.join("saved");
    let pid = target.pid().to_string();
    run(hangprobe()
        .args(["attach", &pid, "--samples", "1", "--save"])
        .arg(&saved))
    .success();
    for format in ["text", "json", "html"] {
        let output = run(hangprobe()
            .arg("report")
            .arg(&saved)
            .args(["--format", format]))
        .success();
        let output = output
            .stdout_has("awaiting an item from the queue `inbox`")
            .stdout_has("marquee");
        let text = String::from_utf8_lossy(output.stdout.as_ref());
        assert!(!text.contains('\x1b') && (format != "html" || !text.contains("<marquee>")));
    }
}

#[test]
#[ignore = "needs python3"]
fn a_server_that_awaits_all_tasks_to_run_for_ever_is_idle() {
    watch(&interpreter("python3"), &["awaits_all_tasks"]).assert_verdict("idle");
}

#[test]
#[ignore = "needs python3"]
fn the_tasks_of_a_loop_that_has_ended_are_forgotten() {
    let mut target = start(&interpreter("python3"), "tasks.py", &["cycle_until_told"]);
    let files = Scratch::default();
    let mut command = hangprobe();
    command.args([
        "attach",
        &target.pid().to_string(),
        "--interval=50ms",
        "--format=json",
        "--save",
    ]);
    let sampler = Target::spawn(command.arg(files.join("saved")));
    let saved_so_far = || {
        let output = run(hangprobe()
            .args(["report", "--format=json"])
            .arg(files.join("saved")));
        (!output.stdout.is_empty()).then(|| Report::parse(&output.stdout))
    };
    wait_until("the cycle to be read", || {
        saved_so_far().is_some_and(|it| it.verdict == "deadlock")
    });
    target.send_line("");
    wait_until("the loop to be forgotten", || {
        saved_so_far().is_some_and(|it| groups(&it).is_empty())
    });
    sampler.signal(Signal::SIGINT);
    Report::of(sampler.finish().success()).assert_verdict("progressing");
}
