//! Variables in floating-point registers.

use serde_json::Value;

use crate::support::{
    Build, Report, Scratch, Target, attach, cores, status_field, wait_asleep, wait_for,
};

const SNAPSHOT: [&str; 3] = ["--locals", "--samples", "1"];
const RIGHT: [&str; 3] = ["2.5", "0.25", "NaN"];

fn start(arguments: &[&str]) -> Target {
    let build = Build::new("tests/variables/programs/floats.c").flag("-O2");
    Target::start(build.command().args(arguments))
}

/// `None` until the thread has reached the loop.
fn values(report: &Report) -> Option<Vec<String>> {
    let frames = report.processes[0].threads[0].json["variables"]["frames"].as_array()?;
    let frame = frames.iter().find(|it| it["function"] == "iterate")?;
    let text = |variable: &Value| variable["value"].as_str().unwrap().to_owned();
    Some(frame["variables"].as_array()?.iter().map(text).collect())
}

fn is_known(values: &[String]) -> bool {
    !values.iter().any(|value| value.starts_with('<'))
}

#[test]
fn a_running_thread_is_stopped_for_them_only_where_that_is_allowed() {
    let target = start(&[]);
    let look = |flags: &[&str]| values(&attach(target.pid(), flags));
    let unstopped = [&SNAPSHOT[..], &["--stop", "none"]].concat();
    let stops = || status_field(target.pid(), "voluntary_ctxt_switches");
    let unknown = wait_for("the loop", || look(&unstopped));
    assert_eq!(unknown, ["<unknown register>"; 3]);

    let before = stops();
    look(&unstopped);
    look(&["--samples", "5"]);
    assert_eq!(stops(), before);

    let known = wait_for("a stop", || look(&SNAPSHOT).filter(|it| is_known(it)));
    assert_eq!(known, RIGHT);
}

#[test]
fn a_frame_that_a_signal_interrupted_has_them() {
    let target = start(&["interrupted"]);
    wait_asleep(target.pid());
    assert_eq!(values(&attach(target.pid(), &SNAPSHOT)).unwrap(), RIGHT);
}

#[test]
#[ignore = "needs gdb"]
fn a_core_file_has_them() {
    let (target, scratch) = (start(&[]), Scratch::default());
    wait_for("the loop", || values(&attach(target.pid(), &SNAPSHOT)));
    let report = cores::report(&[cores::gcore(target.pid(), &scratch)], &["--locals"]);
    assert_eq!(values(&report).unwrap(), RIGHT);
}
