//! Adds Python's frames, thread names and GIL to the samples of a process.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hangprobe_attach::CpuTimer;
use hangprobe_model::{
    Catalog, FrameId, Gil, Mapping, Maps, Memory, Owner, SchedulerState, Stack, ThreadInfo,
    ThreadSample, Wait, WaitKind, is_python_interpreter,
};
use hangprobe_python::{
    EVAL_FUNCTION, GilRole, Holdings, Interpreter, NativeFrame, Objects, StackMerger, ThreadStack,
    Torn, Unsupported,
};
use hangprobe_symbols::AddressSpace;
use rustc_hash::FxHashMap;

use crate::target::Target;
use crate::unwound_sample::UnwoundSample;

const NAME_LIFETIME: Duration = Duration::from_millis(250);
/// A running thread can be caught in mid-change, but not this often in a row.
const TORN_READS_THAT_MEAN_CORRUPTION: u32 = 16;

const TOO_FAST_NOTE: &str = "some samples of running threads have no Python frames: the frames changed while they \
                             were read, and the thread could be neither preempted nor safely stopped";

/// Thread ids are those of the process's own namespace.
pub(crate) struct Python {
    target: Arc<dyn Target>,
    memory: Arc<dyn Memory + Send + Sync>,
    found: Option<Found>,
    /// The map that was last searched for an interpreter.
    searched: Arc<Maps>,
    /// The code of an eval function that was on a stack while no interpreter was known.
    lead: Option<Mapping>,
    followed: Option<Mapping>,
    notes: Vec<String>,
    round: Round,
}

/// What the threads of one sample share.
#[derive(Default)]
struct Round {
    first_time: Option<Duration>,
    time: Option<Duration>,
    holdings: OnceCell<Holdings>,
    cost: Cell<Duration>,
}

struct Found {
    code: Mapping,
    interpreter: RefCell<Interpreter>,
    merger: StackMerger,
    /// How many reads in a row have failed, by inner thread id.
    failures: RefCell<FxHashMap<u32, u32>>,
    samples: u64,
    names_due: Instant,
    /// No thread has run since the names were read.
    names_hold: bool,
}

impl Python {
    pub fn new(target: Arc<dyn Target>) -> Self {
        Self {
            memory: target.memory(),
            target,
            found: None,
            searched: Arc::default(),
            lead: None,
            followed: None,
            notes: Vec::new(),
            round: Round::default(),
        }
    }

    fn is_present(&self) -> bool {
        self.found.is_some()
    }

    /// Whether the thread has entered the interpreter.
    pub fn knows(&self, tid: u32) -> bool {
        let found = self.found.as_ref();
        found.is_some_and(|found| found.interpreter.borrow().knows(tid))
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    /// Called ahead of each sample in which a thread has run.
    pub fn prepare(&mut self, space: &mut AddressSpace) {
        let maps = self.target.maps();
        if !Arc::ptr_eq(&maps, &self.searched) {
            self.found.take_if(|found| {
                maps.find(found.code.start)
                    .is_none_or(|now| now.file != found.code.file)
            });
            for code in maps
                .all()
                .iter()
                .filter(|mapping| mapping.executable && has_pythons_name(mapping))
            {
                if self.found.is_none() && space.symbol_address(code, EVAL_FUNCTION).is_some() {
                    // It may be half loaded. If it is ever seen to run, `follow_lead` gives the reason.
                    self.open(code, space).ok();
                }
            }
            self.searched = maps;
        }
        if let Some(found) = &mut self.found {
            found.interpreter.get_mut().refresh(&*self.memory);
            found.samples += 1;
            found.names_hold = false;
        }
    }

    /// Opens an interpreter that only a stack has revealed, as when it is linked into another program. Returns
    /// whether there is one, in which case every thread must be read again.
    pub fn follow_lead(&mut self, space: &mut AddressSpace) -> bool {
        let Some(code) = self
            .lead
            .take()
            .filter(|code| self.followed.as_ref() != Some(code))
        else {
            return false;
        };
        if let Err(reason) = self.open(&code, space) {
            self.notes
                .push(format!("Python frames are missing: {reason}"));
            self.followed = Some(code);
        }
        self.is_present()
    }

    fn open(&mut self, code: &Mapping, space: &mut AddressSpace) -> Result<(), Unsupported> {
        let interpreter = Interpreter::open(
            |name| space.symbol_address(code, name),
            self.target.files().inner_pid(),
            &*self.memory,
        )?;
        self.found = Some(Found {
            code: code.clone(),
            interpreter: RefCell::new(interpreter),
            merger: StackMerger::default(),
            failures: RefCell::default(),
            samples: 0,
            names_due: Instant::now(),
            names_hold: false,
        });
        Ok(())
    }

    /// Where the interpreter's own code is.
    pub fn code(&self) -> Option<&Mapping> {
        self.found.as_ref().map(|found| &found.code)
    }

    /// For a thread that may be running, so that a failure is no sign of corruption, and a success may be torn.
    pub fn try_read(&self, tid: u32) -> Option<ThreadStack> {
        let mut interpreter = self.found.as_ref()?.interpreter.borrow_mut();
        interpreter.read_thread(tid, &*self.memory).ok()?
    }

    /// Called while the thread is still.
    pub fn read(&self, tid: u32) -> Result<Option<ThreadStack>, Torn> {
        let Some(found) = &self.found else {
            return Ok(None);
        };
        let mut failures = found.failures.borrow_mut();
        let stack = found
            .interpreter
            .borrow_mut()
            .read_thread(tid, &*self.memory);
        match stack {
            Ok(_) => drop(failures.remove(&tid)),
            Err(Torn) => *failures.entry(tid).or_default() += 1,
        }
        stack
    }

    /// Starts one look at the interpreter's objects.
    pub fn objects(&self) -> Option<Objects<'_>> {
        self.objects_in(&*self.memory)
    }

    /// The same, in a copy of the process's memory.
    pub fn objects_in<'a>(&self, memory: &'a dyn Memory) -> Option<Objects<'a>> {
        Some(self.found.as_ref()?.interpreter.borrow().objects(memory))
    }

    /// Called before [`holdings`](Self::holdings) is used in the sample of this time. Says whether that is the first.
    pub fn begin_round(&mut self, time: Duration) -> bool {
        let round = &mut self.round;
        if round.time.replace(time) != Some(time) {
            round.holdings.take();
        }
        *round.first_time.get_or_insert(time) == time
    }

    /// What all threads hold. It is read at most once in a sample.
    pub fn holdings(&self) -> &Holdings {
        self.round.holdings.get_or_init(|| {
            let Some((found, objects)) = self.found.as_ref().zip(self.objects()) else {
                return Holdings::default();
            };
            let timer = CpuTimer::start();
            let threads = (found.interpreter.borrow_mut()).read_all_threads(&*self.memory);
            let holdings = Holdings::read(&objects, &threads);
            self.round.cost.set(timer.used());
            holdings
        })
    }

    /// The CPU time of the last reading of [`holdings`](Self::holdings).
    pub fn cost_of_holdings(&self) -> Duration {
        self.round.cost.get()
    }

    /// See [`Interpreter::hash_variables`].
    pub fn hash_variables(
        &self,
        stack: &ThreadStack,
        is_wanted: impl Fn(&str) -> bool,
        with_floats: bool,
    ) -> Vec<u64> {
        let Some(found) = &self.found else {
            return Vec::new();
        };
        found
            .interpreter
            .borrow_mut()
            .hash_variables(stack, is_wanted, with_floats, &*self.memory)
    }

    /// `named` has the frames of each frame of the sample's walk.
    pub fn merge(
        &mut self,
        unwound: &UnwoundSample,
        named: &[Vec<FrameId>],
        catalog: &mut Catalog,
    ) -> Stack {
        let walk = &unwound.walk;
        let native = walk
            .frames
            .iter()
            .zip(named)
            .map(|(frame, frames)| NativeFrame {
                frames,
                extent: frame.registers.sp().zip(frame.cfa).map(|(sp, cfa)| sp..cfa),
            });
        match (&mut self.found, &unwound.python) {
            (Some(found), Some(python)) => {
                return found
                    .merger
                    .merge(&native.collect::<Vec<_>>(), walk.end, python, catalog);
            }
            (Some(_), None) => {}
            (None, _) => {
                if let Some((_, frame)) = native
                    .zip(&walk.frames)
                    .find(|(frame, _)| frame.is_eval(catalog))
                {
                    self.lead = self.target.maps().find(frame.address.lookup()).cloned();
                }
            }
        }
        Stack::new(named.concat(), walk.end)
    }

    /// Called for each thread in each sample, with its latest sample.
    pub fn annotate(
        &mut self,
        tid: u32,
        unwound: &UnwoundSample,
        owner_with_tid: impl Fn(u32) -> Option<Owner>,
        info: &mut ThreadInfo,
        sample: &mut ThreadSample,
    ) {
        let Some(found) = &mut self.found else { return };
        let asleep = unwound.scheduler != SchedulerState::Running;
        info.python_name = found.name(tid, &*self.memory);

        let Some(python) = &unwound.python else {
            let is_lasting = |&count: &u32| {
                asleep || found.samples == 1 || count >= TORN_READS_THAT_MEAN_CORRUPTION
            };
            if found.failures.get_mut().get(&tid).is_some_and(is_lasting) {
                let version = found.interpreter.get_mut().version();
                self.notes.push(format!(
                    "some Python frames are missing: {version}'s records of them look corrupt"
                ));
            } else if !asleep && found.interpreter.get_mut().knows(tid) {
                self.notes.push(TOO_FAST_NOTE.to_owned());
            }
            return;
        };
        match python.gil_role(
            asleep,
            unwound.walk.frames.iter().map(|frame| &frame.registers),
        ) {
            Some(GilRole::Holds) => sample.gil = Some(Gil::Holds),
            Some(GilRole::Waits(holder)) => {
                // A holder that is gone now has as a rule let go first, and only a later look shows that it has not.
                let mut is_still_held = |holder| {
                    let now = found.interpreter.get_mut().read_thread(tid, &*self.memory);
                    matches!(now, Ok(Some(now)) if now.saw_gil_with(holder))
                };
                let owner = holder.and_then(|holder| {
                    owner_with_tid(holder).filter(|owner| {
                        matches!(owner, Owner::Thread { .. }) || is_still_held(holder)
                    })
                });
                let owners = owner.into_iter().collect();
                sample.gil = Some(Gil::Waits);
                sample.wait = Some(Arc::new(Wait {
                    kind: WaitKind::Gil,
                    object: None,
                    owners,
                }));
            }
            None => {}
        }
    }
}

impl Found {
    fn name(&mut self, tid: u32, memory: &dyn Memory) -> Option<Arc<str>> {
        let interpreter = self.interpreter.get_mut();
        if !self.names_hold && Instant::now() >= self.names_due {
            interpreter.read_names(memory);
            (self.names_hold, self.names_due) = (true, Instant::now() + NAME_LIFETIME);
        }
        interpreter.thread_name(tid).cloned()
    }
}

/// The code of an interpreter that goes by Python's name, and the address of its eval function.
pub(crate) fn find_eval_function<'a>(
    space: &mut AddressSpace,
    maps: &'a Maps,
) -> Option<(&'a Mapping, u64)> {
    (maps.all().iter())
        .filter(|it| it.executable && has_pythons_name(it))
        .find_map(|code| Some((code, space.symbol_address(code, EVAL_FUNCTION)?)))
}

fn has_pythons_name(mapping: &Mapping) -> bool {
    mapping
        .name
        .as_deref()
        .and_then(|path| path.file_name()?.to_str())
        .is_some_and(is_python_interpreter)
}
