//! The evidence for what is said of one thread, a sentence for each piece.

use hangprobe_model::{Proof, Prospect, SchedulerState, ThreadId};

use crate::conduct::{Situation, ThreadSummary};
use crate::crash::Cause;
use crate::judge::Analysis;
use crate::pace::Pace;
use crate::rules::{Kind, NamedWait};
use crate::words::{count, duration, in_call};

pub(crate) const SEEN_ONCE: &str = "It was seen only once, which does not show whether it moves.";

impl Analysis<'_> {
    pub fn grounds(&self, thread: ThreadId) -> Vec<String> {
        let Some(conduct) = self.conduct(thread) else {
            return Vec::new();
        };
        let last_ran = self
            .last_ran(thread)
            .map(|time| format!("It last ran about {} ago.", duration(time)));
        let grounds = [
            self.crash_ground(thread, conduct),
            self.progress_ground(thread, conduct),
            self.prospect_ground(thread, conduct),
            last_ran,
            usage_ground(conduct),
            kernel_ground(conduct),
        ];
        let mut grounds: Vec<_> = grounds.into_iter().flatten().collect();
        grounds.sort_by_key(|sentence| sentence == SEEN_ONCE);
        grounds
    }

    fn crash_ground(&self, thread: ThreadId, conduct: &ThreadSummary) -> Option<String> {
        let crash =
            self.crashes[thread.index()].filter(|_| !self.reader.is_empty(conduct.stack))?;
        let label = |index| self.frame_label(self.reader.frame(conduct.stack, index));
        Some(match crash.cause {
            Cause::WildJump => format!(
                "It got to {} from {}, most likely through a bad pointer.",
                label(0),
                label(1)
            ),
            _ if self.focus(thread) == Some(crash.frame) => return None,
            Cause::Handler(_) | Cause::Signal(_) => {
                format!("The signal came in {}.", label(crash.frame))
            }
        })
    }

    fn prospect_ground(&self, thread: ThreadId, conduct: &ThreadSummary) -> Option<String> {
        let keeps_time = matches!(conduct.situation, Situation::Timer | Situation::Paced);
        let is_awaited = || keeps_time && self.graph.next.contains(&Some(thread));
        let text = match conduct.prospect? {
            Prospect::AwaitsSignal if conduct.may_await_shutdown() => {
                "The process has a signal handler, so this may be its wait for shutdown or an alarm. If not, it is stuck."
            }
            Prospect::Wakes if is_awaited() => {
                "Its code goes on to wake another thread, so it is no mere heartbeat."
            }
            Prospect::SetsFlag if is_awaited() => {
                "Its code goes on to set a variable, so it is no mere heartbeat."
            }
            Prospect::Counts if is_awaited() || conduct.situation == Situation::Trickles => {
                "Its loop counts towards an end, so it is no mere heartbeat."
            }
            _ => return None,
        };
        Some(text.to_owned())
    }

    fn progress_ground(&self, thread: ThreadId, conduct: &ThreadSummary) -> Option<String> {
        let process = self.recording.process_of(thread);
        let (Some(since), Some(end)) = (conduct.quiet_since, process.last_time) else {
            let record = &self.recording[thread];
            return Some(match (process.samples, record.stacks.len()) {
                (0 | 1, _) if self.crashes[thread.index()].is_some() => return None,
                (0 | 1, _) => SEEN_ONCE.to_owned(),
                (dumps, 1) => format!(
                    "Its stack is the same in {dumps} dumps, as it would also be in a healthy loop."
                ),
                (dumps, stacks) => format!("It has {stacks} different stacks in {dumps} dumps."),
            });
        };
        let quiet = duration(end.saturating_sub(since));
        let call = conduct
            .wait
            .as_ref()
            .filter(|wait| wait.name != wait.what)
            .map_or("The call", |wait| &wait.name);
        Some(match (conduct.situation, conduct.evidence) {
            (Situation::Works | Situation::Exited, _) => return None,
            (Situation::Trickles, _) => "Its waits end now and then.".to_owned(),
            (Situation::Unsure, _) if self.reader.is_empty(conduct.stack) => {
                "Its stack could not be read, so work cannot be told from a spin.".to_owned()
            }
            (Situation::Unsure, _) => {
                "It ran, and there is too little evidence to tell whether it got on.".to_owned()
            }
            _ if !conduct.woke && conduct.used.is_none() => {
                format!("It was asleep in the same place in every sample for {quiet}.")
            }
            _ if !conduct.woke => {
                let still = self.recording[thread]
                    .history
                    .last()
                    .and_then(|seen| seen.since)
                    .filter(|_| self.recording[thread].history.len() > 1);
                let ran = self.steps[thread.index()]
                    .iter()
                    .any(|step| step.until > since && step.pace != Pace::Still);
                format!(
                    "It did not wake once in {}.",
                    if ran {
                        duration(end.saturating_sub(still.unwrap_or(since)))
                    } else {
                        quiet
                    }
                )
            }
            (_, Some(evidence)) => {
                let (time, looks) = (
                    duration(end.saturating_sub(evidence.since)),
                    count(evidence.looks as usize, "look"),
                );
                match evidence.proof {
                    Proof::NoReturn => {
                        format!(
                            "{call} did not return once in {time}: a hardware breakpoint watched for it."
                        )
                    }
                    Proof::FrozenCallers => format!(
                        "{call} seems not to have returned in {time}: its callers' registers and stack were the same in all {looks}."
                    ),
                    _ => {
                        format!(
                            "Its loop only reads and tests, and its variables were the same for {time} ({looks})."
                        )
                    }
                }
            }
            _ => format!("It woke and went back to sleep, with next to no CPU time, for {quiet}."),
        })
    }
}

fn usage_ground(conduct: &ThreadSummary) -> Option<String> {
    let used = conduct
        .used
        .filter(|used| used.cpu_nanos > 0 && !conduct.measured.is_zero())?;
    let share = |nanos: u64| (100.0 * nanos as f64 / conduct.measured.as_nanos() as f64).min(100.0);
    let mut parts = Vec::new();
    if share(used.cpu_nanos) >= 1.0 {
        parts.push(format!("used {:.0}% of a CPU", share(used.cpu_nanos)));
    }
    if share(used.queued_nanos) >= 20.0 {
        parts.push(format!(
            "waited for a free CPU {:.0}% of the time",
            share(used.queued_nanos)
        ));
    }
    if used.sleeps > 0 && !conduct.is_on_cpu {
        parts.push(format!("woke {}", count(used.sleeps as usize, "time")));
    }
    for (verb, bytes) in [("read", used.bytes_read), ("wrote", used.bytes_written)] {
        parts.extend((bytes > 0).then(|| format!("{verb} {}", count(bytes as usize, "byte"))));
    }
    parts.extend(
        conduct
            .wait
            .as_ref()
            .and_then(|wait| wait.transport.as_ref())
            .map(|transport| format!("polled {transport}")),
    );
    let last = parts.pop()?;
    Some(if parts.is_empty() {
        format!("It {last}.")
    } else {
        format!("It {} and {last}.", parts.join(", "))
    })
}

fn kernel_ground(conduct: &ThreadSummary) -> Option<String> {
    let Some(call) = conduct.sample.call.as_deref() else {
        return match conduct.wait.as_ref()? {
            NamedWait {
                transport: Some(transport),
                ..
            } if conduct.used.is_none() => Some(format!("It is polling {transport}.")),
            NamedWait {
                kind: Kind::Gpu,
                name,
                what,
                ..
            } if name != what => Some(format!("The call waits for {what}.")),
            _ => None,
        };
    };
    if conduct.sample.scheduler == SchedulerState::Uninterruptible {
        let function = call
            .wchan
            .as_ref()
            .map(|function| format!(" (kernel function {function})"))
            .unwrap_or_default();
        return Some(format!(
            "It is {}{function}, where no signal reaches it.",
            in_call(call)
        ));
    }
    match conduct.situation {
        Situation::Waits(Kind::Gpu | Kind::Ranks)
            if call.file.is_some() || call.request.is_some() =>
        {
            Some(format!("It is {}.", in_call(call)))
        }
        Situation::Timer if !conduct.woke => {
            Some("Its sleep has a time limit, and will end by itself.".to_owned())
        }
        _ => None,
    }
}
