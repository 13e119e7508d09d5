//! Captures and unwinds threads, and tries again where the outcome could be wrong.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hangprobe_attach::{
    Attempt, Capture, CaptureOptions, Capturer, Change, Inspector, Process, Snapshot, StackCopy,
    StackReader, Stillness, StopMode, Thread,
};
use hangprobe_model::StackEnd;
use hangprobe_python::{ThreadStack, Torn};
use hangprobe_unwind::Walk;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::code_check::{Checked, LateLibraryCheck, Libraries, LibraryCheck, UnloadHistory};
use crate::decoder::Decoder;
use crate::python::Python;
use crate::running_python::RunningPython;
use crate::shared::Shared;
use crate::unwound_sample::UnwoundSample;

/// The last of these reads the map while the thread is still, and makes do with what it gets.
const TRIES: u32 = 4;
const MAP_LIFETIME: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_micros(100);

pub(crate) struct Observer {
    pub process: Arc<Process>,
    mode: StopMode,
    proc_only: bool,
    /// Variables may lie below the stack pointer, where a perf sample has nothing.
    wants_red_zone: bool,
    /// The threads that were last found with a variable in a floating-point register.
    wants_floats: FxHashSet<u32>,
    capturer: Capturer,
    pub inspector: Inspector,
    pub decoder: Decoder,
    running_python: RunningPython,
    map_read_at: Option<Instant>,
    /// What a first try needs.
    care: LibraryCheck,
    libraries: FxHashMap<u32, Libraries>,
    unload_history: UnloadHistory,
}

/// What is read while a thread is still, besides its stack.
type Extra = (Checked, Result<Option<ThreadStack>, Torn>);

/// A sample that has yet to be accepted.
struct Draft {
    unwound: UnwoundSample,
    checked: Checked,
    vouched_for: bool,
    /// It is a perf sample, after which the thread ran on.
    moving: bool,
    /// The copy lacked part of the stack.
    cut_short: bool,
    /// Python's frames were caught in mid-change.
    is_torn: bool,
}

enum Slot {
    /// `needs_stillness` once a thread that runs on has proved not to do.
    Wanted {
        tries: u32,
        needs_stillness: bool,
    },
    Drafted {
        tries: u32,
        draft: Draft,
    },
    Done(Option<UnwoundSample>),
}

impl Slot {
    const NEW: Self = Self::Wanted {
        tries: 0,
        needs_stillness: false,
    };
}

impl Observer {
    pub fn new(process: Arc<Process>, shared: &Shared, mode: StopMode, proc_only: bool) -> Self {
        let mut capturer = Capturer::new(process.clone(), mode, proc_only);
        capturer.set_reads_floats(shared.locals);
        Self {
            capturer,
            wants_floats: FxHashSet::default(),
            inspector: Inspector::new(process.clone(), proc_only),
            decoder: Decoder::new(process.clone(), shared.modules.clone()),
            running_python: RunningPython::default(),
            process,
            mode,
            proc_only,
            wants_red_zone: shared.locals,
            map_read_at: None,
            care: LibraryCheck::None,
            libraries: FxHashMap::default(),
            unload_history: UnloadHistory::new(),
        }
    }

    pub fn take_notes(&mut self) -> impl Iterator<Item = String> + use<> {
        [
            self.capturer.take_notes(),
            self.decoder.take_notes(),
            Vec::from_iter(self.running_python.take_note()),
        ]
        .into_iter()
        .flatten()
    }

    pub fn forget(&mut self, tid: u32) {
        self.libraries.remove(&tid);
        self.wants_floats.remove(&tid);
        self.running_python.forget(tid);
    }

    /// Whether the thread's next capture is to have its floating-point registers, which takes a stop.
    pub fn set_wants_floats(&mut self, tid: u32, wants_floats: bool) {
        match wants_floats {
            true => self.wants_floats.insert(tid),
            false => self.wants_floats.remove(&tid),
        };
    }

    /// To be called ahead of a sample in which any thread is to be observed.
    pub fn prepare(&mut self) {
        if self.proc_only {
            return;
        }
        let memory = self.process.memory.clone();
        memory.begin_sample();
        let is_due = self
            .map_read_at
            .is_none_or(|time| time.elapsed() > MAP_LIFETIME);
        self.care = if memory.layout().holds_at(memory.faults()) {
            LibraryCheck::None
        } else {
            LibraryCheck::CheckLibraries
        };
        if is_due {
            memory.refresh_lazily();
            self.map_read_at = Some(Instant::now());
        }
        self.decoder.prepare();
    }

    /// Gives a sample for each thread, or `None` if it is gone. Those that are hard to catch get `timeout` in all.
    pub fn observe(
        &mut self,
        threads: &mut [&mut Thread],
        timeout: Duration,
    ) -> Vec<Option<UnwoundSample>> {
        let mut slots: Vec<_> = threads.iter().map(|_| Slot::NEW).collect();
        if self.mode == StopMode::All {
            self.observe_together(threads, &mut slots);
        } else if threads
            .iter()
            .filter(|thread| thread.capture_count() == 0)
            .count()
            * 2
            > threads.len()
        {
            self.capturer.read_ahead(threads);
        }
        let mut since: Option<Instant> = None;
        loop {
            let last_call = since.is_some_and(|since| since.elapsed() >= timeout);
            let mut waits = false;
            for (thread, slot) in threads.iter_mut().zip(&mut slots) {
                if let Slot::Wanted {
                    tries,
                    needs_stillness,
                } = *slot
                {
                    let stillness = self.stillness(thread, tries, needs_stillness);
                    let options = CaptureOptions {
                        last_call,
                        stillness,
                    };
                    if let Some(outcome) = self.attempt(thread, tries, options) {
                        *slot = outcome;
                    }
                    waits |= matches!(slot, Slot::Wanted { .. });
                }
            }
            self.audit(threads, &mut slots);
            if slots.iter().all(|slot| matches!(slot, Slot::Done(_))) {
                return slots
                    .into_iter()
                    .map(|slot| {
                        if let Slot::Done(unwound) = slot {
                            unwound
                        } else {
                            None
                        }
                    })
                    .collect();
            }
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            if waits {
                let threads = threads.iter().map(|thread| &**thread);
                self.capturer.wait(threads, POLL.max(waited / 8));
            }
        }
    }

    fn observe_together(&mut self, threads: &mut [&mut Thread], slots: &mut [Slot]) {
        for tries in 0..TRIES {
            let read = reader(
                &self.process,
                &self.libraries,
                &self.decoder.python,
                self.care_for(tries),
            );
            let captures = self.capturer.capture_together(threads, read);
            for ((thread, slot), capture) in threads.iter_mut().zip(&mut *slots).zip(captures) {
                *slot = capture.map_or(Slot::NEW, |capture| self.draft(thread, capture, tries));
            }
            self.audit(threads, slots);
            if !slots
                .iter()
                .any(|slot| matches!(slot, Slot::Wanted { tries: 1.., .. }))
            {
                return;
            }
        }
    }

    fn care_for(&self, tries: u32) -> LibraryCheck {
        match tries {
            0 => self.care,
            1 => LibraryCheck::CheckLibraries,
            _ => LibraryCheck::ReadMap,
        }
    }

    fn stillness(&self, thread: &Thread, tries: u32, needs_stillness: bool) -> Stillness {
        if needs_stillness {
            Stillness::Required
        } else if self.wants_floats.contains(&thread.tid()) {
            Stillness::Stopped
        } else if tries > 0
            || self.wants_red_zone
            || thread.has_deep_stack()
            || self.decoder.python.knows(thread.inner_tid())
        {
            Stillness::Preferred
        } else {
            Stillness::Unneeded
        }
    }

    /// `None` if it is to be attempted again later.
    fn attempt(
        &mut self,
        thread: &mut Thread,
        tries: u32,
        options: CaptureOptions,
    ) -> Option<Slot> {
        let read = reader(
            &self.process,
            &self.libraries,
            &self.decoder.python,
            self.care_for(tries),
        );
        match self.capturer.capture(thread, options, read) {
            Attempt::Taken(capture) => Some(self.draft(thread, *capture, tries)),
            Attempt::Later => None,
            Attempt::Gone => Some(Slot::Done(None)),
        }
    }

    fn draft(&mut self, thread: &mut Thread, capture: Capture<Extra>, tries: u32) -> Slot {
        let Capture {
            scheduler,
            counters,
            call,
            is_call_known,
            snapshot,
        } = capture;
        let sleeper = is_call_known
            .then(|| self.inspector.describe(thread, scheduler, call))
            .flatten();
        let is_from_stop = snapshot.as_ref().is_ok_and(|it| it.is_from_stop);
        let unwound = |walk, stack, python| UnwoundSample {
            scheduler,
            counters,
            sleeper,
            walk,
            stack,
            has_late_red_zone: false,
            is_from_stop,
            floats: None,
            python,
        };
        let (mut floats, mut walked) = match snapshot {
            Ok(mut snapshot) => (snapshot.floats.take(), self.walk(thread, snapshot)),
            Err(end) => {
                let is_readable = end == StackEnd::NotStopped && !self.proc_only;
                let python = is_readable
                    .then(|| {
                        self.running_python
                            .read_unplaced(&self.decoder.python, thread)
                    })
                    .flatten();
                return Slot::Done(Some(unwound(no_walk(end), StackCopy::default(), python)));
            }
        };
        if walked.walk.wants_registers {
            let read = reader(
                &self.process,
                &self.libraries,
                &self.decoder.python,
                self.care_for(tries),
            );
            if let Some(mut snapshot) = self.capturer.recapture_with_registers(thread, read) {
                (floats, walked) = (snapshot.floats.take(), self.walk(thread, snapshot));
            }
        }
        let Walked {
            walk,
            mut stack,
            extra,
            cut_short,
        } = walked;
        let moving = extra.is_none();
        if moving {
            // A leaf function may keep its variables there, and the evidence compares them.
            stack.add_red_zone(&*self.process.memory);
        }
        let (checked, python) = extra.unwrap_or_else(|| {
            (
                Checked::not_at_all(&self.process.memory),
                self.running_python
                    .read(&self.decoder.python, thread, &walk),
            )
        });
        let vouched_for = self
            .libraries
            .entry(thread.tid())
            .or_default()
            .vouch_for(&walk, &checked);
        let is_torn = python.is_err();
        let unwound = UnwoundSample {
            has_late_red_zone: moving,
            floats,
            ..unwound(walk, stack, python.ok().flatten())
        };
        Slot::Drafted {
            tries,
            draft: Draft {
                unwound,
                checked,
                vouched_for,
                moving,
                cut_short,
                is_torn,
            },
        }
    }

    fn walk(&mut self, thread: &mut Thread, snapshot: Snapshot<Extra>) -> Walked {
        let Snapshot {
            registers,
            stack,
            while_still: extra,
            ..
        } = snapshot;
        let memory = self.process.memory.clone();
        self.decoder.use_maps(
            &extra
                .as_ref()
                .map_or_else(|| memory.maps(), |(checked, _)| checked.layout.maps.clone()),
        );
        if extra.is_none() {
            // An epilogue's table may point below the stack pointer, where a perf sample has nothing.
            let walk = self.decoder.unwind(registers, &stack);
            if walk.end == StackEnd::Complete {
                return Walked {
                    walk,
                    stack,
                    extra,
                    cut_short: false,
                };
            }
        }
        let reader = StackReader::new(&stack, &memory);
        let walk = self.decoder.unwind(registers, &reader);
        if !reader.went_beyond_copy() {
            return Walked {
                walk,
                stack,
                extra,
                cut_short: false,
            };
        }
        thread.widen_copy(&reader);
        if thread.change() == Change::None {
            return Walked {
                walk,
                stack: reader.into_copy(),
                extra,
                cut_short: false,
            };
        }
        Walked {
            walk: self.decoder.unwind(registers, &stack),
            stack,
            extra,
            cut_short: true,
        }
    }

    /// Accepts each draft, or asks for another try.
    fn audit(&mut self, threads: &mut [&mut Thread], slots: &mut [Slot]) {
        let memory = &self.process.memory;
        let mut audit = None;
        for (thread, slot) in threads.iter_mut().zip(slots) {
            *slot = match std::mem::replace(slot, Slot::Done(None)) {
                Slot::Drafted { tries, mut draft } => {
                    let is_sound = draft.vouched_for || {
                        let audit = audit.get_or_insert_with(|| LateLibraryCheck::new(memory));
                        let layout = if draft.moving {
                            thread.layout_before_sample()
                        } else {
                            &draft.checked.layout
                        };
                        audit.nothing_changed(layout) || {
                            let in_place =
                                audit.libraries_are_in_place(&draft.unwound.walk, &draft.checked);
                            match draft.moving {
                                true => self.unload_history.vouches(
                                    in_place,
                                    self.decoder.space.generation(),
                                    tries + 1 == TRIES,
                                ),
                                false => in_place && thread.change() == Change::None,
                            }
                        }
                    };
                    if !is_sound && draft.moving {
                        memory.refresh();
                    }
                    let is_lacking =
                        draft.cut_short || !is_sound && self.unload_history.has_unloaded();
                    if (!is_sound || draft.cut_short || draft.is_torn) && tries + 1 < TRIES {
                        Slot::Wanted {
                            tries: tries + 1,
                            needs_stillness: is_lacking && tries > 0,
                        }
                    } else {
                        if !is_sound {
                            (draft.unwound.walk, draft.unwound.python) =
                                (no_walk(StackEnd::NoAnswer), None);
                        }
                        Slot::Done(Some(draft.unwound))
                    }
                }
                other => other,
            };
        }
    }
}

struct Walked {
    walk: Walk,
    stack: StackCopy,
    extra: Option<Extra>,
    /// The copy lacked part of the stack.
    cut_short: bool,
}

fn reader<'a>(
    process: &'a Process,
    libraries: &'a FxHashMap<u32, Libraries>,
    python: &'a Python,
    care: LibraryCheck,
) -> impl Fn(&Thread) -> Extra + 'a {
    move |thread| {
        let none = Libraries::default();
        (
            libraries
                .get(&thread.tid())
                .unwrap_or(&none)
                .check(care, &process.memory),
            python.read(thread.inner_tid()),
        )
    }
}

fn no_walk(end: StackEnd) -> Walk {
    Walk {
        frames: Vec::new(),
        end,
        wants_registers: false,
        outside_maps: false,
    }
}
