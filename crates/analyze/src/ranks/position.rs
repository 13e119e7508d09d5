//! What one rank is doing, as far as the others are concerned.

use hangprobe_model::{
    Activity, Liveness, NamedWait, ProcessId, Resource, Role, Scope, Standing, ThreadId,
};

use super::site::{CallSiteId, CallSites, Spot};
use crate::analysis::Analysis;
use crate::rules::Kind;

pub struct Locator<'a> {
    analysis: &'a Analysis<'a>,
    pub sites: CallSites<'a>,
}

impl<'a> Locator<'a> {
    pub fn new(analysis: &'a Analysis<'a>) -> Self {
        Self {
            analysis,
            sites: CallSites::new(&analysis.reader),
        }
    }

    /// With the thread that shows it.
    pub fn locate(
        &mut self,
        process: ProcessId,
    ) -> (Standing, Option<CallSiteId>, Option<ThreadId>) {
        let (mut standing, thread) = self.standing(process);
        let spot = thread.and_then(|thread| self.spot(thread));
        if spot.is_none() && standing == Standing::Elsewhere {
            standing = Standing::Unseen;
        }
        (standing, spot.map(|spot| self.sites.find(spot)), thread)
    }

    pub fn is_in_team(&self, thread: ThreadId) -> bool {
        let reader = &self.analysis.reader;
        self.analysis.summary(thread).is_some_and(|summary| {
            let mut frames = reader.catalog[summary.stack].frames.iter();
            frames.any(|&frame| reader.is(frame, Kind::Team))
        })
    }

    /// Where the main thread of this thread's process is, from the program's entry on.
    pub fn site_of_main(&mut self, thread: ThreadId) -> Option<CallSiteId> {
        let main = self
            .analysis
            .main_thread(self.analysis.process_of(thread))?;
        let spot = Spot {
            is_whole: true,
            ..self.spot(main)?
        };
        Some(self.sites.find(spot))
    }

    fn standing(&self, process: ProcessId) -> (Standing, Option<ThreadId>) {
        let analysis = self.analysis;
        let live = || analysis.recording[process].live_threads.iter().copied();
        let Some(most_telling) = live().max_by_key(|&thread| analysis.importance(thread)) else {
            return (Standing::Unseen, None);
        };
        let main = analysis
            .main_thread(process)
            .filter(|&main| analysis.is_timed(main))
            .unwrap_or(most_telling);
        if analysis.has_crashed(most_telling) {
            return (Standing::Crashed, Some(most_telling));
        }
        if analysis.is_deadlocked(most_telling) && !analysis.rank_waits.is_deadlocked(most_telling)
        {
            return (Standing::Deadlocked, Some(most_telling));
        }
        if live().all(|thread| analysis.activity(thread) == Activity::Stopped) {
            return (Standing::Stopped, Some(main));
        }
        let root = analysis.root(main);
        let holder = analysis.process_of(root);
        let rank_of = |process: ProcessId| {
            analysis.recording[process]
                .info
                .rank
                .as_ref()
                .map(|rank| rank.number)
        };
        let is_held_by_rank =
            rank_of(holder).is_some_and(|number| Some(number) != rank_of(process));
        match self.waiting_thread(process) {
            Some(waiter) if waiter == main => (Standing::Waiting, Some(waiter)),
            _ if analysis.liveness(main) >= Liveness::Advancing && !is_held_by_rank => {
                (Standing::Working, Some(root))
            }
            Some(waiter) => (Standing::Waiting, Some(waiter)),
            None if is_held_by_rank && self.waiting_thread(holder).is_none() => {
                (Standing::HeldUp, Some(main))
            }
            None => (
                Standing::Elsewhere,
                Some(if is_held_by_rank { main } else { root }),
            ),
        }
    }

    /// Ranks are compared by the same thread of each, so the choice must not depend on timing.
    fn waiting_thread(&self, process: ProcessId) -> Option<ThreadId> {
        let analysis = self.analysis;
        let rated = analysis.recording[process]
            .live_threads
            .iter()
            .filter_map(|&thread| {
                let (wait, info) = (
                    self.wait_for_others(thread)?,
                    &analysis.recording[thread].info,
                );
                let is_still = !matches!(
                    analysis.activity(thread),
                    Activity::Works | Activity::Advances | Activity::Exited
                );
                // A helper may carry out a collective for the rank. One that only tests does so whatever the rank does.
                let speaks_for_rank = match analysis.role(thread) {
                    Role::Parked(_) => false,
                    Role::Helper(_) => wait.resource == Some(Resource::Ranks) && !wait.polls,
                    _ => true,
                };
                (is_still && speaks_for_rank).then_some((
                    !info.is_main,
                    wait.resource != Some(Resource::Ranks),
                    info.tid,
                    thread,
                ))
            });
        rated.min().map(|(.., thread)| thread)
    }

    fn wait_for_others(&self, thread: ThreadId) -> Option<&'a NamedWait> {
        let wait = self.analysis.summary(thread)?.wait.as_ref();
        wait.filter(|wait| matches!(wait.resource, Some(Resource::Ranks | Resource::Gpu)))
    }

    fn spot(&self, thread: ThreadId) -> Option<Spot> {
        let summary = self
            .analysis
            .summary(thread)
            .filter(|summary| !self.analysis.reader.is_empty(summary.stack))?;
        let wait = self.wait_for_others(thread);
        Some(Spot {
            stack: summary.stack,
            call: wait.map(|wait| (wait.name.clone(), wait.frame)),
            scope: wait.map(|wait| wait.scope).unwrap_or_default(),
            awaits_message: wait.is_some_and(|wait| {
                wait.scope == Scope::Any && wait.resource == Some(Resource::Ranks)
            }),
            focus: summary.focus,
            is_whole: false,
        })
    }
}
