//! Writes the watchdog's report, under a deadline.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use hangprobe_formats::duration;
use hangprobe_watch::{Incident, Responder};

use super::{Hook, JobLocation};
use crate::message::{say, wait_at_most};
use crate::output::Output;
use crate::save::SaveFile;

const STREAM_TIMEOUT: Duration = Duration::from_secs(10);
const FILE_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Reporter {
    pub output: Arc<Output>,
    pub save: Arc<SaveFile>,
    pub hook: Hook,
    pub location: JobLocation,
}

impl Responder for Reporter {
    fn say(&mut self, message: &str) {
        say(message);
    }

    fn report(&mut self, incident: &Arc<Incident>, saved_parts: Vec<Vec<u8>>) {
        if let Some(path) = self.output.path() {
            let time = duration(incident.diagnosis.stuck_for.unwrap_or_default());
            let verdict = incident.diagnosis.verdict.name();
            say(format_args!(
                "{verdict} for {time}: the report is in {}",
                path.display()
            ));
        }
        let has_files = self.output.path().is_some() || self.save.is_set();
        let timeout = if has_files {
            FILE_TIMEOUT
        } else {
            STREAM_TIMEOUT
        };
        let (output, save, incident) = (self.output.clone(), self.save.clone(), incident.clone());
        let write = move || {
            let written = output.write(&incident.recording, &incident.diagnosis);
            save.save_parts(&saved_parts, &incident.recording)
                .and(written)
        };
        let outcome = wait_at_most(timeout, write);
        if let Err(error) =
            outcome.unwrap_or_else(|| Err(anyhow!("writing the report does not finish")))
        {
            say(format_args!("{error:#}"));
        }
    }

    fn run_hook(&mut self, incident: &Incident) {
        self.hook.run(incident, self.location);
    }
}
