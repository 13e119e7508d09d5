//! Tests that run the `hangprobe` binary on real programs.

mod attach;
mod cores;
mod dumps;
mod jobs;
mod outputs;
mod python;
mod release;
mod runtimes;
mod safety;
mod software;
mod stacks;
mod support;
mod verdicts;
mod watchdog;
