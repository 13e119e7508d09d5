//! One look at one thread, before its frames are named.

use hangprobe_attach::{KernelFrame, Sleeper, StackCopy};
use hangprobe_model::{Counters, FloatRegisters, SchedulerState};
use hangprobe_python::ThreadStack;
use hangprobe_symbols::Site;
use hangprobe_unwind::Walk;

pub(crate) struct UnwoundSample {
    pub scheduler: SchedulerState,
    pub counters: Option<Counters>,
    pub sleeper: Option<Sleeper>,
    /// Without frames where the thread could not be read.
    pub walk: Walk,
    /// Holds all that the walk read.
    pub stack: StackCopy,
    /// What `stack` has below the stack pointer was read after the thread had run on.
    pub has_late_red_zone: bool,
    pub is_from_stop: bool,
    /// Of the innermost frame. Only a stop or a core file gives them.
    pub floats: Option<Box<FloatRegisters>>,
    pub python: Option<ThreadStack>,
}

impl UnwoundSample {
    pub fn is_running(&self) -> bool {
        self.scheduler == SchedulerState::Running
    }

    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.walk.frames.iter().map(|frame| &frame.site)
    }

    pub fn kernel_frames(&self) -> &[KernelFrame] {
        self.sleeper
            .as_ref()
            .map_or(&[], |sleeper| &sleeper.kernel_frames)
    }

    /// Equal for the many threads of a pool, whose stack then need be named only once.
    pub fn outline(&self) -> u64 {
        self.walk.frames.iter().fold(0, |digest, frame| {
            digest.rotate_left(7) ^ frame.address.value()
        })
    }

    pub fn names_the_same(&self, other: &Self) -> bool {
        (self.python.is_none() && other.python.is_none())
            && (self.walk.end, self.kernel_frames()) == (other.walk.end, other.kernel_frames())
            && self.sites().eq(other.sites())
    }
}
