//! Has the kernel copy a running thread's registers and stack from a timer interrupt, which no system call notices.
//!
//! The timer is switched on and off by hand. One that switches itself off, after `PERF_EVENT_IOC_REFRESH`, waits for
//! its own handler on some kernels, and the machine freezes.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hangprobe_model::Registers;
use hangprobe_model::arch::REGISTER_COUNT;
use nix::poll::{PollFd, PollFlags, ppoll};
use perf_event_open_sys::bindings::{self, perf_event_attr};
use perf_event_open_sys::ioctls;

use super::Event;
use super::ring::Ring;
use crate::stop::Hold;
use crate::{StackCopy, arch};

/// In the thread's own CPU time. The timer goes on firing until we get a CPU to switch it off, so it is not shorter.
const PERIOD_NANOS: u64 = 100_000;
/// For a thread that gives its CPU away after microseconds, and would take seconds to reach the other.
const SHORT_PERIOD_NANOS: u64 = 20_000;

static HAS_RUN_OUT: AtomicBool = AtomicBool::new(false);

/// Takes one sample at a time of one thread. Its timer runs only inside [`Self::wait`] and [`Self::wait_and`].
pub(crate) struct PerfSampler {
    ring: Ring,
    event: Event,
    copies_stack: bool,
    period_nanos: u64,
}

pub(crate) struct PerfSample {
    pub registers: Registers,
    pub stack: StackCopy,
    /// The timer's count when it fired.
    clock_nanos: u64,
}

impl PerfSampler {
    /// A record's size has 16 bits.
    pub const STACK_BYTES: u32 = 62 << 10;

    /// Fails with `ResourceBusy` if there is no descriptor or locked memory left for now.
    pub fn open(tid: u32, copies_stack: bool) -> io::Result<Self> {
        let mut attributes = perf_event_attr {
            type_: bindings::PERF_TYPE_SOFTWARE,
            ..Default::default()
        };
        attributes.config = bindings::PERF_COUNT_SW_CPU_CLOCK.into();
        attributes.sample_period = PERIOD_NANOS;
        attributes.wakeup_events = 1;
        attributes.sample_type = u64::from(
            bindings::PERF_SAMPLE_READ
                | bindings::PERF_SAMPLE_REGS_USER
                | bindings::PERF_SAMPLE_STACK_USER,
        );
        attributes.sample_regs_user = arch::PERF_REGISTERS;
        attributes.sample_stack_user = if copies_stack { Self::STACK_BYTES } else { 0 };
        let shortage = || {
            HAS_RUN_OUT.store(true, Relaxed);
            io::Error::from(io::ErrorKind::ResourceBusy)
        };
        let event = Event::open(tid, attributes).or_else(|_| {
            // An ordinary user's timer may fire only outside the kernel.
            attributes.set_exclude_kernel(1);
            Event::open(tid, attributes)
        });
        let event = event.map_err(|error| match error.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE) => shortage(),
            _ => error,
        })?;
        Ok(Self {
            ring: Ring::map(&event.file).map_err(|_| shortage())?,
            event,
            copies_stack,
            period_nanos: PERIOD_NANOS,
        })
    }

    pub fn copies_stack(&self) -> bool {
        self.copies_stack
    }

    /// Whether samplers may stay open between samples. They may not once a thread has had to do without.
    pub fn may_be_kept() -> bool {
        !HAS_RUN_OUT.load(Relaxed)
    }

    /// Makes room for the next sample.
    pub fn clear(&self) {
        self.ring.clear();
    }

    pub fn set_short_period(&mut self, is_short: bool) {
        let period = if is_short {
            SHORT_PERIOD_NANOS
        } else {
            PERIOD_NANOS
        };
        if std::mem::replace(&mut self.period_nanos, period) != period {
            let (descriptor, request) = (self.event.file.as_raw_fd(), bindings::PERIOD);
            // SAFETY: the request reads one number through the pointer, and the descriptor is a perf event.
            unsafe { libc::ioctl(descriptor, request as _, &raw const period) };
        }
    }

    /// Runs each timer until it has given a sample, or for `limit`.
    pub fn wait(samplers: &[&Self], limit: Duration) {
        let deadline = Instant::now() + limit;
        // A suspended hangprobe would leave the timers running.
        let _hold = Hold::begin();
        let mut waiting: Vec<_> = samplers.iter().filter(|it| !it.has_sample()).collect();
        waiting.iter().for_each(|sampler| sampler.switch(true));
        while !waiting.is_empty() {
            let mut files: Vec<_> = (waiting.iter())
                .map(|sampler| PollFd::new(sampler.event.file.as_fd(), PollFlags::POLLIN))
                .collect();
            let left = deadline.saturating_duration_since(Instant::now());
            let is_over = ppoll(&mut files, Some(left.into()), None).is_err() || left.is_zero();
            let mut events = files.iter().map(PollFd::revents);
            waiting.retain(|sampler| {
                let has_exited = events.next().flatten().is_some_and(|events| {
                    events.intersects(PollFlags::POLLHUP | PollFlags::POLLERR)
                });
                let is_done = is_over || has_exited || sampler.has_sample();
                if is_done {
                    sampler.switch(false);
                }
                !is_done
            });
        }
    }

    /// Runs this timer until it has given a sample, or for `limit`, and calls `then` before it switches it off.
    pub fn wait_and<T>(&self, limit: Duration, then: impl FnOnce() -> T) -> T {
        let _hold = Hold::begin();
        self.switch(true);
        let file = PollFd::new(self.event.file.as_fd(), PollFlags::POLLIN);
        ppoll(&mut [file], Some(limit.into()), None).ok();
        let result = then();
        self.switch(false);
        result
    }

    fn switch(&self, on: bool) {
        let request = if on { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: neither request takes a pointer, and the descriptor is a perf event.
        unsafe { request(self.event.file.as_raw_fd(), 0) };
    }

    pub fn has_sample(&self) -> bool {
        self.ring.first_sample().is_some()
    }

    /// A record has the count, the registers' ABI, the registers, the room for the stack, the stack, and how much of it
    /// was filled.
    pub fn sample(&self) -> Option<PerfSample> {
        let (ring, body) = (&self.ring, self.ring.first_sample()?);
        if ring.word(body + 8)? != u64::from(bindings::PERF_SAMPLE_REGS_ABI_64) {
            return None;
        }
        let saved = ring.bytes(body + 16, 8 * REGISTER_COUNT as u64)?;
        let values = saved.as_chunks().0.first_chunk::<REGISTER_COUNT>()?;
        let registers = arch::perf_registers(values.map(u64::from_ne_bytes));
        let stack = body + 24 + saved.len() as u64;
        let filled = match ring.word(stack - 8)? {
            0 => 0,
            room => ring.word(stack + room)?,
        };
        Some(PerfSample {
            registers,
            stack: StackCopy(vec![(registers.sp()?, ring.bytes(stack, filled)?)]),
            clock_nanos: ring.word(body)?,
        })
    }

    /// The thread's CPU time while the timer was on.
    pub fn timed_nanos(&self) -> Option<u64> {
        self.event.count().ok()
    }

    /// The thread's CPU time from `sample` until the timer was switched off. It includes the rest of the interrupt.
    pub fn run_after(&self, sample: &PerfSample) -> Option<Duration> {
        let nanos = self.timed_nanos()?.checked_sub(sample.clock_nanos)?;
        Some(Duration::from_nanos(nanos))
    }
}
