//! Python frames reach every output format.

use std::process::Command;

use super::{bridges, interpreter, script};
use crate::support::{Scratch, Target, hangprobe, run, run_with_input, wait_asleep};

#[test]
#[ignore = "needs python3"]
fn every_format_has_python_frames_and_only_all_has_the_plumbing() {
    let target = Target::start(
        script(&interpreter("python3"), "gil.py")
            .arg(bridges())
            .arg("wait_for_ever"),
    );
    wait_asleep(target.ready_number(0));
    let scratch = Scratch::default();
    let saved = scratch.join("saved");
    run(hangprobe()
        .args([
            "attach",
            &target.pid().to_string(),
            "--samples",
            "2",
            "--interval",
            "1ms",
            "--save",
        ])
        .arg(&saved))
    .success();
    let report = |flags: &[&str]| run(hangprobe().arg("report").arg(&saved).args(flags)).success();

    for format in [
        "text",
        "folded",
        "flamegraph",
        "speedscope",
        "pprof",
        "html",
    ] {
        let written = |flags: &[&str]| match report(&[&["--format", format], flags].concat()) {
            output if format == "pprof" => {
                run_with_input(&mut Command::new("gunzip"), output.bytes)
                    .success()
                    .stdout
            }
            output => output.stdout,
        };
        let (usual, all) = (written(&[]), written(&["--all"]));
        assert!(
            usual.contains("_bootstrap_inner") || usual.contains("gil.py"),
            "{format}:\n{usual}"
        );
        assert!(
            format == "html" || !usual.contains("_PyEval_EvalFrameDefault"),
            "{format}:\n{usual}"
        );
        assert!(
            all.contains("_bootstrap_inner") && all.contains("_PyEval_EvalFrameDefault"),
            "{format}:\n{all}"
        );
    }
}
