//! The size of recordings, and reports of a very large job.

#[path = "../tests/outputs/samples.rs"]
mod samples;

use std::fs;

use crate::Row;
use crate::measure::measure;
use crate::sheet::{Goal, Sheet};
use crate::support::{Build, Scratch, Target, run};
use crate::workload::{attach, pool};
use samples::{browse, large_job, report_command, samples_in, shares};

pub const ROWS: &[Row] = &[
    Row {
        name: "recording-hour",
        needs: &["g++"],
        run: hour_of_recording,
    },
    Row {
        name: "profile-shares",
        needs: &[],
        run: shares_of_time,
    },
    Row {
        name: "reports-10000",
        needs: &["chromium", "playwright"],
        run: reports_of_a_large_job,
    },
];

/// An hour at 10 Hz, worked out from how much 30 s add to the file.
fn hour_of_recording(sheet: &Sheet) {
    let scratch = Scratch::default();
    for (what, busy) in [
        ("111 threads, all asleep", 0),
        ("111 threads, one spinning", 1),
    ] {
        let target = pool(111, busy);
        let [short, long] = ["50", "350"].map(|samples| {
            let file = scratch.join(format!("{busy}-{samples}"));
            run(attach(
                target.pid(),
                &["--interval", "100ms", "--samples", samples, "--save"],
            )
            .arg(&file))
            .success();
            fs::metadata(file).unwrap().len() as f64
        });
        let hour = short + (long - short) / 300.0 * (36_000.0 - 50.0);
        sheet.goal(
            &format!("{what}: an hour, extrapolated"),
            hour / 1e6,
            "MB",
            Goal::AtMost(5.0),
        );
    }
}

/// Far shorter phases than the tests have.
fn shares_of_time(sheet: &Sheet) {
    let error = |what: &str, target: Target, part: &str, whole: &str, expected: f64| {
        let flags = [
            "--interval",
            "10ms",
            "--duration",
            "30s",
            "--format",
            "folded",
        ];
        let folded = run(&mut attach(target.pid(), &flags)).success().stdout;
        let percent = 100.0 * samples_in(&folded, part) as f64 / samples_in(&folded, whole) as f64;
        sheet.goal(
            what,
            (percent - expected).abs(),
            "points",
            Goal::AtMost(3.0),
        );
    };
    let split = Target::start(&mut Build::new("benches/programs/split.c").command());
    error(
        "error in 70% and 30% of work",
        split,
        "seventy",
        "main",
        70.0,
    );
    let mut sleeper = shares(97, 1000);
    sleeper.send_line("");
    error(
        "error in 50% asleep",
        sleeper,
        "asleep",
        "half_asleep",
        50.0,
    );
}

fn reports_of_a_large_job(sheet: &Sheet) {
    let scratch = Scratch::default();
    let job = scratch.write("job", large_job(10_000));
    let [text, html] =
        ["text", "html"].map(|format| measure(&report_command(&job, &["--format", format])));
    assert!(text.stdout.contains("ranks 0-1,3-9999"), "{}", text.stdout);
    sheet.cost("reading, analysis and text", &text);
    sheet.cost("reading, analysis and HTML", &html);
    sheet.figure(
        "size of the page",
        format!("{} kB", html.stdout.len() / 1000),
    );
    let seen = browse("large_job.js", &scratch.write("job.html", &html.stdout));
    sheet.goal(
        "loading it in Chromium",
        seen["loadMilliseconds"].as_f64().unwrap(),
        "ms",
        Goal::AtMost(1000.0),
    );
}
