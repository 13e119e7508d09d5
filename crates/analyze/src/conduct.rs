//! Sums up what one thread did in the window that is judged, and so what it needs in order to go on.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{
    Counters, Evidence, FileKind, FrameKind, Gil, Observation, Proof, Prospect, Recording,
    SchedulerState, StackEnd, StackId, SystemCall, ThreadRecord, ThreadSample, Wait, WaitKind,
};
use rustc_hash::FxHashMap;

use crate::pace::{Pace, Step, difference, only_dozes, readable};
use crate::rules::{Kind, NamedWait, Reader, Reading};

/// A native loop that sleeps this long is more often a daemon's than one that waits for something.
const KEEP_ALIVE_PERIOD: Duration = Duration::from_millis(900);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Situation {
    Works,
    Trickles,
    Unsure,
    Exited,
    Stopped,
    /// A pool worker or helper with nothing to do.
    Parked,
    /// In one sleep that will end, or in a loop that only sleeps.
    Timer,
    /// Wakes on a timer and does something small: a heartbeat, or work that is paced.
    Paced,
    /// Waits for a signal.
    Paused,
    /// Reads from a socket, pipe or terminal.
    Input,
    /// Waits for any client or event, as a server does.
    Listens,
    /// Waits for a process that is not in the recording.
    Outside,
    FullPipe,
    /// Loops until a flag changes: on the CPU, or with sleeps.
    Watches {
        spins: bool,
    },
    Waits(Kind),
}

pub(crate) struct ThreadSummary<'a> {
    pub situation: Situation,
    /// The sample that is most typical of the window.
    pub sample: &'a ThreadSample,
    /// The stack that tells the most.
    pub stack: StackId,
    pub varying_frames: usize,
    pub wait: Option<NamedWait>,
    /// What it waited for throughout, where that has an owner.
    pub owned: Option<&'a Arc<Wait>>,
    pub evidence: Option<Evidence>,
    pub prospect: Option<Prospect>,
    /// What it used in `measured`, which is the window to the nearest observation.
    pub used: Option<Counters>,
    pub measured: Duration,
    pub woke: bool,
    pub is_on_cpu: bool,
    /// Since when it has made no progress of any kind. `None` for a snapshot.
    pub quiet_since: Option<Duration>,
}

/// `start` is where the window begins; without one, the latest sample is all that counts.
pub(crate) fn conduct<'a>(
    recording: &Recording,
    thread: &'a ThreadRecord,
    steps: &[Step],
    start: Option<Duration>,
    reader: &Reader,
) -> Option<ThreadSummary<'a>> {
    let history = readable(thread, reader);
    let latest = history.last()?;
    let start = start.map(|start| {
        start.max(
            history[0]
                .since
                .filter(|_| history.len() < thread.history.len())
                .unwrap_or(start),
        )
    });
    let older = start.map_or(history.len(), |start| {
        history.partition_point(|seen| seen.until <= Some(start))
    });
    let window = &history[older.min(history.len() - 1)..];
    let baseline = if window[0].since > start {
        &history[older.saturating_sub(1)]
    } else {
        &window[0]
    };
    let has = |pace| {
        steps
            .iter()
            .rev()
            .take_while(|step| Some(step.until) > start)
            .any(|step| step.pace == pace)
    };
    let is_progress =
        |step: &&Step| matches!(step.pace, Pace::Works | Pace::Trickles | Pace::Unsure);

    let sample = typical(window, reader);
    let running: u64 = window
        .iter()
        .filter(|seen| seen.sample.scheduler == SchedulerState::Running)
        .map(|seen| seen.samples)
        .sum();
    let used = start.and(difference(&baseline.sample, &latest.sample));
    // MPI libraries and trainers handle SIGTERM too, and a rank is no daemon.
    let is_rank = recording[thread.info.process].info.rank.is_some();
    let mut conduct = ThreadSummary {
        situation: Situation::Unsure,
        sample,
        stack: sample.stack,
        varying_frames: 0,
        wait: reader.read(sample.stack).wait.clone(),
        owned: None,
        evidence: latest
            .sample
            .evidence
            .filter(|evidence| evidence.proof != Proof::Pending && Some(evidence.since) <= start),
        prospect: (window.iter().rev().find_map(|seen| seen.sample.prospect))
            .filter(|&prospect| !is_rank || prospect != Prospect::AwaitsSignal),
        used,
        measured: latest
            .until
            .unwrap_or_default()
            .saturating_sub(baseline.since.unwrap_or_default()),
        woke: has(Pace::Ticks) || has(Pace::Stays),
        is_on_cpu: running * 2 > window.iter().map(|seen| seen.samples).sum()
            && !used.is_some_and(only_dozes),
        quiet_since: start.and(
            steps
                .iter()
                .rfind(is_progress)
                .map(|step| step.until)
                .or(history[0].since),
        ),
    };
    let is_stopped = matches!(
        latest.sample.scheduler,
        SchedulerState::Stopped | SchedulerState::Traced
    );
    conduct.situation = match () {
        () if has(Pace::Works) => Situation::Works,
        () if thread.exited => Situation::Exited,
        () if has(Pace::Trickles) => Situation::Trickles,
        () if is_stopped => Situation::Stopped,
        () if has(Pace::Unsure) => Situation::Unsure,
        () => conduct.waiting_situation(thread, reader, start.is_some()),
    };
    if !matches!(
        conduct.situation,
        Situation::Works
            | Situation::Trickles
            | Situation::Exited
            | Situation::Stopped
            | Situation::Parked
    ) {
        let mut same = window
            .iter()
            .rev()
            .filter(|seen| seen.sample.stack == sample.stack);
        conduct.owned = same.find_map(|seen| {
            seen.sample
                .wait
                .as_ref()
                .filter(|wait| !wait.owners.is_empty())
        });
    }
    let born = thread.history[0]
        .since
        .filter(|&born| Some(born) > recording[thread.info.process].first_time);
    if let Some(arrival) = conduct
        .arrival(history, born, reader)
        .filter(|_| start.is_some())
    {
        conduct.quiet_since = conduct.quiet_since.max(Some(arrival));
        if Some(arrival) > start {
            (conduct.situation, conduct.owned) = (Situation::Trickles, None);
        }
    }
    if conduct.situation != Situation::Exited {
        conduct.choose_stack(recording, thread, window, reader);
    }
    Some(conduct)
}

/// The latest sample of the commonest stack among those with the commonest callers.
fn typical<'a>(window: &'a [Observation], reader: &Reader) -> &'a ThreadSample {
    if let [only] = window {
        return &only.sample;
    }
    let (mut by_callers, mut by_stack) = (
        FxHashMap::<_, u64>::default(),
        FxHashMap::<_, u64>::default(),
    );
    window
        .iter()
        .for_each(|seen| *by_stack.entry(seen.sample.stack).or_default() += seen.samples);
    by_stack
        .iter()
        .for_each(|(&stack, count)| *by_callers.entry(reader.callers(stack)).or_default() += count);
    let weights: FxHashMap<_, _> = (by_stack.into_iter())
        .map(|(stack, count)| {
            (
                stack,
                (
                    !reader.is_empty(stack),
                    by_callers[reader.callers(stack)],
                    count,
                ),
            )
        })
        .collect();
    let weight = |seen: &&Observation| (weights[&seen.sample.stack], seen.sample.call.is_some());
    &window
        .iter()
        .max_by_key(weight)
        .unwrap_or(&window[0])
        .sample
}

impl ThreadSummary<'_> {
    /// It waits as a daemon does for the handler of SIGTERM.
    pub fn may_await_shutdown(&self) -> bool {
        self.prospect == Some(Prospect::AwaitsSignal)
            && matches!(
                self.situation,
                Situation::Waits(Kind::Condition) | Situation::Watches { spins: false }
            )
    }

    fn waiting_situation(
        &mut self,
        thread: &ThreadRecord,
        reader: &Reader,
        is_timed: bool,
    ) -> Situation {
        let reading = reader.read(self.stack);
        if reading.pool.is_some() {
            return Situation::Parked;
        }
        let asleep_on = situation_of(self.sample, reading);
        let proof = self.evidence.map(|evidence| evidence.proof);
        match proof {
            Some(Proof::ChildLoop) => return Situation::Waits(Kind::Processes),
            Some(Proof::TaskLoop) => return Situation::Waits(Kind::Join),
            _ => {}
        }
        if proof.is_some_and(Proof::is_of_loop)
            && !matches!(asleep_on, Situation::Waits(Kind::Join | Kind::Processes))
        {
            return self.loop_situation(thread, reader, proof == Some(Proof::WatchingLoop));
        }
        match asleep_on {
            Situation::Timer if self.woke => Situation::Paced,
            Situation::Unsure if thread.info.is_main && reader.is_empty(self.stack) => {
                Situation::Unsure
            }
            Situation::Unsure if self.woke && !self.is_on_cpu => Situation::Paced,
            // A call that is meant to return shows no wait without a loop around it.
            Situation::Waits(_)
                if is_timed
                    && reading.wait.as_ref().is_some_and(|wait| wait.polls)
                    && self.woke =>
            {
                Situation::Paced
            }
            other => other,
        }
    }

    /// When a thread that waits came to this wait, if it was not yet born, or elsewhere, or behind another owner before.
    fn arrival(
        &self,
        history: &[Observation],
        born: Option<Duration>,
        reader: &Reader,
    ) -> Option<Duration> {
        let waits = matches!(
            self.situation,
            Situation::Waits(_) | Situation::Watches { .. } | Situation::FullPipe
        );
        if !waits && self.owned.is_none() {
            return None;
        }
        if let Some(evidence) = self.evidence.filter(|evidence| evidence.proof.is_of_loop()) {
            return Some(evidence.since);
        }
        let is_elsewhere = |Observation { sample, .. }: &Observation| {
            let is_asleep = sample.call.is_some()
                && !reader.is_empty(sample.stack)
                && sample.gil != Some(Gil::Waits);
            is_asleep
                && reader
                    .user_callers(sample.stack)
                    .zip(reader.user_callers(self.stack))
                    .is_some_and(|(one, other)| one != other)
        };
        // On a starved machine, threads that take turns at a lock use too little CPU time to count as working.
        let had_its_turn = |Observation { sample, .. }: &Observation| {
            let other = sample.wait.as_ref().filter(|wait| !wait.owners.is_empty());
            self.owned.is_some_and(|owned| {
                other.is_some_and(|other| other != owned)
                    || owned.kind == WaitKind::Gil && sample.gil == Some(Gil::Holds)
            })
        };
        let Some(last) = history
            .iter()
            .rposition(|seen| is_elsewhere(seen) || had_its_turn(seen))
        else {
            return born;
        };
        history
            .get(last + 1)
            .map_or(history[last].until, |next| next.since)
    }

    fn loop_situation(
        &mut self,
        thread: &ThreadRecord,
        reader: &Reader,
        has_exit: bool,
    ) -> Situation {
        // A loop around `MPI_Test` may be caught in that call in few of its samples.
        let outer = |stack| {
            reader
                .callers(stack)
                .iter()
                .skip(1)
                .copied()
                .collect::<Vec<_>>()
        };
        let polls = |stack: &&StackId| {
            reader
                .read(**stack)
                .wait
                .as_ref()
                .is_some_and(|wait| wait.polls)
        };
        let callers = reader.callers(self.stack);
        let is_same_loop = |stack: &&StackId| {
            callers.ends_with(&outer(**stack)) && callers.len() <= reader.callers(**stack).len() + 1
        };
        if let Some(&stack) = thread
            .stacks
            .keys()
            .filter(polls)
            .filter(is_same_loop)
            .max_by_key(|stack| thread.stacks[stack].samples)
        {
            (self.stack, self.wait) = (stack, reader.read(stack).wait.clone());
        }
        let sleeps = self.used.map_or(0, |used| used.sleeps);
        let is_python = reader
            .read(self.stack)
            .place
            .user
            .is_some_and(|frame| reader.frame(self.stack, frame).kind == FrameKind::Python);
        let is_eager = is_python
            || self.measured.as_secs_f64() < KEEP_ALIVE_PERIOD.as_secs_f64() * sleeps as f64;
        match &self.wait {
            _ if !has_exit && !self.is_on_cpu => Situation::Timer,
            Some(wait) if wait.polls || wait.kind.is_runtime() => Situation::Waits(wait.kind),
            _ if self.is_on_cpu || is_eager => Situation::Watches {
                spins: self.is_on_cpu,
            },
            _ => Situation::Timer,
        }
    }

    /// Prefers a stack that reaches the transport, and counts the frames that were not always the same.
    fn choose_stack(
        &mut self,
        recording: &Recording,
        thread: &ThreadRecord,
        window: &[Observation],
        reader: &Reader,
    ) {
        let callers = reader.callers(self.stack);
        if self
            .wait
            .as_ref()
            .is_some_and(|wait| wait.transport.is_none() && wait.kind == Kind::Ranks)
        {
            let reaches = |stack: &&StackId| {
                reader
                    .read(**stack)
                    .wait
                    .as_ref()
                    .is_some_and(|wait| wait.transport.is_some())
                    && reader.callers(**stack) == callers
            };
            if let Some(&stack) = thread
                .stacks
                .keys()
                .filter(reaches)
                .max_by_key(|stack| thread.stacks[stack].samples)
            {
                (self.stack, self.wait) = (stack, reader.read(stack).wait.clone());
            }
        }
        let catalog = &recording.catalog;
        let chosen = &catalog[self.stack];
        let comparable = window.iter().map(|seen| &catalog[seen.sample.stack]);
        let comparable =
            comparable.filter(|other| other.end == chosen.end && other.end != StackEnd::NotStopped);
        let shared = comparable.map(|other| {
            other
                .frames
                .iter()
                .rev()
                .zip(chosen.frames.iter().rev())
                .take_while(|(one, other)| one == other)
                .count()
        });
        self.varying_frames = chosen.frames.len() - shared.min().unwrap_or(chosen.frames.len());
    }
}

/// The kernel's word on a sleep comes before that of the rules, unless they know the runtime that it is in.
fn situation_of(sample: &ThreadSample, reading: &Reading) -> Situation {
    let kind = reading.wait.as_ref().map(|wait| wait.kind);
    let call = sample.call.as_deref();
    let file = call.and_then(|call| call.file.as_ref());
    let is_locking = call.is_some_and(|call| matches!(&*call.name, "flock" | "fcntl"));
    let is_in_kernel = sample.scheduler == SchedulerState::Uninterruptible
        || !is_locking && file.is_some_and(|file| file.kind == FileKind::File)
        || call.is_some_and(|call| &*call.name == "page fault");
    match kind {
        Some(Kind::Gpu) => return Situation::Waits(Kind::Gpu),
        _ if call.is_some_and(is_gpu_call) => return Situation::Waits(Kind::Gpu),
        _ if is_in_kernel => return Situation::Waits(Kind::Kernel),
        Some(kind) if kind.is_runtime() || kind == Kind::Lock => return Situation::Waits(kind),
        Some(Kind::Sleep) => return Situation::Timer,
        _ => {}
    }
    let Some(call) = call else {
        return match kind {
            Some(Kind::Input) => Situation::Input,
            Some(kind) if sample.scheduler != SchedulerState::Running => Situation::Waits(kind),
            _ => Situation::Unsure,
        };
    };
    match &*call.name {
        "futex" | "futex_waitv" | "futex_wait" | "semop" | "semtimedop" | "restart_syscall" => {
            match kind {
                Some(Kind::Join) => Situation::Waits(Kind::Join),
                Some(Kind::Input) if &*call.name == "restart_syscall" => Situation::Listens,
                Some(Kind::Input) => Situation::Input,
                _ if call.timed == Some(true) || &*call.name == "restart_syscall" => {
                    Situation::Timer
                }
                _ => Situation::Waits(Kind::Condition),
            }
        }
        "nanosleep" | "clock_nanosleep" => Situation::Timer,
        "flock" | "fcntl" => Situation::Waits(Kind::Lock),
        "pause" | "rt_sigsuspend" => Situation::Paused,
        "wait4" | "waitid" | "connect" | "sendto" | "sendmsg" | "sendmmsg" | "msgsnd"
        | "mq_timedsend" => Situation::Outside,
        "write" | "writev" | "pwritev2" => match file.map(|file| file.kind) {
            Some(FileKind::Pipe | FileKind::Terminal) => Situation::FullPipe,
            _ => Situation::Outside,
        },
        "read" | "readv" | "recvfrom" | "recvmsg" | "open" | "openat" => Situation::Input,
        _ => Situation::Listens,
    }
}

fn is_gpu_call(call: &SystemCall) -> bool {
    let is_gpu_device = |name: &str| {
        ["/dev/nvidia", "/dev/kfd", "/dev/dri/"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    &*call.name == "ioctl"
        && call
            .file
            .as_ref()
            .is_some_and(|file| is_gpu_device(&file.name))
}
