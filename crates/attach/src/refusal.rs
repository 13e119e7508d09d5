//! Why a process cannot be sampled, and what to do about it.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;

use nix::unistd::{getegid, geteuid};
use procfs::process::StatFlags;

use crate::proc::{ProcDir, field};

const CAP_SYS_PTRACE: u32 = 19;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "there is no process {0}: check the pid with `ps`, on the node and in the container where the job runs"
    )]
    NoSuchProcess(u32),
    #[error(
        "process {pid} is a zombie: it has exited, and its parent (pid {parent}) has not collected it; look at that"
    )]
    Zombie { pid: u32, parent: u32 },
    #[error("pid {0} is a kernel thread, which has no user stack: as root, read /proc/{0}/stack")]
    KernelThread(u32),
    #[error(
        "process {0} is a 32-bit program, and hangprobe reads only 64-bit ones: use gdb for it"
    )]
    ThirtyTwoBit(u32),
    #[error("pid {0} is this hangprobe itself")]
    Ourselves(u32),
    #[error(
        "process {pid} belongs to another user (uid {uid}): run hangprobe as that user, or with sudo"
    )]
    OtherUser { pid: u32, uid: u32 },
    #[error(
        "process {pid} runs under another group (gid {gid}): run hangprobe after `newgrp`, or with sudo"
    )]
    OtherGroup { pid: u32, gid: u32 },
    #[error(
        "reading process {0} takes CAP_SYS_PTRACE, which this container lacks: start it with `--cap-add SYS_PTRACE`, \
         or run hangprobe as the process's own user"
    )]
    NoCapability(u32),
    #[error(
        "process {0} is privileged or has made itself non-dumpable, so reading it takes CAP_SYS_PTRACE: use sudo"
    )]
    Protected(u32),
    #[error("Yama forbids reading process {pid} (kernel.yama.ptrace_scope is {scope}): {}", yama_fix(*.scope))]
    Yama { pid: u32, scope: u32 },
    #[error(
        "a seccomp filter forbids reading the memory of process {0}: start the container with `--cap-add SYS_PTRACE`"
    )]
    Filtered(u32),
    #[error(
        "cannot read process {pid}: {reason}; `hangprobe doctor {pid}` shows what this machine allows"
    )]
    Other { pid: u32, reason: String },
}

fn yama_fix(scope: u32) -> &'static str {
    match scope {
        1 => {
            "use sudo, start the job with `hangprobe run -- COMMAND`, or set `sudo sysctl kernel.yama.ptrace_scope=0`"
        }
        2 => "use sudo, or set `sudo sysctl kernel.yama.ptrace_scope=0`",
        _ => "only a reboot with a lower value lifts that",
    }
}

impl Refusal {
    pub fn pid(&self) -> u32 {
        match *self {
            Self::NoSuchProcess(pid)
            | Self::KernelThread(pid)
            | Self::ThirtyTwoBit(pid)
            | Self::Ourselves(pid)
            | Self::NoCapability(pid)
            | Self::Protected(pid)
            | Self::Filtered(pid)
            | Self::Zombie { pid, .. }
            | Self::OtherUser { pid, .. }
            | Self::OtherGroup { pid, .. }
            | Self::Yama { pid, .. }
            | Self::Other { pid, .. } => pid,
        }
    }

    /// Whether the process has ended, as opposed to being out of reach.
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::NoSuchProcess(_) | Self::Zombie { .. })
    }

    pub(crate) fn from_error(pid: u32, error: &io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ENOENT | libc::ESRCH) => Self::NoSuchProcess(pid),
            Some(libc::EPERM | libc::EACCES) => {
                explain_denial(pid).unwrap_or_else(|| Self::Other {
                    pid,
                    reason: error.to_string(),
                })
            }
            _ => Self::Other {
                pid,
                reason: error.to_string(),
            },
        }
    }
}

/// A thread that calls exec takes over the main thread's id. Between two reads each of them can seem gone, or to be
/// root's.
pub(crate) fn despite_exec<T>(attempt: impl Fn() -> Result<T, Refusal>) -> Result<T, Refusal> {
    (0..3)
        .find_map(|_| attempt().ok())
        .map_or_else(&attempt, Ok)
}

/// Opens the process that `pid` is, or is a thread of, if it is one that has a user stack.
pub(crate) fn open_live(pid: u32) -> Result<ProcDir, Refusal> {
    let refuse = |error| Refusal::from_error(pid, &error);
    let status = ProcDir::open(pid)
        .and_then(|thread| thread.text("status"))
        .map_err(refuse)?;
    let pid = field(&status, "Tgid")
        .and_then(|tgid| tgid.parse().ok())
        .unwrap_or(pid);
    let process = ProcDir::open(pid).map_err(refuse)?;
    let stat = process.stat(&process.shared("stat")).map_err(refuse)?;
    if stat.flags & StatFlags::PF_KTHREAD.bits() != 0 {
        Err(Refusal::KernelThread(pid))
    } else if !process.find_live_thread() {
        Err(Refusal::Zombie {
            pid,
            parent: stat.ppid.cast_unsigned(),
        })
    } else {
        Ok(process)
    }
}

/// Goes through the kernel's checks in the kernel's order.
fn explain_denial(pid: u32) -> Option<Refusal> {
    let process = ProcDir::open(pid).ok().filter(ProcDir::find_live_thread)?;
    let status_path = process.shared("status");
    let (theirs, ours) = (
        process.text(&status_path).ok()?,
        ProcDir::own().ok()?.text("status").ok()?,
    );
    let capabilities = |status, set| u64::from_str_radix(field(status, set)?, 16).ok();
    let other_id = |name, own: u32| {
        field(&theirs, name)?
            .split('\t')
            .take(3)
            .filter_map(|id| id.parse::<u32>().ok())
            .find(|&id| id != own)
    };
    let (user, our_capabilities) = (geteuid(), capabilities(&ours, "CapEff")?);
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope")
        .ok()
        .and_then(|text| text.trim().parse().ok());
    let yama = scope
        .filter(|&scope| scope > 0)
        .map(|scope| Refusal::Yama { pid, scope });
    if our_capabilities >> CAP_SYS_PTRACE & 1 == 1 {
        return yama.filter(|_| scope == Some(3));
    }
    // The files of a process that is not dumpable belong to root.
    let protected = process.file(&status_path).ok()?.metadata().ok()?.uid() != user.as_raw()
        || capabilities(&theirs, "CapPrm")? & !our_capabilities != 0;
    match (
        other_id("Uid", user.as_raw()),
        other_id("Gid", getegid().as_raw()),
    ) {
        (None, None) if !protected && yama.is_some() => yama,
        _ if user.is_root() => Some(Refusal::NoCapability(pid)),
        (Some(uid), _) => Some(Refusal::OtherUser { pid, uid }),
        (None, Some(gid)) => Some(Refusal::OtherGroup { pid, gid }),
        (None, None) => protected.then_some(Refusal::Protected(pid)),
    }
}
