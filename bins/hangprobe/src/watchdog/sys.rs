//! The system calls of `run` that have no safe wrapper, or whose wrapper cannot express a real-time signal.

#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::SigSet;
use nix::unistd::{ForkResult, Pid};

/// How long to leave a child that the sampler holds before asking again.
const HOLD_POLL: Duration = Duration::from_millis(5);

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

/// Waits until a child of the calling thread has ended, and leaves it to be collected.
///
/// The kernel also reports the stops that the sampler causes. Those are left alone: they may carry a signal.
pub fn next_end() -> io::Result<(Pid, ExitStatus)> {
    loop {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        let options = libc::WEXITED | libc::WNOWAIT | libc::__WNOTHREAD;
        // SAFETY: `info` is valid for the call, and is all zeros or a child's state after it.
        let (outcome, code, pid, value) = unsafe {
            let outcome = Errno::result(libc::waitid(libc::P_ALL, 0, info.as_mut_ptr(), options));
            let info = info.assume_init();
            (
                outcome,
                info.si_code,
                Pid::from_raw(info.si_pid()),
                info.si_status(),
            )
        };
        match (outcome, code) {
            (Ok(_), libc::CLD_EXITED) => return Ok((pid, ExitStatus::from_raw(value << 8))),
            (Ok(_), libc::CLD_KILLED | libc::CLD_DUMPED) => {
                return Ok((pid, ExitStatus::from_raw(value)));
            }
            (Ok(_) | Err(Errno::EINTR), _) => std::thread::sleep(HOLD_POLL),
            (Err(error), _) => return Err(error.into()),
        }
    }
}
