//! Reads the arguments of a call to torch.distributed, once a thread has stayed in it.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{Proof, RankCall, ThreadSample};

use super::probe::{Look, Probe};
use super::tools::Tools;
use crate::frameworks::{Counters, is_torch_call, read_call};

#[derive(Default)]
pub(super) struct TorchProbe {
    has_run: bool,
    /// When its stay in the call began, for a thread that runs there.
    stay: Option<Duration>,
    /// `Some(None)` after a reading that failed.
    call: Option<Option<Arc<RankCall>>>,
}

impl Probe for TorchProbe {
    fn observe(&mut self, _: &Look, _: &mut Tools) {
        self.has_run = true;
    }

    fn record(&mut self, look: &Look, sample: &mut ThreadSample, tools: &mut Tools) {
        let has_run = std::mem::take(&mut self.has_run);
        let is_in_call = |proof| matches!(proof, Proof::NoReturn | Proof::FrozenCallers);
        let stay = sample
            .evidence
            .filter(|it| is_in_call(it.proof))
            .map(|it| it.since);
        let has_stayed = !has_run || stay.is_some() && stay == self.stay;
        self.stay = stay;
        if !has_stayed {
            self.call = None;
        }
        if self.call.is_none()
            && (has_stayed || look.is_first)
            && look.unwound.python.is_some()
            && look.stack.frames.iter().any(is_torch_call)
        {
            self.call = Some(read(look, tools).map(Arc::new));
        }
        if let Some(Some(call)) = &self.call {
            sample.rank_call = Some(call.clone());
        }
    }
}

fn read(look: &Look, tools: &mut Tools) -> Option<RankCall> {
    let (memory, decoder) = (tools.decoder.target.memory(), &mut *tools.decoder);
    let counters = Counters::find(&mut decoder.space, &decoder.target.maps());
    let call = read_call(
        &decoder.python.objects()?,
        look.unwound.python.as_ref()?,
        &counters,
        &*memory,
    );
    // In a first sample nothing else shows that the variables are still those of this call.
    let is_still = || tools.live.is_none() || !look.is_running() && !look.thread.has_woken();
    call.filter(|_| !look.is_first || is_still())
}
