//! How ranks, their calls and the command that reaches them are named in a sentence.

use hangprobe_model::{JobHandle, ProcessId, RankSet, ThreadId};

use super::blame::{Group, Reach};
use super::position::Position;
use super::wording::Narrator;

const MAX_RANGE_BYTES: usize = 40;

impl Narrator<'_> {
    /// Such as `511 ranks wait in MPI_Allreduce at solver.f90:412`.
    pub fn waits(&self, group: &Group, is_all: bool) -> String {
        let call = self.call(group, None);
        let is_crowd = self
            .comparison
            .crowd
            .is_some_and(|crowd| std::ptr::eq(&self.comparison.groups[crowd], group));
        let sampled = if self.comparison.job.unsampled.is_empty() {
            ""
        } else {
            "sampled "
        };
        match group.members.len() {
            1 => format!("rank {} waits {call}", group.members[0].number),
            2 if is_all => format!("both {sampled}ranks wait {call}"),
            ranks if is_all => format!("all {ranks} {sampled}ranks wait {call}"),
            ranks if is_crowd => format!("{ranks} ranks wait {call}"),
            _ => format!("{} wait {call}", label(&group.ranks())),
        }
    }

    /// Such as `in MPI_Allreduce at solver.f90:412`. Where `other` reads the same, it adds the caller that differs.
    pub fn call(&self, group: &Group, other: Option<&Group>) -> String {
        let Some(site) = group.site.map(|site| &self.sites[site]) else {
            return "in a call".to_owned();
        };
        let place = site
            .place
            .as_ref()
            .map(|place| format!(" {place}"))
            .unwrap_or_default();
        let twin = other
            .and_then(|other| other.site)
            .map(|other| &self.sites[other]);
        let fork = (twin.filter(|twin| (&twin.call, &twin.place) == (&site.call, &site.place)))
            .and_then(|twin| {
                site.steps
                    .iter()
                    .zip(&twin.steps)
                    .find(|(ours, theirs)| ours.0 != theirs.0)
            })
            .map(|(ours, _)| {
                format!(
                    " by way of {}",
                    self.case.frame_label(&self.case.recording.catalog[ours.1])
                )
            });
        format!(
            "in {}{place}{}",
            site.call.as_deref().unwrap_or("a call"),
            fork.unwrap_or_default()
        )
    }

    pub fn reach(&self, group: &Group) -> Reach {
        group
            .site
            .map_or(Reach::Unclear, |site| Reach::of(&self.sites[site]))
    }

    pub fn who(&self, group: &Group) -> String {
        let recording = self.case.recording;
        let host = |member: &Position| recording[member.process].info.host.as_deref();
        match &group.members[..] {
            [one] => self.named(one.number, one.process),
            [first, rest @ ..]
                if host(first).is_some() && rest.iter().all(|other| host(other) == host(first)) =>
            {
                format!(
                    "{} ({})",
                    label(&group.ranks()),
                    host(first).unwrap_or_default()
                )
            }
            _ => label(&group.ranks()),
        }
    }

    /// Such as `rank 137 (node17, pid 4242)`.
    pub fn named(&self, number: u32, process: ProcessId) -> String {
        let info = &self.case.recording[process].info;
        let details: Vec<_> = info
            .host
            .iter()
            .map(ToString::to_string)
            .chain(info.pid.map(|pid| format!("pid {pid}")))
            .collect();
        if details.is_empty() {
            format!("rank {number}")
        } else {
            format!("rank {number} ({})", details.join(", "))
        }
    }

    /// `subject` stands for the rank, and is kept if the thread is the rank's main one.
    pub fn actor(&self, position: &Position, subject: &str) -> String {
        let recording = self.case.recording;
        let is_the_rank = |thread: &ThreadId| {
            let info = &recording[*thread].info;
            info.process == position.process
                && (info.is_main || recording[info.process].threads.len() == 1)
        };
        match position.thread.filter(|thread| !is_the_rank(thread)) {
            None => subject.to_owned(),
            Some(thread) => match recording[thread].info.tid {
                Some(tid)
                    if recording[thread].info.process == position.process && subject == "it" =>
                {
                    format!("its thread {tid}")
                }
                _ => self.case.who(thread),
            },
        }
    }

    pub fn doing(&self, position: &Position) -> String {
        position
            .thread
            .map_or("unreadable".to_owned(), |thread| self.case.doing(thread))
    }

    pub fn unsampled(&self) -> String {
        let ranks = &self.comparison.job.unsampled;
        format!(
            "{} {} not sampled",
            label(ranks),
            if ranks.len() == 1 { "was" } else { "were" }
        )
    }

    pub fn command(&self) -> String {
        let job = self.comparison.job;
        let info = &self.case.recording[job.ranks[0].1].info;
        match &job.handle {
            Some(JobHandle::Slurm(id)) => format!("hangprobe job --slurm {id}"),
            Some(JobHandle::Launcher(pid)) => format!("hangprobe attach --tree {pid}"),
            None if info.program.is_none() || info.host.is_none() => {
                "hangprobe report, with a dump of each rank".to_owned()
            }
            None => {
                // The command will be pasted into a shell, and the name is the target's.
                let harmless = |letter: char| {
                    if letter.is_alphanumeric() || "_-".contains(letter) {
                        letter
                    } else {
                        '.'
                    }
                };
                let name = info
                    .script
                    .as_deref()
                    .or(info.program.as_deref())
                    .unwrap_or_default();
                format!(
                    "hangprobe job --hosts HOSTS --name={}",
                    name.chars().map(harmless).collect::<String>()
                )
            }
        }
    }
}

/// Such as `rank 3`, `ranks 0-2,4`, or `256 ranks (0,2,4,…)`.
pub fn label(ranks: &RankSet) -> String {
    let text = ranks.to_string();
    match text
        .get(..MAX_RANGE_BYTES)
        .and_then(|start| start.rsplit_once(','))
    {
        Some((start, _)) => format!("{} ranks ({start},…)", ranks.len()),
        None => format!("{} {text}", if ranks.len() == 1 { "rank" } else { "ranks" }),
    }
}
