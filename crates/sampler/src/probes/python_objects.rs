use hangprobe_model::ThreadSample;

use super::probe::{Look, Probe};
use super::tools::Tools;

#[derive(Default)]
pub(super) struct PythonObjectProbe {}

impl Probe for PythonObjectProbe {
    fn record(&mut self, _: &Look, _: &mut ThreadSample, _: &mut Tools) {}
}
