//! One look at every thread of a native process.

use std::process::Command;

use crate::Row;
use crate::measure::{Cost, race};
use crate::sheet::{Goal, Sheet};
use crate::support::snapshot;
use crate::workload::{attach, eu_stack, gdb, pool};

pub const ROWS: &[Row] = &[
    Row {
        name: "snapshot-111",
        needs: &["g++", "elfutils", "gdb"],
        run: hundred_threads,
    },
    Row {
        name: "snapshot-1101",
        needs: &["g++", "elfutils"],
        run: thousand_threads,
    },
    Row {
        name: "snapshot-10000",
        needs: &["g++"],
        run: growth,
    },
];

fn hundred_threads(sheet: &Sheet) {
    let target = pool(111, 0);
    let pid = target.pid();
    let [ours, eu_stack, gdb] = race([
        &checked_snapshot(pid, 111),
        &eu_stack(pid, &["-s", "-i"]),
        &gdb(pid),
    ]);
    assert_saw_workers(&eu_stack, 110);
    assert_saw_workers(&gdb, 110);
    sheet.cost("hangprobe, with lines and inlines", &ours);
    sheet.against("eu-stack -s -i", &eu_stack, &ours, 27.0);
    sheet.against("gdb", &gdb, &ours, 10.0);
    sheet.goal(
        "peak memory",
        ours.peak_megabytes,
        "MB",
        Goal::AtMost(100.0),
    );
}

fn thousand_threads(sheet: &Sheet) {
    let target = pool(1101, 0);
    let [ours, eu_stack] = race([
        &checked_snapshot(target.pid(), 1101),
        &eu_stack(target.pid(), &[]),
    ]);
    assert_saw_workers(&eu_stack, 1100);
    sheet.cost("hangprobe, with lines and inlines", &ours);
    sheet.against("eu-stack, names only", &eu_stack, &ours, 14.0);
}

fn growth(sheet: &Sheet) {
    let (few, many) = (pool(1000, 0), pool(10_000, 0));
    let [few, many] = race([
        &checked_snapshot(few.pid(), 1000),
        &checked_snapshot(many.pid(), 10_000),
    ]);
    sheet.cost("1,000 threads", &few);
    sheet.cost("10,000 threads", &many);
    sheet.goal(
        "time for ten times the threads",
        few.times_faster_than(&many),
        "times",
        Goal::AtMost(12.0),
    );
}

/// The command to time, once a snapshot has shown every stack whole, with lines and inlined frames.
fn checked_snapshot(pid: u32, threads: usize) -> Command {
    let report = snapshot(pid);
    assert_eq!(report.threads().count(), threads);
    for thread in report.threads().filter(|thread| thread.tid != Some(pid)) {
        let stack = report.stack_of(thread).assert_complete();
        let inlined = stack
            .frames
            .iter()
            .filter(|frame| frame.kind == "inline" && frame.line.is_some());
        assert!(
            inlined.count() >= 19,
            "inlined frames are missing:\n{stack}"
        );
    }
    attach(pid, &["--samples", "1", "--all"])
}

fn assert_saw_workers(peer: &Cost, workers: usize) {
    assert_eq!(
        peer.stdout
            .lines()
            .filter(|line| line.contains("pool::worker<"))
            .count(),
        workers,
        "{}",
        peer.stderr
    );
}
