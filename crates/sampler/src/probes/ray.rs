//! Reads for which actor a thread waits in `ray.get`, once it has been found asleep there twice.

use std::sync::Arc;

use hangprobe_model::{ActorCall, StackId, ThreadSample};

use super::probe::{Look, Probe};
use super::tools::Tools;
use crate::frameworks::{awaits_ray_task, read_actor_call};

#[derive(Default)]
pub(super) struct RayProbe {
    stack: Option<StackId>,
    /// With the capture of the sleep in which it was read. Ray wakes every second to look for signals.
    call: Option<(u64, Option<Arc<ActorCall>>)>,
}

impl Probe for RayProbe {
    fn record(&mut self, look: &Look, sample: &mut ThreadSample, tools: &mut Tools) {
        let has_stayed = self.stack.replace(look.stack.id) == Some(look.stack.id);
        let Some(stack) = (look.unwound.python.as_ref()).filter(|_| has_stayed) else {
            return;
        };
        let capture = look.thread.capture_count();
        self.call.take_if(|(then, _)| *then != capture);
        let read = || {
            (!look.is_running() && look.stack.frames.iter().any(awaits_ray_task)).then_some(())?;
            let decoder = &tools.decoder;
            let call =
                read_actor_call(&decoder.python.objects()?, stack, &*decoder.target.memory());
            call.filter(|_| !look.thread.has_woken()).map(Arc::new)
        };
        sample.actor_call = self.call.get_or_insert_with(|| (capture, read())).1.clone();
    }
}
