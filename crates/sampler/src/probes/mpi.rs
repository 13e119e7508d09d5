use hangprobe_model::ThreadSample;

use super::probe::{Look, Probe};
use super::tools::Tools;

#[derive(Default)]
pub(super) struct MpiProbe {}

impl Probe for MpiProbe {
    fn record(&mut self, _: &Look, _: &mut ThreadSample, _: &mut Tools) {}
}
