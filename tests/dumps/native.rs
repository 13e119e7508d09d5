use std::process::Command;

use nix::sys::signal::Signal;

use super::*;

const WORKER: &str = "(anonymous namespace)::Worker::operator()";

#[track_caller]
fn assert_both_threads(report: &Report, pid: u32) {
    assert_all_read(report);
    assert_eq!(report.verdict, "unknown");
    assert_eq!(report.process(pid).threads.len(), 2);
    report
        .stack(pid)
        .assert_order(&["on_signal", "main"])
        .assert_complete();
    assert!(
        report
            .stack(pid)
            .frames
            .iter()
            .any(|frame| frame.kind == "signal"),
        "{report}"
    );
    let worker = report.stack(threads(pid)[1]);
    worker
        .assert_order(&["std::mutex::lock", WORKER])
        .assert_complete();
    assert!(!worker.has("fake") && worker.frames.iter().all(|frame| frame.found_by == "dump"));
}

#[track_caller]
fn assert_lines(report: &Report, pid: u32, function: &str) {
    report
        .stack(pid)
        .assert_chain(&["doze", "on_signal"])
        .assert_at("on_signal", PROGRAM, "// dozes");
    assert_eq!(report.stack(pid).frame("doze").kind, "inline");
    report
        .stack(threads(pid)[1])
        .assert_at(function, PROGRAM, "// waits for the lock");
}

#[test]
#[ignore = "needs g++, gdb"]
fn gdb_gives_every_frame_once_however_it_is_asked() {
    let target = stuck();
    let pid = target.pid();
    let dump = gdb_dump(pid, &["thread apply all bt"]);
    let plain = report(&dump);
    assert_both_threads(&plain, pid);
    assert_lines(&plain, pid, WORKER);
    assert_eq!(
        plain.thread(threads(pid)[1]).name.as_deref(),
        Some("w (1): \"x\"")
    );
    let frames: usize = plain
        .threads()
        .map(|thread| plain.stack_of(thread).frames.len())
        .sum();
    assert_eq!(
        frames,
        dump.lines().filter(|line| line.starts_with('#')).count()
    );

    let wordy = [
        "set print pretty on",
        "set print frame-arguments all",
        "info threads",
        "bt",
        "up",
        "thread apply all bt full",
        "frame 3",
        "info sharedlibrary",
    ];
    assert_eq!(
        threads_of(&report(gdb_dump(pid, &wordy))),
        threads_of(&plain)
    );
}

#[test]
#[ignore = "needs g++, gdb"]
fn gdb_on_a_terminal_wraps_colours_and_pages() {
    let target = stuck();
    let expected = threads_of(&report(gdb_dump(target.pid(), &["thread apply all bt"])));
    let mut session = gdb();
    let mut terminal = Terminal::start(
        session
            .args(["-p", &target.pid().to_string()])
            .env_remove("NO_COLOR"),
    );
    let mut screen = String::new();
    for keys in [
        "set width 70\n",
        "set height 9\n",
        "thread apply all bt\n",
        "",
    ] {
        screen += &terminal.read_until(&["(gdb) ", "paging--"]);
        while screen.ends_with("paging--") {
            terminal.type_in("\n");
            screen += &terminal.read_until(&["(gdb) ", "paging--"]);
        }
        terminal.type_in(keys);
    }
    assert!(
        screen.contains("\x1b[") && screen.contains("--Type <RET>"),
        "{screen}"
    );
    assert_eq!(threads_of(&report(&screen)), expected, "{screen}");
}

#[test]
#[ignore = "needs g++, gdb"]
fn a_crash_under_gdb_is_a_crash() {
    let program = Build::new(PROGRAM).path();
    let mut session = gdb();
    session
        .args(["-batch", "-ex", "run crash", "-ex", "thread apply all bt"])
        .arg(program);
    let report = report(run(&mut session).success().stdout);
    report
        .assert_verdict("crashed")
        .stack_of(report.thread_in("main"))
        .assert_at("main", PROGRAM, "// crashes");
}

#[test]
#[ignore = "needs g++, elfutils"]
fn eu_stack_is_read_with_any_of_its_options() {
    let target = stuck();
    let pid = target.pid();
    let eu_stack = |flags: &[&str]| {
        let mut command = Command::new("eu-stack");
        report(
            run(command
                .args(["-p", &pid.to_string()])
                .args(flags)
                .env_remove("DEBUGINFOD_URLS"))
            .stdout,
        )
    };
    let bare = eu_stack(&["-l"]);
    assert_all_read(&bare);
    bare.stack(pid)
        .assert_order(&["on_signal", "main", "_start"])
        .assert_complete();
    bare.stack(threads(pid)[1])
        .assert_order(&["std::mutex::lock", WORKER]);

    let full = eu_stack(&["-a", "-b", "-i", "-m", "-s"]);
    assert_all_read(&full);
    assert_lines(&full, pid, "operator()");
    assert_eq!(full.stack(pid).frame("main").module_name(), "stuck");
    assert!(full.stack(pid).frame("main").offset.is_some());
}

#[test]
#[ignore = "needs g++, valgrind"]
fn valgrind_shows_where_it_was_stopped_and_where_it_crashed() {
    let valgrind = || {
        let mut command = Command::new("valgrind");
        command
            .args([
                "--tool=none",
                "--read-inline-info=yes",
                "--vgdb=no",
                "--fullpath-after=",
            ])
            .arg(Build::new(PROGRAM).path());
        command.env_remove("DEBUGINFOD_URLS");
        command
    };
    let target = Target::start(&mut valgrind());
    let pid = target.pid();
    wait_all_asleep(pid);
    target.signal(Signal::SIGTERM);
    let stopped = report(target.finish().stderr);
    assert_all_read(&stopped);
    assert_eq!(
        (stopped.verdict.as_str(), stopped.processes[0].pid),
        ("unknown", Some(pid))
    );
    let stack = stopped.stack_of(stopped.thread_in("on_signal"));
    stack
        .assert_chain(&["doze", "on_signal"])
        .assert_at("on_signal", PROGRAM, "// dozes");

    let crashed = report(run(valgrind().arg("crash")).stderr);
    crashed
        .assert_verdict("crashed")
        .stack_of(crashed.thread_in("main"))
        .assert_at("main", PROGRAM, "// crashes");
}
