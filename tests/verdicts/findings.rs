//! What reports say besides the verdict.

use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::score::{BRIEFLY, attach};
use super::subject::Subject;
use crate::support::Mpi::OpenMpi4;
use crate::support::Transport::SharedMemory;
use crate::support::{
    Report, Scratch, Target, descendants, hangprobe, run, settle, threads, wait_for, wait_in_call,
    wait_state,
};

fn settled(file: &str, flags: &[&str]) -> Subject {
    let subject = Subject::native(file, flags, &[]);
    subject.settle();
    subject
}

#[test]
fn with_no_timing_flag_a_stall_is_watched_for_ten_seconds() {
    let subject = settled("hung/lost_signal.c", &[]);
    let report = attach(&subject, &[], true);
    assert!(
        report.assert_verdict("stalled").observed_seconds.unwrap() >= 10.0,
        "{report}"
    );
    report
        .assert_state(subject.pid, "blocked")
        .assert_state(threads(subject.pid)[1], "polling");
    assert!(
        report.findings[0]
            .text()
            .contains("It did not wake once in "),
        "{report}"
    );
}

#[test]
#[ignore = "needs python3"]
fn with_no_timing_flag_the_first_round_of_a_stuck_loop_is_not_progress() {
    let subject = Subject::python("python3", "hung/missing_shards.py");
    // A sampler that is short of CPU time may come upon one of the loop's states only late.
    wait_for("the verdict stalled", || {
        (attach(&subject, &[], true).verdict == "stalled").then_some(())
    });
}

#[test]
fn a_cycle_is_printed_with_each_members_line() {
    let subject = settled("hung/lock_order.c", &[]);
    let [_, _, one, other] = threads(subject.pid)[..] else {
        panic!("not four threads")
    };
    for timing in [BRIEFLY, &["--samples", "1"]] {
        let report = attach(&subject, timing, true);
        let evidence = &report.assert_verdict("deadlock").findings[0].evidence;
        for (waiter, owner) in [(one, other), (other, one)] {
            let start = format!(
                "Thread {waiter} waits in transfer ({}) for mutex 0x",
                subject.culprit.as_ref().unwrap()
            );
            let is_its_line = |line: &String| {
                line.starts_with(&start) && line.ends_with(&format!("held by thread {owner}."))
            };
            assert!(evidence.iter().any(is_its_line), "{report}");
        }
    }
}

#[test]
fn a_finding_has_its_basis_and_chain_and_explain_follows_them() {
    let subject = settled("hung/read_under_lock.c", &[]);
    let plain = attach(&subject, BRIEFLY, true);
    let finding = &plain.json["findings"][0];
    let chain = finding["chain"].as_array().unwrap();
    assert_eq!(finding["basis"], "proven", "{plain}");
    assert_eq!(chain.len(), 2, "{plain}");
    assert_eq!(chain[0]["tid"], subject.pid, "{plain}");
    assert_eq!(chain[1], finding["threads"][0], "{plain}");
    assert_eq!(plain.json["processes"][0]["threads"][0]["needed"], true);
    assert!(plain.json.get("explanation").is_none());

    let explained = attach(&subject, &[BRIEFLY, &["--explain"]].concat(), true);
    let steps = explained.json["explanation"].to_string();
    let places = [&chain[0]["tid"], &chain[1]["tid"], &"stalled".into()].map(|fact| {
        let fact = fact.to_string();
        steps.find(fact.trim_matches('"')).expect(&steps)
    });
    assert!(places.is_sorted(), "{steps}");
}

#[test]
#[ignore = "needs python3"]
fn explain_does_not_call_a_dead_end_alive() {
    let subject = Subject::python("python3", "waits/timed_result.py");
    settle(&[vec![subject.pid], descendants(subject.pid)].concat());
    let report = attach(
        &subject,
        &[BRIEFLY, &["--tree", "--explain"]].concat(),
        true,
    );
    let steps = report.assert_verdict("stalled").json["explanation"].to_string();
    assert!(
        steps.contains("a wait on the way may end without it"),
        "{steps}"
    );
    assert!(!steps.contains("something alive"), "{steps}");
}

#[test]
fn explain_names_no_rule_that_the_system_call_overruled() {
    let subject = Subject::native("waits/raw_calls.c", &[], &["sleep"]);
    subject.settle();
    let report = attach(&subject, &[BRIEFLY, &["--explain"]].concat(), true);
    let steps = report.assert_verdict("idle").json["explanation"].to_string();
    assert!(steps.contains("[system call nanosleep]"), "{steps}");
}

#[test]
fn a_heartbeat_beside_a_stall_is_not_said_to_make_progress() {
    let subject = settled("hung/lost_signal.c", &[]);
    let pid = subject.pid.to_string();
    let text = wait_for("the verdict stalled", || {
        let text = run(hangprobe().args(["attach", &pid, "--all"]).args(BRIEFLY)).stdout;
        text.starts_with("STALLED").then_some(text)
    });
    assert!(!text.contains("making progress"), "{text}");
}

#[test]
fn a_timeout_is_said_only_of_the_thread_that_has_one() {
    let subject = settled("waits/raw_calls.c", &[]);
    let report = attach(&subject, BRIEFLY, true);
    let findings = report.assert_verdict("stalled").json["findings"].as_array();
    let timed: Vec<_> = (findings.unwrap().iter())
        .filter(|it| it["evidence"].to_string().contains("has a timeout"))
        .flat_map(|it| it["threads"].as_array().unwrap())
        .map(|thread| thread["tid"].clone())
        .collect();
    assert_eq!(timed, [threads(subject.pid)[1]], "{report}");
}

#[test]
fn a_thread_that_took_the_place_of_another_is_in_the_very_next_sample() {
    let subject = Subject::native("healthy/thread_relay.c", &[], &["200000"]);
    // A sampler that is short of CPU time may find each thread only after it has ended.
    wait_for("a thread that has ended, and two that have not", || {
        let report = attach(&subject, &["--samples", "2", "--interval", "500ms"], true);
        let threads = report.processes[0].threads.iter();
        let (ended, live): (Vec<_>, Vec<_>) = threads.partition(|it| it.json["exited"] == true);
        (ended.len() == 1 && live.len() == 2).then_some(())
    });
}

#[test]
fn a_command_that_awaits_the_lock_of_a_sleeping_one_is_stalled() {
    let files = Scratch::default();
    let script = "mkfifo held; flock lock sh -c 'echo >held; exec sleep 600' &
                  read _ <held; flock lock true & echo ready $!; wait";
    let job = Target::start(
        Command::new("sh")
            .args(["-c", script])
            .current_dir(files.path()),
    );
    wait_in_call(job.ready_number(0), libc::SYS_flock);
    settle(&descendants(job.pid()));
    let mut command = hangprobe();
    command.args(["attach", "--tree", &job.pid().to_string(), "--format=json"]);
    let report = Report::of(run(command.args(BRIEFLY)).success());
    assert_eq!(
        report.assert_verdict("stalled").findings[0].kind,
        "sleep",
        "{report}"
    );
}

#[test]
fn one_sample_of_a_hang_is_unknown() {
    let subject = settled("hung/spin_lock.c", &[]);
    attach(&subject, &["--samples", "1"], true)
        .assert_verdict("unknown")
        .finding("a spin lock");
}

#[test]
#[ignore = "needs perf-events"]
fn a_breakpoint_proves_that_a_call_never_returned() {
    let subject = settled("hung/spin_lock.c", &[]);
    let report = attach(&subject, BRIEFLY, true);
    assert!(
        report.findings[0]
            .text()
            .contains("pthread_spin_lock did not return once in "),
        "{report}"
    );
}

/// A thread that sleeps briefly has often woken again before its memory can be read.
#[test]
#[ignore = "needs python3.9"]
fn a_select_of_nothing_is_known_from_its_registers() {
    let subject = Subject::python("python3.9", "healthy/empty_select.py");
    wait_in_call(subject.pid, libc::SYS_pselect6);
    let report = attach(&subject, &["--samples", "1"], true);
    let watched = &report.thread(subject.pid).json["call"]["watched"];
    assert_eq!(watched.as_array().map(Vec::len), Some(0), "{report}");
}

#[test]
fn a_stopped_process_is_neither_hung_nor_idle() {
    let subject = settled("healthy/one_function.c", &[]);
    kill(Pid::from_raw(subject.pid as i32), Signal::SIGSTOP).unwrap();
    wait_state(subject.pid, 'T');
    attach(&subject, BRIEFLY, true)
        .assert_verdict("stopped")
        .assert_state(subject.pid, "stopped");
}

#[test]
fn a_spin_that_cannot_be_read_is_not_guessed_at() {
    let subject = settled("hung/plain_flag.c", &[]);
    attach(&subject, &[BRIEFLY, &["--stop", "none"]].concat(), false).assert_verdict("unknown");
}

#[test]
fn a_hang_among_111_threads_fits_one_screen() {
    let subject = settled("hung/crowded.c", &["-fopenmp"]);
    assert_eq!(threads(subject.pid).len(), 111);
    let text = run(hangprobe()
        .arg("attach")
        .args(&subject.selection)
        .args(BRIEFLY))
    .success();
    let text = text
        .stdout_has("HUNG")
        .stdout_has(subject.culprit.as_ref().unwrap())
        .stdout_has("62 OpenMP workers")
        .stdout;
    assert!(text.lines().count() <= 50, "{text}");
}

#[test]
#[ignore = "needs openmpi, netns"]
fn a_hung_rank_shows_its_evidence_and_its_transport() {
    let subject = Subject::mpi(OpenMpi4, SharedMemory, "hung/send_first.c", &[]);
    subject.settle();
    let report = attach(&subject, BRIEFLY, false);
    report.assert_state(subject.pid, "spinning");
    assert!(
        report.findings[0]
            .text()
            .contains("callers' registers and stack were the same"),
        "{report}"
    );

    let sampled = wait_for("a sample inside the transport", || {
        let files = Scratch::default();
        let saved = files.join("rank.hangprobe");
        let text = run(hangprobe()
            .arg("attach")
            .args(&subject.selection)
            .args(BRIEFLY)
            .arg("--save")
            .arg(&saved))
        .success();
        let folded = run(hangprobe()
            .arg("report")
            .arg(&saved)
            .args(["--format", "folded"]))
        .success();
        folded.stdout.contains("mca_btl_vader").then_some(text)
    });
    sampled
        .stdout_has("It is polling btl vader.")
        .stdout_has("mca_btl_vader");
}
