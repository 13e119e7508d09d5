//! The state machine: look, judge, and once a hang has lasted, report, run the hook, look again and kill.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hangprobe_model::{Diagnosis, ProgressFile, Recording, Verdict, WatchdogView};

use crate::alarm::{ActOn, Alarm};
use crate::job::{Ending, Incident, Job, Look, Responder};
use crate::kill_list::kill_list;
use crate::movement::has_moved;
use crate::{ProgressWatch, Suspensions};

const LOOKS_PER_STALL: u32 = 20;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(20);
/// With fewer, the evidence is still being gathered, and an old hang could pass for progress.
const LOOKS_TO_JUDGE: u32 = 4;
/// As many as a thread's history holds in full.
const LOOKS_PER_SEGMENT: u32 = 64;
/// A segment ends sooner if it holds this many samples of threads, or if a node is to be tried again.
const THREAD_SAMPLES_PER_SEGMENT: usize = 200_000;
const LOOKS_PER_SHORT_SEGMENT: u32 = 8;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// How long a hang must last.
    pub stall: Duration,
    pub interval: Duration,
    pub act_on: ActOn,
    pub kill: bool,
}

impl Policy {
    pub fn usual_interval(stall: Duration) -> Duration {
        (stall / LOOKS_PER_STALL).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
    }
}

pub struct Watchdog<'a> {
    policy: Policy,
    judge: &'a dyn Fn(&Recording) -> Diagnosis,
    job: &'a mut dyn Job,
    responder: &'a mut dyn Responder,
    progress: Option<ProgressWatch>,
    suspensions: Suspensions,
    alarm: Alarm,
    has_acted: bool,
}

/// Why a segment ends.
enum Next {
    NewSegment,
    Finish,
}

impl<'a> Watchdog<'a> {
    /// `judge` is the analysis, with the user's rules.
    pub fn new(
        policy: Policy,
        judge: &'a dyn Fn(&Recording) -> Diagnosis,
        job: &'a mut dyn Job,
        responder: &'a mut dyn Responder,
        progress: Option<ProgressWatch>,
    ) -> Result<Self> {
        Ok(Self {
            suspensions: Suspensions::watch(policy.stall)?,
            policy,
            judge,
            job,
            responder,
            progress,
            alarm: Alarm::default(),
            has_acted: false,
        })
    }

    /// Goes on until the job has ended or been killed. Returns whether it reported a verdict that is acted on.
    pub fn watch(mut self) -> Result<bool> {
        loop {
            self.job.begin_segment()?;
            if let Next::Finish = self.watch_segment()? {
                return Ok(self.has_acted);
            }
        }
    }

    fn watch_segment(&mut self) -> Result<Next> {
        let Policy {
            stall, interval, ..
        } = self.policy;
        let (segment_began, mut looks, mut identify) = (Instant::now(), 0, true);
        loop {
            let look_began = Instant::now();
            let recording = match self.look(identify)? {
                Continue(recording) => recording,
                Break(next) => return Ok(next),
            };
            looks += 1;
            let was_identified = std::mem::take(&mut identify);
            if looks >= LOOKS_TO_JUDGE {
                let mut incident = self.assess(recording);
                if matches!(
                    incident.diagnosis.verdict,
                    Verdict::Progressing | Verdict::Idle
                ) {
                    self.alarm.rearm();
                }
                let lasted = self.is_news(&incident).then(|| self.lasted(&incident));
                if was_identified && lasted >= Some(stall) {
                    self.job.set_acting(true);
                    let flow = self.act(Arc::new(incident));
                    self.job.set_acting(false);
                    if let Break(next) = flow? {
                        return Ok(next);
                    }
                } else if self.is_segment_over(&mut incident.recording, looks, segment_began) {
                    return Ok(Next::NewSegment);
                } else {
                    // A process may have become a rank, or lost its peers, since it was first seen.
                    identify = lasted.is_some_and(|lasted| lasted + 2 * interval >= stall);
                }
            }
            self.job.wait(interval.saturating_sub(look_began.elapsed()));
        }
    }

    fn look(&mut self, identify: bool) -> Result<ControlFlow<Next, Recording>> {
        let look = self.job.look(identify)?;
        let file = self.look_at_progress();
        let was_suspended = self.suspensions.take();
        let (mut recording, is_whole) = match look {
            Look::Ended => return Ok(Break(Next::Finish)),
            Look::Sampled {
                recording,
                is_whole,
            } if !was_suspended => (*recording, is_whole),
            _ => {
                self.restart_progress();
                self.job.wait(self.policy.interval);
                return Ok(Break(Next::NewSegment));
            }
        };
        if can_run(&recording) {
            recording.progress = file;
        } else {
            self.restart_progress();
        }
        // In a young segment, a wait that has gone on all along must not pass for one that has only just begun.
        let window = recording
            .observed()
            .unwrap_or_default()
            .min(self.policy.stall);
        recording.schedule.get_or_insert_default().watchdog =
            Some(WatchdogView { window, is_whole });
        Ok(Continue(recording))
    }

    fn look_at_progress(&mut self) -> Option<ProgressFile> {
        let progress = self.progress.as_mut()?;
        let file = progress.look(Duration::MAX, self.policy.stall);
        if let Some(trouble) = progress.take_trouble() {
            self.responder.say(&trouble);
        }
        file
    }

    /// The file has to stay unchanged for a whole stall from now.
    fn restart_progress(&mut self) {
        if let Some(progress) = &mut self.progress {
            progress.restart();
        }
    }

    fn assess(&self, recording: Recording) -> Incident {
        let diagnosis = (self.judge)(&recording);
        Incident {
            is_doubtful: diagnosis.partial && !self.is_overdue(&recording),
            recording,
            diagnosis,
        }
    }

    /// The user's own word is enough to act on, whatever is out of sight.
    fn is_overdue(&self, recording: &Recording) -> bool {
        let unchanged_for = recording.progress.as_ref().map(|file| file.unchanged_for);
        self.policy.act_on == ActOn::Stalled && unchanged_for >= Some(self.policy.stall)
    }

    fn lasted(&self, incident: &Incident) -> Duration {
        if self.is_overdue(&incident.recording) {
            return self.policy.stall;
        }
        incident.diagnosis.stuck_for.unwrap_or_default()
    }

    fn is_actionable(&self, incident: &Incident) -> bool {
        self.policy.act_on.includes(incident.diagnosis.verdict) && !incident.is_doubtful
    }

    fn is_news(&self, incident: &Incident) -> bool {
        self.alarm
            .is_news(incident.diagnosis.verdict, self.is_actionable(incident))
    }

    /// A segment in which a hang is building up must go on, or the time would be lost.
    fn is_segment_over(&self, recording: &mut Recording, looks: u32, began: Instant) -> bool {
        let Policy {
            stall,
            interval,
            act_on,
            ..
        } = self.policy;
        let is_large = recording.threads.len() * looks as usize > THREAD_SAMPLES_PER_SEGMENT;
        let is_short = is_large || !recording.unreached.is_empty();
        if looks
            < if is_short {
                LOOKS_PER_SHORT_SEGMENT
            } else {
                LOOKS_PER_SEGMENT
            }
        {
            return false;
        }
        let spacing = interval.max(recording.observed().unwrap_or_default() / (looks - 1));
        if began.elapsed() > LOOKS_PER_SEGMENT * spacing + 2 * stall {
            return true;
        }
        // The file's time carries over to the next segment. That of the threads does not.
        recording.progress = None;
        if let Some(view) = recording
            .schedule
            .as_mut()
            .and_then(|it| it.watchdog.as_mut())
        {
            view.window = 2 * spacing;
        }
        let recent = (self.judge)(recording);
        let is_actionable = act_on.includes(recent.verdict) && !recent.partial;
        !self.alarm.is_news(recent.verdict, is_actionable)
    }

    fn act(&mut self, reported: Arc<Incident>) -> Result<ControlFlow<Next>> {
        let verdict = reported.diagnosis.verdict;
        self.alarm
            .note_report(verdict, self.is_actionable(&reported));
        self.responder.report(&reported, self.job.saved_parts());
        if !self.policy.act_on.includes(verdict) {
            return Ok(Continue(()));
        }
        self.has_acted = true;
        self.responder.run_hook(&reported);

        // The hook may have taken minutes, or have cured the hang.
        let now = match self.look(true)? {
            Continue(recording) => self.assess(recording),
            Break(Next::NewSegment) => {
                self.alarm.rearm();
                self.spare("it was suspended since the report");
                return Ok(Break(Next::NewSegment));
            }
            Break(next) => return Ok(Break(next)),
        };
        if !self.is_still_stuck(&reported, &now) {
            self.alarm.rearm();
            self.spare("it has moved since the report");
            return Ok(Break(Next::NewSegment));
        }
        if !self.policy.kill {
            return Ok(Continue(()));
        }
        if reported.is_doubtful || now.is_doubtful {
            // A node that was lost only now may come back.
            self.alarm.rearm();
            self.alarm.note_report(verdict, false);
            self.spare("it may only be waiting for ranks or processes that were not sampled");
            return Ok(Continue(()));
        }
        self.kill(&reported, &now)
    }

    fn spare(&mut self, reason: &str) {
        if self.policy.kill {
            self.responder.say(&format!("not ending the job: {reason}"));
        }
    }

    fn has_lasted(&self, incident: &Incident) -> bool {
        self.policy.act_on.includes(incident.diagnosis.verdict)
            && self.lasted(incident) >= self.policy.stall
    }

    fn is_still_stuck(&self, reported: &Incident, now: &Incident) -> bool {
        if self.has_lasted(now) {
            return true;
        }
        let unchanged_for = |it: &Incident| Some(it.recording.progress.as_ref()?.unchanged_for);
        let has_file_changed = unchanged_for(now) < unchanged_for(reported);
        !has_file_changed && !has_moved(reported, now)
    }

    fn kill(&mut self, reported: &Incident, now: &Incident) -> Result<ControlFlow<Next>> {
        let list = |incident: &Incident| kill_list(incident, self.is_overdue(&incident.recording));
        let mut stuck = list(reported);
        // A debugger in the hook may have blurred the last look.
        if self.has_lasted(now) {
            let still_stuck = list(now);
            stuck.retain(|process| still_stuck.binary_search(process).is_ok());
        }
        match self.job.end(&stuck, now)? {
            Ending::Everything => Ok(Break(Next::Finish)),
            Ending::Nothing => {
                self.responder
                    .say("not ending anything: no one job is sure to be stuck");
                Ok(Continue(()))
            }
            Ending::Part { has_failed } => {
                self.responder.say(
                    "the other processes are not part of the stuck job, and are still watched",
                );
                // What could not be ended is not reported again.
                if !has_failed {
                    self.alarm.rearm();
                }
                self.restart_progress();
                Ok(Break(Next::NewSegment))
            }
        }
    }
}

/// False if nothing was sampled, or all of it is stopped. Then the job cannot be expected to change its file.
fn can_run(recording: &Recording) -> bool {
    let live = recording
        .processes
        .iter()
        .filter(|process| !process.exited && !process.info.is_outside_job());
    live.flat_map(|process| &process.live_threads)
        .filter_map(|&thread| recording[thread].latest())
        .any(|it| !it.scheduler.is_stopped())
}
