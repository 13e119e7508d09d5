//! Links a wait whose owners were read.

use hangprobe_model::{
    Activity, Liveness, Owner, Resource, ThreadId, ThreadSummary, Wait, WaitKind,
};

use super::{Linker, Set};
use crate::graph::search::Link;

impl Linker<'_> {
    /// False for a wait that its owners say nothing about.
    pub(super) fn link_owners(
        &mut self,
        thread: ThreadId,
        summary: &ThreadSummary,
        wait: &Wait,
    ) -> bool {
        let (facts, node, process) = (self.facts, thread.index(), self.facts.process_of(thread));
        let own_pid = facts.recording[process].info.pid;
        // A dump knows its threads' ids, and perhaps not its own.
        let sampled = |pid| {
            if own_pid.is_none_or(|own| own == pid) {
                Some(process)
            } else {
                facts.process_beside(process, pid)
            }
        };
        let is_users = |owner: &Owner| match owner {
            Owner::Process { pid, .. } => sampled(*pid)
                .and_then(|writer| facts.main_thread(writer))
                .is_some_and(|main| facts.role(main).background().is_none()),
            _ => true,
        };
        if summary.activity == Activity::Waits(Resource::Input) && !wait.owners.iter().any(is_users)
        {
            return false;
        }
        let mut owners = Vec::new();
        for owner in &wait.owners {
            let found = match *owner {
                Owner::Exited { .. } => continue,
                // The thread that forked goes on as the child's main thread, and may yet unlock what it held.
                Owner::LeftInParent { .. } => {
                    facts
                        .main_thread(process)
                        .into_iter()
                        .for_each(|heir| self.graph.link(node, heir.index(), Link::Awaits));
                    continue;
                }
                Owner::Thread { pid, tid } => {
                    let on_host = || facts.thread_with(sampled(pid)?, tid);
                    let owner = summary.details.peer_thread.or_else(on_host);
                    // Threads are read one after another, so the GIL may seem to be with one that waits for it.
                    let awaits_gil = |owner| {
                        facts
                            .summary(owner)
                            .is_some_and(|owner| owner.owned.is_some() && owner.awaits_gil)
                    };
                    owner
                        .filter(|&owner| wait.kind != WaitKind::Gil || !awaits_gil(owner))
                        .map(|owner| (owner.index(), Some(owner)))
                }
                Owner::Process { pid, .. } => sampled(pid).map(|other| {
                    // Any other thread of its own might serve a pipe, which makes no cycle.
                    (
                        self.set(Set::Workers, other),
                        facts.main_thread(other).filter(|_| other != process),
                    )
                }),
            };
            match found {
                Some((awaited, owner)) => {
                    // No client will come to make an idle server release a lock that is polled.
                    let link = if summary.details.lock_file.is_some() {
                        Link::AwaitsForClient
                    } else {
                        Link::Awaits
                    };
                    self.graph.link(node, awaited, link);
                    if let Some(child) = owner.filter(|_| wait.kind == WaitKind::Child) {
                        self.graph.link(node, child.index(), Link::Child);
                    }
                    owners.extend(owner);
                }
                None if summary.details.lock_file.is_some() => {
                    self.graph.leave_sight(node, Liveness::Pending)
                }
                None => self.graph.leave_sight(node, Liveness::Unknown),
            }
        }
        // Which thread of a process holds a polled lock cannot be read, and it may be a runtime's.
        if summary.details.lock_file.is_some() {
            for holder in wait.owners.iter().filter_map(|owner| sampled(owner.pid()?)) {
                self.graph
                    .link(node, self.set(Set::Threads, holder), Link::Unlikely);
            }
        }
        // A write ends only once all of it has been taken, however steadily the reader takes it.
        let has_read = |&owner: &ThreadId| {
            facts
                .summary(owner)
                .and_then(|summary| summary.used(&facts.recording[owner]))
                .is_some_and(|used| used.bytes_read > 0)
        };
        if wait.kind == WaitKind::PipeWrite
            && owners
                .iter()
                .any(|owner| has_read(owner) && facts.role(*owner).is_needed())
        {
            self.graph.raise(node, Liveness::Advancing);
        }
        // Any process may yet open a FIFO, and a writer's signal handler may write to a pipe.
        let is_pipe = matches!(wait.kind, WaitKind::PipeRead | WaitKind::PipeWrite);
        let is_fifo = is_pipe
            && wait
                .object
                .as_ref()
                .is_some_and(|name| name.starts_with('/'));
        let mut writers = owners
            .iter()
            .copied()
            .chain(owners.is_empty().then_some(thread));
        if is_fifo
            || wait.kind == WaitKind::PipeRead && writers.any(|writer| self.handles_signals(writer))
        {
            self.graph.raise(node, Liveness::Pending);
        } else if wait.kind != WaitKind::Gil && summary.has_timeout()
            || is_pipe && owners.is_empty()
        {
            self.graph.raise(node, Liveness::Dead);
            self.graph
                .link(node, self.set(Set::Family, process), Link::Beside);
        }
        self.owners.insert(thread, owners);
        true
    }
}
