use std::process::Command;

use nix::sys::signal::Signal;

use super::*;

const SCRIPT: &str = "tests/dumps/programs/stuck.py";

fn python(environment: &str) -> Command {
    let mut command = Command::new(conda(environment).join("bin/python"));
    command.arg(source(SCRIPT));
    command
}

fn stuck_python(environment: &str) -> Target {
    let target = Target::start(&mut python(environment));
    wait_all_asleep(target.pid());
    target
}

#[track_caller]
fn assert_main_thread(report: &Report) {
    assert_all_read(report);
    let stack = report.stack_of(report.thread_in("descend"));
    let python = stack
        .frames
        .iter()
        .filter(|frame| frame.kind == "python")
        .map(|frame| frame.function.as_deref());
    assert_eq!(
        python.flatten().collect::<Vec<_>>(),
        [["descend"; 6].as_slice(), &["<module>"]].concat()
    );
    assert_eq!(
        stack.assert_complete().frame("descend").line,
        Some(marker_line(SCRIPT, "# sleeps"))
    );
}

#[track_caller]
fn assert_both_threads(report: &Report) {
    assert_main_thread(report);
    assert_eq!(
        (report.processes.len(), report.threads().count()),
        (1, 2),
        "{report}"
    );
    let loader = report.stack_of(report.thread_in("load"));
    assert_eq!(
        loader.frame("load").line,
        Some(marker_line(SCRIPT, "# waits for the lock"))
    );
    assert!(!loader.has("fake"));
}

#[test]
#[ignore = "needs python3.12, py-spy"]
fn py_spy_is_read_with_native_frames_and_variables() {
    let target = stuck_python("python3.12");
    for flags in [&[][..], &["--native", "--locals", "--full-filenames"]] {
        let mut py_spy = Command::new(pip("py-spy"));
        let report = report(
            run(py_spy
                .args(["dump", "--pid", &target.pid().to_string()])
                .args(flags))
            .success()
            .stdout,
        );
        assert_both_threads(&report);
        let has_native = report
            .stack(target.pid())
            .frames
            .iter()
            .any(|frame| frame.kind == "native");
        assert_eq!(has_native, !flags.is_empty());
    }
}

#[test]
#[ignore = "needs python3.12, pystack"]
fn pystack_is_turned_innermost_first() {
    let target = stuck_python("python3.12");
    for flags in [&[][..], &["--native", "--locals"]] {
        let mut pystack = Command::new(pip("pystack"));
        pystack
            .args(["remote", &target.pid().to_string()])
            .args(flags)
            .env_remove("DEBUGINFOD_URLS");
        let report = report(run(&mut pystack).success().stdout);
        assert_both_threads(&report);
        assert_eq!(
            report.stack(target.pid()).frames[0].kind == "python",
            flags.is_empty()
        );
    }
}

#[test]
#[ignore = "needs python3.8, python3.15"]
fn faulthandler_and_tracebacks_of_old_and_new_pythons() {
    for environment in ["python3.8", "python3.15"] {
        let target = stuck_python(environment);
        target.signal(Signal::SIGUSR1);
        wait_until("the dump", || target.stderr().ends_with("in <module>\n"));
        let dump = target.stderr();
        assert_both_threads(&report(&dump));

        wait_all_asleep(target.pid());
        target.signal(Signal::SIGINT);
        let traceback = &target.finish().stderr[dump.len()..];
        assert!(traceback.contains("Previous line repeated"), "{traceback}");
        assert_main_thread(&report(traceback));

        let crash = report(run(python(environment).arg("crash")).stderr);
        assert_all_read(crash.assert_verdict("crashed"));
        assert!(crash.json.to_string().contains("string_at"), "{crash}");
    }
}

#[test]
#[ignore = "needs python3.8, python3.15"]
fn a_chain_of_exceptions_is_one_process_whose_main_thread_is_the_first_cause() {
    for environment in ["python3.8", "python3.15"] {
        let mut python = Command::new(conda(environment).join("bin/python"));
        let chain = run(python.arg(source("tests/dumps/programs/chained.py")))
            .code(1)
            .stderr;
        let of_rank = |rank| {
            chain
                .lines()
                .map(|line| format!("[rank{rank}]: {line}\n"))
                .collect::<String>()
        };
        let escaped = chain
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace('"', "&quot;");
        for (text, processes) in [
            (chain.clone(), 1),
            (escaped, 1),
            (chain.repeat(2), 2),
            (of_rank(0) + &of_rank(1), 2),
        ] {
            let report = report(&text);
            assert_all_read(&report);
            assert_eq!(
                (report.processes.len(), report.threads().count()),
                (processes, 3 * processes),
                "{report}"
            );
            report
                .stack_of(&report.processes[0].threads[0])
                .assert_chain(&["load", "prepare"]);
            let shown = run_with_input(hangprobe().args(["report", "-"]), &text).success();
            let shown = shown.stdout_has("load").stdout_has("chained.py:7");
            assert!(
                processes > 1 || shown.stdout.contains("(subprocess.CalledProcessError)"),
                "{}",
                shown.stdout
            );
            assert!(
                report
                    .json
                    .to_string()
                    .contains("subprocess.CalledProcessError"),
                "{report}"
            );
        }
    }
}
