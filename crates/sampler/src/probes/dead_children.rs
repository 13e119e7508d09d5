//! Finds what has died: children that failed and were not collected, one that was replaced, and out-of-memory kills.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{DeadChild, Losses, ThreadSample};

use super::probe::{Look, Probe};
use super::tools::Tools;

/// Each thread has a list of children to read.
const PERIOD: Duration = Duration::from_secs(1);
/// The control group is read this often, unless a child has died.
const OOM_PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct DeadChildProbe {
    read_at: Option<Duration>,
    oom_read_at: Option<Duration>,
    dead: Option<Arc<[DeadChild]>>,
    losses: Option<Arc<Losses>>,
}

impl Probe for DeadChildProbe {
    fn record(&mut self, look: &Look, sample: &mut ThreadSample, tools: &mut Tools) {
        if !look.is_main || look.is_first {
            return;
        }
        if self.read_at.is_none_or(|time| look.time >= time + PERIOD) {
            self.read_at = Some(look.time);
            self.read(look.time, tools);
        }
        sample.dead_children = self.dead.clone();
        sample.losses = self.losses.clone();
    }
}

impl DeadChildProbe {
    fn read(&mut self, time: Duration, tools: &Tools) {
        let Some(live) = &tools.live else { return };
        let (process, shared) = (live.process, tools.shared);
        let children = live.inspector.children();
        let dead = (!children.dead.is_empty()).then(|| children.dead.into());
        let has_died = shared
            .with_child_watch(process.pid(), |watch| watch.see_children(children.pids))
            || dead != self.dead;
        let is_due = has_died
            || self
                .oom_read_at
                .is_none_or(|last| time >= last + OOM_PERIOD);
        if is_due {
            self.oom_read_at = Some(time);
        }
        let oom_kills = is_due.then(|| process.oom_kills()).flatten();
        self.dead = dead;
        self.losses = shared.with_child_watch(process.pid(), |watch| {
            watch.see_oom_kills(oom_kills);
            watch.losses(shared.start).map(Arc::new)
        });
    }
}
