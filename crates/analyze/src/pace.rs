//! What a thread did between one observation and the next.

use std::ops::Range;
use std::time::Duration;

use hangprobe_model::{
    CallClass, Counters, Evidence, FileKind, Gil, Observation, ProcessRecord, Proof, Resource,
    SchedulerState, SystemCall, ThreadRecord,
};

use crate::rules::{Reader, Reading};

/// CPU time is judged over this long, so that one beat of a heartbeat does not fill it.
const SPAN: Duration = Duration::from_secs(1);
/// A thread that sleeps works if it has this share of a CPU and runs for [`WORK_PER_WAKE`] at a time.
const WORK_SHARE: f64 = 0.02;
const WORK_PER_WAKE: Duration = Duration::from_micros(200);
/// With this share it works however often it sleeps.
const BUSY_SHARE: f64 = 0.3;
/// More bytes in [`SPAN`] than status lines and wake-up pipes account for.
const DATA_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    /// It did not run.
    Still,
    /// It ran, and was shown to stay inside one wait.
    Stays,
    /// A timer woke it, and it did next to nothing.
    Ticks,
    /// It ran, and may or may not have got on.
    Unsure,
    /// A wait of its ended or its variables changed, with next to no CPU time.
    Advances,
    Computes,
    MovesData,
}

impl Pace {
    pub fn is_work(self) -> bool {
        matches!(self, Self::Computes | Self::MovesData)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub from: Duration,
    pub until: Duration,
    pub pace: Pace,
}

/// The earliest times from which later evidence shows the thread to have stayed where it is.
#[derive(Clone, Copy, Default)]
struct Cover {
    proven: Option<(Duration, Proof)>,
    pending: Option<Duration>,
}

/// A running thread may be hard to catch at first. Its history then counts from when it was caught.
pub(crate) fn readable<'a>(thread: &'a ThreadRecord, reader: &Reader) -> &'a [Observation] {
    let missed = thread
        .history
        .iter()
        .take_while(|seen| is_running(seen) && reader.is_empty(seen.stack));
    Some(&thread.history[missed.count()..])
        .filter(|rest| rest.len() >= 4)
        .unwrap_or(&thread.history)
}

/// Oldest first.
pub(crate) fn steps(thread: &ThreadRecord, process: &ProcessRecord, reader: &Reader) -> Vec<Step> {
    let history = readable(thread, reader);
    let mut steps = Vec::with_capacity(history.len().saturating_sub(1));
    let mut cover = Cover::default();
    let mut span_start = history.len();
    // A runtime's wait that sleeps between its questions gets an answer to each, and stays the same wait.
    let mut polling_calls: Vec<_> = history
        .iter()
        .filter(|sample| {
            sample
                .call
                .as_ref()
                .is_some_and(|call| call.class() == CallClass::Sleep)
        })
        .filter(|sample| {
            reader
                .read(sample.stack)
                .wait
                .as_ref()
                .is_some_and(|wait| wait.is_runtime)
        })
        .map(|sample| reader.callers(sample.stack))
        .collect();
    polling_calls.dedup();
    for index in (1..history.len()).rev() {
        let (before, after) = (&history[index - 1], &history[index]);
        let (Some(from), Some(until)) = (before.until(), after.since()) else {
            continue;
        };
        match after
            .evidence()
            .map(|evidence| (evidence.proof, evidence.since))
        {
            Some((Proof::Pending, since)) => cover.pending = Some(since),
            Some((proof, since))
                if shows_stay(proof)
                    && cover
                        .proven
                        .is_none_or(|(later, _)| since < later || later > until) =>
            {
                cover.proven = Some((since, proof));
            }
            _ => {}
        }
        span_start = span_start.min(index - 1);
        while span_start > 0
            && history[span_start]
                .until()
                .is_some_and(|time| until.saturating_sub(time) < SPAN)
        {
            span_start -= 1;
        }
        let span = Usage::between(&history[span_start], after, history);
        let is_polling = polling_calls.contains(&reader.callers(before.stack));
        let pace = pace(
            &history[..index],
            after,
            from..until,
            is_polling,
            span,
            cover,
            reader,
        );
        // Old observations are merged, and the evidence knows better when the last progress was.
        let known_stay = cover
            .proven
            .map(|(since, _)| since)
            .filter(|&since| since > from);
        steps.push(Step {
            from,
            until: known_stay.map_or(until, |since| since.min(until)),
            pace,
        });
    }
    if let Some(first) = thread.history.first()
        && let Some(born) = first
            .since()
            .filter(|&born| born > process.first_time.unwrap_or_default())
    {
        let worked = first
            .counters()
            .is_some_and(|counters| counters.cpu_nanos as f64 >= WORK_SHARE * 1e9);
        steps.push(Step {
            from: born,
            until: born,
            pace: if worked { Pace::Computes } else { Pace::Ticks },
        });
    }
    steps.reverse();
    steps
}

/// What a thread used over about [`SPAN`].
#[derive(Clone, Copy, Default)]
struct Usage {
    share: f64,
    /// The same, of the time in which it was not waiting for a CPU.
    unhindered_share: f64,
    cpu_per_wake: Duration,
    bytes: u64,
    /// It wanted the CPU all the time, whatever it got.
    never_slept: bool,
}

impl Usage {
    fn between(first: &Observation, last: &Observation, history: &[Observation]) -> Self {
        let Some(used) = last.used_since(first) else {
            return Self {
                never_slept: is_running(first) && is_running(last),
                ..Self::default()
            };
        };
        let length = |from: Option<Duration>, to: Option<Duration>| {
            to.unwrap_or_default()
                .saturating_sub(from.unwrap_or_default())
        };
        let shortest = SPAN.min(length(
            history[0].since(),
            history[history.len() - 1].until(),
        ));
        let elapsed = length(first.until(), last.since());
        // On a busy machine even a heartbeat may wait for a CPU through two samples in a row.
        let was_running = is_running(first) && elapsed >= shortest / 2;
        let nanos = elapsed.max(shortest).as_nanos().max(1) as f64;
        Self {
            share: used.cpu_nanos as f64 / nanos,
            unhindered_share: used.cpu_nanos as f64
                / (nanos - used.queued_nanos as f64).max(nanos / 4.0),
            cpu_per_wake: Duration::from_nanos(used.cpu_nanos / used.sleeps.max(1)),
            bytes: (used.bytes_read.saturating_add(used.bytes_written) as f64
                / elapsed.max(SPAN).as_secs_f64()) as u64,
            never_slept: used.sleeps == 0 && was_running && is_running(last),
        }
    }

    fn works_between_sleeps(self) -> bool {
        self.unhindered_share >= WORK_SHARE && self.cpu_per_wake >= WORK_PER_WAKE
    }

    fn is_busy(self) -> bool {
        self.never_slept || self.share >= BUSY_SHARE || self.works_between_sleeps()
    }
}

fn pace(
    earlier: &[Observation],
    after: &Observation,
    Range {
        start: from,
        end: until,
    }: Range<Duration>,
    is_polling: bool,
    span: Usage,
    cover: Cover,
    reader: &Reader,
) -> Pace {
    let before = &earlier[earlier.len() - 1];
    let used = after.used_since(before);
    let runs = is_running(before) || is_running(after);
    let woke = used.map_or(before.stack != after.stack, |used| {
        used.runs > 0 || used.sleeps > 0
    });
    if !runs && !woke {
        return Pace::Still;
    }
    let used = used.unwrap_or_default();
    let (was, is) = (reader.read(before.stack), reader.read(after.stack));
    if span.bytes >= DATA_BYTES
        && (used.bytes_read > 0 || used.bytes_written > 0)
        && !is.is_parked()
    {
        return Pace::MovesData;
    }
    let is_alone_busy =
        used.cpu_nanos as f64 >= WORK_SHARE * until.saturating_sub(from).as_nanos() as f64;
    let is_busy = span.is_busy() && (runs || is_alone_busy);
    let was_woken = used.sleeps > 0
        && !is_polling
        && before.call.as_deref().is_some_and(is_woken_only_by_others);
    let waits_for = |reading: &Reading, resources: &[Resource]| {
        let blocking = reading.wait.as_ref().filter(|wait| !wait.polls);
        blocking
            .and_then(|wait| wait.resource)
            .is_some_and(|resource| resources.contains(&resource))
    };
    let stays_in = |resources: &[Resource]| waits_for(was, resources) && waits_for(is, resources);

    let proof = cover
        .proven
        .filter(|&(since, _)| since <= from)
        .map(|(_, proof)| proof);
    if proof == Some(Proof::NoReturn) {
        return Pace::Stays;
    }
    let exchanges_messages = runs && used.bytes_read > 0 && used.bytes_written > 0;
    if exchanges_messages && stays_in(&[Resource::Ranks]) {
        return Pace::Computes;
    }
    // The end of a stop or a page fault wakes a spinning thread, and is no progress.
    let would_run = |seen: &Observation| is_running(seen) || is_interrupted(seen);
    let is_in_loop = proof.is_some_and(|proof| proof != Proof::FrozenCallers);
    if is_in_loop && would_run(before) && would_run(after) {
        return Pace::Stays;
    }
    // Inferred evidence sees only the moments of the samples, and a thread that sleeps in all of them works between.
    if proof.is_some() && !was_woken && (runs || !span.works_between_sleeps()) {
        return Pace::Stays;
    }
    if was.is_parked() && is.is_parked() && (runs || !is_busy) {
        return if was_woken {
            Pace::Advances
        } else {
            Pace::Ticks
        };
    }
    let is_shut_out =
        after.gil == Some(Gil::Waits) && before.gil == after.gil && before.stack == after.stack;
    // It asks for the GIL every 5 ms, which on a slow machine takes as much CPU time as some work does.
    let only_asks_for_gil = is_shut_out && before.wait == after.wait && span.share < BUSY_SHARE;
    if is_busy && !only_asks_for_gil {
        let is_unread = reader.is_empty(after.stack)
            || reader.is_empty(before.stack) && after.evidence().is_some();
        let may_spin = stays_in(&[
            Resource::Ranks,
            Resource::Gpu,
            Resource::Lock,
            Resource::Team,
        ]);
        let is_unproven = runs && may_spin && after.evidence().is_none();
        let is_pending = cover.pending.is_some_and(|since| since <= from);
        return if is_unread && used.sleeps == 0 || is_unproven || is_pending {
            Pace::Unsure
        } else {
            Pace::Computes
        };
    }
    let is_in_call = was.known.wait.or(is.known.wait).is_some();
    let has_got_on = has_got_on(earlier, after, is_in_call);
    if has_got_on && stays_in(&[Resource::Ranks, Resource::Gpu]) {
        return Pace::Computes;
    }
    if is_shut_out {
        return Pace::Stays;
    }
    // What a loop reads between two sleeps may be the file that it polls.
    let is_fed = used.bytes_read > 0 && was.known.watches_descriptors;
    let was_in_runtime = was.wait.as_ref().is_some_and(|wait| {
        wait.is_runtime && !wait.polls && wait.resource != Some(Resource::Clients)
    });
    let has_left = was_in_runtime
        && !reader.is_empty(after.stack)
        && reader.callers(before.stack) != reader.callers(after.stack);
    if was_woken || is_fed || has_left || has_got_on {
        Pace::Advances
    } else {
        Pace::Ticks
    }
}

/// Whether the evidence counts from a later time than before.
fn has_got_on(earlier: &[Observation], after: &Observation, is_in_call: bool) -> bool {
    let before = earlier.last().and_then(Observation::evidence);
    let Some((was, is)) = before.zip(after.evidence()) else {
        return false;
    };
    let is_of_variables = |evidence: &Evidence| evidence.proof == Proof::SameVariables;
    if is_in_call || is_of_variables(&was) == is_of_variables(&is) {
        return is.since > was.since;
    }
    // A loop's code is followed while it runs, and its variables while it sleeps. Each counts from its own first look.
    let mut evidence = earlier.iter().filter_map(Observation::evidence);
    is_of_variables(&is)
        && evidence
            .rfind(is_of_variables)
            .is_some_and(|was| is.since > was.since)
}

/// Whether it shows that the CPU time which the thread used went into a wait.
pub(crate) fn shows_stay(proof: Proof) -> bool {
    matches!(
        proof,
        Proof::NoReturn
            | Proof::FrozenCallers
            | Proof::WatchingLoop
            | Proof::EndlessLoop
            | Proof::ComputingLoop
            | Proof::RepeatedState
    )
}

/// It keeps going back to sleep at once. Short of a CPU, such a thread is still found running most of the time.
pub(crate) fn only_dozes(used: Counters) -> bool {
    used.sleeps > 3 && Duration::from_nanos(used.cpu_nanos / used.sleeps) < WORK_PER_WAKE
}

fn is_running(sample: &Observation) -> bool {
    sample.scheduler == SchedulerState::Running
}

pub(crate) fn is_interrupted(sample: &Observation) -> bool {
    sample.scheduler.is_interrupted(sample.call.as_deref())
}

/// Signals and timer descriptors are how some heartbeats keep time.
fn is_woken_only_by_others(call: &SystemCall) -> bool {
    let is_timer = call
        .file
        .as_ref()
        .is_some_and(|file| file.kind == FileKind::Other && file.name.contains("timerfd"));
    let may_end_by_itself = matches!(
        call.class(),
        CallClass::Signal | CallClass::Restarted | CallClass::GpuDriver
    );
    call.timed != Some(true) && !is_timer && !may_end_by_itself && call.request.is_none()
}
