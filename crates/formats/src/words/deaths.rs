//! What has died, and how that bears on a wait.

use hangprobe_model::{
    Activity, ChildEnd, DeadChild, Death, IdlePool, Resource, ThreadId, ThreadSummary,
    fatal_signal_name,
};

use super::Words;
use crate::labels::{count, duration};

impl Words<'_> {
    /// A sentence for each fact.
    pub(super) fn of_deaths(&self, thread: ThreadId, summary: &ThreadSummary) -> Vec<String> {
        let uncollected =
            |whose, child| format!("{whose} {}, and has not been collected.", ended(child));
        let death = match (&summary.details.death, &summary.details.dead_child) {
            (Some(Death::Child(child)), _) | (None, Some(child)) => {
                Some(uncollected("Its child", child))
            }
            (Some(Death::Sibling(child)), _) => {
                Some(uncollected("Its parent's other child", child))
            }
            (Some(Death::Replaced(child)), _) => self.age(thread, child.time).map(|age| {
                format!(
                    "Its worker with pid {} ended about {age} ago, and pid {} took its place.",
                    child.pid, child.successor
                )
            }),
            (None, None) => None,
        };
        death
            .into_iter()
            .chain(of_idle_pool(summary))
            .chain(self.of_oom_kills(thread, summary))
            .collect()
    }

    /// A group may be a whole login session's, so an old kill is told only beside a death that it could be.
    fn of_oom_kills(&self, thread: ThreadId, summary: &ThreadSummary) -> Option<String> {
        let losses = summary.details.losses.as_ref()?;
        let kills = count(losses.oom_kills? as usize, "process");
        match losses.last_oom_kill.and_then(|time| self.age(thread, time)) {
            Some(age) => Some(format!(
                "The out-of-memory killer has ended {kills} in its control group, the last about {age} ago."
            )),
            None if summary.details.death.as_ref().is_none_or(may_be_oom_kill) => Some(format!(
                "The out-of-memory killer has ended {kills} in its control group since that was made."
            )),
            None => None,
        }
    }

    /// Follows what the thread does, in the summary of a finding.
    pub(super) fn death_clause(&self, summary: &ThreadSummary) -> &'static str {
        match (&summary.details.death, summary.activity) {
            (Some(Death::Replaced(_)), _) => {
                "probably in vain: a worker has ended, and its task with it"
            }
            (Some(Death::Sibling(_)), _) => {
                "probably in vain: another child of its parent has died"
            }
            (_, Activity::Waits(Resource::Clients)) => {
                "and probably cannot serve them: a child process has died"
            }
            _ => "probably in vain: a child process has died",
        }
    }

    pub(super) fn death_advice(&self, summary: &ThreadSummary) -> Option<&'static str> {
        let death = summary.details.death.as_ref()?;
        let has_oom_kills =
            (summary.details.losses.as_ref()).is_some_and(|losses| losses.oom_kills.is_some());
        Some(match death {
            _ if has_oom_kills && may_be_oom_kill(death) => {
                "Check in dmesg that it was this process which ran out of memory, and give the job more or use less."
            }
            Death::Replaced(_) => {
                "A pool replaces a worker that dies, and still awaits its result. Look for why it ended."
            }
            _ if may_be_oom_kill(death) => {
                "Look for what sent SIGKILL. If the node ran out of memory, dmesg says so."
            }
            _ => "Look in its output for why it died.",
        })
    }
}

fn of_idle_pool(summary: &ThreadSummary) -> Option<String> {
    let IdlePool { workers, latecomer } = summary.details.idle_pool?;
    let idle = match workers {
        1 => "Its one worker is idle.".to_owned(),
        2 => "Both of its workers are idle.".to_owned(),
        workers => format!("All {workers} of its workers are idle."),
    };
    Some(
        match latecomer.filter(|_| summary.details.death.is_none()) {
            Some((pid, delay)) => format!(
                "{idle} Pid {pid} was started {} after the others, perhaps in place of one that died with its task.",
                duration(delay)
            ),
            None => idle,
        },
    )
}

fn may_be_oom_kill(death: &Death) -> bool {
    match death {
        Death::Child(child) | Death::Sibling(child) => {
            child.end == ChildEnd::Signal(ChildEnd::SIGKILL)
        }
        Death::Replaced(_) => true,
    }
}

/// Such as `python (pid 4242) died of SIGKILL`.
fn ended(DeadChild { pid, program, end }: &DeadChild) -> String {
    let end = match *end {
        ChildEnd::Status(status) => format!("exited with status {status}"),
        ChildEnd::Signal(number) => {
            let common = [
                (ChildEnd::SIGKILL, "SIGKILL"),
                (15, "SIGTERM"),
                (13, "SIGPIPE"),
                (2, "SIGINT"),
                (1, "SIGHUP"),
            ];
            let common = common.into_iter().find(|&(known, _)| known == number);
            match common.map(|(_, name)| name).or(fatal_signal_name(number)) {
                Some(name) => format!("died of {name}"),
                None => format!("died of signal {number}"),
            }
        }
    };
    format!("{program} (pid {pid}) {end}")
}
