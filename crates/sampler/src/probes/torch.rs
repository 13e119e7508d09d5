//! Reads the arguments of a call to torch.distributed, once a thread has stayed in it.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{Memory, Proof, RankCall, ThreadSample};
use hangprobe_unwind::Functions;

use super::probe::{Look, Probe};
use super::tools::Tools;
use crate::decoder::Decoder;
use crate::frameworks::{Counters, Waiter, is_torch_call, read_call, read_work};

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
            && (look.stack.frames.iter()).any(|it| is_torch_call(it) || Waiter::of(it).is_some())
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
    let call = if look.stack.frames.iter().any(is_torch_call) {
        let (objects, stack) = (decoder.python.objects()?, look.unwound.python.as_ref()?);
        read_call(&objects, stack, &counters, &*memory)
    } else {
        let (waiter, address) = find_waiter(look, decoder, &mut tools.caches.functions, &*memory)?;
        read_work(
            &decoder.python.objects()?,
            waiter,
            address,
            &counters,
            &*memory,
        )
    };
    // In a first sample nothing else shows that the variables are still those of this call.
    let is_still = || tools.live.is_none() || !look.is_running() && !look.thread.has_woken();
    call.filter(|_| !look.is_first || is_still())
}

/// With its `this`. The thread has not left the call, so its stack in `memory` is still the one that was walked.
fn find_waiter(
    look: &Look,
    decoder: &mut Decoder,
    functions: &mut Functions,
    memory: &dyn Memory,
) -> Option<(Waiter, u64)> {
    let mut outermost_first = look.stack.frames.iter().enumerate().rev();
    let (index, waiter) = outermost_first.find_map(|(at, it)| Some((at, Waiter::of(it)?)))?;
    let (walk, frame) = (&look.unwound.walk, *look.frames_from(index).first()?);
    let walked = walk.frames.iter().position(|it| std::ptr::eq(it, frame))?;
    let mut calls = (decoder.unwinder).calls(&mut decoder.space, functions, walk, memory);
    let call = calls.of_frame(walked)?;
    let address = calls.word(call, 0)?;
    calls.is_consistent().then_some((waiter, address))
}
