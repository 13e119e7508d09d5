//! Gathers what tells a thread that gets on from one that only runs.

use std::time::Duration;

use hangprobe_attach::Thread;
use hangprobe_model::ThreadSample;

use crate::observer::{Observer, Sighting};
use crate::sampler::Shared;

/// Follows one thread.
#[derive(Default)]
pub(crate) struct Witness {}

impl Witness {
    /// Called for each sample in which the thread has run. `observer` takes further looks.
    pub fn examine(
        &mut self,
        _thread: &mut Thread,
        _sighting: &Sighting,
        _sample: &mut ThreadSample,
        _time: Duration,
        _observer: &mut Observer,
        _shared: &Shared,
    ) {
    }
}
