//! Decides when each sample is due, and when there have been enough.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use hangprobe_analyze::DEFAULT_WINDOW;
use hangprobe_model::Recording;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::{Session, Timing, USUAL_INTERVAL};

pub const FIRST_LOOK: Duration = Duration::from_secs(2);
const RECONSIDER: Duration = Duration::from_millis(500);
/// A wait is followed once it has lasted this long, or for a part of a window that is short.
const FOLLOW_AFTER: Duration = Duration::from_millis(500);
const FOLLOW_AFTER_PARTS: u32 = 6;
/// With fewer samples still to come, too little would be learnt of another process.
const LEAST_SAMPLES_TO_FOLLOW: u32 = 6;
const REDRAW: Duration = Duration::from_millis(100);

/// Whether the user has asked for the report now. Asking twice ends hangprobe.
#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn catch() -> Result<Self> {
        let flag = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register_conditional_default(SIGINT, flag.clone())?;
        // Under nohup, a closed terminal must not end sampling.
        let heeds_hangup = !hangprobe_attach::is_ignored(SIGHUP);
        for signal in [SIGINT, SIGTERM]
            .into_iter()
            .chain(heeds_hangup.then_some(SIGHUP))
        {
            signal_hook::flag::register(signal, flag.clone())?;
        }
        Ok(Self(flag))
    }

    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Samples as `timing` says. With no timing flag it goes on past the first look while `is_in_doubt`.
pub fn observe(
    session: &mut Session,
    timing: &Timing,
    interrupt: &Interrupt,
    is_in_doubt: impl Fn(&Recording) -> bool,
) {
    let mut window = Window::new(session, timing, interrupt);
    window.first_sample();
    match (timing.samples, timing.duration) {
        (Some(samples), _) => window.take_samples(samples),
        (None, Some(duration)) => window.sample_for(duration),
        (None, None) if !timing.is_automatic() => window.sample_until(Duration::MAX),
        (None, None) => {
            window.sample_for(FIRST_LOOK);
            let mut end = FIRST_LOOK;
            // A process that a wait led to is given as long as those that were selected.
            while window.goes_on()
                && (end < window.followed_at + FIRST_LOOK
                    || end < window.followed_at + DEFAULT_WINDOW
                        && is_in_doubt(window.session.recording()))
            {
                window.show_goal(
                    window.followed_at + DEFAULT_WINDOW,
                    "no progress yet, making sure",
                );
                end += RECONSIDER;
                window.sample_until(end);
            }
        }
    }
}

struct Window<'a, 'b> {
    session: &'a mut Session<'b>,
    interrupt: &'a Interrupt,
    interval: Duration,
    start: Instant,
    /// The number of the last tick.
    tick: u64,
    /// The time in which waits are followed.
    length: Duration,
    /// When a wait last led to a new process.
    followed_at: Duration,
    bar: ProgressBar,
    drawn: Duration,
}

impl<'a, 'b> Window<'a, 'b> {
    fn new(session: &'a mut Session<'b>, timing: &Timing, interrupt: &'a Interrupt) -> Self {
        let bar = ProgressBar::no_length()
            .with_finish(ProgressFinish::AndClear)
            .with_style(style("sampling, {elapsed}"));
        let length = match (timing.samples, timing.duration) {
            (Some(samples), _) => timing.interval().saturating_mul(samples),
            (None, Some(duration)) => duration,
            (None, None) if timing.is_automatic() => DEFAULT_WINDOW,
            (None, None) => Duration::MAX,
        };
        Self {
            length,
            followed_at: Duration::ZERO,
            session,
            interrupt,
            interval: timing.interval(),
            start: Instant::now(),
            tick: 0,
            bar,
            drawn: Duration::ZERO,
        }
    }

    fn goes_on(&self) -> bool {
        !self.interrupt.has_come() && self.session.has_live_process()
    }

    /// Reading symbols can take long, so the clock starts after it.
    fn first_sample(&mut self) {
        self.session.tick();
        self.settle();
        self.start = Instant::now();
        self.drawn = Duration::ZERO;
    }

    /// Begins the sample that is due at `time`.
    fn tick(&mut self, time: Duration) {
        let window = (self.length / FOLLOW_AFTER_PARTS)
            .min(FOLLOW_AFTER)
            .max(2 * self.interval);
        let has_time = self.length.saturating_sub(time) >= LEAST_SAMPLES_TO_FOLLOW * self.interval;
        if has_time && self.session.follow_waits(window) {
            self.followed_at = Duration::from_millis(self.start.elapsed().as_millis() as u64);
        }
        self.session.tick();
    }

    fn take_samples(&mut self, samples: u32) {
        if samples > 1 {
            self.show_goal(self.interval.saturating_mul(samples - 1), "sampling");
        }
        for tick in 1..samples {
            if !self.wait_until(self.interval.saturating_mul(tick)) {
                return;
            }
            self.tick(self.interval.saturating_mul(tick));
            self.settle();
        }
    }

    fn sample_for(&mut self, duration: Duration) {
        self.show_goal(duration, "sampling");
        self.sample_until(duration);
    }

    /// The last sample is taken at `end`.
    fn sample_until(&mut self, end: Duration) {
        loop {
            let overdue = self
                .start
                .elapsed()
                .min(end)
                .div_duration_f64(self.interval) as u64;
            let next = (self.tick + 1).max(overdue.saturating_sub(1));
            self.session.miss_ticks(next - self.tick - 1);
            self.tick = next;
            let due = self.time_of(next).min(end);
            if !self.wait_until(due) {
                return;
            }
            if due == end {
                let deadline = Instant::now() + RECONSIDER;
                self.session.settle(|| Instant::now() > deadline);
                self.session.tick();
                return self
                    .session
                    .settle(|| Instant::now() > deadline + RECONSIDER);
            }
            self.tick(due);
        }
    }

    /// Quick ticks move about within their slots, so that they cannot fall in step with a loop of the target's.
    fn time_of(&self, tick: u64) -> Duration {
        const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
        let shift = if self.interval <= USUAL_INTERVAL {
            (tick as f64 * GOLDEN_RATIO).fract()
        } else {
            0.0
        };
        self.interval.mul_f64(tick as f64 + shift)
    }

    /// Returns whether sampling goes on.
    fn wait_until(&mut self, time: Duration) -> bool {
        self.session.avoid_busy_cpus();
        while self.goes_on() && self.start.elapsed() < time {
            self.session.receive(Instant::now());
            std::thread::sleep(time.saturating_sub(self.start.elapsed()).min(REDRAW / 2));
            self.draw();
        }
        self.goes_on()
    }

    fn settle(&mut self) {
        while !self.session.is_idle() && !self.interrupt.has_come() {
            self.session.receive(Instant::now() + REDRAW);
            self.draw();
        }
    }

    fn show_goal(&self, goal: Duration, activity: &str) {
        let goal_text = humantime::format_duration(goal);
        self.bar.set_style(style(&format!(
            "{activity} {{bar:20}} {{elapsed}} of {goal_text}"
        )));
        self.bar.set_length(goal.as_millis() as u64);
    }

    fn draw(&mut self) {
        let elapsed = self.start.elapsed();
        if elapsed >= self.drawn + REDRAW {
            self.drawn = elapsed;
            self.bar.set_position(elapsed.as_millis() as u64);
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(&format!("{template} (Ctrl-C reports now)"))
        .expect("the template is ours")
}
