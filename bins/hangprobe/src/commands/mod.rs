mod attach;
mod doctor;
mod job;
mod manual;
mod node;
mod report;
mod run;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Tells whether a GPU or HPC job is hung, where, and which thread or rank is to blame.
#[derive(Parser)]
#[command(name = "hangprobe", version)]
pub enum Cli {
    Attach(attach::Attach),
    Job(job::Job),
    Run(run::Run),
    Watch(watch::Watch),
    Report(report::Report),
    Doctor(doctor::Doctor),
    #[command(hide = true)]
    Node(node::Node),
    #[command(hide = true)]
    Manual(manual::Manual),
}

impl Cli {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Attach(command) => command.run(),
            Self::Job(command) => command.run(),
            Self::Run(command) => command.run(),
            Self::Watch(command) => command.run(),
            Self::Report(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Node(command) => command.run(),
            Self::Manual(command) => command.run(),
        }
    }
}
