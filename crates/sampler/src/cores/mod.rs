//! Takes the one sample that a core file gives, with the decoder and the probes that a live process gets.

mod ending;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use hangprobe_attach::{Owners, Sleeper, StackCopy};
use hangprobe_core_file::{CoreFile, CoreThread};
use hangprobe_model::{
    Event, FoundBy, Maps, Memory, Owner, ProcessFiles, ProcessId, ProcessInfo, SchedulerState,
    StackEnd, StackId, ThreadId, ThreadInfo, ThreadSample,
};
use hangprobe_symbols::{AddressSpace, ModuleCache, Symbolizer};
use hangprobe_unwind::Walk;
use rustc_hash::FxHashMap;

use crate::Settings;
use crate::affinity::CpuAffinity;
use crate::decoder::Decoder;
use crate::event_writer::EventWriter;
use crate::probes::{ProbeCaches, Probes, Tools};
use crate::shared::Shared;
use crate::target::{Target, TargetThread};
use crate::unwound_sample::UnwoundSample;
use crate::variables::VariableReader;
use ending::Ending;

/// Reads the cores of one job, one after another. Each library's symbols are read once for all of them.
pub struct CoreSampler {
    shared: Shared,
    events: Receiver<Vec<Event>>,
    count: usize,
}

impl CoreSampler {
    pub fn new(settings: Settings) -> Self {
        hangprobe_attach::reserve_files();
        let (sender, events) = crossbeam_channel::unbounded();
        let shared = Shared {
            interval: settings.interval,
            start: Instant::now(),
            waits: settings.waits,
            locals: settings.locals,
            modules: ModuleCache::new(settings.debug_search),
            affinity: CpuAffinity::new(),
            event_writer: Mutex::new(EventWriter::new(sender, Symbolizer::default())),
            child_watches: Mutex::default(),
        };
        Self {
            shared,
            events,
            count: 0,
        }
    }

    /// `identify` is given the process's modules, in which it may look for the rank.
    pub fn sample(
        &mut self,
        core: CoreFile,
        identify: impl FnOnce(&CoreFile, &mut AddressSpace) -> ProcessInfo,
    ) -> (ProcessId, Vec<Event>) {
        let id = ProcessId::from_index(self.count);
        self.count += 1;
        let target = Arc::new(Dead::new(core));
        let core = &target.core;
        let mut decoder = Decoder::new(target.clone(), self.shared.modules.clone());
        decoder.prepare();
        let info = identify(core, &mut decoder.space);
        self.shared.event_writer().set_process(id, info);

        let (mut unwound, stacks, ending) = loop {
            let unwind = |thread| Some(target.unwind(thread, &mut decoder));
            let mut unwound = Vec::from_iter(core.threads.iter().map(unwind));
            let ending = target.ending(&mut unwound, &mut decoder);
            let stacks = decoder.name(&unwound, &mut self.shared.event_writer());
            if !decoder.has_found_python() {
                break (unwound, stacks, ending);
            }
        };
        let mut caches = ProbeCaches::for_core();
        let mut tools = Tools {
            decoder: &mut decoder,
            live: None,
            shared: &self.shared,
            caches: &mut caches,
        };
        let looks = unwound
            .iter_mut()
            .flatten()
            .zip(stacks.into_iter().flatten());
        let mut threads = Vec::from_iter((core.threads.iter().zip(looks)).map(
            |(thread, (unwound, stack))| target.probe(id, thread, unwound, stack, &mut tools),
        ));

        if self.shared.locals {
            let mut reader = VariableReader::default();
            for ((_, sample), unwound) in threads.iter_mut().zip(unwound.iter().flatten()) {
                let wanted = reader.wanted_frames(&self.shared, sample.stack);
                sample.variables =
                    Some(reader.read_still(&mut decoder, unwound, &wanted, &*core.memory));
            }
        }

        let mut writer = self.shared.event_writer();
        let sleepers = unwound.iter().flatten().map(|it| it.sleeper.as_ref());
        for (index, suspected) in Sleeper::destroyed_conditions(core.process.pid, sleepers) {
            let (_, sample) = &mut threads[index];
            if suspected.is_borne_out(sample.stack, &writer.catalog) {
                sample.wait = Some(suspected.wait);
            }
        }
        let mut notes = core.notes.clone();
        match ending {
            Some((index, Ending::Crash)) => {
                threads[index].1.fatal_signal = core.signal.map(|it| it.number)
            }
            Some((_, Ending::Other { note, .. })) => notes.push(note),
            None => {}
        }
        for note in [notes, decoder.take_notes(), core.files.notes()].concat() {
            writer.note(id, note);
        }
        writer.publish(id, Duration::ZERO, threads);
        (id, self.events.try_iter().flatten().collect())
    }
}

struct Dead {
    core: CoreFile,
    by_inner_tid: FxHashMap<u32, u32>,
}

impl Dead {
    fn new(core: CoreFile) -> Self {
        let ids = core.threads.iter().map(|it| (it.inner_tid, it.tid));
        Self {
            by_inner_tid: ids.collect(),
            core,
        }
    }

    fn unwind(&self, thread: &CoreThread, decoder: &mut Decoder) -> UnwoundSample {
        let sleeper = (thread.call).map(|(number, arguments)| {
            Sleeper::of_call(thread.tid, number, arguments, &self.core.maps)
        });
        let mut walk = decoder.unwind(thread.registers, &*self.core.memory);
        self.stop_at_missing_file(&mut walk, &mut decoder.space);
        UnwoundSample {
            scheduler: match sleeper {
                Some(_) => SchedulerState::Sleeping,
                None => SchedulerState::Running,
            },
            counters: None,
            sleeper,
            walk,
            stack: StackCopy::default(),
            has_late_red_zone: false,
            is_from_stop: false,
            floats: thread.floats.clone(),
            python: decoder.python.read(thread.inner_tid).ok().flatten(),
        }
    }

    /// A guess at a caller is checked against the callee's code. Without that, any old return address would pass.
    fn stop_at_missing_file(&self, walk: &mut Walk, space: &mut AddressSpace) {
        let last = walk.frames.iter().position(|frame| {
            let address = frame.address.lookup();
            let mapping = self.core.maps.find(address);
            frame.site.found_by() != FoundBy::TailCall
                && mapping.is_some_and(|it| it.executable && it.file.is_some())
                && self.core.memory.read(address, &mut [0]) == 0
                && space.rule(address).is_none()
        });
        if let Some(last) = last {
            walk.frames.truncate(last + 1);
            (walk.frames[last].cfa, walk.end) = (None, StackEnd::NoUnwindInfo);
        }
    }

    /// Gives the place of the thread that took the signal too. If it was sent, that thread is shown as it was found.
    fn ending(
        &self,
        unwound: &mut [Option<UnwoundSample>],
        decoder: &mut Decoder,
    ) -> Option<(usize, Ending)> {
        let (core, signal) = (&self.core, self.core.signal?);
        let index = core.threads.iter().position(|it| it.tid == signal.tid)?;
        let (thread, unwound) = (&core.threads[index], unwound[index].as_mut()?);
        let ending = ending::find(core, signal, thread, &unwound.walk, &mut decoder.space);
        if let Ending::Other {
            interrupted: Some(registers),
            ..
        } = ending
        {
            let earlier = CoreThread {
                registers,
                floats: None,
                call: None,
                ..*thread
            };
            // A signal frame does not say whether the thread slept.
            *unwound = UnwoundSample {
                scheduler: SchedulerState::Unknown,
                ..self.unwind(&earlier, decoder)
            };
        }
        Some((index, ending))
    }

    fn probe(
        &self,
        process: ProcessId,
        thread: &CoreThread,
        unwound: &mut UnwoundSample,
        stack: StackId,
        tools: &mut Tools,
    ) -> (ThreadInfo, ThreadSample) {
        let CoreFile { memory, maps, .. } = &self.core;
        let is_main = thread.tid == self.core.process.pid;
        let name = Some(&*self.core.process.name).filter(|name| is_main && !name.is_empty());
        let mut info = ThreadInfo {
            process,
            tid: Some(thread.tid),
            is_main,
            name: name.map(Arc::from),
            python_name: None,
        };
        let mut sample = ThreadSample {
            scheduler: unwound.scheduler,
            call: unwound.sleeper.as_ref().map(|it| it.description.clone()),
            ..ThreadSample::new(ThreadId(0), stack)
        };
        let frames = unwound.walk.frames.iter();
        let extents = frames.filter_map(|frame| Some((frame.registers.sp()?, frame.cfa)));
        unwound.stack = StackCopy::of_frames(extents, &**memory);
        let mut probes = Probes::default();
        probes.show(thread, unwound, stack, Duration::ZERO, tools);
        unwound.stack = StackCopy::default();
        probes.record(thread, unwound, Duration::ZERO, &mut sample, tools);

        let owner = |tid| Owners::owner(self, tid);
        (tools.decoder.python).annotate(thread.inner_tid, unwound, owner, &mut info, &mut sample);
        if sample.wait.is_none() {
            let catalog = &tools.shared.event_writer().catalog;
            sample.wait = (unwound.sleeper.as_ref())
                .and_then(|sleeper| sleeper.futex_wait(&**memory, maps, self))
                .filter(|suspected| suspected.is_borne_out(stack, catalog))
                .map(|suspected| suspected.wait);
        }
        (info, sample)
    }
}

impl Owners for Dead {
    fn live_thread(&self, inner_tid: u32) -> Option<Owner> {
        let (pid, &tid) = (self.core.process.pid, self.by_inner_tid.get(&inner_tid)?);
        Some(Owner::Thread { pid, tid })
    }

    fn owner(&self, tid: u32) -> Option<Owner> {
        // An id below the process's own was given out before the fork.
        let gone = match self.core.process.is_copy && tid < self.core.files.inner_pid() {
            true => Owner::LeftInParent { tid },
            false => Owner::Exited { tid },
        };
        (self.live_thread(tid)).or(self.core.has_all_ids.then_some(gone))
    }

    /// Whether another process still lived is not in the core.
    fn shared_owner(&self, inner_tid: u32) -> Option<Owner> {
        self.live_thread(inner_tid)
    }
}

impl Target for Dead {
    fn pid(&self) -> u32 {
        self.core.process.pid
    }

    fn owner(self: Arc<Self>, inner_tid: u32) -> Option<Owner> {
        Owners::owner(&*self, inner_tid)
    }

    fn thread_ids(&self) -> io::Result<Vec<u32>> {
        Ok(self.core.threads.iter().map(|thread| thread.tid).collect())
    }

    fn memory(&self) -> Arc<dyn Memory + Send + Sync> {
        self.core.memory.clone()
    }

    fn maps(&self) -> Arc<Maps> {
        self.core.maps.clone()
    }

    fn files(&self) -> Arc<dyn ProcessFiles> {
        self.core.files.clone()
    }
}

impl TargetThread for CoreThread {
    fn tid(&self) -> u32 {
        self.tid
    }

    fn capture_count(&self) -> u64 {
        1
    }

    fn has_woken(&self) -> bool {
        false
    }

    fn runs_if_back_asleep(&self) -> Option<u64> {
        None
    }

    fn caught_signals(&self) -> Option<u64> {
        None
    }
}
