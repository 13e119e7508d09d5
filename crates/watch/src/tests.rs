//! The state machine, on a job that plays a script of verdicts.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hangprobe_analyze::{Rules, analyze};
use hangprobe_model::Verdict::{self, *};
use hangprobe_model::{
    Counters, Diagnosis, ProcessInfo, Recording, Sample, SchedulerState, Stack, StackEnd,
    ThreadInfo, ThreadSample, ThreadState,
};

use crate::{ActOn, Ending, Incident, Job, Look, Policy, ProcessKey, Responder, Watchdog};

const STALL: u64 = 10;
/// As many looks as it takes to be judged and then identified.
const SETTLE: usize = 6;

/// What one look finds.
#[derive(Clone, Copy)]
struct Step {
    verdict: Verdict,
    seconds: u64,
    is_whole: bool,
    is_suspended: bool,
}

fn lasting(verdict: Verdict, seconds: u64, looks: usize) -> Vec<Step> {
    let step = Step {
        verdict,
        seconds,
        is_whole: true,
        is_suspended: false,
    };
    vec![step; looks]
}

/// Long enough to be reported.
fn long(verdict: Verdict) -> Vec<Step> {
    lasting(verdict, STALL, SETTLE)
}

fn doubtful(verdict: Verdict) -> Vec<Step> {
    let doubt = |step| Step {
        is_whole: false,
        ..step
    };
    long(verdict).into_iter().map(doubt).collect()
}

struct Script {
    steps: RefCell<std::vec::IntoIter<Step>>,
    /// These come next once the hook has run.
    after_hook: Cell<Option<Vec<Step>>>,
    current: Cell<Option<Step>>,
    cpu_seconds: Cell<u64>,
    segments: Cell<u32>,
    log: RefCell<Vec<String>>,
    has_acted: Cell<bool>,
}

impl Script {
    fn new(steps: &[Vec<Step>]) -> Self {
        Self {
            steps: steps.concat().into_iter().into(),
            after_hook: None.into(),
            current: None.into(),
            cpu_seconds: 0.into(),
            segments: 0.into(),
            log: RefCell::default(),
            has_acted: false.into(),
        }
    }

    fn play(&self, act_on: ActOn, kill: bool) -> String {
        let policy = Policy {
            stall: Duration::from_secs(STALL),
            interval: Duration::from_secs(1),
            act_on,
            kill,
        };
        let rules = Rules::builtin();
        let judge = |recording: &Recording| {
            let step = self.current.get().unwrap();
            let mut diagnosis = Diagnosis {
                verdict: step.verdict,
                stuck_for: Some(Duration::from_secs(step.seconds)),
                partial: !step.is_whole,
                process_verdicts: vec![step.verdict],
                findings: Vec::new(),
                ..analyze(recording, &rules)
            };
            diagnosis.threads[0].state = ThreadState::Blocked;
            diagnosis
        };
        let (mut job, mut responder) = (self, self);
        let watchdog = Watchdog::new(policy, &judge, &mut job, &mut responder, None);
        self.has_acted.set(watchdog.unwrap().watch().unwrap());
        self.log.borrow().join(", ")
    }

    /// One thread, which uses the CPU whenever the job progresses.
    fn recording(&self) -> Recording {
        let mut recording = Recording::default();
        let process = recording.add_process(ProcessInfo {
            pid: Some(7),
            ..ProcessInfo::default()
        });
        let info = ThreadInfo {
            process,
            tid: Some(7),
            is_main: true,
            name: None,
            python_name: None,
        };
        let thread = recording.add_thread(info).unwrap();
        let stack = recording
            .catalog
            .add_stack(Stack::new(Vec::new(), StackEnd::Complete));
        let threads = vec![ThreadSample {
            scheduler: SchedulerState::Sleeping,
            counters: Some(Counters {
                cpu_nanos: self.cpu_seconds.get() * 1_000_000_000,
                ..Counters::default()
            }),
            ..ThreadSample::new(thread, stack)
        }];
        recording
            .add_sample(&Sample {
                process,
                time: Some(Duration::ZERO),
                threads,
            })
            .unwrap();
        recording
    }
}

impl Job for &Script {
    fn begin_segment(&mut self) -> Result<()> {
        self.segments.update(|count| count + 1);
        Ok(())
    }

    fn look(&mut self, _identify: bool) -> Result<Look> {
        self.current.set(self.steps.borrow_mut().next());
        Ok(match self.current.get() {
            None => Look::Ended,
            Some(step) if step.is_suspended => Look::Suspended,
            Some(step) => {
                self.cpu_seconds
                    .update(|time| time + u64::from(step.verdict == Progressing));
                Look::Sampled {
                    recording: self.recording().into(),
                    is_whole: step.is_whole,
                }
            }
        })
    }

    fn saved_parts(&mut self) -> Vec<Vec<u8>> {
        Vec::new()
    }

    fn wait(&mut self, _time: Duration) {}

    fn end(&mut self, stuck: &[ProcessKey], _incident: &Incident) -> Result<Ending> {
        self.log.borrow_mut().push(format!("kill {}", stuck[0].pid));
        Ok(Ending::Everything)
    }
}

impl Responder for &Script {
    fn say(&mut self, _message: &str) {
        self.log.borrow_mut().push("spared".to_owned());
    }

    fn report(&mut self, incident: &Arc<Incident>, _saved_parts: Vec<Vec<u8>>) {
        self.log
            .borrow_mut()
            .push(incident.diagnosis.verdict.name().to_owned());
    }

    fn run_hook(&mut self, _incident: &Incident) {
        self.log.borrow_mut().push("hook".to_owned());
        if let Some(steps) = self.after_hook.take() {
            self.steps.replace(steps.into_iter());
        }
    }
}

#[test]
fn a_hang_is_reported_once_and_only_progress_arms_again() {
    let script = Script::new(&[
        lasting(Hung, STALL - 1, 20),
        lasting(Hung, STALL, 300),
        long(Unknown),
        long(Deadlock),
        long(Progressing),
        long(Crashed),
    ]);
    assert_eq!(script.play(ActOn::Hung, false), "hung, hook, crashed, hook");
    assert!(script.has_acted.get());
}

#[test]
fn other_verdicts_and_short_hangs_are_not_reported() {
    let mut steps = [Idle, Stopped, Unknown, Progressing].map(long).to_vec();
    steps.extend([Hung, Stalled].map(|verdict| lasting(verdict, STALL - 1, 20)));
    assert_eq!(Script::new(&steps).play(ActOn::Stalled, true), "");
}

#[test]
fn a_stall_is_reported_once_and_not_acted_on_by_default() {
    let script = Script::new(&[
        lasting(Stalled, STALL, 300),
        doubtful(Stalled),
        long(Stalled),
    ]);
    assert_eq!(script.play(ActOn::Hung, true), "stalled");
    assert!(!script.has_acted.get());
}

#[test]
fn a_stall_that_sharpens_is_reported_again_and_one_that_softens_is_not() {
    let play = |steps, kill| Script::new(steps).play(ActOn::Hung, kill);
    let steps = [long(Stalled), long(Hung), long(Stalled), long(Hung)];
    assert_eq!(play(&steps, false), "stalled, hung, hook");
    assert_eq!(play(&steps, true), "stalled, hung, hook, kill 7");
}

#[test]
fn act_on_stalled_runs_the_hook_and_kills() {
    let script = Script::new(&[long(Stalled), long(Stalled)]);
    assert_eq!(script.play(ActOn::Stalled, true), "stalled, hook, kill 7");
    assert!(script.has_acted.get());
}

#[test]
fn a_doubtful_hang_is_spared_until_it_is_sure() {
    let script = Script::new(&[doubtful(Hung), doubtful(Hung), long(Hung)]);
    assert_eq!(
        script.play(ActOn::Hung, true),
        "hung, hook, spared, hung, hook, kill 7"
    );
}

#[test]
fn the_look_after_the_hook_decides() {
    let suspended = vec![Step {
        is_suspended: true,
        ..long(Hung)[0]
    }];
    for (after_hook, outcome) in [
        (long(Progressing), "spared"),
        (suspended, "spared"),
        (doubtful(Hung), "spared"),
        // A debugger woke the thread, which then did no work.
        (long(Unknown), "kill 7"),
    ] {
        let script = Script::new(&[long(Hung)]);
        script.after_hook.set(Some(after_hook));
        assert_eq!(
            script.play(ActOn::Hung, true),
            format!("hung, hook, {outcome}")
        );
    }
}

#[test]
fn segments_end_unless_a_new_hang_is_building_up() {
    let segments = |steps: Vec<Step>| {
        let script = Script::new(&[steps]);
        script.play(ActOn::Hung, false);
        script.segments.get()
    };
    assert_eq!(segments(lasting(Progressing, 0, 200)), 4);
    assert_eq!(segments(lasting(Hung, 1, 200)), 1);
    assert_eq!(segments(lasting(Stalled, 1, 200)), 1);
    assert_eq!(segments(lasting(Stalled, STALL, 200)), 4);
}
