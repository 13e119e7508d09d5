//! Reads the owner of the lock, or the thread or future, for which a thread has been waiting.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::arch::SYSTEM_CALL_ARGUMENTS;
use hangprobe_model::{CallClass, Owner, PythonWait, StackId, ThreadSample, Wait, WaitKind};
use hangprobe_python::{Holder, Objects};

use super::Scene;

/// The waits of a job that works end sooner, and so cost nothing.
const PATIENCE: Duration = Duration::from_millis(200);
/// A lock may pass from one thread to another while a third sleeps on.
const PERIOD: Duration = Duration::from_secs(1);
const PERIOD_PER_COST: u32 = 100;
const MAX_PERIODS: u64 = 32;

/// A later thread may be given the same ident, take the lock and end in turn.
const READINGS_OF_ABSENCE: u32 = 4;

type Found = (Arc<Wait>, PythonWait);

#[derive(Default)]
pub(super) struct WaitReader(Option<Stay>);

struct Stay {
    stack: StackId,
    /// Of the thread's sleep. A wait with a timeout is followed from one sleep to the next.
    capture: Option<u64>,
    since: Duration,
    read_at: Option<Duration>,
    found: Option<Found>,
}

impl WaitReader {
    pub fn follow(&mut self, scene: &Scene, sample: &ThreadSample) -> Option<Found> {
        let look = scene.look;
        let on_futex = |class| matches!(class, CallClass::Futex | CallClass::Restarted);
        let call = (sample.call.as_ref()).filter(|call| on_futex(call.class()));
        let Some(call) = call.filter(|_| !look.known().is_background) else {
            self.0 = None;
            return None;
        };
        let capture = (call.timed == Some(false)).then(|| look.thread.capture_count());
        (self.0).take_if(|stay| (stay.stack, stay.capture) != (look.stack.id, capture));
        let stay = self.0.get_or_insert(Stay {
            stack: look.stack.id,
            capture,
            since: look.time,
            read_at: None,
            found: None,
        });
        // All waiters are due in the same samples, so that one look at the other threads serves them.
        let cost = scene.tools.decoder.python.cost_of_holdings() * PERIOD_PER_COST;
        let periods = (cost.div_duration_f64(PERIOD) as u64).next_power_of_two();
        let round = |time: Duration| time.as_secs() / PERIOD.as_secs() / periods.min(MAX_PERIODS);
        let is_due = match stay.read_at {
            None => scene.is_process_first || look.time >= stay.since + PATIENCE,
            Some(time) => {
                round(time) != round(look.time)
                    && (stay.found.is_some() || time < stay.since + PERIOD)
            }
        };
        if is_due {
            // The locks of `multiprocessing` are in shared memory, and those of `threading` are not.
            let found = if call.shared {
                read_queue_lock(scene)
            } else {
                read(scene)
            };
            // Its frames were read as if it were still in them.
            let is_valid = !look.thread.has_woken() && (found.is_none() || is_in_place(scene));
            stay.found = found.filter(|_| is_valid);
            stay.read_at = is_valid.then_some(look.time);
            stay.since = if is_valid { stay.since } else { look.time };
        }
        stay.found.clone()
    }
}

/// The kernel does not always show whether a thread has woken.
fn is_in_place(scene: &Scene) -> bool {
    let (look, python) = (scene.look, &scene.tools.decoder.python);
    look.unwound.python.as_ref().is_some_and(|then| {
        let now = python.try_read(then.tid());
        now.is_some_and(|now| now.has_frames_of(then))
    })
}

fn read_queue_lock(scene: &Scene) -> Option<Found> {
    let objects = scene.tools.decoder.python.objects()?;
    let descriptor = objects.pipe_of_awaited_queue(scene.look.unwound.python.as_ref()?)?;
    let pipe = (scene.tools.live.as_ref()?.process).name_of_descriptor(descriptor)?;
    let wait = Wait {
        kind: WaitKind::QueueLock,
        object: Some(pipe.to_string_lossy().into()),
        owners: Vec::new(),
    };
    Some((Arc::new(wait), PythonWait::default()))
}

fn read(scene: &Scene) -> Option<Found> {
    let (unwound, python) = (scene.look.unwound, &scene.tools.decoder.python);
    let (stack, objects) = (unwound.python.as_ref()?, python.objects()?);
    let futex = (unwound.walk.frames.first()?.registers).get(SYSTEM_CALL_ARGUMENTS[0])?;
    let read =
        |objects: &Objects| objects.thread_wait(stack, futex, scene.uvloop, &|| python.holdings());
    let found = read(&objects)?;
    // A holder may let go of the lock and end between the read of the one and that of the other.
    let is_gone = (found.holders.iter()).any(|holder| matches!(holder, Holder::Gone(_)));
    let agrees = |_| python.objects().and_then(|again| read(&again)).as_ref() == Some(&found);
    if is_gone && !(0..READINGS_OF_ABSENCE).all(agrees) {
        return None;
    }
    let owner = |&holder: &Holder| match holder {
        Holder::Thread(tid) => scene.live_threads(&[tid]).pop(),
        // A thread that has left Python is about to end, and a later one may have been given its id.
        Holder::Gone(Some(tid)) => {
            (scene.owner(tid)).filter(|it| !matches!(it, Owner::Thread { .. }))
        }
        Holder::Gone(None) => Some(Owner::Exited { tid: 0 }),
    };
    let owners: Option<_> = found.holders.iter().map(owner).collect();
    let wait = Wait {
        kind: found.kind,
        object: found.object.map(Arc::from),
        owners: owners.unwrap_or_default(),
    };
    let details = PythonWait {
        name: found.name.map(Arc::from),
        named_in: found.named_in,
        likely_holders: scene.live_threads(&found.likely_holders),
        is_queued: found.is_queued,
        holding_task: found.holding_task.map(Arc::from),
        handler: (scene.look.is_main.then(|| objects.signal_handler(stack))).flatten(),
    };
    Some((Arc::new(wait), details))
}
