//! The ptrace calls on one thread. Only the thread of ours that seized it may make them.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use hangprobe_model::{FloatRegisters, Registers};
use nix::errno::Errno;
use nix::sys::ptrace::{self, regset::NT_PRSTATUS};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use super::restart::{self, Restarts};
use crate::{Call, arch};

/// An older gVisor reports every stop as a death by this signal, which does not exist.
const GVISOR_STOP: i32 = 0x7f;
const MAX_FLOAT_SET_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stopped {
    pub registers: Registers,
    /// Only if they were asked for.
    pub floats: Option<FloatRegisters>,
    pub call: Option<Call>,
    /// The call had done part of its work, and starts again from the beginning.
    pub lost_work: bool,
}

/// A thread that is, or soon will be, in a stop. If we die, the kernel lets it go on.
pub(super) struct Tracee {
    tid: Pid,
    /// A signal that it was about to take, by raw number since real-time signals count too.
    signal: i32,
    restarts: Restarts,
}

impl Tracee {
    pub fn seize(tid: u32, restarts: Restarts) -> Result<Self, Errno> {
        let tid = Pid::from_raw(tid.cast_signed());
        ptrace::seize(tid, ptrace::Options::empty())?;
        // If this fails the thread is dying, as the wait will show.
        ptrace::interrupt(tid).ok();
        Ok(Self {
            tid,
            signal: 0,
            restarts,
        })
    }

    /// Fails with EAGAIN if it has not stopped yet and `block` is off, and with EINTR if a signal ends the wait.
    pub fn wait(&mut self, block: bool) -> Result<Stopped, Errno> {
        // WNOWAIT leaves an intercepted signal with the thread, which then takes it even if we are killed.
        let flags = libc::WSTOPPED
            | libc::WEXITED
            | libc::WNOWAIT
            | libc::__WALL
            | if block { 0 } else { libc::WNOHANG };
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: `info` is valid for writing, and zeros are a valid `siginfo_t` whose child fields may be read.
        let (code, pid, status) = unsafe {
            Errno::result(libc::waitid(
                libc::P_PID,
                self.tid.as_raw().cast_unsigned(),
                info.as_mut_ptr(),
                flags,
            ))?;
            let info = info.assume_init();
            (info.si_code, info.si_pid(), info.si_status())
        };
        if pid == 0 {
            return Err(Errno::EAGAIN);
        }
        self.signal = match (code, status) {
            (libc::CLD_TRAPPED, status) if status >> 8 != 0 => 0,
            (libc::CLD_TRAPPED, signal) => signal,
            (libc::CLD_KILLED, GVISOR_STOP) => self.intercepted_signal()?,
            _ => return Err(Errno::ESRCH),
        };

        // gVisor's `PTRACE_GETREGS` succeeds, but gives nothing.
        let raw = ptrace::getregset::<NT_PRSTATUS>(self.tid)?;
        let (call, mut lost_work) = (arch::interrupted_call(&raw), false);
        let tid = self.tid.as_raw().cast_unsigned();
        if let Some((call, result)) = &call
            && let Some(replacement) = restart::replacement(tid, call, *result, self.restarts)
        {
            ptrace::setregset::<NT_PRSTATUS>(self.tid, arch::with_result(&raw, replacement))?;
            lost_work = *result > 0;
        }
        Ok(Stopped {
            registers: arch::registers(&raw),
            floats: None,
            call: call.map(|(call, _)| call),
            lost_work,
        })
    }

    /// Of a thread that is in a stop.
    pub fn float_registers(&self) -> Option<FloatRegisters> {
        let mut set = [0u8; MAX_FLOAT_SET_BYTES];
        let mut room = libc::iovec {
            iov_base: set.as_mut_ptr().cast(),
            iov_len: set.len(),
        };
        let (request, kind) = (libc::PTRACE_GETREGSET, libc::NT_PRFPREG as usize);
        // SAFETY: the kernel writes no more than `room` says, and leaves there how much that was.
        let result = unsafe { libc::ptrace(request, self.tid.as_raw(), kind, &raw mut room) };
        Errno::result(result).ok()?;
        FloatRegisters::from_set(set.get(..room.iov_len)?)
    }

    fn intercepted_signal(&self) -> Result<i32, Errno> {
        let info = ptrace::getsiginfo(self.tid)?;
        let is_event = info.si_code >> 8 == libc::PTRACE_EVENT_STOP;
        Ok(if is_event { 0 } else { info.si_signo })
    }

    /// Fails unless the thread is in a stop.
    pub fn release(self) -> Result<(), Errno> {
        // SAFETY: this request takes no pointer; its data is a signal number.
        let result = unsafe {
            libc::ptrace(
                libc::PTRACE_DETACH,
                self.tid.as_raw(),
                0usize,
                self.signal as usize,
            )
        };
        Errno::result(result).map(drop)
    }
}

/// Collects a seized thread that has died. Any thread of ours may do this.
pub(super) fn collect(tid: u32) {
    waitpid(
        Pid::from_raw(tid.cast_signed()),
        Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL),
    )
    .ok();
}
