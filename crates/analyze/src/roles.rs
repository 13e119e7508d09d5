//! Which threads the job needs.

use std::sync::Arc;

use hangprobe_model::{Activity, CallClass, ProcessId, Resource, Role, ThreadId};

use crate::facts::Facts;
use crate::rules::Kind;

/// One for each thread.
pub(crate) fn assign(facts: &Facts) -> Vec<Role> {
    let services = services(facts);
    let lasts = |process| {
        let record = &facts.recording[process];
        !facts.window.has_ended(record)
            && !facts.window.is_new(record)
            && !record.info.is_outside_job()
    };
    let has_program = facts
        .processes()
        .any(|process| services[process.index()].is_none() && lasts(process));
    let role = |thread| {
        let process = facts.process_of(thread);
        // Where it has started nothing that lasts, a launcher is what the user asks about.
        let service = services[process.index()]
            .as_ref()
            .filter(|(kind, _)| has_program || *kind != Kind::Launcher);
        match (role_in_process(facts, thread), service) {
            // It counts only through the waits that lead to it.
            (role, _) if role.is_needed() && facts.is_outside_job(process) => Role::Other,
            (role @ Role::Task(_), _) => role,
            (_, Some((_, name))) => Role::Helper(name.clone()),
            (role, None) if role.is_needed() && !lasts(process) => Role::Other,
            (role, None) => role,
        }
    };
    facts.map_threads(role)
}

/// In a job of several ranks, a thread that waits for processes is taken for a launcher's, even where no rule knows it.
pub(crate) fn acts_as_launcher(facts: &Facts, thread: ThreadId, has_ranks: bool) -> bool {
    has_ranks && facts.activity(thread) == Activity::Waits(Resource::Processes)
}

/// For each process: whether it is a launcher or a daemon, and its name.
fn services(facts: &Facts) -> Vec<Option<(Kind, Arc<str>)>> {
    let main_activity =
        |process: ProcessId| facts.main_thread(process).map(|main| facts.activity(main));
    let by_rule = |process: ProcessId| {
        let main = facts.main_thread(process)?;
        let summary = facts.summary(main)?;
        let (kind, name) = facts.reader.read(summary.stack).process.clone()?;
        let mut recent = facts.recent(main).iter().map(|seen| seen.stack);
        let runs_user_code = |stack| facts.reader.has_left_service(summary.stack, stack);
        if kind != Kind::Launcher
            && summary.activity == Activity::Works
            && recent.any(runs_user_code)
        {
            return None;
        }
        // A shell that does the work itself, or awaits a lock before it starts any, is the user's program.
        let is_program = facts.recording[process].threads.len() == 1
            && matches!(
                summary.activity,
                Activity::Works | Activity::Waits(Resource::Lock)
            );
        (facts.rank_of(process).is_none() && (kind != Kind::Launcher || !is_program))
            .then_some((kind, name))
    };
    let mut services = facts.map_processes(by_rule);
    let launcher = (Kind::Launcher, Arc::from("launcher thread"));
    let is_launched = |&process: &ProcessId| {
        let rank = facts.recording[process].info.rank.as_ref();
        rank.is_some_and(|rank| !rank.helper && !rank.is_own_choice)
    };
    for rank in facts.processes().filter(is_launched) {
        for above in facts
            .ancestors(rank)
            .take_while(|&above| facts.rank_of(above).is_none())
        {
            // Some frameworks have the first rank start the others, and give it no number.
            if main_activity(above) != Some(Activity::Waits(Resource::Ranks)) {
                services[above.index()].get_or_insert_with(|| launcher.clone());
            }
        }
    }
    services
}

fn role_in_process(facts: &Facts, thread: ThreadId) -> Role {
    let Some(summary) = facts
        .summary(thread)
        .filter(|_| !facts.recording[thread].exited)
    else {
        return exited_role(facts, thread);
    };
    let is_main = facts.recording[thread].info.is_main;
    // After `pthread_exit` in `main`, the threads that are left are the program.
    let main = facts.main_thread(facts.process_of(thread));
    let has_no_main =
        facts.is_timed(thread) && main.is_none_or(|main| facts.recording[main].exited);
    let record = facts.recording.process_of(thread);
    let wrote_dump = (record.log.dumper).is_some_and(|index| record.threads[index] == thread);
    let is_in_rare_wait = matches!(
        summary.activity,
        Activity::Waits(
            Resource::Ranks | Resource::Gpu | Resource::Kernel | Resource::Lock | Resource::Team
        )
    );
    let is_writing = (summary.call.as_ref()).is_some_and(|call| call.class() == CallClass::Write);
    match facts.reader.read(summary.stack).role.clone() {
        // It was caught between two pieces of work.
        Some(Role::Parked(_)) if summary.activity == Activity::Works => {
            if is_main {
                Role::Main
            } else {
                Role::Other
            }
        }
        // A pool's thread that is blocked on a full pipe has work in hand.
        Some(Role::Parked(_)) if is_writing && !is_main => Role::Other,
        Some(role @ Role::Parked(_)) => role,
        _ if is_main => Role::Main,
        Some(role) => role,
        None if wrote_dump && summary.wait.is_none() => Role::Helper("dump-writing thread".into()),
        None if is_in_rare_wait
            || has_no_main
            || summary.has_stalled_tasks()
            || summary.owned.is_some() && summary.activity != Activity::Waits(Resource::Peer) =>
        {
            Role::Waiter
        }
        None => Role::Other,
    }
}

fn exited_role(facts: &Facts, thread: ThreadId) -> Role {
    let role = facts
        .summary(thread)
        .and_then(|summary| facts.reader.read(summary.stack).role.clone());
    role.filter(|role| matches!(role, Role::Helper(_)))
        .unwrap_or(Role::Other)
}
