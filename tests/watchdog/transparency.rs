//! A job under `run` cannot tell, and nor can whoever started it.

use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::killpg;

use super::*;

#[test]
fn streams_and_exit_status_are_the_jobs() {
    let job = shell("cat; echo trouble >&2; exit 42");
    let output = run_with_input(&mut watched(&[], &job), "input\n").code(42);
    assert_eq!(
        (output.stdout.as_str(), output.stderr.as_str()),
        ("input\n", "trouble\n")
    );
}

#[test]
fn the_jobs_own_flags_need_no_separator() {
    assert_eq!(
        run(hangprobe().args(["run", "echo", "--kill", "-o", "x"]))
            .success()
            .stdout,
        "--kill -o x\n"
    );
}

#[test]
fn a_death_by_signal_is_passed_on() {
    for signal in [libc::SIGTERM, libc::SIGKILL, libc::SIGABRT, libc::SIGPIPE] {
        let scratch = Scratch::default();
        let output =
            run(watched(&[], &puppet(&format!("raise {signal}"))).current_dir(scratch.path()));
        assert_eq!(
            (output.status.signal(), output.stderr.as_str()),
            (Some(signal), "")
        );
    }
}

#[test]
fn a_command_that_cannot_start_gives_the_shells_status() {
    run(hangprobe().args(["run", "--", "/no/such/program"]))
        .code(127)
        .stderr_has("cannot run /no/such/program");
    run(hangprobe().args(["run", "--", "/"])).code(126);
}

#[test]
fn a_bad_flag_or_output_fails_before_the_job_starts() {
    let job = shell("echo started");
    for (flags, code) in [
        (["--stall", "soon"], 2),
        (["-o", "/no/such/report"], 1),
        (["--save", "/no/such/file"], 1),
    ] {
        assert_eq!(run(&mut watched(&flags, &job)).code(code).stdout, "");
    }
}

#[test]
fn the_job_inherits_signal_settings_and_open_files_and_nothing_of_ours() {
    let mut job = shell("grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; env | sort");
    job.env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap());
    let state = |job: &Command| {
        run(&mut wrap(
            shell("trap '' HUP; exec \"$@\" 5</dev/null"),
            job,
        ))
        .success()
        .stdout
    };
    let mut watchdog = Command::new(binary());
    watchdog.args(["run", "--"]);
    assert_eq!(state(&wrap(watchdog, &job)), state(&job));
}

#[test]
fn the_reader_sees_the_job_close_its_output() {
    let pipeline = shell("\"$@\" | { cat; echo closed; }");
    let target = Target::start(&mut wrap(
        pipeline,
        &watched(&[], &puppet("ready close-output read")),
    ));
    target.wait_line("closed");
    assert!(is_alive(target.ready_number(0)));
}

#[test]
fn each_signal_arrives_once_however_it_was_sent() {
    // Real-time signals queue, so a second one could not be lost in the first.
    let (counted, marker) = (libc::SIGRTMIN() + 1, libc::SIGTERM);
    let target = Target::start(&mut watched(
        &[],
        &puppet(&format!("tell {counted} tell {marker} ready read")),
    ));
    let pid = target.pid();
    for recipient in [format!("-{pid}"), pid.to_string(), format!("-{pid}")] {
        run(&mut shell(&format!("kill -{counted} {recipient}"))).success();
        assert_eq!(target.read_line(), format!("signal {counted}"));
        target.signal(Signal::SIGTERM);
        assert_eq!(target.read_line(), format!("signal {marker}"));
    }
    killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM).unwrap();
    assert_eq!(target.read_line(), format!("signal {marker}"));
    assert!(!target.finish().code(DONE).stdout.contains("signal"));
}

#[test]
fn the_terminal_reaches_the_job_and_suspends_it() {
    let mut interactive = Command::new("sh");
    let mut terminal = Terminal::start(
        interactive
            .arg("-i")
            .env("PS1", "prompt> ")
            .env_remove("ENV"),
    );
    let program = puppet("").get_program().display().to_string();
    terminal.type_in(&format!(
        "'{}' run -- '{program}' tell 2 ready read read\n",
        binary().display()
    ));
    terminal.read_until(&["\nready ", "> ready "]);
    let job: u32 = terminal.read_until(&[" "]).trim().parse().unwrap();
    terminal.type_in("\x03");
    terminal.read_until(&["signal 2"]);
    terminal.type_in("first\n");
    assert!(!terminal.read_until(&["read first"]).contains("signal"));

    terminal.type_in("\x1a");
    terminal.read_until(&["prompt> "]);
    wait_state(job, 'T');
    terminal.type_in("fg; echo status $?\n");
    wait_asleep(job);
    terminal.type_in("second\n");
    assert!(!terminal.read_until(&["status 7"]).contains("signal"));
}

#[test]
fn the_job_outlives_the_watchdog_with_its_signals_and_status() {
    let mut target = Target::start(&mut watched(
        &["--stall", "1s"],
        &puppet("tell 15 ready read"),
    ));
    crate::support::thread_named(target.ready_number(1), "watch");
    send(target.ready_number(1), Signal::SIGKILL);
    wait_message(&target, "the job goes on unwatched", 1);
    target.signal(Signal::SIGTERM);
    assert_eq!(target.read_line(), "signal 15");
    target.send_line("on");
    target.finish().code(DONE).stdout_has("read on");
}

#[test]
fn the_job_outlives_hangprobe_itself() {
    let mut target = Target::start(&mut watched(
        &["--stall", "1s", "--kill"],
        &puppet("ready read"),
    ));
    target.signal(Signal::SIGKILL);
    wait_until("the watcher to leave", || !is_alive(target.ready_number(1)));
    target.send_line("on");
    assert_eq!(target.read_line(), "read on");
}

#[test]
fn a_watchdog_that_may_not_look_says_so_and_lets_the_job_run() {
    let command = watched(&["--stall", "1s", "--kill"], &puppet("ready read"));
    let mut target = Target::start(&mut forbid(&[libc::SYS_process_vm_readv], &command));
    wait_message(&target, "seccomp", 1);
    target.send_line("on");
    target.finish().code(DONE);
}

#[test]
fn run_ends_with_a_job_that_is_sampled_while_it_exits() {
    let job = puppet("fill-memory 100 work 100");
    for stop in ["running", "all"] {
        let command = || watched(&["--interval", "2ms", "--stop", stop], &job);
        for _ in 0..if is_long() { 50 } else { 3 } {
            run(&mut command()).code(DONE);
            run(&mut forbid(&[libc::SYS_perf_event_open], &command())).code(DONE);
        }
    }
}

#[test]
fn sigterm_does_not_wait_for_the_hook() {
    let flags = ["--stall", "1s", "--on-hang", "echo hook runs; sleep 600"];
    for job_ends_first in [false, true] {
        let target = Target::start(&mut watched(&flags, &puppet("ready hang")));
        wait_message(&target, "hook runs", 1);
        if job_ends_first {
            send(target.ready_number(0), Signal::SIGTERM);
            wait_until("the job to end", || !is_alive(target.ready_number(0)));
        }
        target.signal(Signal::SIGTERM);
        assert_eq!(target.finish().status.signal(), Some(libc::SIGTERM));
    }
}
