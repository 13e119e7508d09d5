//! One thread's files. None of them waits for the target's mmap lock.

use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use procfs::process::{Stat, StatFlags};

use super::dir::parse_stat;
use super::kept_file::KeptFile;
use super::{ProcDir, field};
use crate::Call;

pub(crate) struct Task {
    process: Arc<ProcDir>,
    tid: u32,
    schedstat: KeptFile,
    syscall: KeptFile,
    status: KeptFile,
    stat: KeptFile,
    io: KeptFile,
}

/// What the `syscall` file says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SyscallStatus {
    Running,
    Asleep(SleepPoint),
    /// The kernel has no such file, or withholds it.
    Unavailable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SleepPoint {
    /// `None` in a page fault, or when a signal stopped the thread in its own code.
    pub call: Option<Call>,
    pub sp: u64,
    pub pc: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Status {
    pub name: String,
    pub state: u8,
    /// The thread's id in its own pid namespace.
    pub inner_tid: u32,
    pub tracer: u32,
    /// A bit for each signal that the process has a handler for.
    pub caught: u64,
    pub has_seccomp_filter: bool,
    /// Voluntary and involuntary. gVisor counts neither.
    pub switches: Option<(u64, u64)>,
}

impl Status {
    pub fn sleeps(&self) -> Option<u64> {
        self.switches.map(|(voluntary, _)| voluntary)
    }
}

/// Counts since the thread started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    pub runs: u64,
    pub sleeps: u64,
    pub cpu_nanos: u64,
    pub queued_nanos: u64,
    /// Read and written. A kernel may be built without these counts.
    pub bytes: Option<(u64, u64)>,
}

impl Totals {
    /// Leaves the bytes as they are.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            runs: self.runs.saturating_sub(earlier.runs),
            sleeps: self.sleeps.saturating_sub(earlier.sleeps),
            cpu_nanos: self.cpu_nanos.saturating_sub(earlier.cpu_nanos),
            queued_nanos: self.queued_nanos.saturating_sub(earlier.queued_nanos),
            bytes: self.bytes,
        }
    }
}

impl Task {
    pub fn new(process: Arc<ProcDir>, tid: u32) -> Self {
        Self {
            process,
            tid,
            schedstat: KeptFile::from_first_read(),
            syscall: KeptFile::from_first_read(),
            status: KeptFile::if_read_often(),
            stat: KeptFile::if_read_often(),
            io: KeptFile::if_read_often(),
        }
    }

    pub fn tid(&self) -> u32 {
        self.tid
    }

    fn path(&self, name: &str) -> String {
        format!("task/{}/{name}", self.tid)
    }

    fn read(&self, kept: &KeptFile, name: &str) -> io::Result<Vec<u8>> {
        kept.read(|| self.process.file(&self.path(name)))
    }

    pub fn text(&self, name: &str) -> io::Result<String> {
        self.process.text(&self.path(name))
    }

    pub fn stat(&self) -> io::Result<Stat> {
        parse_stat(&self.read(&self.stat, "stat")?)
    }

    /// Fills in `runs`, `cpu_nanos` and `queued_nanos`. The first grows before the thread executes anything. `None`
    /// where the kernel does not count a thread's runs in any way.
    pub fn scheduling(&self) -> io::Result<Option<Totals>> {
        let told = self.read(&self.schedstat, "schedstat").map(|line| {
            let line = String::from_utf8_lossy(&line);
            let mut numbers = line
                .split_ascii_whitespace()
                .map(|number| number.parse().ok());
            let (cpu_nanos, queued_nanos, runs) =
                (numbers.next()??, numbers.next()??, numbers.next()??);
            (runs > 0).then_some(Totals {
                runs,
                cpu_nanos,
                queued_nanos,
                ..Totals::default()
            })
        });
        match told {
            Ok(Some(totals)) => return Ok(Some(totals)),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            // A kernel without scheduler statistics has no such file, or zeros in it.
            _ => {}
        }
        let status = self.status()?;
        let Some((voluntary, involuntary)) = status.switches else {
            return Ok(None);
        };
        let stat = self.stat()?;
        Ok(Some(Totals {
            // A switch is counted at the end of a run.
            runs: voluntary + involuntary + u64::from(status.state == b'R'),
            cpu_nanos: (stat.utime + stat.stime) * (1_000_000_000 / procfs::ticks_per_second()),
            ..Totals::default()
        }))
    }

    /// Completes what [`Self::scheduling`] gave.
    pub fn totals(
        &self,
        scheduling: Option<Totals>,
        status: &Status,
    ) -> io::Result<Option<Totals>> {
        let Some((scheduling, sleeps)) = scheduling.zip(status.sleeps()) else {
            return Ok(None);
        };
        let io = match self.read(&self.io, "io") {
            Err(error) if is_lasting(&error) => Vec::new(),
            bytes => bytes?,
        };
        let io = String::from_utf8_lossy(&io);
        let count = |name| field(&io, name)?.parse().ok();
        Ok(Some(Totals {
            sleeps,
            bytes: count("rchar").zip(count("wchar")),
            ..scheduling
        }))
    }

    pub fn syscall_status(&self) -> io::Result<SyscallStatus> {
        match self.read(&self.syscall, "syscall") {
            Ok(line) => Ok(parse_place(&String::from_utf8_lossy(&line))
                .map_or(SyscallStatus::Running, SyscallStatus::Asleep)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.status().map(|_| SyscallStatus::Unavailable)
            }
            Err(error) if self.is_withheld_at_exit(&error) => Ok(SyscallStatus::Unavailable),
            Err(error) => Err(error),
        }
    }

    /// It may take for ever, as when it closes a device that does not answer.
    pub fn is_exiting(&self) -> bool {
        self.stat()
            .is_ok_and(|stat| stat.flags & StatFlags::PF_EXITING.bits() != 0)
    }

    /// Most kernels give a thread's files to root once it has let go of its memory.
    pub fn is_withheld_at_exit(&self, error: &io::Error) -> bool {
        error.kind() == io::ErrorKind::PermissionDenied && self.is_exiting()
    }

    pub fn status(&self) -> io::Result<Status> {
        let mut status = Status {
            inner_tid: self.tid,
            ..Status::default()
        };
        let mut sleeps = None;
        for line in self
            .read(&self.status, "status")?
            .split(|&byte| byte == b'\n')
        {
            let value = |name: &str| {
                line.strip_prefix(name.as_bytes())
                    .map(String::from_utf8_lossy)
            };
            let number = |name| value(name)?.rsplit('\t').next()?.parse::<u64>().ok();
            if let Some(name) = value("Name:\t") {
                status.name = name.replace("\\\\", "\\");
            } else if let Some([state, ..]) = line.strip_prefix(b"State:\t") {
                status.state = *state;
            } else if let Some(tracer) = number("TracerPid:") {
                status.tracer = tracer as u32;
            } else if let Some(mask) = value("SigCgt:\t") {
                status.caught = u64::from_str_radix(&mask, 16).unwrap_or(0);
            } else if let Some(inner_tid) = number("NSpid:") {
                status.inner_tid = inner_tid as u32;
            } else if let Some(mode) = number("Seccomp:") {
                status.has_seccomp_filter = mode != 0;
            } else if let Some(count) = number("voluntary_ctxt_switches:") {
                sleeps = Some(count);
            } else if let Some(preemptions) = number("nonvoluntary_ctxt_switches:") {
                // A sleeper has been switched out at least once, so zeros for one are placeholders.
                let is_counted = |&sleeps: &u64| sleeps + preemptions > 0 || status.state == b'R';
                status.switches = sleeps.filter(is_counted).zip(Some(preemptions));
            }
        }
        Ok(status)
    }

    /// When the thread last ran, on a clock that differs a little between CPUs.
    pub fn last_ran(&self) -> Option<Duration> {
        let mut top = [0; 256];
        let length = self
            .process
            .file(&self.path("sched"))
            .ok()?
            .read_at(&mut top, 0)
            .ok()?;
        let milliseconds: f64 = field(&String::from_utf8_lossy(&top[..length]), "se.exec_start")?
            .parse()
            .ok()?;
        Duration::try_from_secs_f64(milliseconds / 1e3)
            .ok()
            .filter(|time| !time.is_zero())
    }
}

/// Whether the kernel lacks the file or withholds it, so that asking again would not help.
fn is_lasting(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
    )
}

/// `NUMBER ARGUMENTS... SP PC`, `-1 SP PC`, or `running`.
fn parse_place(line: &str) -> Option<SleepPoint> {
    let mut words = line.split_ascii_whitespace();
    let number: i64 = words.next()?.parse().ok()?;
    let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let call = match usize::try_from(number) {
        Ok(number) => Some(Call::new(
            number,
            [next()?, next()?, next()?, next()?, next()?, next()?],
        )),
        Err(_) => None,
    };
    Some(SleepPoint {
        call,
        sp: next()?,
        pc: next()?,
    })
}
