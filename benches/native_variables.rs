//! The variables of every thread of a native process.

use hangprobe_formats::read_recording;
use hangprobe_model::Value;

use crate::Row;
use crate::measure::race;
use crate::sheet::Sheet;
use crate::support::{Scratch, run};
use crate::workload::{attach, gdb_with, pool};

pub const ROWS: &[Row] = &[Row {
    name: "locals-111",
    needs: &["g++", "gdb"],
    run: hundred_threads,
}];

const FLAGS: &[&str] = &["--samples", "1", "--all", "--locals"];

fn hundred_threads(sheet: &Sheet) {
    let target = pool(111, 0);
    let pid = target.pid();
    let values = count_values(pid);
    let [ours, gdb] = race([
        &attach(pid, FLAGS),
        &gdb_with(pid, "thread apply all bt full"),
    ]);
    assert_eq!(
        gdb.stdout.matches(" in pool::worker<").count(),
        110,
        "{}",
        gdb.stderr
    );
    sheet.figure("variables with a value", values);
    sheet.cost("hangprobe --locals", &ours);
    sheet.against("gdb, bt full", &gdb, &ours, 10.0);
}

/// Every worker must have some.
fn count_values(pid: u32) -> usize {
    let scratch = Scratch::default();
    let path = scratch.join("saved");
    run(attach(pid, FLAGS).arg("--save").arg(&path)).success();
    let recording = read_recording(&std::fs::read(path).unwrap()).unwrap();
    let counts = recording.threads.iter().map(|thread| {
        let frames = thread.latest().unwrap().variables.as_deref().unwrap();
        let variables = frames.iter().flat_map(|frame| &frame.variables);
        let count = variables
            .filter(|variable| !matches!(variable.value, Value::Absent(_)))
            .count();
        assert!(count > 0, "a thread has no value: {frames:?}");
        count
    });
    counts.sum()
}
