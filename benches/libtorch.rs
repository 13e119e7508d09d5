//! Naming frames in a library of several hundred megabytes.

use std::fs;
use std::process::Command;

use crate::Row;
use crate::measure::race;
use crate::sheet::{Goal, Sheet};
use crate::support::{Target, conda, snapshot, source, wait_all_asleep};
use crate::workload::{attach, eu_stack};

pub const ROWS: &[Row] = &[Row {
    name: "libtorch-names",
    needs: &["pytorch", "elfutils"],
    run: in_backward,
}];

const DEEPEST: &str = "torch::autograd::Engine::evaluate_function";

fn in_backward(sheet: &Sheet) {
    let mut python = Command::new(conda("pytorch").join("bin/python3"));
    let target = Target::start(python.arg("-B").arg(source("benches/programs/backward.py")));
    let pid = target.pid();
    wait_all_asleep(pid);
    let report = snapshot(pid);
    let library = report
        .stack(pid)
        .assert_complete()
        .frame(DEEPEST)
        .module
        .as_deref()
        .unwrap();
    let megabytes = fs::metadata(library).unwrap().len() as f64 / 1e6;

    let [ours, eu_stack] = race([
        &attach(pid, &["--samples", "1", "--all"]),
        &eu_stack(pid, &["-s", "-i"]),
    ]);
    for cost in [&ours, &eu_stack] {
        assert!(cost.stdout.contains(DEEPEST), "{}", cost.stdout);
    }
    sheet.figure(
        library.rsplit('/').next().unwrap(),
        format!("{megabytes:.0} MB"),
    );
    sheet.cost("hangprobe", &ours);
    sheet.against("eu-stack -s -i", &eu_stack, &ours, 1.0);
    sheet.goal(
        "peak memory",
        ours.peak_megabytes,
        "MB",
        Goal::AtMost(megabytes / 4.0),
    );
}
