//! Reads what a thread's MPI call waits for, once the thread has stayed in it.
//!
//! The arguments come from the copy of the stack, and so are of one instant. The library's objects are read later, while
//! the thread runs. They count only if the callers' return addresses are still in place afterwards.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_attach::{CpuTimer, RegisterTrap};
use hangprobe_model::{CodeAddress, Memory, RankCall, ThreadSample};
use hangprobe_mpi::Call;
use hangprobe_unwind::WalkedFrame;

use super::breakpoints::Breakpoint;
use super::mpi_library::{self, AtEntry};
use super::probe::{Look, Probe};
use super::tools::Tools;

/// However short the interval, the library's objects are read only this often.
const PERIOD: Duration = Duration::from_millis(50);
/// With long queues the period grows, so that reading takes no more than one part in this many of the time.
const TIME_SHARE: u32 = 50;
/// How many different tests of one loop are kept.
const MAX_TESTS: usize = 16;
const CALLERS: usize = 6;

#[derive(Default)]
pub(super) struct MpiProbe {
    /// The latest look that found the thread in the MPI library.
    visit: Option<Visit>,
    /// Whether that was the latest look of all.
    is_inside: bool,
    /// The tests that the thread was seen to make, and when.
    tests: Vec<(Call, Duration)>,
    /// A loop that sleeps is hardly ever caught in its test, so the registers are copied at one pass through its entry.
    trap: Option<(Breakpoint<RegisterTrap>, u64)>,
    answer: Option<Answer>,
    /// Counts from the start of sampling.
    next_reading: Duration,
}

struct Visit {
    /// The return addresses that lead to the library, each with the stack pointer that goes with it.
    callers: Vec<(u64, u64)>,
    call: Option<Call>,
    has_stayed: bool,
    /// Where each of those return addresses is on the stack, and the word that was there.
    links: Vec<(u64, u64)>,
}

struct Answer {
    calls: Vec<Call>,
    described: Option<Arc<RankCall>>,
    time: Duration,
}

impl Probe for MpiProbe {
    fn observe(&mut self, look: &Look, tools: &mut Tools) {
        let known = look.known();
        let is_waiting = known.wait.or(known.test).is_some() && !known.is_background;
        let outermost = is_waiting.then(|| mpi_library::outermost_frame(look, tools));
        let was_inside = std::mem::replace(&mut self.is_inside, outermost.flatten().is_some());
        let Some(outermost) = outermost.flatten() else {
            return;
        };
        let frames = &look.unwound.walk.frames[outermost + 1..];
        let place = |frame: &WalkedFrame| match frame.address {
            CodeAddress::Return(address) => Some((address, frame.registers.sp()?)),
            CodeAddress::Exact(_) => None,
        };
        let callers = Vec::from_iter(frames.iter().filter_map(place).take(CALLERS));
        let earlier = self.visit.take().filter(|visit| visit.callers == callers);
        // There may be no later look at a snapshot's thread, or at one that sleeps.
        let is_urgent = look.is_first || !look.is_running();
        let call = (is_urgent || earlier.is_some())
            .then(|| mpi_library::read_call(look, outermost, tools))
            .flatten();
        let earlier = earlier.and_then(|visit| visit.call);
        let is_same = earlier.zip(call.as_ref()).is_some_and(|(earlier, call)| {
            earlier.agrees_with(call) && (was_inside || call.function().is_test())
        });
        if let Some(call) = call.as_ref().filter(|call| call.function().is_test()) {
            self.add_test(call.clone(), look.time);
        } else if !is_same {
            self.answer = None;
        }
        self.visit = Some(Visit {
            links: links(&callers, &look.unwound.stack),
            callers,
            call,
            has_stayed: is_same || is_urgent,
        });
    }

    fn record(&mut self, look: &Look, sample: &mut ThreadSample, tools: &mut Tools) {
        let in_loop = sample.tests.as_ref().zip(sample.evidence);
        match in_loop {
            Some((test, evidence)) => {
                self.tests.retain(|&(_, time)| time >= evidence.since);
                self.catch_test(test, evidence.since, look, tools);
            }
            None => (self.tests, self.trap) = (Vec::new(), None),
        }
        let visit = self
            .visit
            .as_ref()
            .filter(|visit| self.is_inside && visit.has_stayed);
        let (calls, links) = match visit
            .and_then(|visit| Some((visit.call.as_ref()?, &visit.links)))
        {
            Some((call, links)) if !call.function().is_test() => (vec![call.clone()], &links[..]),
            Some((call, _)) if self.tests.is_empty() => (vec![call.clone()], &[][..]),
            _ => (
                self.tests.iter().map(|(call, _)| call.clone()).collect(),
                &[][..],
            ),
        };
        self.answer.take_if(|answer| {
            // A call with the same arguments may be a later one, with other requests.
            let may_have_returned = sample
                .evidence
                .is_none_or(|evidence| evidence.since > answer.time);
            let mut pairs = answer.calls.iter().zip(&calls);
            may_have_returned
                || answer.calls.len() != calls.len()
                || !pairs.all(|(one, other)| one.agrees_with(other))
        });
        if !calls.is_empty() && look.time >= self.next_reading {
            let timer = CpuTimer::start();
            let described = mpi_library::describe(&calls, tools);
            let memory = tools.decoder.space.memory();
            let has_stayed = links
                .iter()
                .all(|&(at, word)| memory.read_u64(at) == Some(word));
            // The first reading also finds the layout.
            let cost = if look.is_first {
                Duration::ZERO
            } else {
                timer.used()
            };
            self.next_reading = look.time + PERIOD.max(cost * TIME_SHARE).min(PERIOD * TIME_SHARE);
            let earlier = self.answer.take().and_then(|answer| answer.described);
            let share = |described| {
                earlier
                    .filter(|it| **it == described)
                    .unwrap_or_else(|| Arc::new(described))
            };
            let described = described.filter(|_| has_stayed).map(share);
            self.answer = Some(Answer {
                calls,
                described,
                time: look.time,
            });
        }
        if let Some(described) = self
            .answer
            .as_ref()
            .and_then(|answer| answer.described.clone())
        {
            sample.rank_call = Some(described);
        }
    }
}

impl MpiProbe {
    fn add_test(&mut self, call: Call, time: Duration) {
        let room = self.tests.len() < MAX_TESTS;
        match self
            .tests
            .iter_mut()
            .find(|(other, _)| other.agrees_with(&call))
        {
            Some((other, seen)) => {
                // Two partial sightings may be of different calls, so they are never put together.
                if call.knows_as_much_as(other) {
                    *other = call;
                }
                *seen = time;
            }
            None if room => self.tests.push((call, time)),
            None => {}
        }
    }

    /// Sets a trap at one sample, and takes it up at the next.
    fn catch_test(&mut self, test: &str, since: Duration, look: &Look, tools: &mut Tools) {
        if let Some((trap, entry)) = self.trap.take() {
            let function =
                mpi_library::library(tools).and_then(|library| library.function_at(entry));
            if let Some((function, registers)) =
                function.zip(trap.registers()).filter(|_| since < look.time)
            {
                self.add_test(Call::read(function, &mut AtEntry(registers)), look.time);
            }
        } else if since < look.time && look.time >= self.next_reading {
            let entry = mpi_library::entry_of(test, tools);
            self.trap = entry.and_then(|entry| {
                Some((
                    tools
                        .caches
                        .breakpoints
                        .set_trap(look.thread.tid(), entry)?,
                    entry,
                ))
            });
        }
    }
}

/// A return address is just below its caller's stack pointer on x86-64. On Arm it is at the other end of the frame, and
/// may be signed.
fn links(callers: &[(u64, u64)], stack: &dyn Memory) -> Vec<(u64, u64)> {
    const REACH: u64 = 64;
    const UNSIGNED: u64 = (1 << 48) - 1;
    let link = |&(address, sp): &(u64, u64)| {
        let mut below = (1..=REACH).map_while(|words| {
            let at = sp.checked_sub(words * 8)?;
            Some((at, stack.read_u64(at)?))
        });
        below.find(|(_, word)| word & UNSIGNED == address & UNSIGNED)
    };
    callers.iter().filter_map(link).collect()
}
