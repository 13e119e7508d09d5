//! Gives ids to frames, stacks, processes and threads, and sends each definition ahead of its first use.

use std::collections::hash_map::Entry;
use std::time::Duration;

use crossbeam_channel::Sender;
use hangprobe_attach::KernelFrame;
use hangprobe_model::{
    Catalog, CatalogMark, Ends, Event, FoundBy, Frame, FrameId, FrameKind, Module, Note, ProcessId,
    ProcessInfo, Sample, ThreadId, ThreadInfo, ThreadSample,
};
use hangprobe_symbols::Symbolizer;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ended_threads::EndedThreads;

/// Per process. A target may keep giving cause for new ones.
const MAX_NOTES: usize = 100;

pub(crate) struct EventWriter {
    pub symbolizer: Symbolizer,
    pub catalog: Catalog,
    sent: CatalogMark,
    processes: FxHashMap<ProcessId, ProcessEntry>,
    thread_count: usize,
    events: Sender<Vec<Event>>,
}

#[derive(Default)]
struct ProcessEntry {
    info: ProcessInfo,
    /// By tid, those of the last sample.
    threads: FxHashMap<u32, (ThreadInfo, ThreadSample)>,
    ended: EndedThreads,
    accepted: Vec<Ends>,
    last_time: Duration,
    notes: FxHashSet<String>,
}

impl EventWriter {
    pub fn new(events: Sender<Vec<Event>>, symbolizer: Symbolizer) -> Self {
        let (catalog, sent, processes) = Default::default();
        Self {
            symbolizer,
            catalog,
            sent,
            processes,
            thread_count: 0,
            events,
        }
    }

    fn send(&self, events: Vec<Event>) {
        self.events.send(events).ok();
    }

    pub fn process_info(&self, id: ProcessId) -> Option<&ProcessInfo> {
        self.processes.get(&id).map(|page| &page.info)
    }

    pub fn set_process(&mut self, id: ProcessId, mut info: ProcessInfo) {
        // A node goes by the name that the user gave it, which a process does not know.
        if let Some(known) = self.process_info(id) {
            info.host = known.host.clone();
        }
        if self.process_info(id) != Some(&info) {
            self.processes.entry(id).or_default().info = info.clone();
            self.send(vec![Event::Process(id, info)]);
        }
    }

    pub fn set_accepted(&mut self, id: ProcessId, ends: Vec<Ends>) {
        if let Some(page) = self
            .processes
            .get_mut(&id)
            .filter(|page| page.accepted != ends)
        {
            page.accepted.clone_from(&ends);
            self.send(vec![Event::Accepted(id, ends)]);
        }
    }

    pub fn exit(&mut self, id: ProcessId) {
        if self.processes.remove(&id).is_some() {
            self.send(vec![Event::Exited(id)]);
        }
    }

    pub fn note(&mut self, id: ProcessId, text: String) {
        let Some(page) = self.processes.get_mut(&id) else {
            return;
        };
        if page.notes.len() < MAX_NOTES && page.notes.insert(text.clone()) {
            self.send(vec![Event::Note(Note {
                process: Some(id),
                text,
            })]);
        }
    }

    pub fn kernel_frame(&mut self, frame: &KernelFrame) -> FrameId {
        let path = format!("[{}]", frame.module.as_deref().unwrap_or("kernel")).into();
        let module = Some(self.catalog.add_module(Module {
            path,
            build_id: None,
        }));
        let function = Some(frame.function.clone());
        self.catalog.add_frame(Frame {
            function,
            module,
            ..Frame::new(FrameKind::Kernel, FoundBy::Kernel)
        })
    }

    /// What was last sent of a thread.
    pub fn last_sample(&self, id: ProcessId, tid: u32) -> Option<&(ThreadInfo, ThreadSample)> {
        self.processes.get(&id)?.threads.get(&tid)
    }

    /// Fills in the threads' ids. A sample that a later one has overtaken is dropped.
    pub fn publish(
        &mut self,
        id: ProcessId,
        time: Duration,
        threads: Vec<(ThreadInfo, ThreadSample)>,
    ) {
        let Some(page) = self
            .processes
            .get_mut(&id)
            .filter(|page| page.last_time <= time)
        else {
            return;
        };
        page.last_time = time;
        let mut events: Vec<_> = (self.symbolizer.take_notes().into_iter())
            .map(|text| {
                Event::Note(Note {
                    process: None,
                    text,
                })
            })
            .collect();
        self.catalog.definitions_since(&mut self.sent, &mut events);

        let mut before = std::mem::replace(
            &mut page.threads,
            FxHashMap::with_capacity_and_hasher(threads.len(), Default::default()),
        );
        let mut samples = Vec::with_capacity(threads.len());
        for (info, mut sample) in threads {
            let tid = info.tid.unwrap_or_default();
            let known = match before.entry(tid) {
                Entry::Occupied(earlier) if !is_another_thread(&earlier.get().1, &sample) => {
                    Some(earlier.remove())
                }
                _ => None,
            };
            let id = known.as_ref().map(|(_, earlier)| earlier.thread);
            sample.thread = id
                .or_else(|| page.ended.free_id(&mut events))
                .unwrap_or_else(|| {
                    self.thread_count += 1;
                    ThreadId::from_index(self.thread_count - 1)
                });
            if known.is_none_or(|(earlier, _)| earlier != info) {
                events.push(Event::Thread(sample.thread, info.clone()));
            }
            samples.push(sample.clone());
            page.threads.insert(tid, (info, sample));
        }
        for (info, sample) in before.into_values() {
            page.ended.add(sample.thread, info);
        }
        events.push(Event::Sample(Sample {
            process: id,
            time: Some(time),
            threads: samples,
        }));
        self.send(events);
    }
}

/// A tid was given to a new thread if its totals fell by more than our own bookkeeping could explain.
fn is_another_thread(earlier: &ThreadSample, later: &ThreadSample) -> bool {
    earlier
        .counters
        .zip(later.counters)
        .is_some_and(|(earlier, later)| later.cpu_nanos < earlier.cpu_nanos / 2)
}
