//! Reading a large gdb dump, and a large log.

use std::fmt::Write;
use std::fs::File;
use std::io::Write as _;
use std::path::PathBuf;

use crate::Row;
use crate::measure::{measure, race};
use crate::sheet::{Goal, Sheet};
use crate::support::{Scratch, hangprobe, run};
use crate::workload::{gdb, pool};

pub const ROWS: &[Row] = &[
    Row {
        name: "dump-100mb",
        needs: &["g++", "gdb"],
        run: large_dump,
    },
    Row {
        name: "log-1gb",
        needs: &[],
        run: large_log,
    },
];

const RANKS: usize = 512;
const SILENT_RANK: usize = 300;

fn large_log(sheet: &Sheet) {
    let scratch = Scratch::default();
    let [small, large] = [100_000_000, 1_000_000_000]
        .map(|size| measure(hangprobe().arg("report").arg(training_log(&scratch, size))));
    let blame = format!("because of rank {SILENT_RANK}");
    assert!(large.stdout.contains(&blame), "{}", large.stdout);
    sheet.cost("100 MB", &small);
    sheet.cost(&format!("1 GB: {RANKS} ranks"), &large);
    sheet.goal(
        "peak memory",
        large.peak_megabytes,
        "MB",
        Goal::AtMost(500.0),
    );
    let ratio = small.times_faster_than(&large);
    sheet.goal(
        "time for ten times the text",
        ratio,
        "times",
        Goal::AtMost(12.0),
    );
}

/// Every rank's progress with a handled exception now and then, and at the end the timeouts of all ranks but one.
fn training_log(scratch: &Scratch, size: usize) -> PathBuf {
    let path = scratch.join("job.log");
    let (mut file, mut written) = (File::create(&path).unwrap(), 0);
    for step in 0.. {
        let mut lines = String::new();
        for rank in 0..RANKS {
            let text = match step % 1000 {
                _ if written >= size && rank == SILENT_RANK => continue,
                _ if written >= size => format!(
                    "[rank{rank}]:[E506 09:00:00.000000000 ProcessGroupNCCL.cpp:632] [Rank {rank}] Watchdog caught collective operation \
                     timeout: WorkNCCL(SeqNum={step}, OpType=ALLREDUCE, NumelIn=8, NumelOut=8, Timeout(ms)=600000) ran for 600001 milliseconds"
                ),
                1 => "Traceback (most recent call last):\n  File \"data.py\", line 9, in decode\nOSError: bad image".to_owned(),
                _ => format!("2024-05-06 07:08:09,123 INFO train.py:88 step {step} | loss 2.{rank} | lr 3.0e-04 | 812.3 ms | 41.2 GB"),
            };
            text.lines()
                .for_each(|line| writeln!(lines, "{rank}: {line}").unwrap());
        }
        file.write_all(lines.as_bytes()).unwrap();
        if written >= size {
            break;
        }
        written += lines.len();
    }
    path
}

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
