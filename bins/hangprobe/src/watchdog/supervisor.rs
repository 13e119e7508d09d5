//! Starts a job so that nothing which happens to the watchdog happens to the job.
//!
//! `run` is three processes in one process group. The *supervisor* is the one that the shell or launcher started; it
//! only passes on signals and the exit status. Its child, the *watcher*, samples, and is the job's parent because Yama
//! lets only an ancestor do that. If the watcher dies, the kernel makes the job the supervisor's child.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, dup2_stdin, dup2_stdout, getpgid, getpgrp, getpid};

use super::sys::{self, ChildEvent};
use crate::message::say;
use crate::output::STUCK;

/// The shell's exit statuses for a command that is missing, and for one that cannot be started.
const NOT_FOUND: i32 = 127;
const NOT_STARTED: i32 = 126;
/// A launcher that signals each process by itself reaches the watcher this soon after the supervisor.
const BROADCAST_SPREAD: Duration = Duration::from_millis(50);
/// The watcher forgets a signal that the supervisor has not asked about by then.
const BROADCAST_MEMORY: Duration = Duration::from_secs(5);
/// How soon to ask again about a child that the sampler holds, or a watchdog that still acts.
const POLL_MILLIS: u8 = 5;
const TERMINATING: [i32; 4] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT];

/// What the watcher tells the supervisor. The supervisor sends only signal numbers, a byte each.
enum Message {
    Started(Pid),
    /// The watchdog is ending the job.
    Killing,
    Ended(ExitStatus),
}

impl Message {
    fn send(self, mut link: &UnixStream) {
        let (kind, value) = match self {
            Self::Started(pid) => (0, pid.as_raw()),
            Self::Killing => (1, 0),
            Self::Ended(status) => (2, status.into_raw()),
        };
        let [a, b, c, d] = value.to_ne_bytes();
        link.write_all(&[kind, a, b, c, d]).ok();
    }

    fn receive(mut link: &UnixStream) -> Option<Self> {
        let mut bytes = [0; 5];
        link.read_exact(&mut bytes).ok()?;
        let [kind, value @ ..] = bytes;
        let value = i32::from_ne_bytes(value);
        Some(match kind {
            0 => Self::Started(Pid::from_raw(value)),
            1 => Self::Killing,
            _ => Self::Ended(ExitStatus::from_raw(value)),
        })
    }
}

pub enum Role {
    /// The job is over, and this is how to exit.
    Supervisor(ExitCode),
    Watcher(Job),
}

/// The running job, as the watcher holds it.
#[derive(Clone)]
pub struct Job {
    pid: Pid,
    link: Arc<UnixStream>,
    signals: Arc<SignalFd>,
    acting_since: Arc<Mutex<Option<Instant>>>,
}

/// Returns twice, as `fork` does. The process must have one thread.
pub fn start(mut command: Command) -> Result<Role> {
    // The job gets the mask and the dispositions that we got, so signals are blocked here and never handled.
    let mut blocked = SigSet::all();
    [
        Signal::SIGSEGV,
        Signal::SIGBUS,
        Signal::SIGILL,
        Signal::SIGFPE,
    ]
    .into_iter()
    .for_each(|it| blocked.remove(it));
    let inherited = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    sys::with_mask(&mut command, inherited);
    sys::restore_default(libc::SIGCHLD);
    // gVisor lacks this, and there a job that loses its parent is no longer ours.
    prctl::set_child_subreaper(true).ok();
    // Each process reads its own signals from this. SIGURG is the sampler's.
    blocked.remove(Signal::SIGURG);
    let open_signals =
        || SignalFd::with_flags(&blocked, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK);
    let signals = open_signals()?;
    let (ours, theirs) = UnixStream::pair()?;

    if let ForkResult::Parent { child } = sys::fork().context("cannot start the watchdog")? {
        drop(theirs);
        let_go_of_streams();
        return supervise(child, ours, &signals).map(Role::Supervisor);
    }
    drop((ours, signals));
    // Under gVisor, an inherited one reads the signals of the process that opened it.
    let signals = open_signals()?;
    // `killall hangprobe` then reaches the supervisor alone, which passes it on.
    prctl::set_name(c"hang-watchdog").ok();
    prctl::set_child_subreaper(true).ok();
    let pid = match command.spawn() {
        Ok(child) => Pid::from_raw(child.id().cast_signed()),
        Err(error) => {
            say(format_args!(
                "cannot run {}: {error}",
                command.get_program().display()
            ));
            let code = if error.kind() == ErrorKind::NotFound {
                NOT_FOUND
            } else {
                NOT_STARTED
            };
            Message::Ended(ExitStatus::from_raw(code << 8)).send(&theirs);
            std::process::exit(code);
        }
    };
    Message::Started(pid).send(&theirs);
    let_go_of_streams();
    Ok(Role::Watcher(Job {
        pid,
        link: Arc::new(theirs),
        signals: Arc::new(signals),
        acting_since: Arc::default(),
    }))
}

/// Standard input and output are the job's alone: the other end of a pipe must see it close them.
fn let_go_of_streams() {
    File::open("/dev/null").map(dup2_stdin).ok();
    dup2_stdout(io::stderr()).ok();
}

impl Job {
    pub fn announce_kill(&self) {
        Message::Killing.send(&self.link);
    }

    /// While the watchdog acts, the end of the job does not cut the report or the hook short.
    pub fn set_acting(&self, is_acting: bool) {
        *self.acting_since() = is_acting.then(Instant::now);
    }

    fn acting_since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.acting_since
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets the supervisor exit, even if a thread of the watcher is stuck in the kernel.
    pub fn announce_end(&self, status: ExitStatus) {
        Message::Ended(status).send(&self.link);
    }

    /// Relays signals and collects orphans until the job has ended. To be called by the thread that started it.
    pub fn attend(&self) -> io::Result<()> {
        let mut seen = SeenSignals([None; 256]);
        let mut told_to_end = None;
        loop {
            let timeout = match sys::child_event()? {
                Some(ChildEvent::Ended(pid, status)) if pid == self.pid => {
                    let acting_since = self.acting_since();
                    if acting_since.is_none() || told_to_end > *acting_since {
                        self.announce_end(status);
                        return Ok(());
                    }
                    POLL_MILLIS.into()
                }
                Some(ChildEvent::Ended(orphan, _)) => {
                    sys::collect(Some(orphan));
                    PollTimeout::ZERO
                }
                Some(ChildEvent::Held) => POLL_MILLIS.into(),
                // SIGCHLD ends the wait.
                None => PollTimeout::NONE,
            };
            let has_request = wait_for_either(&self.link, &self.signals, timeout);
            seen.read(&self.signals);
            if has_request && TERMINATING.contains(&self.relay_signal(&mut seen)) {
                told_to_end = Some(Instant::now());
            }
        }
    }

    /// A signal from the terminal, or to the process group, or from a scheduler to every process, has reached the job
    /// already, and a second one often means "do not clean up". It has also reached the watcher, which so can tell.
    fn relay_signal(&self, seen: &mut SeenSignals) -> i32 {
        let mut signal = [0];
        if (&*self.link).read_exact(&mut signal).is_err() {
            // Someone has killed the supervisor, and so wants no watchdog.
            std::process::exit(0);
        }
        let [signal] = signal;
        if seen.0[usize::from(signal)].is_none() {
            thread::sleep(BROADCAST_SPREAD);
            seen.read(&self.signals);
        }
        let was_broadcast = seen.0[usize::from(signal)]
            .take()
            .is_some_and(|time| time.elapsed() < BROADCAST_MEMORY);
        if !was_broadcast || getpgid(Some(self.pid)) != Ok(getpgrp()) {
            sys::send(self.pid, signal.into());
        }
        signal.into()
    }
}

/// When the watcher itself last got each signal.
struct SeenSignals([Option<Instant>; 256]);

impl SeenSignals {
    fn read(&mut self, signals: &SignalFd) {
        while let Ok(Some(signal)) = signals.read_signal() {
            self.0[signal.ssi_signo as usize] = Some(Instant::now());
        }
    }
}

/// True if it is the link that is ready.
fn wait_for_either(link: &UnixStream, signals: &SignalFd, timeout: PollTimeout) -> bool {
    let mut files =
        [link.as_fd(), signals.as_fd()].map(|file| PollFd::new(file, PollFlags::POLLIN));
    poll(&mut files, timeout).is_ok() && files[0].any() == Some(true)
}

fn supervise(watcher: Pid, link: UnixStream, signals: &SignalFd) -> Result<ExitCode> {
    let job = match Message::receive(&link) {
        Some(Message::Started(job)) => job,
        Some(Message::Ended(status)) => return Ok(exit_like(status)),
        _ => anyhow::bail!("the watchdog died as it started the command"),
    };
    let (mut link, mut killing) = (Some(link), false);
    let status = 'job: loop {
        match &link {
            Some(open) if wait_for_either(open, signals, PollTimeout::NONE) => {
                match Message::receive(open) {
                    Some(Message::Ended(status)) => break status,
                    Some(_) => killing = true,
                    None => link = None,
                }
            }
            Some(_) => {}
            None => drop(poll(
                &mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)],
                PollTimeout::NONE,
            )),
        }
        while let Ok(Some(signal)) = signals.read_signal() {
            pass_on(
                signal.ssi_signo.cast_signed(),
                signal.ssi_code,
                signal.ssi_pid,
                job,
                link.as_ref(),
            );
        }
        // The watcher's last message comes before its death is acted on.
        while link.is_none()
            && let Some((pid, status)) = sys::collect(None)
        {
            if pid == job {
                break 'job status;
            } else if pid == watcher {
                say(format_args!(
                    "the watchdog failed ({status}); the job goes on unwatched"
                ));
            }
        }
    };
    Ok(if killing {
        ExitCode::from(STUCK)
    } else {
        exit_like(status)
    })
}

fn pass_on(signal: i32, origin: i32, sender: u32, job: Pid, link: Option<&UnixStream>) {
    let is_from_terminal = origin == libc::SI_KERNEL && signal != libc::SIGHUP;
    match signal {
        libc::SIGCHLD => {}
        // Our own write to a closed pipe.
        _ if sender == getpid().as_raw().cast_unsigned() => {}
        // The shell sees only the supervisor, so that must stop too. Stopping twice is stopping once.
        libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => {
            if !is_from_terminal {
                sys::send(job, signal);
            }
            Signal::try_from(signal)
                .into_iter()
                .for_each(take_default_action);
        }
        _ if link.is_some_and(|mut link| link.write_all(&[signal as u8]).is_ok()) => {}
        _ if is_from_terminal && getpgid(Some(job)) == Ok(getpgrp()) => {}
        _ => sys::send(job, signal),
    }
}

fn take_default_action(signal: Signal) {
    let mask = SigSet::from(signal);
    raise(signal)
        .and(mask.thread_unblock())
        .and(mask.thread_block())
        .ok();
}

/// Dies of the signal that the job died of, so that the shell and the scheduler say so.
fn exit_like(status: ExitStatus) -> ExitCode {
    let Some(number) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    // Our core would overwrite the job's.
    prctl::set_dumpable(false)
        .and(setrlimit(Resource::RLIMIT_CORE, 0, 0))
        .ok();
    sys::restore_default(number);
    Signal::try_from(number)
        .into_iter()
        .for_each(take_default_action);
    ExitCode::from(128 + number as u8)
}
