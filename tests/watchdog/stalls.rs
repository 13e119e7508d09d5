//! What the watchdog does about a hang, and what it leaves alone.

use std::fs;
use std::time::{Duration, Instant};

use super::*;

const STALL: [&str; 2] = ["--stall", "1s"];
const KILL: [&str; 3] = ["--stall", "1s", "--kill"];

#[test]
fn the_example_is_diagnosed_and_ended_by_an_ordinary_user() {
    let user = OrdinaryUser::default();
    let example = user.home.copy(&Build::new("examples/deadlock.c").path());
    let output = run(user.hangprobe().arg("run").args(KILL).arg(example)).code(3);
    assert!(
        output.stderr.starts_with("DEADLOCK") && output.stdout.starts_with("step 1\n"),
        "{}",
        output.stderr
    );
    for (function, place) in [
        ("train_step", "deadlock.c:12"),
        ("write_checkpoints", "deadlock.c:23"),
    ] {
        let is_it = |line: &str| line.split_whitespace().eq([">", function, place]);
        assert!(output.stderr.lines().any(is_it), "{}", output.stderr);
    }
}

#[test]
fn without_kill_each_hang_is_reported_once_and_the_job_lives() {
    let flags = [&STALL[..], &["--on-hang", "echo hook ran"]].concat();
    let target = Target::start(&mut watched(&flags, &puppet("ready hang work 300 hang")));
    let job = target.ready_number(0);
    wait_message(&target, "hook ran", 1);
    // Time for two more reports, were there to be any.
    std::thread::sleep(Duration::from_millis(2500));
    assert_eq!(
        target.stderr().matches("HUNG").count(),
        1,
        "{}",
        target.stderr()
    );
    send(job, Signal::SIGUSR2);
    wait_message(&target, "hook ran", 2);
    send(job, Signal::SIGUSR2);
    assert_eq!(target.finish().code(DONE).stderr.matches("HUNG").count(), 2);
}

#[test]
fn work_sleep_and_waiting_for_input_are_no_hang() {
    let mut target = Target::start(&mut watched(
        &KILL,
        &puppet("work 1500 sleep 1500 ready read"),
    ));
    std::thread::sleep(Duration::from_millis(1500));
    target.send_line("on");
    assert_eq!(target.finish().code(DONE).stderr, "");
}

#[test]
fn the_stall_counts_from_the_hang_and_not_from_the_last_work() {
    let mut target = Target::start(&mut watched(
        &["--stall", "2s", "--kill"],
        &puppet("ready read hang"),
    ));
    std::thread::sleep(Duration::from_millis(2500));
    let before_hang = Instant::now();
    target.send_line("on");
    target.finish().code(3);
    assert!(
        before_hang.elapsed() > Duration::from_secs(1),
        "{:?}",
        before_hang.elapsed()
    );
}

#[test]
fn time_spent_suspended_is_no_hang() {
    let target = Target::start(&mut watched(
        &["--stall", "2s", "--kill"],
        &puppet("ready hang"),
    ));
    let group = Pid::from_raw(-target.pid().cast_signed());
    wait_asleep(target.ready_number(0));
    // As when a scheduler freezes the job: its threads do not even wake.
    send(target.ready_number(1), Signal::SIGSTOP);
    std::thread::sleep(Duration::from_millis(2500));
    let resumed = Instant::now();
    kill(group, Signal::SIGCONT).unwrap();
    target.finish().code(3);
    assert!(
        resumed.elapsed() > Duration::from_secs(1),
        "{:?}",
        resumed.elapsed()
    );
}

#[test]
fn the_hook_sees_the_job_alive_and_the_report_written() {
    let scratch = Scratch::default();
    let hook = "kill -0 $HANGPROBE_PIDS && echo $HANGPROBE_VERDICT $HANGPROBE_PIDS >seen; cp r.json copy; cat >text; exit 9";
    let flags = [
        &KILL[..],
        &["--on-hang", hook, "-o", "r.json", "--save", "saved"],
    ]
    .concat();
    let target = Target::start(watched(&flags, &puppet("ready hang")).current_dir(scratch.path()));
    let job = target.ready_number(0);
    target
        .finish()
        .code(3)
        .stderr_has("the report is in r.json")
        .stderr_has("exit status: 9");

    let read = |name| fs::read_to_string(scratch.join(name)).unwrap();
    assert_eq!(read("seen"), format!("hung {job}\n"));
    assert!(read("text").starts_with("HUNG"));
    Report::parse(&read("copy"))
        .assert_verdict("hung")
        .stack(job)
        .assert_order(&["hang", "main"]);
    let saved = run(hangprobe()
        .args(["report", "--format", "json"])
        .arg(scratch.join("saved")));
    Report::of(saved.success())
        .assert_verdict("hung")
        .stack(job)
        .assert_order(&["hang", "main"]);
}

#[test]
fn a_pipe_gets_the_recording_of_the_hang() {
    let scratch = Scratch::default();
    let command = watched(&[&KILL[..], &["--save", "pipe"]].concat(), &puppet("hang"));
    let mut script = wrap(
        shell("mkfifo pipe; cat pipe >saved & \"$@\"; wait"),
        &command,
    );
    run(script.current_dir(scratch.path())).success();
    run(hangprobe()
        .args(["report", "--check"])
        .arg(scratch.join("saved")))
    .code(3)
    .stdout_has("HUNG");
}

#[test]
fn a_job_that_the_hook_cures_is_not_killed() {
    let scratch = Scratch::default();
    let hook = "kill -USR2 $HANGPROBE_PIDS; until grep -q 'ready' out; do sleep 0.1; done";
    let command = watched(
        &[&KILL[..], &["--on-hang", hook]].concat(),
        &puppet("hang work 300 ready read"),
    );
    let mut target =
        Target::spawn(wrap(shell("exec \"$@\" >out"), &command).current_dir(scratch.path()));
    wait_message(&target, "it has moved since the report", 1);
    target.send_line("on");
    target.finish().code(DONE);
}

#[test]
fn a_hook_that_stops_the_job_as_a_debugger_does_cures_nothing() {
    let until = |state| {
        format!("until grep -q '^State:.{state}' /proc/$HANGPROBE_PIDS/status; do sleep 0.01; done")
    };
    let hook = format!(
        "kill -STOP $HANGPROBE_PIDS; {}; kill -CONT $HANGPROBE_PIDS; {}",
        until('T'),
        until('S')
    );
    let flags = [&KILL[..], &["--on-hang", &hook]].concat();
    assert_eq!(
        run(&mut watched(&flags, &puppet("hang")))
            .code(3)
            .stderr
            .matches("HUNG")
            .count(),
        1
    );
}

#[test]
fn kill_reaches_orphans_in_other_sessions_and_those_that_ignore_it() {
    let target = Target::start(&mut watched(&KILL, &puppet("orphan ignore 15 ready hang")));
    let orphan = target.ready_number(0);
    let output = target.finish();
    let survived = is_alive(orphan);
    survived.then(|| send(orphan, Signal::SIGKILL));
    assert!(!survived, "{}", output.code(3).stderr);
}

#[test]
fn a_job_is_ended_even_if_nobody_reads_the_report() {
    let scratch = Scratch::default();
    let mut unread = shell("mkfifo pipe; exec \"$@\" 2<>pipe");
    unread.current_dir(scratch.path());
    run(&mut wrap(
        unread,
        &watched(&KILL, &puppet("fill-stderr hang")),
    ))
    .code(3);
}

#[test]
fn a_working_orphan_keeps_the_job_alive() {
    let target = Target::start(&mut watched(&KILL, &puppet("orphan work 2000 ready")));
    assert_eq!(target.stderr(), "");
    target.finish().code(3);
}

#[test]
fn ranks_that_wait_for_unseen_ranks_are_reported_and_not_killed() {
    let mut rank = Build::new("tests/watchdog/programs/lone_rank.c").command();
    rank.envs([("PMI_RANK", "1"), ("PMI_SIZE", "4")]);
    let hook = ["--on-hang", "echo partial=$HANGPROBE_PARTIAL"];
    let flags = [&KILL[..], &["--act-on=stalled"], &hook].concat();
    let target = Target::start(&mut watched(&flags, &rank));
    wait_message(&target, "not ending the job", 1);
    assert!(
        target.stderr().contains("partial=1") && is_alive(target.ready_number(0)),
        "{}",
        target.stderr()
    );
}

#[test]
fn a_deadlocked_rank_is_killed_whatever_the_others_do() {
    let mut rank = puppet("deadlock");
    run(&mut watched(
        &KILL,
        rank.envs([("PMI_RANK", "1"), ("PMI_SIZE", "4")]),
    ))
    .code(3)
    .stderr_has("DEADLOCK");
}

#[test]
fn a_launcher_of_remote_work_is_not_killed() {
    let scratch = Scratch::default();
    let mut launcher = Command::new(scratch.copy_as(puppet("").get_program().as_ref(), "srun"));
    let target = Target::start(&mut watched(
        &[&KILL[..], &["--act-on=stalled"]].concat(),
        launcher.args(["ready", "hang"]),
    ));
    wait_message(&target, "what srun starts is not watched", 1);
    // Time for several stalls.
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert!(is_alive(target.ready_number(0)), "{}", target.stderr());
}

#[test]
#[ignore = "needs openmpi, netns"]
fn watch_names_the_odd_rank_and_ends_a_real_mpi_job() {
    let program = Build::new("tests/runtimes/programs/mismatch.c")
        .mpi(Mpi::OpenMpi4)
        .command();
    let job = Mpi::OpenMpi4.launch(Transport::SharedMemory, 3, &program);
    let ranks = job.wait_ranks();
    let watch = |pid: u32| {
        let mut command = hangprobe();
        command
            .args(["watch", &pid.to_string(), "--format", "json", "--check"])
            .args(KILL);
        command
    };
    let one_rank = Target::spawn(watch(ranks[1]).arg("--act-on=stalled"));
    wait_message(&one_rank, "not ending the job", 1);
    drop(one_rank);
    assert!(ranks.iter().all(|&rank| is_alive(rank)));

    let report = Report::of(run(&mut watch(job.launcher.pid())).code(3));
    assert_eq!(report.assert_verdict("deadlock").suspect_ranks, [0]);
    assert!(!ranks.iter().any(|&rank| is_alive(rank)));
}

#[test]
fn watch_follows_later_children_and_ends_with_the_job() {
    let mut job = Target::start(&mut wrap(
        shell("echo ready; read _; \"$@\"; true"),
        &puppet("ready hang"),
    ));
    let watch = Target::spawn(
        hangprobe()
            .args(["watch", &job.pid().to_string()])
            .args(STALL),
    );
    job.send_line("on");
    let child = job
        .wait_line("ready")
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    watch.wait_line("HUNG");
    send(child, Signal::SIGUSR2);
    job.finish().success();
    watch.finish().success().stdout_has("puppet.c");
}

#[test]
fn watch_refuses_what_it_cannot_sample() {
    run(hangprobe().args(["watch", "4194305"]))
        .code(1)
        .stderr_has("there is no process 4194305");
    let target = Target::start(&mut puppet("ready hang"));
    let mut watch = hangprobe();
    run(&mut forbid(
        &[libc::SYS_process_vm_readv],
        watch.args(["watch", &target.pid().to_string()]),
    ))
    .code(1)
    .stderr_has("seccomp");
}
