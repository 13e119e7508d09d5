//! What being looked at costs the target, and what keeping up a rate costs hangprobe.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Row;
use crate::measure::{Cost, measure, median};
use crate::sheet::{Goal, Sheet};
use crate::support::{Target, status_field, threads};
use crate::workload::{Progress, attach, eu_stack, gdb, pool};

pub const ROWS: &[Row] = &[
    Row {
        name: "pause-running",
        needs: &["g++", "elfutils", "gdb"],
        run: pause_of_a_running_thread,
    },
    Row {
        name: "pause-sleeping",
        needs: &["g++", "elfutils"],
        run: wakings_of_sleepers,
    },
    Row {
        name: "rate-100",
        needs: &["g++"],
        run: hundred_hertz,
    },
    Row {
        name: "rate-1000",
        needs: &["g++"],
        run: thousand_hertz,
    },
    Row {
        name: "memory-over-time",
        needs: &["g++"],
        run: memory_over_time,
    },
];

fn pause_of_a_running_thread(sheet: &Sheet) {
    let mut target = pool(111, 1);
    let pid = target.pid();
    let mut pause = |tool: &str, command: Command, runs| {
        let stops = (0..runs).map(|_| {
            Progress::during(&mut target, || measure(&command))
                .0
                .stopped
        });
        let microseconds = median(stops.map(|stop| stop.as_secs_f64() * 1e6));
        sheet.figure(tool, format!("{microseconds:.0} µs"));
        microseconds
    };
    let ours = pause("hangprobe", attach(pid, &["--samples", "1"]), 51);
    let theirs = pause("eu-stack", eu_stack(pid, &[]), 51);
    pause("gdb", gdb(pid), 5);
    sheet.goal(
        "share of eu-stack's pause",
        100.0 * ours / theirs,
        "%",
        Goal::AtMost(33.0),
    );
}

fn wakings_of_sleepers(sheet: &Sheet) {
    let target = pool(111, 0);
    let sleeps_of = |tid| {
        status_field(tid, "voluntary_ctxt_switches")
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let sleeps = || {
        threads(target.pid())
            .into_iter()
            .map(sleeps_of)
            .sum::<u64>()
    };
    let wakings = |command| {
        let before = sleeps();
        measure(&command);
        sleeps() - before
    };
    let ours = wakings(attach(
        target.pid(),
        &["--interval", "10ms", "--samples", "100"],
    ));
    sheet.goal(
        "hangprobe, 100 samples of 111 sleepers",
        ours as f64,
        "wakings",
        Goal::AtMost(0.0),
    );
    sheet.figure(
        "eu-stack, 1 sample",
        format!("{} wakings", wakings(eu_stack(target.pid(), &[]))),
    );
}

fn sample(pid: u32, interval: &str, seconds: u64) -> Cost {
    measure(&attach(
        pid,
        &[
            "--interval",
            interval,
            "--duration",
            &seconds.to_string(),
            "--format",
            "folded",
        ],
    ))
}

/// The share of the samples asked for that found a busy thread at its work, in percent.
fn percent_taken(cost: &Cost, asked_for: u64) -> f64 {
    let busy = cost
        .stdout
        .lines()
        .filter(|line| line.contains("pool::compute"));
    100.0
        * busy
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum::<f64>()
        / asked_for as f64
}

fn hundred_hertz(sheet: &Sheet) {
    let [taken, core, slowed, stopped] = sampled_at_100_hertz(2);
    sheet.goal(
        "samples taken, 111 threads with 2 busy",
        taken,
        "%",
        Goal::AtLeast(99.0),
    );
    sheet.goal(
        "hangprobe's CPU time",
        core,
        "% of a core",
        Goal::AtMost(10.0),
    );
    sheet.goal("target slowed", slowed, "%", Goal::AtMost(2.0));
    sheet.figure(
        "busy threads stopped",
        format!("{stopped:.2} % of the time"),
    );
    let [_, _, slowed, _] = sampled_at_100_hertz(1);
    sheet.figure("target slowed, with 1 busy", format!("{slowed:.1} %"));
}

/// In percent: the samples taken, hangprobe's share of a core, the target's slowdown and its time in stops.
fn sampled_at_100_hertz(busy: u32) -> [f64; 4] {
    const SECONDS: u64 = 5;
    let mut target = pool(111, busy as usize);
    let pid = target.pid();
    let trial = |target: &mut Target| {
        let (alone, ()) = Progress::during(target, || sleep(Duration::from_secs(SECONDS)));
        let (sampled, cost) = Progress::during(target, || sample(pid, "10ms", SECONDS));
        let slowed = 100.0 * (1.0 - sampled.rounds_per_second() / alone.rounds_per_second());
        let stopped = 100.0 * sampled.stopped.div_duration_f64(busy * sampled.elapsed);
        [
            percent_taken(&cost, u64::from(busy) * 100 * SECONDS),
            cost.percent_of_a_core(),
            slowed,
            stopped,
        ]
    };
    let trials: Vec<_> = (0..5).map(|_| trial(&mut target)).collect();
    [0, 1, 2, 3].map(|index| median(trials.iter().map(|trial| trial[index])))
}

fn thousand_hertz(sheet: &Sheet) {
    const SECONDS: u64 = 5;
    let target = pool(2, 1);
    let (start, tick) = (Instant::now(), Duration::from_millis(1));
    let next_tick = || {
        sleep(tick - Duration::from_nanos((start.elapsed().as_nanos() % tick.as_nanos()) as u64))
    };
    let kept = std::iter::repeat_with(next_tick)
        .take_while(|()| start.elapsed().as_secs() < SECONDS)
        .count();
    sheet.figure(
        "ticks that a bare timer keeps",
        format!("{:.0} %", kept as f64 / (10 * SECONDS) as f64),
    );
    let cost = sample(target.pid(), "1ms", SECONDS);
    sheet.goal(
        "samples taken, 1 busy thread",
        percent_taken(&cost, 1000 * SECONDS),
        "%",
        Goal::AtLeast(99.0),
    );
    sheet.figure(
        "hangprobe's CPU time",
        format!("{:.0} % of a core", cost.percent_of_a_core()),
    );
}

fn memory_over_time(sheet: &Sheet) {
    let target = pool(111, 1);
    let (short, long) = (
        sample(target.pid(), "10ms", 4),
        sample(target.pid(), "10ms", 40),
    );
    sheet.cost("4 s at 100 Hz, 111 threads", &short);
    sheet.cost("40 s", &long);
    sheet.goal(
        "memory for ten times as long",
        long.peak_megabytes / short.peak_megabytes,
        "times",
        Goal::AtMost(1.1),
    );
}
