use std::ffi::OsString;
use std::process::{Command, ExitCode, ExitStatus};
use std::thread;

use anyhow::Result;

use crate::message::say;
use crate::watchdog::supervisor::{self, Job, Role};
use crate::watchdog::{Host, Members, WatchdogFlags};

/// Run a command under a watchdog, which reports on standard error if it hangs
///
/// The command gets the standard streams, the terminal and signals as if it ran alone. The exit status is the
/// command's, or 3 if --kill ended it.
#[derive(clap::Args)]
#[command(mut_arg("check", |check| check.hide(true)))]
pub struct Run {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    watchdog: WatchdogFlags,
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        let watchdog = self.watchdog.open()?;
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        let job = match supervisor::start(command)? {
            Role::Supervisor(status) => return Ok(status),
            Role::Watcher(job) => job,
        };
        let owned = job.clone();
        thread::Builder::new()
            .name("watch".to_owned())
            .spawn(move || {
                let mut host = Parent {
                    job: owned,
                    has_killed: false,
                };
                if let Err(error) = watchdog.watch(Members::our_descendants(), &mut host) {
                    say(format_args!(
                        "the watchdog failed: {error:#}; the job goes on unwatched"
                    ));
                }
                // A process that is stuck in the kernel may never end.
                if host.has_killed {
                    host.job.announce_end(ExitStatus::default());
                }
            })?;
        job.attend()?;
        Ok(ExitCode::SUCCESS)
    }
}

struct Parent {
    job: Job,
    has_killed: bool,
}

impl Host for Parent {
    fn set_acting(&mut self, is_acting: bool) {
        self.job.set_acting(is_acting);
    }

    fn killing(&mut self) {
        self.has_killed = true;
        self.job.announce_kill();
    }
}

/// A watchdog that fails while it acts must not keep `run` from ending.
impl Drop for Parent {
    fn drop(&mut self) {
        self.job.set_acting(false);
    }
}
