//! What watching costs.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::Row;
use crate::measure::measure;
use crate::sheet::{Goal, Sheet};
use crate::support::{Build, Target, hangprobe, status_field, wrap};
use crate::workload::pool;

pub const ROWS: &[Row] = &[
    Row {
        name: "watchdog-111",
        needs: &["g++"],
        run: hundred_threads,
    },
    Row {
        name: "memory-with-turnover",
        needs: &[],
        run: memory_with_turnover,
    },
];

const SECONDS: u32 = 45;

/// The cost includes starting up and reading the symbols.
fn hundred_threads(sheet: &Sheet) {
    let target = pool(111, 1);
    for (what, flags) in [
        ("default flags", &[][..]),
        ("--stall 20s", &["--stall", "20s"]),
    ] {
        let mut watch = hangprobe();
        watch.args(["watch", &target.pid().to_string()]).args(flags);
        // `timeout` exits with 124 only if the watchdog was still there.
        let mut limited = Command::new("sh");
        limited.args([
            "-c",
            &format!("timeout {SECONDS} \"$@\"; [ $? = 124 ]"),
            "sh",
        ]);
        let cost = measure(&wrap(limited, &watch));
        assert_eq!((cost.stdout.as_str(), cost.stderr.as_str()), ("", ""));
        sheet.goal(
            &format!("{what}, over {SECONDS} s"),
            cost.percent_of_a_core(),
            "% of a core",
            Goal::AtMost(0.5),
        );
    }
}

/// The targets start 200 threads or 25 children a second. All cases run side by side.
///
/// Debug information is read as samples reach more of a library. A static target shows the growth without the C library's.
fn memory_with_turnover(sheet: &Sheet) {
    let (watch, attach) = (["watch", "--stall=2s"], ["attach", "--interval=100ms"]);
    let (children, threads) = (["children", "40"], ["threads", "5"]);
    let cases = [
        ("watch, children", watch, children, None),
        ("watch, threads", watch, threads, None),
        ("attach, threads", attach, threads, None),
        ("watch, threads, static", watch, threads, Some("-static")),
        ("attach, threads, static", attach, threads, Some("-static")),
    ];
    let running = cases.map(|(_, flags, arguments, linking)| {
        let program = Build::new("tests/outputs/programs/turnover.c").flags(linking);
        let target = Target::start(program.command().args(arguments));
        let sampler = Target::spawn(hangprobe().args(flags).arg(target.pid().to_string()));
        (sampler, target)
    });
    let peaks_after = |seconds: u32| {
        sleep(Duration::from_secs(seconds.into()));
        running.each_ref().map(|(sampler, target)| {
            assert!(
                status_field(target.pid(), "VmHWM").is_some(),
                "the target has ended"
            );
            let peak = status_field(sampler.pid(), "VmHWM").expect("hangprobe has ended");
            peak.trim_end_matches(" kB").parse::<f64>().unwrap() * 1024e-6
        })
    };
    let (short, long) = (peaks_after(SECONDS), peaks_after(9 * SECONDS));
    for (index, (case, ..)) in cases.into_iter().enumerate() {
        let (short, long) = (short[index], long[index]);
        sheet.figure(
            &format!("{case}: {SECONDS} s and {} s", 10 * SECONDS),
            format!("{short:.1} MB, {long:.1} MB"),
        );
        sheet.goal(
            "memory for ten times as long",
            long / short,
            "times",
            Goal::AtMost(1.1),
        );
    }
}
