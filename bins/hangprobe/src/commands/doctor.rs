mod check;
mod machine;
mod process;
mod trial;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use check::Grade;
use machine::Machine;

/// Check what this machine allows, and print the fix for what it does not
///
/// The exit status is 1 if processes, or the one given, cannot be sampled at all.
#[derive(clap::Args)]
pub struct Doctor {
    /// Also try to sample this process
    pid: Option<u32>,
    /// Be the child on which the checks are tried.
    #[arg(long, hide = true)]
    subject: bool,
}

impl Doctor {
    pub fn run(self) -> Result<ExitCode> {
        if self.subject {
            trial::be_subject();
        }
        let machine = Machine::read();
        let mut checks = machine.checks();
        checks.extend(trial::checks(&machine)?);
        checks.extend(self.pid.map(|pid| process::check(pid, &machine)));

        let worst = checks
            .iter()
            .map(|check| check.grade)
            .max()
            .unwrap_or(Grade::Fine);
        let summary = match (worst, self.pid) {
            (Grade::Fine, _) => "Everything works here.".to_owned(),
            (Grade::Limited, _) => "hangprobe works here, within the limits above.".to_owned(),
            (Grade::Refused, Some(pid)) => format!("hangprobe cannot sample process {pid}."),
            (Grade::Refused, None) => "hangprobe cannot sample here.".to_owned(),
        };
        let text: String = checks.iter().map(ToString::to_string).collect();
        // The reader, such as `head`, may have all that it wants.
        writeln!(anstream::stdout(), "{text}\n{summary}").ok();
        Ok(if worst == Grade::Refused {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    }
}
