//! A program that has ended, and an interpreter that cannot.

use std::path::Path;

use super::{on_pythons, program, script, settled};
use crate::support::{Mpi, Report, Target, Transport, attach, marker_line, venv, wait_all_asleep};

on_pythons!(the_exception_and_what_holds_up_the_exit_are_named);

const FLAGS: [&str; 4] = ["--samples", "5", "--interval", "100ms"];

fn first_words(report: &Report) -> String {
    let Some(finding) = report.findings.first() else {
        return String::new();
    };
    format!("{} {}", finding.summary, finding.evidence.join(" "))
}

fn the_exception_and_what_holds_up_the_exit_are_named(python: &Path) {
    let look = |scene| {
        let target = Target::start(script(python, "exits.py").arg(scene));
        wait_all_asleep(target.pid());
        let report = attach(target.pid(), &FLAGS);
        assert!(!report.json.to_string().contains("a secret"));
        report
    };
    let line = marker_line(program("exits.py"), "the uncaught exception");
    let exiting = format!("exiting after an uncaught LookupError in train (exits.py:{line})");

    let report = look("thread");
    let words = first_words(report.assert_verdict("stalled"));
    assert!(
        words.contains(&exiting) && words.contains("(uploader)") && words.contains("not a daemon"),
        "{words}"
    );
    let words = first_words(&look("handler"));
    assert!(
        words.contains(&exiting) && words.contains("atexit handler flush"),
        "{words}"
    );
    let words = first_words(&look("caught"));
    assert!(
        words.contains("atexit handler flush") && !words.contains("LookupError"),
        "{words}"
    );
}

#[test]
#[ignore = "needs frameworks, netns, openmpi"]
fn a_rank_that_raised_is_said_to_be_exiting() {
    let mut rank = script(&venv("frameworks").join("bin/python"), "exits.py");
    let job = Mpi::OpenMpi4.launch(Transport::SharedMemory, 2, rank.arg("rank"));
    job.wait_ranks();
    let says = |report: &Report| first_words(report).contains("look for a traceback in its output");
    let flags = [&["--tree"], &FLAGS[..]].concat();
    let report = settled(job.launcher.pid(), &flags, says);
    assert!(
        says(&report) && first_words(&report).contains("is exiting"),
        "{report}"
    );
    assert_eq!(report.suspect_ranks, [1]);
}
