//! Python's variables, in every output.

use std::io::Read;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{
    Network, Report, Scratch, Target, attach, conda, hangprobe, on_pythons, python_script, run,
    source, wait_all_asleep, wait_asleep, wait_for,
};

const SNAPSHOT: [&str; 3] = ["--locals", "--samples", "1"];
pub const DEBIAN: &str = "/usr/bin/python3";

pub fn script(python: impl AsRef<Path>, mode: &str) -> Command {
    let program = source("tests/variables/programs/frames.py");
    let mut command = python_script(python.as_ref(), &program);
    command.arg(mode);
    command
}

pub fn asleep(command: &mut Command) -> Target {
    let target = Target::start(command);
    wait_asleep(target.pid());
    target
}

/// Of the main thread. Empty where the frame has none.
fn variables<'a>(report: &'a Report, function: &str) -> &'a [Value] {
    let frames = report.processes[0].threads[0].json["variables"]["frames"].as_array();
    let frame = frames
        .into_iter()
        .flatten()
        .find(|it| it["function"] == function);
    frame.map_or(&[], |frame| frame["variables"].as_array().unwrap())
}

fn value<'a>(variables: &'a [Value], name: &str) -> Option<&'a str> {
    variables.iter().find(|it| it["name"] == name)?["value"].as_str()
}

#[track_caller]
fn assert_values(variables: &[Value], expected: &[(&str, &str)]) {
    for &(name, text) in expected {
        assert_eq!(value(variables, name), Some(text), "{name}");
    }
}

on_pythons!(each_kind_is_read);

fn each_kind_is_read(python: &Path) {
    let target = asleep(&mut script(python, "kinds"));
    let report = attach(target.pid(), &SNAPSHOT);
    let fit = variables(&report, "fit");
    let own = "Trainer {config = Config {api_key = <masked>, seed = 7}, epoch = 4, name = \"run-in-progress\", … 5 in all}";
    assert_values(
        fit,
        &[
            ("self", own),
            ("limit", "10"),
            ("rest", "(11)"),
            ("rate", "0.5"),
            ("options", "{extra = 12}"),
            ("nothing", "None"),
            ("flag", "true"),
            ("large", "-1267650600228229401496703205376"),
            ("loss", "NaN"),
            ("path", "\"/data/shard\""),
            ("phase", "Phase.WARM"),
            ("data", "\"raw\""),
            ("short", "(1, \"a\")"),
            ("long", "[0, 1, 2, 3, 4, 5, 6, 7, … 100 in all]"),
            ("table", "{a = [1], 2 = None}"),
            ("text", &format!("\"{}\"…", "x".repeat(120))),
            ("ring", "[[[… 1 in all]]]"),
            ("num_tokens", "512"),
            ("url", "\"postgres://***@db:5432/jobs?***\""),
            ("flags", "Namespace {batch = 32, wandbKey = <masked>}"),
            ("login", "Login {user = \"me\", password = <masked>}"),
            ("closure", "<function>"),
        ],
    );
    let arguments = fit.iter().filter(|it| it["argument"] == true);
    let mut arguments: Vec<_> = arguments.map(|it| it["name"].as_str().unwrap()).collect();
    arguments.sort_unstable();
    assert_eq!(arguments, ["limit", "options", "rate", "rest", "self"]);
    let module = variables(&report, "<module>");
    assert_values(module, &[("setting", "\"of the module\"")]);
    assert_eq!(module.len(), 1, "{module:?}");
    assert_eq!(report.json["variables"][0]["summary"], "loss: NaN");
}

#[test]
#[ignore = "needs pytorch"]
fn arrays_and_tensors_have_their_shapes() {
    let target = asleep(&mut script(conda("pytorch").join("bin/python3"), "arrays"));
    assert_values(
        variables(&attach(target.pid(), &SNAPSHOT), "arrays"),
        &[
            ("grid", "<numpy.ndarray [3, 5] float32>"),
            ("count", "-9"),
            ("norm", "0.1"),
            ("batch", "<Tensor [2, 16] bfloat16 cpu>"),
            ("scalar", "<Tensor [] int64 cpu>"),
            ("wide", "<Tensor [1, 2, 3, 1, 2, 3] float32 meta>"),
            ("weight", "<Parameter [2, 4] float32 cpu>"),
        ],
    );
}

/// The recording, and the text, JSON and HTML that it gives.
fn outputs(pid: u32, flags: &[&str]) -> [String; 4] {
    let files = Scratch::default();
    let saved = files.join("saved");
    let mut attach = hangprobe();
    attach.args(["attach", &pid.to_string(), "--samples=3", "--all"]);
    let live = run(attach.args(flags).arg("--save").arg(&saved)).success();
    let mut recording = String::new();
    let mut file = flate2::read::MultiGzDecoder::new(std::fs::File::open(&saved).unwrap());
    file.read_to_string(&mut recording).unwrap();
    let [text, json, html] = ["text", "json", "html"].map(|format| {
        let flags = ["report", "--all", "--format", format];
        run(hangprobe().args(flags).arg(&saved)).success().stdout
    });
    assert_eq!(text, live.stdout);
    [recording, text, json, html]
}

#[test]
#[ignore = "needs python3"]
fn no_value_is_kept_without_the_flag_and_no_secret_with_it() {
    let target = asleep(&mut script(DEBIAN, "kinds"));
    let secrets = ["hunter", "271828182845"];
    let values = ["run-in-progress", "of the module", "/data/shard"];
    for output in outputs(target.pid(), &[]) {
        for text in secrets.iter().chain(&values) {
            assert!(!output.contains(text), "{text} in {output}");
        }
    }
    let outputs = outputs(target.pid(), &["--locals"]);
    for output in &outputs {
        assert!(values.iter().all(|it| output.contains(it)), "{output}");
        assert!(!secrets.iter().any(|it| output.contains(it)), "{output}");
        assert!(!output.contains('\x1b'), "{output}");
    }
    assert!(!outputs[3].contains("</script><b>"));
}

#[test]
#[ignore = "needs python3, netns"]
fn a_secret_stays_masked_in_the_frames_that_it_is_passed_to() {
    let network = Network::default();
    let target = Target::start(&mut network.enter(&script(DEBIAN, "passes_on")));
    wait_all_asleep(target.pid());
    for output in outputs(target.pid(), &["--locals"]) {
        assert!(!output.contains("hunter"), "{output}");
        assert!(output.contains("/shards/7?***"), "{output}");
        assert!(output.contains("hello ***!"), "{output}");
    }
}

fn counter(report: &Report, name: &str) -> Option<f64> {
    let mut findings = report.json["variables"].as_array()?.iter();
    findings.find(|it| it["kind"] == "moves" && it["name"] == name)?["values"][0]["per_second"]
        .as_f64()
}

const WINDOW: [&str; 3] = ["--locals", "--samples=16", "--interval=60ms"];

#[test]
#[ignore = "needs python3"]
fn the_numbers_of_a_running_thread_are_of_one_instant() {
    let target = Target::start(&mut script(DEBIAN, "counts"));
    let report = wait_for("a report with both counters", || {
        let report = attach(target.pid(), &WINDOW);
        let number = |name| {
            value(variables(&report, "counts"), name)?
                .parse::<i64>()
                .ok()
        };
        let (i, twice) = (number("i")?, number("twice")?);
        assert!([2 * i, 2 * i - 2].contains(&twice), "{i} and {twice}");
        counter(&report, "i").is_some().then_some(report)
    });
    assert!(counter(&report, "i") > Some(0.0));
    assert_eq!(counter(&report, "fixed"), None);
}

#[test]
#[ignore = "needs python3"]
fn a_counter_between_sleeps_has_its_rate() {
    let target = Target::start(&mut script(DEBIAN, "ticks"));
    let rate = wait_for("a rate", || counter(&attach(target.pid(), &WINDOW), "left"));
    // It cannot take more than 100 steps a second, but a busy machine makes samples late.
    assert!((-1000.0..0.0).contains(&rate), "{rate}");
}
