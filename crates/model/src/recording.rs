use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use smallvec::SmallVec;

use crate::shared::SharedValues;
use crate::{
    Catalog, Ends, Event, GpuState, JobLog, Note, ProcessId, ProcessInfo, ProcessLog, ProgressFile,
    Rare, Rendezvous, Sample, Schedule, ThreadId, ThreadInfo, ThreadRecord, UnreachedHost,
};

/// Bounds the notes of a target that keeps giving cause for new ones.
const MAX_NOTES: usize = 1000;

/// All that was seen of a job. It grows with the number of live threads and distinct stacks, not with time.
#[derive(Clone, Debug, Default)]
pub struct Recording {
    pub catalog: Catalog,
    pub processes: Vec<ProcessRecord>,
    pub threads: Vec<ThreadRecord>,
    pub notes: Vec<Note>,
    pub unreached: Vec<UnreachedHost>,
    pub schedule: Option<Schedule>,
    /// Every process of the job is here, so a rank that is not here is gone.
    pub whole_job: bool,
    pub progress: Option<ProgressFile>,
    pub log: JobLog,
    shared: SharedValues,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProcessRecord {
    pub info: ProcessInfo,
    /// Every thread that it has had. Those that ended long ago may be merged into a few that have no tid.
    pub threads: SmallVec<[ThreadId; 4]>,
    /// Those in its last sample.
    pub live_threads: SmallVec<[ThreadId; 4]>,
    pub samples: u64,
    pub first_time: Option<Duration>,
    pub last_time: Option<Duration>,
    pub exited: bool,
    /// See [`Event::Accepted`].
    pub accepted: Box<[Ends]>,
    pub gpu: Option<Arc<GpuState>>,
    pub log: Rare<ProcessLog>,
}

impl ProcessRecord {
    pub fn observed(&self) -> Option<Duration> {
        Some(self.last_time?.saturating_sub(self.first_time?))
    }

    /// The mean time between its samples.
    pub fn period(&self) -> Duration {
        let gaps = self.samples.saturating_sub(1).into();
        let nanos = self
            .observed()
            .unwrap_or_default()
            .as_nanos()
            .checked_div(gaps);
        Duration::from_nanos(nanos.unwrap_or(0).try_into().unwrap_or(u64::MAX))
    }
}

/// An event refers to something that no earlier event defined, or defines something twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DanglingId(&'static str);

impl fmt::Display for DanglingId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "a {} is undefined or defined twice", self.0)
    }
}

impl std::error::Error for DanglingId {}

fn require(sound: bool, table: &'static str) -> Result<(), DanglingId> {
    if sound {
        Ok(())
    } else {
        Err(DanglingId(table))
    }
}

impl Recording {
    /// The longest that any process was observed.
    pub fn observed(&self) -> Option<Duration> {
        self.processes
            .iter()
            .filter_map(ProcessRecord::observed)
            .max()
    }

    pub fn process_of(&self, thread: ThreadId) -> &ProcessRecord {
        &self[self[thread].info.process]
    }

    /// Where the process waited for its job's other members in its last sample.
    pub fn rendezvous_of(&self, process: ProcessId) -> Option<&Rendezvous> {
        let mut threads = self[process].live_threads.iter();
        threads.find_map(|&thread| self[thread].latest()?.rendezvous.as_deref())
    }

    /// Takes in one event. Every id in a recording is valid, since an event with a bad one is refused whole.
    pub fn apply(&mut self, event: &Event) -> Result<(), DanglingId> {
        let catalog = &mut self.catalog;
        let (modules, frames, stacks) = (
            catalog.modules().len(),
            catalog.frames().len(),
            catalog.stacks().len(),
        );
        match event {
            Event::Module(module) => require(
                catalog.add_module(module.clone()).index() == modules,
                "module",
            )?,
            Event::Frame(frame) => {
                require(frame.module.is_none_or(|id| id.index() < modules), "module")?;
                require(catalog.add_frame(frame.clone()).index() == frames, "frame")?;
            }
            Event::Stack(stack) => {
                require(
                    stack
                        .frames
                        .iter()
                        .chain(&stack.unplaced_python)
                        .all(|id| id.index() < frames),
                    "frame",
                )?;
                require(catalog.add_stack(stack.clone()).index() == stacks, "stack")?;
            }
            Event::Process(id, info) if id.index() == self.processes.len() => {
                self.add_process(info.clone());
            }
            Event::Process(id, info) => {
                self.process_mut(*id)?.info = self.shared.process(info.clone())
            }
            Event::Thread(id, info) if id.index() == self.threads.len() => {
                self.add_thread(info.clone())?;
            }
            Event::Thread(id, info) => {
                require(self.has_thread(info.process, *id), "thread")?;
                self.threads[id.index()].info = self.shared.thread(info.clone());
            }
            Event::MergeThread { thread, into } => self.merge_thread(*thread, *into)?,
            Event::Sample(sample) => self.add_sample(sample)?,
            Event::Accepted(id, ends) => self.process_mut(*id)?.accepted = ends[..].into(),
            Event::Exited(id) => self.process_mut(*id)?.exited = true,
            Event::Gpu(id, state) => self.process_mut(*id)?.gpu = Some(state.clone()),
            Event::Note(note) => {
                require(
                    note.process
                        .is_none_or(|id| id.index() < self.processes.len()),
                    "process",
                )?;
                self.add_note(note.clone());
            }
            Event::Unreached(host) => self.unreached.push(host.clone()),
            Event::Schedule(schedule) => self.schedule = Some(*schedule),
            Event::WholeJob => self.whole_job = true,
            Event::Progress(file) => self.progress = Some(file.clone()),
            Event::ProgressLost => self.progress = None,
        }
        Ok(())
    }

    pub fn add_process(&mut self, info: ProcessInfo) -> ProcessId {
        self.processes.push(ProcessRecord {
            info: self.shared.process(info),
            ..ProcessRecord::default()
        });
        ProcessId::from_index(self.processes.len() - 1)
    }

    pub fn add_thread(&mut self, info: ThreadInfo) -> Result<ThreadId, DanglingId> {
        let id = ThreadId::from_index(self.threads.len());
        self.process_mut(info.process)?.threads.push(id);
        self.threads
            .push(ThreadRecord::new(self.shared.thread(info)));
        Ok(id)
    }

    pub fn add_sample(&mut self, sample: &Sample) -> Result<(), DanglingId> {
        for thread in &sample.threads {
            require(self.has_thread(sample.process, thread.thread), "thread")?;
            require(thread.stack.index() < self.catalog.stacks().len(), "stack")?;
        }
        let process = self
            .processes
            .get_mut(sample.process.index())
            .ok_or(DanglingId("process"))?;
        process.samples += 1;
        process.first_time = process.first_time.or(sample.time);
        process.last_time = sample.time;
        for id in process.live_threads.drain(..) {
            self.threads[id.index()].exited = true;
        }
        for thread in &sample.threads {
            process.live_threads.push(thread.thread);
            self.threads[thread.thread.index()].add(sample.time, thread, &mut self.shared);
        }
        Ok(())
    }

    fn merge_thread(&mut self, thread: ThreadId, into: ThreadId) -> Result<(), DanglingId> {
        let [ended, total] = (self.threads)
            .get_disjoint_mut([thread.index(), into.index()])
            .map_err(|_| DanglingId("thread"))?;
        let process = ended.info.process;
        require(
            ended.exited && total.exited && total.info.process == process,
            "thread",
        )?;
        total.take_counts(ended, self.processes[process.index()].period());
        Ok(())
    }

    pub fn add_note(&mut self, note: Note) {
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Adds the processes of `other`, as further parts of the same job.
    pub fn merge(&mut self, mut other: Recording) {
        self.append(&mut other);
    }

    /// The same, but leaves `other` empty. It keeps its memory and its shared values, for the next part of the job.
    pub fn append(&mut self, other: &mut Recording) {
        let stacks = self.catalog.absorb(&mut other.catalog);
        let (processes, threads) = (self.processes.len(), self.threads.len());
        let process_id = |id: ProcessId| ProcessId::from_index(processes + id.index());
        let thread_id = |id: ThreadId| ThreadId::from_index(threads + id.index());

        for mut process in other.processes.drain(..) {
            process
                .threads
                .iter_mut()
                .chain(&mut process.live_threads)
                .for_each(|id| *id = thread_id(*id));
            self.processes.push(process);
        }
        for mut thread in other.threads.drain(..) {
            thread.info.process = process_id(thread.info.process);
            thread.renumber_stacks(&stacks);
            thread.history.shrink_to_fit();
            self.threads.push(thread);
        }
        for note in other.notes.drain(..) {
            self.add_note(Note {
                process: note.process.map(process_id),
                ..note
            });
        }
        self.unreached.append(&mut other.unreached);
        self.whole_job |= mem::take(&mut other.whole_job);
        self.log.merge(mem::take(&mut other.log));
        self.progress = other.progress.take().or(self.progress.take());
        if let Some(theirs) = other.schedule.take() {
            let ours = self.schedule.get_or_insert(Schedule {
                missed_ticks: 0,
                ..theirs
            });
            ours.missed_ticks = ours.missed_ticks.saturating_add(theirs.missed_ticks);
            ours.watchdog = theirs.watchdog.or(ours.watchdog);
        }
    }

    fn has_thread(&self, process: ProcessId, thread: ThreadId) -> bool {
        self.threads
            .get(thread.index())
            .is_some_and(|thread| thread.info.process == process)
    }

    fn process_mut(&mut self, id: ProcessId) -> Result<&mut ProcessRecord, DanglingId> {
        self.processes
            .get_mut(id.index())
            .ok_or(DanglingId("process"))
    }
}

impl Index<ProcessId> for Recording {
    type Output = ProcessRecord;

    fn index(&self, id: ProcessId) -> &ProcessRecord {
        &self.processes[id.index()]
    }
}

impl Index<ThreadId> for Recording {
    type Output = ThreadRecord;

    fn index(&self, id: ThreadId) -> &ThreadRecord {
        &self.threads[id.index()]
    }
}
