//! Prints figures as a Markdown table, as they come.

use std::fmt::Display;

use crate::measure::Cost;

/// The lines of one row.
pub struct Sheet(&'static str);

#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

impl Sheet {
    pub fn new(row: &'static str) -> Self {
        Self(row)
    }

    pub fn print_heading() {
        print_line("Row", "Measure", "Figure", "Goal");
        print_line("---", "---", "---", "---");
    }

    pub fn figure(&self, what: &str, figure: impl Display) {
        print_line(self.0, what, &figure.to_string(), "");
    }

    pub fn cost(&self, what: &str, cost: &Cost) {
        let milliseconds = rounded(cost.wall.as_secs_f64() * 1e3);
        self.figure(
            what,
            format!("{milliseconds} ms, {} MB", rounded(cost.peak_megabytes)),
        );
    }

    pub fn goal(&self, what: &str, value: f64, unit: &str, goal: Goal) {
        let (bound, limit, is_met) = match goal {
            Goal::AtLeast(limit) => ("at least", limit, value >= limit),
            Goal::AtMost(limit) => ("at most", limit, value <= limit),
        };
        let goal = format!(
            "{bound} {}: {}",
            rounded(limit),
            if is_met { "met" } else { "MISSED" }
        );
        print_line(self.0, what, &format!("{} {unit}", rounded(value)), &goal);
    }

    /// A peer's cost, and how many times faster hangprobe was.
    pub fn against(&self, peer: &str, theirs: &Cost, ours: &Cost, times_at_least: f64) {
        self.cost(peer, theirs);
        self.goal(
            &format!("against {peer}"),
            ours.times_faster_than(theirs),
            "times",
            Goal::AtLeast(times_at_least),
        );
    }
}

fn print_line(row: &str, what: &str, figure: &str, goal: &str) {
    println!("| {row:<22} | {what:<44} | {figure:<20} | {goal:<22} |");
}

/// Keeps two digits that matter, or all before the point.
fn rounded(value: f64) -> String {
    let decimals = [10.0, 1.0, 0.1]
        .iter()
        .filter(|&&limit| value.abs() < limit && value.fract() != 0.0)
        .count();
    format!("{value:.decimals$}")
}
