//! Adds Python's frames, thread names and GIL to the samples of a process.

use std::cell::RefCell;
use std::sync::Arc;

use hangprobe_attach::{Process, Roster, Thread};
use hangprobe_model::{Catalog, FrameId, Stack, ThreadInfo, ThreadSample};
use hangprobe_python::{Interpreter, NativeFrame, ThreadStack, Torn, Weaver};
use hangprobe_symbols::AddressSpace;

use crate::observer::Sighting;

pub(crate) struct Python {
    process: Arc<Process>,
    interpreter: Option<RefCell<Interpreter>>,
    weaver: Weaver,
    notes: Vec<String>,
}

impl Python {
    pub fn new(process: Arc<Process>) -> Self {
        Self { process, interpreter: None, weaver: Weaver::default(), notes: Vec::new() }
    }

    pub fn is_present(&self) -> bool {
        self.interpreter.is_some()
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    /// Called ahead of each sample in which a thread has run.
    pub fn prepare(&mut self, _space: &mut AddressSpace) {}

    /// Called while the thread is still.
    pub fn read(&self, thread: &Thread) -> Result<Option<ThreadStack>, Torn> {
        let Some(interpreter) = &self.interpreter else { return Ok(None) };
        interpreter.borrow_mut().read_thread(thread.inner_tid(), &*self.process.memory)
    }

    /// `named` has the frames of each frame of the sighting's walk.
    pub fn weave(&mut self, sighting: &Sighting, named: &[Vec<FrameId>], catalog: &mut Catalog) -> Stack {
        let Some(python) = &sighting.python else { return Stack::new(named.concat(), sighting.walk.end) };
        let native = sighting.walk.frames.iter().zip(named).map(|(frame, frames)| NativeFrame {
            frames,
            extent: frame.registers.sp().zip(frame.cfa).map(|(sp, cfa)| sp..cfa),
        });
        self.weaver.weave(&native.collect::<Vec<_>>(), sighting.walk.end, python, catalog)
    }

    /// Called for each thread in each sample, with its latest sighting.
    pub fn annotate(
        &mut self,
        _thread: &Thread,
        _sighting: &Sighting,
        _roster: &Roster,
        _info: &mut ThreadInfo,
        _sample: &mut ThreadSample,
    ) {
    }
}
