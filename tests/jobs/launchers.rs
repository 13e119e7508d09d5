//! `job` through a launcher template, whose hosts are this machine with one trouble each.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::stand_ins::StandIns;
use super::{assert_blames, ranks, report};
use crate::support::*;

fn job_with(mut hangprobe: Command, hosts: &str, pattern: &str) -> Command {
    let launcher = format!(
        "sh '{}' {{host}}",
        source("tests/jobs/programs/launcher.sh").display()
    );
    hangprobe.args([
        "job",
        "--hosts",
        hosts,
        "--name",
        pattern,
        "--launcher",
        &launcher,
    ]);
    hangprobe
}

fn job(hosts: &str, ranks: &StandIns) -> Command {
    job_with(hangprobe(), hosts, &ranks.pattern())
}

/// A directory with one program in it, which prints `answer`.
fn tool(name: &str, answer: &str) -> Scratch {
    let directory = Scratch::default();
    run(Command::new("install")
        .arg(directory.write("script", format!("#!/bin/sh\necho {answer}\n")))
        .arg(directory.join(name)))
    .success();
    directory
}

/// On a node's `PATH`, it also hides any hangprobe that is installed on this machine.
fn old_version() -> Scratch {
    tool("hangprobe", "hangprobe 0.0.1")
}

#[test]
fn bad_nodes_are_findings_and_the_rest_is_reported_and_saved() {
    let stand_ins = StandIns::start(&["", "late", ""], 4);
    let (saved, foreign) = (
        stand_ins.files.join("job.hangprobe"),
        tool("uname", "riscv64"),
    );
    let mut command = job(
        "dead,refuses,good,chatters,freezes,garbles,deaf",
        &stand_ins,
    );
    let found = report(
        command
            .args(["--duration=0.3", "--timeout=4", "--save"])
            .arg(&saved),
    );

    assert_blames(&found, "hung", &[1], &["2 ranks wait", "Rank 1 (good, pid"]);
    assert_eq!(ranks(&found), [(0, "good"), (1, "good"), (2, "good")]);
    assert_eq!(found.json["partial"], true);
    for reason in [
        "dead: it did not answer for 4 s",
        "refuses: Permission denied (publickey).",
        "chatters: it did not answer for 4 s",
        "freezes: it did not answer for 4 s",
        "garbles: some of its output was lost",
        "deaf: the launcher ended early: does it pass on standard input?",
    ] {
        found.finding(reason);
    }
    assert_eq!(
        report(hangprobe().arg("report").arg(&saved)).json,
        found.json
    );

    // In a directory that anyone can write to, the binary is not looked for on the nodes.
    let mut command = job_with(
        Command::new(stand_ins.files.copy(hangprobe().get_program().as_ref())),
        "foreign",
        &stand_ins.pattern(),
    );
    let old = old_version();
    let tools = env::join_paths([foreign.path(), old.path()]).unwrap();
    run(command.env("NODE_TOOLS", tools))
        .code(1)
        .stderr_has("built for riscv64");
}

#[test]
fn a_node_with_another_version_gets_a_copy_that_leaves_nothing_behind() {
    let stand_ins = StandIns::start(&["", "late", ""], 3);
    let (old, temporary) = (old_version(), Scratch::default());
    let copy = Command::new(stand_ins.files.copy(hangprobe().get_program().as_ref()));
    let mut command = job_with(copy, "good", &stand_ins.pattern());
    command
        .arg("--node-binary")
        .arg(old.join("hangprobe"))
        .env("NODE_TOOLS", old.path())
        .env("TMPDIR", temporary.path());

    assert_blames(
        &report(command.arg("--duration=0.3")),
        "hung",
        &[1],
        &["holds up"],
    );
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
}

#[test]
fn patterns_and_hosts_stay_text() {
    let stand_ins = StandIns::start(&["", ""], 2);
    let witness = stand_ins.files.join("witness");
    let touch = format!("touch {}", witness.display());
    let pattern = format!(
        "{}|'; {touch}; '|\"$({touch})\"|`{touch}`|\n{touch}\n",
        stand_ins.pattern()
    );
    assert_eq!(
        ranks(&report(
            job_with(hangprobe(), "good", &pattern).arg("--samples=1")
        ))
        .len(),
        2
    );
    run(&mut job(&format!("good;{touch}"), &stand_ins))
        .code(2)
        .stderr_has("is not a host name");
    assert!(!witness.exists());
}

#[test]
fn with_nothing_to_report_the_error_names_the_cause() {
    let nobody = StandIns::start(&[], 0);
    run(&mut job("good", &nobody))
        .code(1)
        .stderr_has("no process has a command line that matches");
    run(&mut job("refuses", &nobody))
        .code(1)
        .stderr_has("no node could be sampled")
        .stderr_has("Permission denied");
    run(hangprobe().args(["job", "--hosts=good"]))
        .code(2)
        .stderr_has("--name");
    run(job("good", &nobody).arg("--kill"))
        .code(2)
        .stderr_has("--stall");
}

#[test]
fn a_job_that_progresses_gets_no_long_look() {
    let found = report(&mut job("good", &StandIns::start(&["", "busy"], 2)));
    assert_blames(&found, "progressing", &[1], &["is probably the straggler"]);
    assert!(
        found
            .observed_seconds
            .is_some_and(|seconds| (2.0..9.9).contains(&seconds)),
        "{:?}",
        found.observed_seconds
    );
}

#[test]
fn the_watchdog_reports_runs_the_hook_and_ends_the_ranks_only() {
    let mut stand_ins = StandIns::start(&["", "late", ""], 3);
    let mut pager = Command::new("sh");
    let mut pager = Target::start(pager.args(["-c", "echo ready; read _", &stand_ins.pattern()]));
    let mut command = job("good", &stand_ins);
    command.args([
        "--stall=1",
        "--kill",
        "--check",
        "--on-hang",
        "echo hook for $HANGPROBE_SUSPECT_RANKS $HANGPROBE_PIDS",
    ]);

    run(&mut command)
        .code(3)
        .stdout_has("holds up")
        .stderr_has("hook for 1 good:")
        .stderr_has(&format!(" good:{}", stand_ins.ranks[2].pid()));
    assert!(
        stand_ins
            .ranks
            .iter_mut()
            .all(|rank| !rank.wait_exit().success())
    );
    assert!(!pager.has_exited());
}

#[test]
fn the_watchdog_spares_a_job_that_it_cannot_see_whole_and_leaves_when_that_ends() {
    let mut stand_ins = StandIns::start(&["", ""], 3);
    let watchdog =
        Target::spawn(job("good", &stand_ins).args(["--stall=1", "--kill", "--act-on=stalled"]));
    wait_until("the watchdog to decide", || {
        watchdog.stderr().contains("not ending the job")
    });
    assert!(!stand_ins.ranks.iter_mut().any(Target::has_exited));

    stand_ins
        .ranks
        .iter()
        .for_each(|rank| rank.signal(Signal::SIGKILL));
    let output = watchdog.finish().success();
    assert_eq!(
        output.stdout.matches("STALLED").count(),
        1,
        "{}",
        output.stdout
    );
}

#[test]
fn the_watchdogs_end_only_the_stuck_one_of_two_jobs() {
    let watch = |jobs: &StandIns| {
        let mut command = hangprobe();
        command
            .arg("watch")
            .args(jobs.ranks.iter().map(|rank| rank.pid().to_string()));
        command
    };
    let over_hosts = |jobs: &StandIns| job("good", jobs);
    // Where both have one name, the deadlocked rank's peer cannot be told from the other job's.
    for (names, ended) in [(["a", "b"], 2), (["none", "none"], 1)] {
        for command in [watch, over_hosts] {
            let mut jobs = StandIns::start_named(&["deadlocked", "", "busy", ""], 2, &names);
            let watchdog = Target::spawn(command(&jobs).args(["--stall=1", "--kill", "--check"]));
            wait_until("the kill", || {
                watchdog.stderr().contains("are still watched")
            });
            let (stuck, healthy) = jobs.ranks.split_at_mut(ended);
            assert!(stuck.iter_mut().all(|rank| !rank.wait_exit().success()));
            assert!(
                !healthy.iter_mut().any(Target::has_exited),
                "{}",
                watchdog.stderr()
            );

            healthy.iter().for_each(|rank| rank.signal(Signal::SIGKILL));
            watchdog.finish().code(3).stdout_has("DEADLOCK");
        }
    }
}

#[test]
fn a_wait_for_a_process_that_was_not_sampled_is_no_sure_hang() {
    let look = |roles: &[&str]| {
        report(
            job("good", &StandIns::start(roles, roles.len())).args(["--duration=1", "--no-follow"]),
        )
    };
    look(&["awaits-exit", ""]).assert_verdict("unknown");
    look(&["awaits-output", ""]).assert_verdict("unknown");
    // Whatever that process does, the late rank will not come.
    look(&["awaits-exit", "late", ""])
        .assert_verdict("hung")
        .finding("Rank 1 (good, pid");
}

#[test]
fn the_watchdog_sees_the_child_that_a_rank_waits_for() {
    let mut stand_ins = StandIns::start(&["awaits-exit", ""], 2);
    let child = stand_ins.ranks[0].ready_number(1);
    let watchdog = Target::spawn(job("good", &stand_ins).args([
        "--stall=1",
        "--stop=all",
        "--on-hang=echo hung $HANGPROBE_PIDS.",
    ]));
    let switches = || {
        status_field(child, "voluntary_ctxt_switches")
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    // The child never sleeps by itself, so this counts the samples that stop it.
    wait_until("three stalls' worth of samples", || switches() > 30);
    assert_eq!(watchdog.stderr(), "");

    kill(Pid::from_raw(child.cast_signed()), Signal::SIGKILL).unwrap();
    wait_until("the hang that follows", || {
        watchdog.stderr().contains("hung good:")
    });
    assert!(!stand_ins.ranks.iter_mut().any(Target::has_exited));
}

#[test]
fn rules_of_any_size_reach_the_nodes_also_from_a_pipe() {
    const RULE: &str = r#"[[rule]]
name = "the coupler"
kind = "ranks"
calls = ["await_coupler"]
hint = "Check that the ocean model is running."
example = "poll < await_coupler < main"
"#;
    let stand_ins = StandIns::start(&["", ""], 2);
    let rules = "# A comment.\n".repeat(20_000) + RULE;
    let heard = stand_ins.files.join("heard");
    let mut command = hangprobe();
    command.args([
        "job",
        "--hosts=good",
        "--name",
        &stand_ins.pattern(),
        "--samples=1",
        "--rules=/dev/stdin",
    ]);
    command.arg(format!(
        "--launcher=sh -c 'tee {} | \"$1\"' {{host}}",
        heard.display()
    ));
    run_with_input(&mut command, &rules)
        .success()
        .stdout_has("2 ranks");
    let order = hangprobe_cluster::Order::Rules(rules).to_string();
    assert!(String::from_utf8_lossy(&fs::read(heard).unwrap()).contains(&order));
}

#[test]
fn the_watchdog_ends_a_job_even_if_nobody_reads_the_report() {
    let mut stand_ins = StandIns::start(&["deadlocked"], 1);
    let mut unread = Command::new("sh");
    let script =
        r#"mkfifo pipe; exec 3<>pipe; dd if=/dev/zero of=pipe oflag=nonblock; exec "$@" >&3"#;
    unread
        .args(["-c", script, "sh"])
        .current_dir(stand_ins.files.path());
    let mut watchdog = job("good", &stand_ins);
    watchdog.args(["--stall=1", "--kill", "--check"]);
    run(&mut wrap(unread, &watchdog))
        .code(3)
        .stderr_has("writing the report does not finish");
    assert!(!stand_ins.ranks[0].wait_exit().success());
}

#[test]
fn time_for_which_a_node_was_suspended_is_no_hang() {
    let stand_ins = StandIns::start(&["", "late"], 2);
    let watchdog = Target::spawn(job("good", &stand_ins).args(["--stall=3", "--kill"]));
    let is_sampling = |&pid: &u32| {
        let name = |tid| status_field(tid, "Name");
        threads(pid)
            .into_iter()
            .any(|tid| name(tid).as_deref() == Some("worker"))
    };
    let node = wait_for("the node to sample", || {
        descendants(watchdog.pid()).into_iter().find(is_sampling)
    });
    let node = Pid::from_raw(node.cast_signed());
    // As when a scheduler freezes a job: its threads do not even wake.
    kill(node, Signal::SIGSTOP).unwrap();
    std::thread::sleep(Duration::from_millis(3500));
    let resumed = Instant::now();
    kill(node, Signal::SIGCONT).unwrap();
    watchdog.finish().success().stdout_has("HUNG");
    assert!(
        resumed.elapsed() > Duration::from_secs(2),
        "{:?}",
        resumed.elapsed()
    );
}

#[test]
fn the_watchdogs_read_symbols_once() {
    let over_hosts = |_: u32, files: &Scratch| {
        job_with(
            hangprobe(),
            "good",
            &format!("^{}/puppet", files.path().display()),
        )
    };
    let watch = |pid: u32, _: &Scratch| {
        let mut command = hangprobe();
        command.args(["watch", &pid.to_string()]);
        command
    };
    for watchdog in [over_hosts, watch] {
        let files = Scratch::default();
        let program = files.copy_as(
            &Build::new("tests/watchdog/programs/puppet.c").path(),
            "puppet",
        );
        let split = "objcopy --only-keep-debug puppet symbols; objcopy --strip-all --add-gnu-debuglink=symbols puppet";
        run(Command::new("sh")
            .args(["-ec", split])
            .current_dir(files.path()))
        .success();
        let puppet = Target::start(
            Command::new(program).args(["ready", "hang", "work", "50", "sleep", "2500", "hang"]),
        );
        let watchdog = Target::spawn(watchdog(puppet.pid(), &files).args([
            "--stall=1",
            "--interval=10ms",
            "--on-hang=echo hook ran",
        ]));
        let wait_hooks = |count| {
            wait_until("the hook", || {
                watchdog.stderr().matches("hook ran").count() == count
            })
        };
        wait_hooks(1);
        watchdog.wait_line("HUNG");
        fs::remove_file(files.join("symbols")).unwrap();
        // Several segments begin and end before it hangs again.
        puppet.signal(Signal::SIGUSR2);
        wait_hooks(2);
        watchdog.wait_line("HUNG");
        drop(puppet);
        watchdog.finish().success().stdout_has("puppet.c");
    }
}

#[test]
fn a_straggler_that_is_awaited_for_the_whole_stall_is_a_stall() {
    let mut stand_ins = StandIns::start(&["", "busy", ""], 3);
    let flags = ["--stall=1", "--interval=20ms", "--kill"];
    let by_default = Target::spawn(job("good", &stand_ins).args(flags));
    by_default.wait_line("STALLED");
    // Time for several segments, and for more reports, were there to be any.
    std::thread::sleep(Duration::from_secs(4));
    assert!(!stand_ins.ranks.iter_mut().any(Target::has_exited));

    let act = ["--act-on=stalled", "--check", "--format=json"];
    let found = Report::of(run(job("good", &stand_ins).args(flags).args(act)).code(3));
    assert_blames(&found, "stalled", &[1], &[]);
    assert!(
        stand_ins
            .ranks
            .iter_mut()
            .all(|rank| !rank.wait_exit().success())
    );
    let later_output = by_default.finish().success().stdout;
    assert!(!later_output.contains("STALLED"), "{later_output}");
}

#[test]
fn what_was_saved_opens_after_hangprobe_is_killed() {
    let stand_ins = StandIns::start(&["", "late", ""], 3);
    let saved = stand_ins.files.join("job.hangprobe");
    let mut command = job("good", &stand_ins);
    let running = Target::spawn(command.args(["--interval=100ms", "--save"]).arg(&saved));
    wait_until("samples in the file", || {
        let bytes = fs::read(&saved).unwrap_or_default();
        hangprobe_formats::read_recording(&bytes).is_ok_and(|recording| {
            let processes = &recording.processes;
            processes.len() == 3 && processes.iter().all(|process| process.samples > 1)
        })
    });
    kill(Pid::from_raw(running.pid().cast_signed()), Signal::SIGKILL).unwrap();
    let found = report(hangprobe().arg("report").arg(&saved));
    assert_eq!(ranks(&found), [(0, "good"), (1, "good"), (2, "good")]);
}
