//! A launcher or other tool that runs on this host, and is ended when no longer needed.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use crate::OWN_LAUNCHER;

const LAST_WORDS_BYTES: u64 = 400;

pub(crate) struct Launched {
    child: Child,
    errors: File,
}

impl Launched {
    /// Also gives its standard output: a socket, since reading one can have a deadline.
    pub fn spawn(command: &mut Command) -> io::Result<(Self, UnixStream)> {
        let (output, theirs) = UnixStream::pair()?;
        let errors = File::from(memfd_create("errors", MFdFlags::MFD_CLOEXEC)?);
        command
            .env(OWN_LAUNCHER, "1")
            .stdout(OwnedFd::from(theirs))
            .stderr(errors.try_clone()?);
        // Out of the terminal's reach, so that Ctrl-C leaves it to bring back what was sampled.
        let child = command.process_group(0).spawn();
        // The command holds copies of the child's ends, which would hide its exit.
        command.stdin(Stdio::null()).stdout(Stdio::null());
        Ok((
            Self {
                child: child?,
                errors,
            },
            output,
        ))
    }

    pub fn wait_until(&mut self, deadline: Instant) -> Option<ExitStatus> {
        loop {
            match self.child.try_wait() {
                Ok(None) if Instant::now() < deadline => thread::sleep(Duration::from_millis(5)),
                status => return status.ok().flatten(),
            }
        }
    }

    /// The end of what it wrote to standard error, as one line.
    pub fn last_words(&self) -> Option<String> {
        let length = self.errors.metadata().ok()?.len();
        let start = length.saturating_sub(LAST_WORDS_BYTES);
        let mut bytes = vec![0; (length - start) as usize];
        self.errors.read_exact_at(&mut bytes, start).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .collect();
        (!lines.is_empty()).then(|| lines[lines.len().saturating_sub(2)..].join("; "))
    }
}

impl Drop for Launched {
    /// Does not wait. With a dead node srun takes many seconds to end its step, and if killed it leaves that behind.
    fn drop(&mut self) {
        // Once a child is reaped its pid may be another's.
        if !matches!(self.child.try_wait(), Ok(None)) {
            return;
        }
        let pid = Pid::from_raw(self.child.id().cast_signed());
        for signal in [Signal::SIGTERM, Signal::SIGCONT] {
            killpg(pid, signal).ok();
        }
        thread::Builder::new()
            .spawn(move || waitpid(pid, None))
            .ok();
    }
}
