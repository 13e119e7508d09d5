//! The command line: flags become settings, the crates do the work, and the outcome becomes an exit status.

// These macros panic if the stream is closed or full.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod commands;
mod cores;
mod destination;
mod message;
mod output;
mod progress;
mod rules;
mod sampling;
mod save;
mod select;
mod watchdog;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use commands::Cli;

fn main() -> ExitCode {
    Cli::parse().run().unwrap_or_else(|error| {
        writeln!(io::stderr(), "hangprobe: {error:#}").ok();
        ExitCode::FAILURE
    })
}
