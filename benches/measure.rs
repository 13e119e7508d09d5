//! What a command costs.

use std::fs;
use std::process::Command;
use std::time::Duration;

use crate::support::{Build, Scratch, run, wrap};

/// How often [`race`] runs each command, after one run that fills the page cache.
const ROUNDS: usize = 7;

pub struct Cost {
    pub wall: Duration,
    /// User and system time, with that of the children that it waited for.
    pub cpu: Duration,
    /// The largest resident set, in millions of bytes.
    pub peak_megabytes: f64,
    /// A row checks here that the work was done.
    pub stdout: String,
    pub stderr: String,
}

impl Cost {
    pub fn times_faster_than(&self, other: &Self) -> f64 {
        other.wall.div_duration_f64(self.wall)
    }

    pub fn percent_of_a_core(&self) -> f64 {
        100.0 * self.cpu.div_duration_f64(self.wall)
    }
}

/// Runs the command once. It must succeed.
#[track_caller]
pub fn measure(command: &Command) -> Cost {
    let scratch = Scratch::default();
    let mut meter = Build::new("benches/programs/meter.c").command();
    meter.arg(scratch.join("stdout"));
    let output = run(&mut wrap(meter, command)).success();
    let numbers: Vec<u64> = output
        .stdout
        .split_whitespace()
        .map(|word| word.parse().unwrap())
        .collect();
    Cost {
        wall: Duration::from_micros(numbers[0]),
        cpu: Duration::from_micros(numbers[1]),
        peak_megabytes: numbers[2] as f64 * 1024e-6,
        stdout: String::from_utf8_lossy(&fs::read(scratch.join("stdout")).unwrap()).into_owned(),
        stderr: output.stderr,
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Runs the commands in turns, so that all meet the same machine, and gives each one's run of median wall time.
#[track_caller]
pub fn race<const N: usize>(commands: [&Command; N]) -> [Cost; N] {
    let mut costs = commands.map(|_| Vec::new());
    for _ in 0..=ROUNDS {
        for (command, costs) in commands.iter().zip(&mut costs) {
            costs.push(measure(command));
        }
    }
    costs.map(|mut costs| {
        costs.remove(0);
        costs.sort_by_key(|cost| cost.wall);
        costs.swap_remove(ROUNDS / 2)
    })
}
