//! The system calls of `run` that have no safe wrapper, or whose wrapper cannot express a real-time signal.

#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use nix::errno::Errno;
use nix::sys::signal::SigSet;
use nix::unistd::{ForkResult, Pid};

/// To be called while the process has one thread.
pub fn fork() -> nix::Result<ForkResult> {
    // SAFETY: with no other thread, no lock is held that the child could need.
    unsafe { nix::unistd::fork() }
}

pub fn send(pid: Pid, signal: i32) {
    // SAFETY: the call takes only numbers.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

pub fn restore_default(signal: i32) {
    // SAFETY: this installs no handler.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Starts the command with this signal mask, and not with that of the thread that starts it.
pub fn with_mask(command: &mut Command, mask: SigSet) -> &mut Command {
    // SAFETY: setting the mask is async-signal-safe.
    unsafe { command.pre_exec(move || Ok(mask.thread_set_mask()?)) }
}

/// Collects a child that has ended, if there is one.
pub fn collect(which: Option<Pid>) -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` is valid for the call.
    let pid = unsafe { libc::waitpid(which.map_or(-1, Pid::as_raw), &mut status, libc::WNOHANG) };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
}

pub enum ChildEvent {
    /// It is left to be collected.
    Ended(Pid, ExitStatus),
    /// The sampler holds it. That is left alone, since the stop may carry a signal, and it hides the other children.
    Held,
}

/// What has happened to the children of the calling thread.
///
/// This must not block. A child that exits while another of our threads traces it wakes only that thread, and the
/// kernel does not notify us again when the tracer lets go.
pub fn child_event() -> io::Result<Option<ChildEvent>> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    let options = libc::WEXITED | libc::WNOWAIT | libc::WNOHANG | libc::__WNOTHREAD;
    // SAFETY: `info` is valid for the call, and is all zeros or a child's state after it.
    let (code, pid, value) = unsafe {
        Errno::result(libc::waitid(libc::P_ALL, 0, info.as_mut_ptr(), options))?;
        let info = info.assume_init();
        (info.si_code, info.si_pid(), info.si_status())
    };
    let ended = |raw| ChildEvent::Ended(Pid::from_raw(pid), ExitStatus::from_raw(raw));
    Ok((pid != 0).then(|| match code {
        libc::CLD_EXITED => ended(value << 8),
        // An older gVisor reports a stop as a death by signal 0x7f.
        libc::CLD_KILLED | libc::CLD_DUMPED if value != 0x7f => ended(value),
        _ => ChildEvent::Held,
    }))
}
