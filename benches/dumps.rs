//! Reading a large gdb dump.

use std::fmt::Write;
use std::path::PathBuf;

use crate::Row;
use crate::measure::race;
use crate::sheet::{Goal, Sheet};
use crate::support::{Scratch, hangprobe, run};
use crate::workload::{gdb, pool};

pub const ROWS: &[Row] = &[Row {
    name: "dump-100mb",
    needs: &["g++", "gdb"],
    run: large_dump,
}];

fn large_dump(sheet: &Sheet) {
    let rank = run(&mut gdb(pool(111, 0).pid())).success().stdout;
    let scratch = Scratch::default();
    let (small, _) = job_log(&scratch, &rank, 10_000_000);
    let (large, ranks) = job_log(&scratch, &rank, 100_000_000);
    let report = |path| {
        let mut command = hangprobe();
        command.arg("report").arg(path);
        command
    };
    let [small, large] = race([&report(small), &report(large)]);
    assert!(
        large.stdout.contains(&format!("{ranks} ranks")),
        "{}",
        large.stdout
    );
    sheet.cost("10 MB", &small);
    sheet.cost(&format!("100 MB: {ranks} ranks of 111 threads"), &large);
    sheet.goal(
        "time for 100 MB",
        large.wall.as_secs_f64(),
        "s",
        Goal::AtMost(2.0),
    );
    sheet.goal(
        "peak memory",
        large.peak_megabytes,
        "MB",
        Goal::AtMost(300.0),
    );
    sheet.goal(
        "time for ten times the text",
        small.times_faster_than(&large),
        "times",
        Goal::AtMost(12.0),
    );
}

/// The dump once for each rank, behind the prefixes of `srun --label`. Also gives the number of ranks.
fn job_log(scratch: &Scratch, dump: &str, size: usize) -> (PathBuf, usize) {
    let (mut log, mut ranks) = (String::new(), 0);
    while log.len() < size {
        dump.lines()
            .for_each(|line| writeln!(log, "{ranks}: {line}").unwrap());
        ranks += 1;
    }
    (scratch.write(format!("{size}.log"), log), ranks)
}
