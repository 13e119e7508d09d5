//! The parts of sentences about ranks: who they are, and where they wait.

use hangprobe_model::{JobHandle, ProcessId, RankGroup, RankPosition};

use super::{Narrator, label};

impl Narrator<'_> {
    /// Such as `511 ranks wait in MPI_Allreduce at solver.f90:412`.
    pub(super) fn waits(&self, group: &RankGroup, is_all: bool) -> String {
        let call = self.call(group);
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

    /// Such as `in MPI_Allreduce at solver.f90:412`.
    pub(super) fn call(&self, group: &RankGroup) -> String {
        let Some(site) = &group.site else {
            return "in a call".to_owned();
        };
        let catalog = &self.words.recording.catalog;
        let place = site.place.map(|frame| &catalog[frame]).map(|frame| {
            let has_only_name = frame.line.is_none() && frame.function.is_some();
            let preposition = if has_only_name { "under" } else { "at" };
            format!(" {preposition} {}", self.words.place(frame).location)
        });
        format!(
            "in {}{}{}",
            site.call.as_deref().unwrap_or("a call"),
            place.unwrap_or_default(),
            self.by_way_of(group)
        )
    }

    /// Follows the call, where other ranks are in the same one by another way.
    pub(super) fn by_way_of(&self, group: &RankGroup) -> String {
        let fork = group.site.as_ref().and_then(|site| site.by_way_of);
        fork.map_or_else(String::new, |frame| {
            format!(
                " by way of {}",
                self.words.frame_label(&self.words.recording.catalog[frame])
            )
        })
    }

    pub(super) fn who(&self, group: &RankGroup) -> String {
        let host =
            |member: &RankPosition| self.words.recording[member.process].info.host.as_deref();
        match (&group.members[..], host(&group.members[0])) {
            ([one], _) => self.named(one.number, one.process),
            (all, Some(shared)) if all.iter().all(|member| host(member) == Some(shared)) => {
                format!("{} ({shared})", label(&group.ranks()))
            }
            _ => label(&group.ranks()),
        }
    }

    /// Such as `rank 137 (node17, pid 4242)`.
    pub(super) fn named(&self, number: u32, process: ProcessId) -> String {
        let info = &self.words.recording[process].info;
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

    /// Who does what the rank is said to do. `is_alone` says that the sentence is about no other rank.
    pub(super) fn actor(&self, position: &RankPosition, is_alone: bool) -> String {
        let recording = self.words.recording;
        let info = position
            .thread
            .map(|thread| (thread, &recording[thread].info));
        let is_own = info.is_none_or(|(_, info)| info.process == position.process);
        match info.filter(|(_, info)| {
            !is_own || !info.is_main && recording[info.process].threads.len() > 1
        }) {
            None if is_alone => "it".to_owned(),
            None => format!("rank {}", position.number),
            Some((thread, info)) => match info.tid {
                Some(tid) if is_own && is_alone => format!("its thread {tid}"),
                _ => self.words.who(thread),
            },
        }
    }

    pub(super) fn doing(&self, position: &RankPosition) -> String {
        position
            .thread
            .map_or("unreadable".to_owned(), |thread| self.words.doing(thread))
    }

    pub(super) fn unsampled(&self) -> String {
        let ranks = &self.comparison.job.unsampled;
        format!(
            "{} {} not sampled",
            label(ranks),
            if ranks.len() == 1 { "was" } else { "were" }
        )
    }

    /// The one that reaches every rank.
    pub(super) fn command(&self) -> String {
        let job = &self.comparison.job;
        let info = &self.words.recording[job.ranks[0].1].info;
        match &job.handle {
            Some(JobHandle::Slurm(id)) => format!("hangprobe job --slurm {id}"),
            Some(JobHandle::Launcher(pid)) => format!("hangprobe attach --tree {pid}"),
            None if info.is_from_core => {
                "hangprobe report, with the core file of each rank".to_owned()
            }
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
