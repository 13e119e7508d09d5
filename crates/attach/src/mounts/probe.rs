//! Tries a file from a child process. A thread that waits on a dead FUSE mount survives even SIGKILL, and would keep
//! hangprobe from exiting.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use crate::proc::{ProcDir, Task};

/// How long the child may sleep without waking once.
const TIMEOUT: Duration = Duration::from_millis(700);

/// Whether opening and reading `path` comes to an end, be it an error.
pub(super) fn returns(path: &CStr) -> bool {
    // SAFETY: the child makes only system calls, and exits without running any destructor.
    let child = match unsafe { fork() } {
        Ok(ForkResult::Parent { child }) => child,
        Ok(ForkResult::Child) => try_and_exit(path),
        Err(_) => return true,
    };
    let pid = child.as_raw().cast_unsigned();
    let task = ProcDir::open(pid).map(|process| Task::new(Arc::new(process), pid));
    let (started, mut awake, mut switches) = (Instant::now(), Instant::now(), None);
    while waitpid(child, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive) {
        match task.as_ref().ok().and_then(|task| task.status().ok()) {
            Some(status) if status.state == b'R' || status.switches != switches => {
                (awake, switches) = (Instant::now(), status.switches);
            }
            _ => {}
        }
        if awake.elapsed() > TIMEOUT || started.elapsed() > 4 * TIMEOUT {
            kill(child, Signal::SIGKILL).ok();
            return false;
        }
        std::thread::sleep(
            (started.elapsed() / 4)
                .max(Duration::from_micros(200))
                .min(TIMEOUT / 20),
        );
    }
    true
}

fn try_and_exit(path: &CStr) -> ! {
    // SAFETY: plain system calls on a valid string and on buffers of the right size.
    unsafe {
        // Whoever reads our output must not have to wait for this process.
        if libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) != 0 {
            (0..1024).for_each(|descriptor| _ = libc::close(descriptor));
        }
        // Unlike a read, statfs is never answered from a cache.
        libc::statfs(path.as_ptr(), MaybeUninit::uninit().as_mut_ptr());
        let file = libc::open(
            path.as_ptr(),
            libc::O_RDONLY | libc::O_NONBLOCK | libc::O_NOCTTY,
        );
        libc::pread(file, [0u8].as_mut_ptr().cast(), 1, 0);
        libc::_exit(0)
    }
}
