//! What a thread that does not get on is waiting for, from its system call and the rules.

use hangprobe_model::{
    Activity, CallClass, FileKind, OpenFile, Proof, Resource, SchedulerState, SocketRole,
    SystemCall, ThreadSummary,
};

use crate::rules::Reading;

/// With fewer sleeps, there has been no chance to see whether its variables change from one to the next.
const POLLING_SLEEPS: u64 = 3;
const STANDARD_INPUT: i32 = 0;

/// `sleeps` is how often it went to sleep in the window, and `reading` is that of the summary's stack.
pub(crate) fn of_waiter(summary: &ThreadSummary, sleeps: u64, reading: &Reading) -> Activity {
    let is_timed = summary.quiet_for.is_some();
    let proof = summary.proof;
    let is_in_loop = matches!(
        proof,
        Some(
            Proof::WatchingLoop | Proof::EndlessLoop | Proof::ComputingLoop | Proof::RepeatedState
        )
    );
    // A stop and a page fault count as sleeps too, also in a loop that makes no call.
    let never_pauses = sleeps == 0 || summary.is_on_cpu && reading.known.sleep.is_none();
    let test = summary.wait.as_ref().filter(|wait| wait.polls);
    match test.and_then(|test| test.resource) {
        Some(resource) if is_in_loop || !is_timed || !summary.woke => {
            return Activity::Waits(resource);
        }
        _ if proof == Some(Proof::EndlessLoop) && never_pauses => return Activity::LoopsForever,
        _ if is_in_loop && summary.is_on_cpu => return Activity::Spins,
        // A call that is meant to return shows no wait without a loop around it.
        Some(_) => return Activity::Polls,
        None => {}
    }
    match blocked_on(summary, reading) {
        Some(resource) => Activity::Waits(resource),
        None if sleeps >= POLLING_SLEEPS => Activity::Polls,
        None if reading.known.sleep.is_some() || summary.call.is_some() => Activity::Sleeps,
        None if summary.woke && !summary.is_on_cpu => Activity::Polls,
        None => Activity::Unclear,
    }
}

/// `None` for a sleep, and for a thread in no known wait.
fn blocked_on(summary: &ThreadSummary, reading: &Reading) -> Option<Resource> {
    let by_rule = summary.wait.as_ref().and_then(|wait| wait.resource);
    let is_runtime = summary.wait.as_ref().is_some_and(|wait| wait.is_runtime);
    let Some(call) = summary.call.as_deref() else {
        // The kernel's report of a hung task has neither a system call nor a frame of the program.
        if summary.scheduler == SchedulerState::Uninterruptible
            && summary.quiet_for.is_none()
            && reading.known.user.is_none()
        {
            return Some(Resource::Kernel);
        }
        let is_asleep = summary.scheduler != SchedulerState::Running;
        let by_primitive = by_rule.or(reading
            .known
            .watches_descriptors
            .then_some(Resource::Unknown));
        return if is_runtime || by_rule == Some(Resource::Lock) {
            by_rule
        } else {
            by_primitive.filter(|_| is_asleep)
        };
    };
    let class = call.class();
    let is_on_storage = class != CallClass::FileLock
        && call
            .file
            .as_ref()
            .is_some_and(|file| file.kind == FileKind::File);
    if by_rule == Some(Resource::Gpu) || class == CallClass::GpuDriver {
        return Some(Resource::Gpu);
    }
    if summary.scheduler == SchedulerState::Uninterruptible && class != CallClass::Child
        || class == CallClass::PageFault
        || is_on_storage
    {
        return Some(Resource::Kernel);
    }
    if is_runtime {
        return by_rule;
    }
    Some(match class {
        CallClass::Restarted if reading.known.watches_descriptors => on_descriptors(call),
        CallClass::Restarted if by_rule.is_none() => return None,
        CallClass::Futex | CallClass::Restarted => by_rule.unwrap_or(Resource::Condition),
        CallClass::Sleep => return None,
        // A `poll` of nothing is how some programs sleep.
        CallClass::Descriptors
            if call.timed == Some(true) && call.watched.as_ref().is_some_and(Vec::is_empty) =>
        {
            return None;
        }
        CallClass::Descriptors => on_descriptors(call),
        CallClass::Signal => Resource::Input,
        CallClass::FileLock => Resource::Lock,
        CallClass::Child => Resource::Processes,
        CallClass::Accept => Resource::Clients,
        CallClass::Read => call.file.as_ref().map_or(Resource::Unknown, read_from),
        CallClass::Write | CallClass::Ipc => Resource::Peer,
        _ => match call.file.as_ref().map(|file| file.kind) {
            Some(FileKind::Socket | FileKind::Pipe) => Resource::Peer,
            Some(FileKind::Terminal) => Resource::Clients,
            _ => Resource::Unknown,
        },
    })
}

fn read_from(file: &OpenFile) -> Resource {
    if file.admits_clients() || file.socket == Some(SocketRole::Accepted) {
        return Resource::Clients;
    }
    match file.kind {
        _ if file.descriptor == Some(STANDARD_INPUT) => Resource::Input,
        FileKind::Socket if file.socket.is_none() => Resource::Unknown,
        FileKind::Socket | FileKind::Pipe => Resource::Peer,
        // Another thread writes to it, as it would signal a condition.
        FileKind::Other if file.name.contains("eventfd") => Resource::Condition,
        _ => Resource::Input,
    }
}

/// Any one of the files ends the wait, so it is for the one that promises the most.
fn on_descriptors(call: &SystemCall) -> Resource {
    let Some(files) = call
        .watched
        .as_deref()
        .or(call.file.as_ref().map(std::slice::from_ref))
    else {
        return Resource::Unknown;
    };
    let order = [
        Resource::Clients,
        Resource::Peer,
        Resource::Unknown,
        Resource::Input,
    ];
    order
        .into_iter()
        .find(|&wanted| files.iter().any(|file| read_from(file) == wanted))
        .unwrap_or(Resource::Condition)
}
