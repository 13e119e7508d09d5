//! Turns registers and stacks into named frames, native and Python, for any [`Target`].

use std::sync::Arc;

use hangprobe_model::{Maps, Memory, Registers, StackId};
use hangprobe_symbols::{AddressSpace, ModuleCache};
use hangprobe_unwind::{Unwinder, Walk};
use rustc_hash::FxHashMap;

use crate::event_writer::EventWriter;
use crate::python::Python;
use crate::target::Target;
use crate::unwound_sample::UnwoundSample;

pub(crate) struct Decoder {
    pub target: Arc<dyn Target>,
    pub space: AddressSpace,
    pub unwinder: Unwinder,
    pub python: Python,
    maps: Arc<Maps>,
}

impl Decoder {
    pub fn new(target: Arc<dyn Target>, modules: Arc<ModuleCache>) -> Self {
        Self {
            space: AddressSpace::new(modules, target.files(), target.memory()),
            unwinder: Unwinder::default(),
            python: Python::new(target.clone()),
            maps: Arc::default(),
            target,
        }
    }

    /// To be called ahead of each sample in which a thread has run.
    pub fn prepare(&mut self) {
        self.use_maps(&self.target.maps());
        self.python.prepare(&mut self.space);
    }

    /// Sets the mappings against which stacks are unwound.
    pub fn use_maps(&mut self, maps: &Arc<Maps>) {
        if !Arc::ptr_eq(&self.maps, maps) {
            self.maps = maps.clone();
            self.space.set_maps(maps.clone());
        }
    }

    /// `stack` is of the same instant as `registers`.
    pub fn unwind(&mut self, registers: Registers, stack: &dyn Memory) -> Walk {
        self.unwinder.unwind(&mut self.space, registers, stack)
    }

    /// See [`Python::follow_lead`].
    pub fn has_found_python(&mut self) -> bool {
        self.python.follow_lead(&mut self.space)
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        [self.space.take_notes(), self.python.take_notes()].concat()
    }

    /// The stack of each sample.
    pub fn name(
        &mut self,
        unwound_samples: &[Option<UnwoundSample>],
        event_writer: &mut EventWriter,
    ) -> Vec<Option<StackId>> {
        let mut distinct: Vec<&UnwoundSample> = Vec::new();
        let mut by_outline = FxHashMap::default();
        let mut index_of = |unwound| {
            let index = *by_outline
                .entry(UnwoundSample::outline(unwound))
                .or_insert(distinct.len());
            if distinct
                .get(index)
                .is_some_and(|other| other.names_the_same(unwound))
            {
                return index;
            }
            distinct.push(unwound);
            distinct.len() - 1
        };
        let indexes: Vec<_> = unwound_samples
            .iter()
            .map(|unwound| unwound.as_ref().map(&mut index_of))
            .collect();

        event_writer.symbolizer.prepare(
            &distinct
                .iter()
                .flat_map(|unwound| unwound.sites())
                .cloned()
                .collect::<Vec<_>>(),
        );
        let stacks: Vec<_> = distinct
            .into_iter()
            .map(|unwound| self.stack_of(unwound, event_writer))
            .collect();
        indexes
            .into_iter()
            .map(|index| Some(stacks[index?]))
            .collect()
    }

    fn stack_of(&mut self, unwound: &UnwoundSample, event_writer: &mut EventWriter) -> StackId {
        let EventWriter {
            symbolizer,
            catalog,
            ..
        } = &mut *event_writer;
        let named: Vec<_> = unwound
            .sites()
            .map(|site| symbolizer.frames(site, catalog).to_vec())
            .collect();
        let mut stack = self.python.merge(unwound, &named, catalog);
        stack.frames.splice(
            0..0,
            unwound
                .kernel_frames()
                .iter()
                .map(|frame| event_writer.kernel_frame(frame)),
        );
        event_writer.catalog.add_stack(stack)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, BufRead, BufReader};
    use std::process::{Command, Stdio};

    use hangprobe_attach::{
        Attempt, CaptureOptions, Capturer, Process, StackCopy, Stillness, StopMode, Thread,
    };
    use hangprobe_model::{Mapping, ProcessFiles, SchedulerState, StackEnd};
    use hangprobe_symbols::DebugSearch;

    use super::*;

    /// What a core file holds of a process.
    #[derive(Clone)]
    struct Dump {
        pid: u32,
        maps: Arc<Maps>,
        contents: Arc<Vec<Vec<u8>>>,
        files: Arc<dyn ProcessFiles>,
    }

    impl Memory for Dump {
        fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
            let Some(index) = self.maps.index_of(address) else {
                return 0;
            };
            let offset = (address - self.maps.all()[index].start) as usize;
            let rest = self.contents[index].get(offset..).unwrap_or_default();
            let length = rest.len().min(buffer.len());
            buffer[..length].copy_from_slice(&rest[..length]);
            length
        }
    }

    impl Target for Dump {
        fn thread_ids(&self) -> io::Result<Vec<u32>> {
            Ok(vec![self.pid])
        }

        fn memory(&self) -> Arc<dyn Memory + Send + Sync> {
            Arc::new(self.clone())
        }

        fn maps(&self) -> Arc<Maps> {
            self.maps.clone()
        }

        fn files(&self) -> Arc<dyn ProcessFiles> {
            self.files.clone()
        }
    }

    /// Of a process that goes to sleep and stays there.
    fn dump(pid: u32) -> (Dump, Registers) {
        let process = Arc::new(Process::open(pid).unwrap());
        let mut capturer = Capturer::new(process.clone(), StopMode::None, false);
        let mut thread = Thread::new(process.clone(), pid);
        let options = CaptureOptions {
            last_call: true,
            stillness: Stillness::Unneeded,
        };
        let registers = loop {
            if let Attempt::Taken(capture) = capturer.capture(&mut thread, options, |_| ())
                && capture.call.is_some_and(|call| call.name() == "read")
            {
                break capture.snapshot.unwrap().registers;
            }
        };
        process.memory.refresh();
        let copy = |mapping: &Mapping| {
            let mut bytes = vec![0; (mapping.end - mapping.start) as usize];
            let length = process.memory.read(mapping.start, &mut bytes);
            bytes.truncate(length);
            bytes
        };
        let maps = process.maps();
        let contents = Arc::new(maps.all().iter().map(copy).collect());
        (
            Dump {
                pid,
                maps,
                contents,
                files: process.files(),
            },
            registers,
        )
    }

    #[test]
    #[ignore = "needs python3"]
    fn a_process_that_is_gone_is_decoded_from_its_dump() {
        let script = "import os\ndef wait():\n print(flush=True); os.read(0, 1)\nwait()";
        let mut python = Command::new("/usr/bin/python3");
        python
            .args(["-c", script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = python.spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).lines().next();
        let (dump, registers) = dump(child.id());
        child.wait().unwrap();

        let mut decoder = Decoder::new(
            Arc::new(dump.clone()),
            ModuleCache::new(DebugSearch::default()),
        );
        decoder.prepare();
        let unwound = UnwoundSample {
            scheduler: SchedulerState::Unknown,
            counters: None,
            sleeper: None,
            walk: decoder.unwind(registers, &dump),
            stack: StackCopy::default(),
            python: decoder.python.read(dump.pid).unwrap(),
        };
        let mut writer = EventWriter::new(crossbeam_channel::unbounded().0, Default::default());
        let stack = decoder.name(&[Some(unwound)], &mut writer)[0].unwrap();
        let frames = writer.catalog.frames_of(stack);
        let mut names: Vec<_> = frames
            .filter_map(|frame| frame.function.as_deref())
            .collect();
        names.retain(|name| ["wait", "<module>", "Py_RunMain"].contains(name));
        assert_eq!(names, ["wait", "<module>", "Py_RunMain"]);
        assert_eq!(writer.catalog[stack].end, StackEnd::Complete);
    }
}
