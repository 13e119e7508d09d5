//! The command line: flags become settings, the crates do the work, and the outcome becomes an exit status.

mod commands;
mod destination;
mod output;
mod rules;
mod sampling;
mod save;
mod select;
mod watchdog;

use std::process::ExitCode;

use clap::Parser;

use commands::Cli;

fn main() -> ExitCode {
    Cli::parse().run().unwrap_or_else(|error| {
        eprintln!("hangprobe: {error:#}");
        ExitCode::FAILURE
    })
}
