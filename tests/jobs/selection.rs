//! Which processes `attach` picks, and which rank it takes each for.

use std::process::Command;

use super::stand_ins::{RANK, StandIns, stand_in};
use super::{assert_blames, ranks, report};
use crate::support::{
    Build, Report, Scratch, Target, hangprobe, run, snapshot, threads, wait_in_call, wait_until,
    wrap,
};

fn pids(report: &Report) -> Vec<u32> {
    report
        .processes
        .iter()
        .filter_map(|process| process.pid)
        .collect()
}

#[test]
fn a_wrapper_is_no_rank_and_a_child_belongs_to_its_rank() {
    let files = Scratch::default();
    let mut shell = Command::new("sh");
    shell.args(["-c", "\"$@\"; exit", "sh"]);
    let wrapper = Target::start(&mut wrap(shell, stand_in(&files, 3, 8).arg("parent")));
    let (rank, child) = (wrapper.ready_number(0), wrapper.ready_number(1));

    let tree = report(hangprobe().args([
        "attach",
        "--samples=1",
        "--tree",
        &wrapper.pid().to_string(),
    ]));
    assert_eq!(pids(&tree), [wrapper.pid(), rank, child]);
    assert_eq!(
        tree.processes
            .iter()
            .map(|process| process.rank)
            .collect::<Vec<_>>(),
        [None, Some(3), Some(3)]
    );
    assert_eq!(ranks(&tree).len(), 1, "{tree}");

    assert_eq!(
        ranks(&snapshot(child)),
        [],
        "a child is no rank, even when it is sampled alone"
    );
    assert_eq!(ranks(&snapshot(rank)).len(), 1);
}

#[test]
fn a_daemon_that_a_rank_started_is_no_second_rank() {
    let mut agent = Command::new("sh");
    let script = "TORCHELASTIC_RUN_ID=none RANK=0 WORLD_SIZE=2 \"$@\" tag starts-daemon; exit";
    agent.args(["-c", script, "sh"]);
    let agent = Target::start(&mut wrap(agent, &Build::new(RANK).command()));
    let (rank, daemon) = (agent.ready_number(0), agent.ready_number(1));
    wait_in_call(daemon, libc::SYS_futex);
    let both = [rank, daemon].map(|pid| pid.to_string());
    let found = report(hangprobe().args(["attach", "--samples=1"]).args(both));
    assert_eq!(pids(&found), [rank, daemon]);
    assert_eq!(found.processes[1].rank, Some(0), "{found}");
    assert_eq!(ranks(&found).len(), 1, "{found}");
}

#[test]
fn a_rank_that_wiped_its_environment_is_still_known() {
    let files = Scratch::default();
    let rank = Target::start(stand_in(&files, 3, 8).arg("retitled"));
    assert!(
        std::fs::read(format!("/proc/{}/environ", rank.pid()))
            .unwrap()
            .iter()
            .all(|&byte| byte == 0)
    );
    assert_eq!(snapshot(rank.pid()).processes[0].rank, Some(3));
}

#[test]
#[ignore = "needs python3"]
fn a_rank_that_was_set_after_the_start_is_known_by_any_of_its_threads() {
    let script = "import os, sys, threading\n\
                  os.environ.update(RANK='5', WORLD_SIZE='8')\n\
                  threading.Thread(target=sys.stdin.read).start()\n\
                  print('ready', flush=True)\n\
                  threading.Event().wait()";
    let rank = Target::start(Command::new("/usr/bin/python3").args(["-c", script]));
    let tids: Vec<_> = threads(rank.pid())
        .iter()
        .map(ToString::to_string)
        .collect();
    let found = report(
        hangprobe()
            .args(["attach", "--samples=1"])
            .args(tids.iter().rev()),
    );
    assert_eq!(
        (pids(&found), found.processes[0].rank),
        (vec![rank.pid()], Some(5))
    );
}

#[test]
fn a_pattern_finds_the_ranks_and_not_the_shell_that_holds_it() {
    let job = StandIns::start(&["", "late", ""], 3);
    let mut shell = Command::new("sh");
    shell.args(["-c", "\"$@\"; exit", "sh"]);
    let found = report(&mut wrap(
        shell,
        hangprobe().args(["attach", "--duration=0.3", "--name", &job.pattern()]),
    ));
    let (mut found_pids, mut expected) = (
        pids(&found),
        job.ranks.iter().map(Target::pid).collect::<Vec<_>>(),
    );
    found_pids.sort_unstable();
    expected.sort_unstable();
    assert_eq!(found_pids, expected);
    assert_blames(
        &found,
        "hung",
        &[1],
        &["2 ranks wait in MPI_Allreduce at rank.c", "holds up"],
    );
}

#[test]
fn a_pattern_that_is_bad_or_matches_nothing_says_so() {
    let nowhere = Scratch::default();
    run(hangprobe().args(["attach", "--name"]).arg(nowhere.path()))
        .code(1)
        .stderr_has("no process has a command line");
    run(hangprobe().args(["attach", "--name", "solver("]))
        .code(2)
        .stderr_has("unclosed group");
}

#[test]
fn the_ranks_of_a_step_that_has_ended_are_not_counted() {
    let mut steps = StandIns::start_named(&[""; 4], 2, &["first", "second"]);
    let saved = steps.files.join("steps.rec");
    let pids = steps.ranks.iter().map(|rank| rank.pid().to_string());
    let flags = ["attach", "--duration=1h", "--interval=100ms", "--save"];
    let _attach = Target::spawn(hangprobe().args(flags).arg(&saved).args(pids));
    let wait_for_heading = |census: &str| {
        wait_until(census, || {
            let text = run(hangprobe().arg("report").arg(&saved)).stdout;
            text.lines().next().is_some_and(|it| it.contains(census))
        });
    };
    wait_for_heading("(4 ranks)");
    steps.ranks.drain(..2);
    wait_for_heading("(2 ranks)");
}
