//! Says what a sleeping thread is asleep on, and who could wake it.

mod children;
mod connections;
mod file_locks;
mod futex;
mod holders;
mod lock_files;
mod open_files;
mod pipes;
mod tid_map;
mod watched;

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hangprobe_model::{
    CallClass, Catalog, Connection, FileKind, FrameKind, LockFile, Maps, Memory, OpenFile, Owner,
    SchedulerState, StackId, SystemCall, Wait, request_name,
};
use rustc_hash::FxHashSet;

use crate::proc::ProcDir;
use crate::{Call, Process, Thread};
pub use children::ChildList;
use children::Children;
use file_locks::FileLocks;
use open_files::OpenFiles;
pub use tid_map::{Owners, TidMap};

/// How many of the innermost frames may show that a wait is for a lock.
const PROOF_DEPTH: usize = 8;
const MAX_DESTROYERS: usize = 64;
/// To read of other processes is dear, so a profile's samples share one reading for this long.
const PROCESS_WAIT_LIFETIME: Duration = Duration::from_millis(50);

const FIFO_WAITS: &[&str] = &[
    "wait_for_partner",
    "fifo_open",
    "pipe_read",
    "pipe_write",
    "pipe_wait",
];

/// A function that a thread is in inside the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KernelFrame {
    pub function: Arc<str>,
    /// The loadable module, such as `nvidia_uvm`.
    pub module: Option<Arc<str>>,
}

/// One sleep of one thread.
pub struct Sleeper {
    pub description: Arc<SystemCall>,
    /// Innermost first. Only root may read them, and they are read only where they could say something new.
    pub kernel_frames: Vec<KernelFrame>,
    tid: u32,
    call: Option<Call>,
    descriptor: Option<i32>,
    /// With the time at which it was read.
    process_wait: RefCell<Option<(Instant, Option<Arc<Wait>>)>>,
}

impl Sleeper {
    /// Of a thread that is known only by its registers, as in a core file.
    pub fn of_call(tid: u32, number: usize, arguments: [u64; 6], maps: &Arc<Maps>) -> Self {
        let call = Some(Call::new(number, arguments));
        Self {
            description: Arc::new(describe_call(call, |_| maps.clone())),
            kernel_frames: Vec::new(),
            tid,
            call,
            descriptor: None,
            process_wait: RefCell::default(),
        }
    }

    fn is_on_pipe(&self) -> bool {
        let file = self.description.file.as_ref();
        file.is_some_and(|file| file.kind == FileKind::Pipe)
            && self.call.is_some_and(|call| call.reads() || call.writes())
    }

    /// Begins the slow part of [`Inspector::wait_of`], if it has one.
    pub fn prepare_wait(&self) {
        if self.is_on_pipe() {
            holders::survey_ahead();
        }
    }

    /// The part of [`Inspector::wait_of`] that needs only memory.
    pub fn futex_wait(
        &self,
        memory: &dyn Memory,
        maps: &Maps,
        owners: &dyn Owners,
    ) -> Option<Suspected> {
        let call = self
            .call
            .filter(|call| matches!(call.name(), "futex" | "restart_syscall"))?;
        futex::wait(&call, memory, maps, owners)
    }

    /// Each thread that destroys a condition, by its place among `threads`, with those that still wait on it.
    pub fn destroyed_conditions<'a>(
        pid: u32,
        threads: impl Iterator<Item = Option<&'a Self>> + Clone,
    ) -> impl Iterator<Item = (usize, Suspected)> {
        let calls = (threads.clone().flatten()).filter_map(|other| Some((other.tid, other.call?)));
        // Each search goes through all threads, so only the oldest are asked about.
        (threads.enumerate().take(MAX_DESTROYERS)).filter_map(move |(index, sleeper)| {
            Some((
                index,
                futex::condition_waiters(&sleeper?.call?, pid, calls.clone())?,
            ))
        })
    }
}

/// What the registers say of a call.
fn describe_call(call: Option<Call>, maps: impl FnOnce(u64) -> Arc<Maps>) -> SystemCall {
    let name = match call {
        None => "page fault".into(),
        Some(call) if call.name().is_empty() => format!("system call {}", call.number()).into(),
        Some(call) => call.name().into(),
    };
    let mut description = SystemCall {
        name,
        timed: call.and_then(|call| call.is_timed()),
        watched: call.filter(Call::watches_nothing).map(|_| Vec::new()),
        ..SystemCall::default()
    };
    if matches!(description.class(), CallClass::Futex | CallClass::Restarted) {
        description.shared =
            call.is_some_and(|call| futex::is_shared(call.arguments[0], &maps(call.arguments[0])));
    }
    description
}

/// A wait as the target's memory shows it. Other data can look like a lock, so the stack has the last word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suspected {
    pub wait: Arc<Wait>,
    /// Unless this is empty, one of the innermost functions must have one of these in its name.
    pub proof: &'static [&'static str],
}

impl Suspected {
    pub fn is_borne_out(&self, stack: StackId, catalog: &Catalog) -> bool {
        let frames = catalog
            .frames_of(stack)
            .filter(|frame| frame.kind != FrameKind::Kernel)
            .take(PROOF_DEPTH);
        let mut names = frames.filter_map(|frame| frame.function.as_deref());
        self.proof.is_empty() || names.any(|name| self.proof.iter().any(|part| name.contains(part)))
    }

    fn certain(wait: impl Into<Arc<Wait>>) -> Self {
        Self {
            wait: wait.into(),
            proof: &[],
        }
    }
}

pub struct Inspector {
    process: Arc<Process>,
    proc_only: bool,
    open_files: OpenFiles,
    round: Round,
}

/// What the waiters of one sample share. It ends when a thread is captured, or is asked about a second time.
#[derive(Default)]
struct Round {
    asked: FxHashSet<u32>,
    children: Option<Children>,
    file_locks: Option<FileLocks>,
}

impl Inspector {
    /// A `proc_only` one stays out of the process's memory.
    pub fn new(process: Arc<Process>, proc_only: bool) -> Self {
        Self {
            open_files: OpenFiles::new(process.clone(), proc_only),
            process,
            proc_only,
            round: Round::default(),
        }
    }

    /// Describes a thread that was just captured in `call`. Gives nothing unless it was asleep.
    pub fn describe(
        &mut self,
        thread: &Thread,
        scheduler: SchedulerState,
        call: Option<Call>,
    ) -> Option<Sleeper> {
        self.round = Round::default();
        if !matches!(
            scheduler,
            SchedulerState::Sleeping | SchedulerState::Uninterruptible
        ) {
            return None;
        }
        let is_routine = scheduler == SchedulerState::Sleeping
            && call
                .is_some_and(|call| call.is_unharmed_by_stop() || call.name().starts_with("epoll"));
        let (descriptor, mut file) = call
            .and_then(|call| self.open_files.of(&call))
            .unwrap_or_default();
        let request = call.filter(|call| call.name() == "ioctl").map(|call| {
            let device = file
                .as_ref()
                .filter(|file| file.kind != FileKind::File && &*file.name != "/dev/null");
            request_name(call.arguments[1] as u32, device.map(|file| &*file.name)).into()
        });
        let wchan = (!is_routine)
            .then(|| thread.task.text("wchan").ok())
            .flatten();
        let mut wchan = wchan
            .filter(|name| !matches!(name.as_str(), "" | "0"))
            .map(Arc::<str>::from);
        // A FIFO that is being opened, or is on a remote mount, shows itself only here.
        let is_at_fifo = wchan
            .as_deref()
            .is_some_and(|name| FIFO_WAITS.iter().any(|part| name.contains(part)));
        if let Some(file) = file
            .as_mut()
            .filter(|file| is_at_fifo && file.kind == FileKind::File)
        {
            (file.kind, file.file_system) = (FileKind::Pipe, None);
        }
        let is_in_driver_or_file_system = scheduler == SchedulerState::Uninterruptible
            || call.is_none()
            || request.is_some()
            || file
                .as_ref()
                .is_some_and(|file| matches!(file.kind, FileKind::File | FileKind::Device));
        let mut kernel_frames = if is_in_driver_or_file_system && !is_routine {
            read_kernel_frames(thread)
        } else {
            Vec::new()
        };
        // What was read of a thread that has moved on may be about another call.
        if (!is_routine || file.is_some()) && thread.has_woken() {
            (file, wchan, kernel_frames) = (None, None, Vec::new());
        }
        let description = Arc::new(SystemCall {
            file,
            request,
            wchan,
            ..describe_call(call, |futex| match self.proc_only {
                true => self.process.memory.maps(),
                false => self.process.memory.maps_at(futex),
            })
        });
        Some(Sleeper {
            description,
            kernel_frames,
            tid: thread.tid(),
            call,
            descriptor,
            process_wait: RefCell::default(),
        })
    }

    /// The most telling of the files that a thread in `poll`, `select` or `epoll_wait` watches, and how many there are in all.
    pub fn watched_by(&mut self, sleeper: &Sleeper) -> Option<(Vec<OpenFile>, usize)> {
        let descriptors = watched::descriptors(&sleeper.call?, &self.process)?;
        let files = descriptors
            .iter()
            .take(watched::MAX_DESCRIPTORS)
            .filter_map(|&descriptor| self.open_files.by_descriptor(descriptor));
        Some((watched::most_telling(files), descriptors.len()))
    }

    /// The state of a socket or pipe on which the thread sleeps. `now` is the recording's time.
    ///
    /// `earlier` is what this last gave for the file. The peers are looked for once nothing has moved since.
    pub fn connection(
        &self,
        sleeper: &Sleeper,
        file: &OpenFile,
        earlier: Option<&Connection>,
        now: Duration,
    ) -> Option<Connection> {
        connections::read(&self.process, &sleeper.call?, file, earlier, now)
    }

    /// `path` is as the process has it.
    pub fn lock_file(&self, path: &Path, is_marker: bool, now: Duration) -> LockFile {
        lock_files::read(&self.process, path, is_marker, now)
    }

    pub fn children(&self) -> ChildList {
        children::examine(&self.process.directory)
    }

    /// An owner can change while the waiter sleeps on, so this is asked anew for each sample.
    pub fn wait_of(&mut self, sleeper: &Sleeper, tid_map: &TidMap) -> Option<Suspected> {
        if self.round.asked.contains(&sleeper.tid) {
            self.round = Round::default();
        }
        self.round.asked.insert(sleeper.tid);
        let call = sleeper.call?;
        if matches!(call.name(), "futex" | "restart_syscall") && !self.proc_only {
            let memory = &*self.process.memory;
            return futex::wait(&call, memory, &memory.maps_at(call.arguments[0]), tid_map);
        }
        let mut known = sleeper.process_wait.borrow_mut();
        known.take_if(|(time, _)| time.elapsed() > PROCESS_WAIT_LIFETIME);
        let read = || (Instant::now(), self.process_wait(sleeper, &call));
        known
            .get_or_insert_with(read)
            .1
            .clone()
            .map(Suspected::certain)
    }

    /// A wait whose owners are processes.
    fn process_wait(&mut self, sleeper: &Sleeper, call: &Call) -> Option<Arc<Wait>> {
        let (directory, file) = (&self.process.directory, sleeper.description.file.as_ref());
        match call.name() {
            "wait4" | "waitid" => {
                let children = (self.round.children).get_or_insert_with(|| Children::of(directory));
                Some(children.wait(call))
            }
            _ if sleeper.description.is_in_vfork() => children::newest(directory, sleeper.tid),
            "flock" | "fcntl" if file_locks::is_awaited_by(call) => {
                let locks = self.round.file_locks.get_or_insert_with(FileLocks::read);
                locks
                    .wait(directory, sleeper.descriptor?, file?)
                    .map(Into::into)
            }
            _ if sleeper.is_on_pipe() => {
                pipes::wait(directory, sleeper.descriptor?, file?, call.reads()).map(Arc::new)
            }
            _ => None,
        }
    }
}

/// Lines read `[<0>] function+0x1a/0x40 [module]`.
fn read_kernel_frames(thread: &Thread) -> Vec<KernelFrame> {
    let frame = |line: &str| {
        let mut words = line.split(' ').skip(1);
        let (function, _) = words.next()?.split_once('+')?;
        let module = words
            .next()
            .map(|module| module.trim_matches(['[', ']']).into());
        Some(KernelFrame {
            function: function.into(),
            module,
        })
    };
    thread
        .task
        .text("stack")
        .unwrap_or_default()
        .lines()
        .filter_map(frame)
        .collect()
}

/// Gives nothing for a process that has exited.
fn process_owner(pid: u32) -> Option<Owner> {
    let process = ProcDir::open(pid).ok().filter(ProcDir::find_live_thread)?;
    Some(Owner::Process {
        pid,
        program: process.text("comm").ok()?.trim_end_matches('\n').into(),
    })
}
