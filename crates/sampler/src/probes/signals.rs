//! Reads which signals the process handles, since a handler can end a wait that no thread would.

use hangprobe_model::ThreadSample;

use super::probe::{Look, Probe};
use super::tools::Tools;

#[derive(Default)]
pub(super) struct SignalProbe;

impl Probe for SignalProbe {
    fn record(&mut self, look: &Look, sample: &mut ThreadSample, _: &mut Tools) {
        if look.is_main {
            sample.caught_signals = look.thread.caught_signals();
        }
    }
}
