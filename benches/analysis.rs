//! From a recording to a report.

use std::time::{Duration, Instant};

use hangprobe_analyze::{Rules, analyze};
use hangprobe_formats::read_recording;
use hangprobe_model::{
    Counters, Recording, Sample, SchedulerState, StackId, ThreadId, ThreadSample, Verdict,
};

use crate::Row;
use crate::sheet::{Goal, Sheet};
use crate::support::{Scratch, run};
use crate::workload::{attach, pool};

pub const ROWS: &[Row] = &[Row {
    name: "analysis",
    needs: &["g++"],
    run: thousand_threads,
}];

fn thousand_threads(sheet: &Sheet) {
    let scratch = Scratch::default();
    let file = scratch.join("pool.hangprobe");
    let target = pool(1000, 2);
    run(attach(
        target.pid(),
        &["--samples", "200", "--interval", "10ms", "--save"],
    )
    .arg(&file))
    .success();
    drop(target);
    let recording = read_recording(&std::fs::read(file).unwrap()).unwrap();
    sheet.goal(
        "1,000 threads by 200 samples, 2 busy",
        milliseconds(&recording),
        "ms",
        Goal::AtMost(100.0),
    );
    sheet.goal(
        "the same, all on a new stack each time",
        milliseconds(&restless(&recording)),
        "ms",
        Goal::AtMost(100.0),
    );
}

/// The median of five, each with rules that have yet to see any frame.
fn milliseconds(recording: &Recording) -> f64 {
    let mut times = [(); 5].map(|()| {
        let start = Instant::now();
        assert_eq!(
            analyze(recording, &Rules::builtin()).verdict,
            Verdict::Progressing
        );
        start.elapsed()
    });
    times.sort();
    times[2].as_secs_f64() * 1e3
}

/// The worst case: every thread runs in every sample, and goes through the stacks of `real`.
fn restless(real: &Recording) -> Recording {
    let mut recording = Recording::default();
    recording.catalog = real.catalog.clone();
    let process = recording.add_process(real.processes[0].info.clone());
    for thread in &real.threads {
        recording.add_thread(thread.info.clone()).unwrap();
    }
    for tick in 0..200 {
        let counters = Counters {
            runs: tick,
            cpu_nanos: tick * 10_000_000,
            ..Counters::default()
        };
        let sample_of = |index| {
            let stack = StackId::from_index((index + tick as usize) % real.catalog.stacks().len());
            let bare = ThreadSample::new(ThreadId::from_index(index), stack);
            ThreadSample {
                scheduler: SchedulerState::Running,
                counters: Some(counters),
                ..bare
            }
        };
        let threads = (0..real.threads.len()).map(sample_of).collect();
        recording
            .add_sample(&Sample {
                process,
                time: Some(Duration::from_millis(10 * tick)),
                threads,
            })
            .unwrap();
    }
    recording
}
