//! Samples the processes of this node for a watchdog, which may be on another.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hangprobe_analyze::Rules;
use hangprobe_attach::Refusal;
use hangprobe_formats::RecordingWriter;
use hangprobe_model::{Event, Recording};

use crate::sampling::{Asked, Probing, Session};

/// A wait is followed once it has lasted for this many looks. The watchdog's time for its owner starts only then.
const LOOKS_TO_FOLLOW: u32 = 2;

/// `None` unless the saved form is wanted.
type Writer = Option<io::Result<RecordingWriter<Vec<u8>>>>;

pub struct Segment {
    session: Session<'static>,
    interval: Duration,
    writer: Rc<RefCell<Writer>>,
    /// Processes that are there, but cannot be sampled.
    pub refusals: Vec<Refusal>,
}

impl Segment {
    pub fn new(probing: &Probing, rules: &Arc<Rules>, interval: Duration, saves: bool) -> Self {
        let writer = Rc::new(RefCell::new(
            saves.then(|| RecordingWriter::new(Vec::new())),
        ));
        let shared = writer.clone();
        let sink = move |event: &Event| {
            let mut slot = shared.borrow_mut();
            if let Some(Ok(writer)) = &mut *slot
                && let Err(error) = writer.write(event)
            {
                *slot = Some(Err(error));
            }
        };
        Self {
            session: Session::start(probing, rules, interval, sink),
            interval,
            writer,
            refusals: Vec::new(),
        }
    }

    pub fn restart(&mut self) {
        if let Some(writer) = &mut *self.writer.borrow_mut() {
            *writer = RecordingWriter::new(Vec::new());
        }
        self.session.restart();
    }

    /// Samples the new ones from now on, and learns the ranks of all again.
    pub fn identify(&mut self, pids: Vec<u32>, host: Option<&str>) -> Result<()> {
        self.refusals = self.session.add_found(pids, host)?;
        Ok(())
    }

    pub fn sample(&mut self) {
        self.session.follow_waits(LOOKS_TO_FOLLOW * self.interval);
        self.session.sample();
    }

    pub fn read_gpus_if_stuck(&mut self, asked: Asked) {
        self.session.read_gpus_if_stuck(asked);
    }

    pub fn recording(&self) -> &Recording {
        self.session.recording()
    }

    /// What the saved form has gained since the last call.
    pub fn take_saved(&mut self) -> io::Result<Vec<u8>> {
        match &mut *self.writer.borrow_mut() {
            Some(Ok(writer)) => writer.take_piece(),
            Some(Err(error)) => Err(io::Error::new(error.kind(), error.to_string())),
            None => Ok(Vec::new()),
        }
    }
}
