//! Finds the child processes that have failed, and that their parent has not collected.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{DeadChild, ThreadSample};

use super::probe::{Look, Probe};
use super::tools::Tools;

/// Each thread has a list of children to read.
const PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct DeadChildProbe {
    read_at: Option<Duration>,
    found: Option<Arc<[DeadChild]>>,
}

impl Probe for DeadChildProbe {
    fn record(&mut self, look: &Look, sample: &mut ThreadSample, tools: &mut Tools) {
        if !look.is_main || look.is_first {
            return;
        }
        if self.read_at.is_none_or(|time| look.time >= time + PERIOD) {
            let found = tools.observer.inspector.dead_children();
            (self.read_at, self.found) =
                (Some(look.time), (!found.is_empty()).then(|| found.into()));
        }
        sample.dead_children = self.found.clone();
    }
}
