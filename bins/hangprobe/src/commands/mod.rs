mod attach;
mod doctor;
mod job;
mod manual;
mod node;
mod report;
mod run;
mod stacks;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

const EXAMPLES: &str = "\
Examples:
  hangprobe attach 24438                   Is this process hung, and where?
  hangprobe stacks 24438                   Where is each of its threads now?
  hangprobe job --slurm 4711               Which rank holds up this job?
  hangprobe run -- mpirun -n 8 ./solver    Report if it ever hangs
  hangprobe report gdb-output.txt          Make sense of a pasted dump";

/// Tells whether a GPU or HPC job is hung, where, and which thread or rank is to blame.
#[derive(Parser)]
#[command(name = "hangprobe", version, after_help = EXAMPLES)]
pub enum Cli {
    Attach(attach::Attach),
    Stacks(stacks::Stacks),
    Job(Box<job::Job>),
    Run(run::Run),
    Watch(watch::Watch),
    Report(report::Report),
    Doctor(doctor::Doctor),
    #[command(hide = true)]
    Node(node::Node),
    #[command(hide = true)]
    Manual(manual::Manual),
    #[command(hide = true)]
    FileStamps(crate::progress::FileStamps),
}

impl Cli {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Attach(command) => command.run(),
            Self::Stacks(command) => command.run(),
            Self::Job(command) => command.run(),
            Self::Run(command) => command.run(),
            Self::Watch(command) => command.run(),
            Self::Report(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Node(command) => command.run(),
            Self::Manual(command) => command.run(),
            Self::FileStamps(command) => command.run(),
        }
    }
}
