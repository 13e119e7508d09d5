//! One stretch of watching. A recording grows with every process and stack that it sees, and keeps less detail the
//! longer it lasts, so a watchdog that runs for weeks starts a new one every so often.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hangprobe_analyze::{Rules, analyze_last};
use hangprobe_attach::Refusal;
use hangprobe_formats::RecordingWriter;
use hangprobe_model::{Diagnosis, Event, Note, Recording, Verdict};

use super::members::Members;
use crate::sampling::{Probing, Session};

/// What these start runs outside their process tree, and mostly on other nodes.
const REMOTE_LAUNCHERS: [&str; 8] = [
    "srun", "aprun", "jsrun", "flux", "ssh", "pdsh", "docker", "kubectl",
];

pub struct RecordingSegment {
    session: Session<'static>,
    /// The recording as `--save` would write it.
    saved: Rc<RefCell<Option<RecordingWriter<Vec<u8>>>>>,
    began: Instant,
    pub looks: u32,
    /// Members that are there, but cannot be sampled.
    pub refusals: Vec<Refusal>,
}

impl RecordingSegment {
    pub fn begin(probing: &Probing, rules: &Arc<Rules>, interval: Duration, saves: bool) -> Self {
        let saved = Rc::new(RefCell::new(
            saves
                .then(|| RecordingWriter::new(Vec::new()).ok())
                .flatten(),
        ));
        let sink = saved.clone();
        let session = Session::start(probing, rules, interval, move |event| {
            sink.borrow_mut().as_mut().map(|writer| writer.write(event));
        });
        Self {
            session,
            saved,
            began: Instant::now(),
            looks: 0,
            refusals: Vec::new(),
        }
    }

    pub fn age(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn recording(&self) -> &Recording {
        self.session.recording()
    }

    /// Samples the new members from now on, and learns the ranks of all again.
    pub fn add_members(&mut self, members: &Members) -> Result<()> {
        let outcomes = members
            .selection()
            .resolve()?
            .into_iter()
            .map(|found| self.session.add(found?));
        self.refusals = outcomes
            .filter_map(Result::err)
            .filter(|refusal| !refusal.is_gone())
            .collect();
        for refusal in &self.refusals {
            self.session.record(&Event::Note(Note {
                process: None,
                text: refusal.to_string(),
            }));
        }
        self.session.receive(Instant::now());
        Ok(())
    }

    pub fn look(&mut self) {
        self.session.sample();
        self.looks += 1;
    }

    /// Judges the last `window`.
    pub fn judge(&self, rules: &Rules, window: Duration) -> Diagnosis {
        let mut report = analyze_last(self.recording(), rules, window);
        // A deadlock or a crash is proven here, whatever the rest of the job does.
        report.partial |= report.verdict == Verdict::Hung
            && (!self.refusals.is_empty() || self.remote_launcher().is_some());
        report
    }

    pub fn remote_launcher(&self) -> Option<&str> {
        let live = self
            .recording()
            .processes
            .iter()
            .filter(|process| !process.exited);
        live.filter_map(|process| process.info.program.as_deref())
            .find(|program| REMOTE_LAUNCHERS.contains(program))
    }

    pub fn take_saved(&self) -> Option<Vec<u8>> {
        self.saved.take()?.finish().ok()
    }
}
