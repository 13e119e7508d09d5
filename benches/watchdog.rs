//! What watching costs.

use std::process::Command;

use crate::Row;
use crate::measure::measure;
use crate::sheet::{Goal, Sheet};
use crate::support::{hangprobe, wrap};
use crate::workload::pool;

pub const ROWS: &[Row] = &[Row {
    name: "watchdog-111",
    needs: &["g++"],
    run: hundred_threads,
}];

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
