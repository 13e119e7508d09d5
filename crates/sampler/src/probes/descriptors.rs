//! Reads what a thread in `poll`, `select` or `epoll_wait` watches, which tells a server from a client.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{CallClass, OpenFile, StackId, SystemCall, ThreadSample};

use super::probe::{Look, Probe};
use super::tools::Tools;

/// An event loop wakes many times a second, and watches the same files each time.
const LIFETIME: Duration = Duration::from_secs(1);
/// An `epoll` set delivers no event while it is being listed, so a large one is listed more rarely.
const LIFETIME_PER_DESCRIPTOR: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct DescriptorProbe(Option<Reading>);

struct Reading {
    stack: StackId,
    capture: u64,
    expiry: Duration,
    files: Vec<OpenFile>,
}

impl Probe for DescriptorProbe {
    fn record(&mut self, look: &Look, sample: &mut ThreadSample, tools: &mut Tools) {
        let Some((sleeper, call)) = look.unwound.sleeper.as_ref().zip(sample.call.as_ref()) else {
            return;
        };
        let watches = call.class() == CallClass::Descriptors
            || call.class() == CallClass::Restarted && look.known().watches_descriptors;
        if !watches || call.watched.is_some() || look.is_first || look.known().is_background {
            return;
        }
        let (stack, capture) = (look.stack.id, look.thread.capture_count());
        self.0.take_if(|last| {
            last.stack != stack || last.capture != capture && look.time > last.expiry
        });
        if self.0.is_none() {
            // The list of a thread that has moved on may have been written over.
            let files = (tools.live.as_mut())
                .and_then(|live| live.inspector.watched_by(sleeper))
                .filter(|(files, _)| !look.thread.has_woken() || !files.is_empty());
            self.0 = files.map(|(files, count)| Reading {
                stack,
                capture,
                expiry: look.time + LIFETIME.max(LIFETIME_PER_DESCRIPTOR * count as u32),
                files,
            });
        }
        if let Some(reading) = &self.0 {
            sample.call = Some(Arc::new(SystemCall {
                watched: Some(reading.files.clone()),
                ..(**call).clone()
            }));
        }
    }
}
