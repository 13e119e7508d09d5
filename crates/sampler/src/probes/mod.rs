//! Each probe follows one thread, and reads one kind of fact about it. None of them draws a conclusion.

mod arch;
mod breakpoints;
mod call;
mod code;
mod connections;
mod dead_children;
mod descriptors;
mod frame_state;
mod lock_files;
mod mpi;
mod mpi_library;
mod native_loop;
mod pacing;
mod polling;
mod probe;
mod python_loop;
mod python_objects;
mod ray;
mod rendezvous;
mod shapes;
mod signals;
mod tools;
mod torch;

use std::time::{Duration, Instant};

use hangprobe_attach::Thread;
use hangprobe_model::{StackId, ThreadSample};

use crate::observer::Observer;
use crate::shared::Shared;
use crate::target::TargetThread;
use crate::unwound_sample::UnwoundSample;
use call::CallProbe;
use connections::ConnectionProbe;
use dead_children::DeadChildProbe;
use descriptors::DescriptorProbe;
use lock_files::LockFileProbe;
use mpi::MpiProbe;
use native_loop::NativeLoopProbe;
use polling::PollingProbe;
use probe::{Look, Probe};
use python_loop::PythonLoopProbe;
use python_objects::PythonObjectProbe;
use ray::RayProbe;
use rendezvous::RendezvousProbe;
use signals::SignalProbe;
pub(crate) use tools::{ProbeCaches, Tools};
use torch::TorchProbe;

/// Evidence that is inferred gets a burst of further looks this often. They are not recorded as samples.
const BURST_PERIOD: Duration = Duration::from_millis(400);
const BURST_LOOKS: u32 = 16;
const BURST_TIME: Duration = Duration::from_millis(100);
/// Lets the thread run between two looks of a burst.
const BURST_GAP: Duration = Duration::from_micros(100);

/// The probes of one thread.
pub(crate) struct Probes {
    /// Where two have evidence of the same strength, the earlier one's is recorded.
    probes: [Box<dyn Probe>; 14],
    samples: u64,
    /// The thread's count of sleeps at the last look.
    sleeps: Option<u64>,
    last_burst: Option<Duration>,
}

impl Default for Probes {
    fn default() -> Self {
        let probes: [Box<dyn Probe>; _] = [
            Box::<NativeLoopProbe>::default(),
            Box::<CallProbe>::default(),
            Box::<PythonLoopProbe>::default(),
            Box::<PollingProbe>::default(),
            Box::<DescriptorProbe>::default(),
            // It reads the files that the one before has listed.
            Box::<ConnectionProbe>::default(),
            Box::<LockFileProbe>::default(),
            Box::<SignalProbe>::default(),
            Box::<DeadChildProbe>::default(),
            Box::<MpiProbe>::default(),
            Box::<TorchProbe>::default(),
            Box::<RendezvousProbe>::default(),
            Box::<RayProbe>::default(),
            Box::<PythonObjectProbe>::default(),
        ];
        Self {
            probes,
            samples: 0,
            sleeps: None,
            last_burst: None,
        }
    }
}

impl Probes {
    /// Called for each sample in which the thread has run.
    pub fn examine(
        &mut self,
        thread: &mut Thread,
        unwound: &UnwoundSample,
        stack: StackId,
        time: Duration,
        (observer, shared, caches): (&mut Observer, &Shared, &mut ProbeCaches),
    ) {
        self.show(
            thread,
            unwound,
            stack,
            time,
            &mut Tools::live(observer, shared, caches),
        );
        let is_due = self
            .last_burst
            .is_none_or(|last| time >= last + BURST_PERIOD);
        if is_due && unwound.is_running() && self.wants_burst(time) {
            self.last_burst = Some(time);
            self.burst(thread, time, observer, shared, caches);
        }
    }

    /// Called for each sample, with the latest look at the thread.
    pub fn record(
        &mut self,
        thread: &dyn TargetThread,
        unwound: &UnwoundSample,
        time: Duration,
        sample: &mut ThreadSample,
        tools: &mut Tools,
    ) {
        let look = self.look(thread, unwound, sample.stack, time, tools);
        for probe in &mut self.probes {
            probe.record(&look, sample, tools);
        }
        self.samples += 1;
    }

    fn wants_burst(&self, time: Duration) -> bool {
        self.probes.iter().any(|probe| probe.wants_burst(time))
            && !self.probes.iter().any(|probe| probe.is_watching())
    }

    fn burst(
        &mut self,
        thread: &mut Thread,
        time: Duration,
        observer: &mut Observer,
        shared: &Shared,
        caches: &mut ProbeCaches,
    ) {
        let start = Instant::now();
        for _ in 0..BURST_LOOKS {
            std::thread::sleep(BURST_GAP);
            thread.change();
            let unwound = observer.observe(&mut [&mut *thread], Duration::ZERO);
            let stacks = observer.decoder.name(&unwound, &mut shared.event_writer());
            let ([Some(unwound)], [Some(stack)]) = (&unwound[..], &stacks[..]) else {
                return;
            };
            self.show(
                thread,
                unwound,
                *stack,
                time,
                &mut Tools::live(observer, shared, caches),
            );
            if !self.wants_burst(time) || start.elapsed() > BURST_TIME {
                return;
            }
        }
    }

    /// One look, with no burst after it.
    pub fn show(
        &mut self,
        thread: &dyn TargetThread,
        unwound: &UnwoundSample,
        stack: StackId,
        time: Duration,
        tools: &mut Tools,
    ) {
        if unwound.walk.frames.is_empty() {
            return;
        }
        let look = self.look(thread, unwound, stack, time, tools);
        self.sleeps = look.sleeps();
        for probe in &mut self.probes {
            probe.observe(&look, tools);
        }
    }

    fn look<'a>(
        &self,
        thread: &'a dyn TargetThread,
        unwound: &'a UnwoundSample,
        stack: StackId,
        time: Duration,
        tools: &mut Tools,
    ) -> Look<'a> {
        let is_first = self.samples == 0;
        Look {
            thread,
            time,
            unwound,
            stack: tools.known_stack(stack),
            is_first,
            is_main: thread.tid() == tools.decoder.target.pid(),
            earlier_sleeps: self.sleeps,
        }
    }
}
