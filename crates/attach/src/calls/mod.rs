//! What is known of each system call: what a stop does to it, and what its arguments mean.

use syscalls::Sysno;

/// A write of no more than this to a pipe is all or nothing.
const ATOMIC_WRITE: u64 = libc::PIPE_BUF as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    number: usize,
    pub arguments: [u64; 6],
}

/// What a call that blocks works on.
pub(crate) enum Subject {
    Descriptor(i32),
    /// The address of a path, and the directory that it starts from.
    Path {
        directory: i32,
        address: u64,
    },
    /// The address of the only `struct pollfd`.
    Polled(u64),
}

impl Call {
    pub(crate) fn new(number: usize, arguments: [u64; 6]) -> Self {
        Self { number, arguments }
    }

    /// Empty for a call that is newer than our table.
    pub fn name(&self) -> &'static str {
        match Sysno::new(self.number) {
            // Arm has no `pause` call, so libc polls nothing, for ever.
            Some(Sysno::ppoll)
                if cfg!(target_arch = "aarch64") && self.arguments[1..3] == [0, 0] =>
            {
                "pause"
            }
            call => call.map_or("", |call| call.name()),
        }
    }

    pub(crate) fn number(&self) -> usize {
        self.number
    }

    /// After a stop it goes on as if nothing had happened, with the time that it had left.
    pub(crate) fn is_unharmed_by_stop(&self) -> bool {
        let sleeps = [
            "nanosleep",
            "clock_nanosleep",
            "restart_syscall",
            "pause",
            "rt_sigsuspend",
        ];
        let waits = [
            "futex",
            "futex_wait",
            "futex_waitv",
            "poll",
            "ppoll",
            "select",
            "pselect6",
            "wait4",
            "waitid",
        ];
        sleeps.contains(&self.name()) || waits.contains(&self.name())
    }

    /// After a stop it goes on through `restart_syscall`, for which a seccomp filter may kill the thread.
    pub(crate) fn needs_restart_syscall(&self) -> bool {
        match self.name() {
            "nanosleep" | "poll" => true,
            "clock_nanosleep" => self.arguments[1] & libc::TIMER_ABSTIME as u64 == 0,
            "futex" => self.arguments[3] != 0,
            _ => false,
        }
    }

    /// The bytes that it asks for, where a register holds that.
    pub(crate) fn length(&self) -> Option<u64> {
        match self.name() {
            "getrandom" => Some(self.arguments[1]),
            "read" | "pread64" => Some(self.arguments[2]),
            _ => None,
        }
    }

    pub(crate) fn is_sleep(&self) -> bool {
        ["nanosleep", "clock_nanosleep"].contains(&self.name())
    }

    pub(crate) fn copies_between_files(&self) -> bool {
        ["sendfile", "splice", "vmsplice", "tee", "copy_file_range"].contains(&self.name())
    }

    /// EINTR from it means that it did nothing, so it can be made again.
    pub(crate) fn is_repeatable(&self) -> bool {
        let waits = [
            "epoll_wait",
            "epoll_pwait",
            "epoll_pwait2",
            "rt_sigtimedwait",
            "semop",
            "semtimedop",
            "io_getevents",
            "io_uring_enter",
            "accept",
            "accept4",
            "connect",
        ];
        waits.contains(&self.name())
            || self.reads()
            || self.writes()
            || matches!(self.subject(), Some(Subject::Path { .. }))
    }

    /// A stop can make it return with part of its work done, which nothing mends.
    pub(crate) fn is_cut_short_by_stop(&self) -> bool {
        let waits_for_all = |flags: u64| flags & libc::MSG_WAITALL as u64 != 0;
        match self.name() {
            "write" | "sendto" => self.arguments[2] > ATOMIC_WRITE,
            "recvfrom" => waits_for_all(self.arguments[3]),
            "recvmsg" => waits_for_all(self.arguments[2]),
            "io_getevents" | "io_pgetevents" => self.arguments[1] > 1,
            // A driver may lose an event.
            "ioctl" | "io_uring_enter" | "recvmmsg" => true,
            _ => self.writes(),
        }
    }

    pub(crate) fn reads(&self) -> bool {
        [
            "read", "readv", "pread64", "preadv", "preadv2", "recvfrom", "recvmsg", "recvmmsg",
        ]
        .contains(&self.name())
    }

    pub(crate) fn writes(&self) -> bool {
        let plain = [
            "write", "writev", "pwrite64", "pwritev", "pwritev2", "sendto", "sendmsg", "sendmmsg",
        ];
        plain.contains(&self.name()) || self.copies_between_files()
    }

    /// The flags of a call that opens a file.
    pub(crate) fn open_flags(&self) -> Option<i32> {
        match self.name() {
            "open" => Some(self.arguments[1] as i32),
            "openat" => Some(self.arguments[2] as i32),
            "creat" => Some(libc::O_WRONLY),
            _ => None,
        }
    }

    /// Whether it ends by itself after some time, where its arguments tell.
    pub(crate) fn is_timed(&self) -> Option<bool> {
        let pointer = |index: usize| self.arguments[index] != 0;
        let milliseconds = |index: usize| self.arguments[index] as i32 >= 0;
        Some(match self.name() {
            "nanosleep" | "clock_nanosleep" => true,
            "pause" | "rt_sigsuspend" | "wait4" | "waitid" | "flock" | "fcntl" | "semop"
            | "msgrcv" | "msgsnd" => false,
            "poll" => milliseconds(2),
            "epoll_wait" | "epoll_pwait" => milliseconds(3),
            "ppoll" | "rt_sigtimedwait" => pointer(2),
            "futex" | "futex_waitv" | "epoll_pwait2" | "semtimedop" => pointer(3),
            "select" | "pselect6" | "futex_wait" | "io_getevents" | "io_pgetevents" => pointer(4),
            "mq_timedreceive" | "mq_timedsend" => pointer(4),
            _ => return None,
        })
    }

    /// A `poll` or `select` whose list has no entry.
    pub(crate) fn watches_nothing(&self) -> bool {
        match self.name() {
            "poll" | "ppoll" => self.arguments[1] as u32 == 0,
            "select" | "pselect6" => self.arguments[0] as u32 == 0,
            _ => false,
        }
    }

    pub(crate) fn subject(&self) -> Option<Subject> {
        let [first, second, ..] = self.arguments;
        let on_descriptor = [
            "ioctl",
            "accept",
            "accept4",
            "connect",
            "flock",
            "fcntl",
            "fsync",
            "fdatasync",
            "sync_file_range",
            "syncfs",
            "close",
            "fstat",
            "fstatfs",
            "ftruncate",
            "fallocate",
            "getdents64",
            "lseek",
        ];
        let on_path = [
            "open", "creat", "stat", "lstat", "access", "statfs", "readlink", "mkdir", "unlink",
            "rename",
        ];
        let on_path_at = [
            "openat",
            "openat2",
            "newfstatat",
            "fstatat",
            "statx",
            "faccessat",
            "faccessat2",
            "readlinkat",
            "mkdirat",
            "unlinkat",
            "renameat",
            "renameat2",
        ];
        match self.name() {
            "poll" | "ppoll" => (second == 1).then_some(Subject::Polled(first)),
            "mmap" => Some(Subject::Descriptor(self.arguments[4] as i32)),
            name if on_path.contains(&name) => Some(Subject::Path {
                directory: libc::AT_FDCWD,
                address: first,
            }),
            name if on_path_at.contains(&name) => Some(Subject::Path {
                directory: first as i32,
                address: second,
            }),
            name => (self.reads() || self.writes() || on_descriptor.contains(&name))
                .then_some(Subject::Descriptor(first as i32)),
        }
    }
}
