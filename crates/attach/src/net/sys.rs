//! The system calls on sockets that the standard library lacks.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

use super::socket_link;
use crate::files::own_link;

/// # Safety
///
/// `result` must be that of a call which has just returned a new descriptor, or an error.
unsafe fn own(result: libc::c_long) -> io::Result<OwnedFd> {
    let descriptor = Errno::result(result)? as i32;
    // SAFETY: nothing else has the descriptor yet.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// In the calling thread's network namespace. The kernel answers as it is asked, so no read of it has to wait.
pub(super) fn diag_socket() -> io::Result<OwnedFd> {
    let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: the call takes no pointer, and returns a new descriptor.
    unsafe { own(libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_SOCK_DIAG).into()) }
}

/// Needs Linux 5.6, and the same permission as ptrace.
pub(super) fn has_timeout(pid: u32, descriptor: i32, inode: u64, option: i32) -> io::Result<bool> {
    // SAFETY: neither call takes a pointer, and each returns a new descriptor.
    let socket = unsafe {
        let process = own(libc::syscall(libc::SYS_pidfd_open, pid, 0))?;
        own(libc::syscall(
            libc::SYS_pidfd_getfd,
            process.as_raw_fd(),
            descriptor,
            0,
        ))?
    };
    if std::fs::read_link(own_link(&socket))? != socket_link(inode) {
        return Err(Errno::ESTALE.into());
    }
    let mut timeout = [0_i64; 2];
    let mut length = size_of_val(&timeout) as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `timeout` and of a `timeval`.
    Errno::result(unsafe {
        let value = timeout.as_mut_ptr().cast();
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            option,
            value,
            &raw mut length,
        )
    })?;
    Ok(timeout != [0, 0])
}
