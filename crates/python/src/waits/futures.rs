//! Waits for a `concurrent.futures.Future`, which sleep on a condition or an event.

use hangprobe_model::WaitKind;

use super::{Holder, Sleeper, ThreadWait};
use crate::Object;

const MAX_FUTURES: usize = 1 << 14;

impl Sleeper<'_, '_> {
    pub(super) fn future(&self) -> Option<ThreadWait> {
        let mut callers = self.frames.iter().filter(|it| !it.is_in("threading.py"));
        let caller = (callers.next()).filter(|it| it.is_in("concurrent/futures/_base.py"))?;
        let futures = match caller.function() {
            "result" | "exception" => vec![caller.local("self")?],
            "wait" => all_of(caller.local("not_done")?)?,
            "as_completed" => all_of(caller.local("pending")?)?,
            _ => return None,
        };
        let state = |future: Object| future.attribute("_state")?.string();
        let (mut workers, mut is_queued) = (Vec::new(), true);
        for future in futures {
            if !matches!(&*state(future)?, "PENDING" | "RUNNING") {
                continue;
            }
            if (self.own_loop.as_ref()).is_some_and(|own| own.must_run(future)) {
                workers.push(self.tid);
                is_queued = false;
                continue;
            }
            let holdings = (self.holdings)();
            workers.extend(holdings.runners(future)?);
            is_queued &= holdings.is_queued(future);
            workers.sort_unstable();
            workers.dedup();
        }
        (!workers.is_empty()).then(|| ThreadWait {
            is_queued,
            ..ThreadWait::new(WaitKind::Future, workers.into_iter().map(Holder::Thread))
        })
    }
}

/// Any one of them may end the wait, so a part would not do.
fn all_of(futures: Object<'_>) -> Option<Vec<Object<'_>>> {
    (futures.length()? <= MAX_FUTURES as u64).then(|| futures.elements(MAX_FUTURES))?
}
