//! Puts the causes in order, and says what each of them is.

use std::cmp::Reverse;

use hangprobe_model::{Finding, Frame, Owner, ThreadId, Verdict, WaitEdge, WaitKind};
use rustc_hash::FxHashMap;

use crate::ThreadAssessment;
use crate::conduct::Situation;
use crate::crash::Cause;
use crate::graph::Liveness;
use crate::grounds::SEEN_ONCE;
use crate::judge::Analysis;
use crate::rules::Kind;
use crate::words::{capitalize, count, duration, object_label};

/// The stacks show the rest.
const MAX_FINDINGS: usize = 12;
/// Findings about threads that are not shown to be stuck.
const MAX_ASIDES: usize = 5;
/// Of the threads that a cause holds up, or of a cycle's members.
const MAX_LISTED: usize = 8;

/// A thread worth a finding, along with those like it and those that wait for them.
pub(crate) struct Lead {
    pub threads: Vec<ThreadId>,
    pub waiters: Vec<ThreadId>,
    /// It is the reason for the verdict, or is stuck beside it.
    pub is_cause: bool,
}

/// Most important first.
pub(crate) fn leads(case: &Analysis, threads: &[ThreadAssessment], verdict: Verdict) -> Vec<Lead> {
    let mut by_key = FxHashMap::default();
    let mut leads: Vec<Lead> = Vec::new();
    let mut is_listed = vec![false; threads.len()];
    for thread in (0..threads.len())
        .map(ThreadId::from_index)
        .filter(|&thread| is_notable(case, thread))
    {
        let has_crashed = case.crashes[thread.index()].is_some();
        let is_guess = case
            .conduct(thread)
            .is_some_and(|conduct| conduct.owned.is_none());
        let root = if has_crashed || is_guess && !case.is_timed(thread) {
            thread
        } else {
            case.root(thread)
        };
        let ThreadAssessment {
            activity,
            stack: Some(stack),
            focus,
            ..
        } = &threads[root.index()]
        else {
            continue;
        };
        let site = focus.map(|focus| case.recording.catalog[*stack].frames[focus]);
        // The line of a thread that works says little, and would keep equal workers apart.
        let site = site.filter(|_| case.situation(root) != Situation::Works);
        let umbrella = umbrella(case, root).and_then(|frame| frame.function.as_deref());
        let site = site.filter(|_| umbrella.is_none());
        let place = *by_key
            .entry((
                activity,
                site,
                umbrella,
                case.graph.cycles.contains_key(&root),
            ))
            .or_insert(leads.len());
        if place == leads.len() {
            leads.push(Lead {
                threads: Vec::new(),
                waiters: Vec::new(),
                is_cause: false,
            });
        }
        let lead = &mut leads[place];
        lead.is_cause |= has_crashed || case.is_hung[thread.index()] || case.is_deadlocked(thread);
        if !std::mem::replace(&mut is_listed[root.index()], true) {
            lead.threads.push(root);
        }
        if root != thread {
            lead.waiters.push(thread);
        }
    }
    leads.sort_by_cached_key(|lead| {
        let (rank, is_main) = lead
            .threads
            .iter()
            .map(|&thread| case.importance(thread))
            .max()
            .unwrap_or_default();
        let is_fatal = lead
            .threads
            .iter()
            .any(|&thread| case.crashes[thread.index()].is_some() || case.is_deadlocked(thread));
        let works = lead
            .threads
            .iter()
            .any(|&thread| case.situation(thread) == Situation::Works);
        let is_most =
            3 * lead.threads.len() > threads.len() && umbrella(case, lead.threads[0]).is_some();
        let explains = if verdict == Verdict::Progressing {
            works
        } else {
            lead.is_cause || is_most
        };
        Reverse((
            is_fatal.then_some(rank),
            explains,
            lead.is_cause,
            !lead.waiters.is_empty(),
            rank,
            is_main,
            lead.threads.len(),
        ))
    });
    leads.retain(|lead| !lead.threads.is_empty());
    let mut asides = 0;
    leads.retain(|lead| {
        asides += usize::from(!lead.is_cause);
        lead.is_cause || asides <= MAX_ASIDES
    });
    leads.truncate(MAX_FINDINGS);
    leads
}

/// Stacks of no thread in particular, such as valgrind's, are told by the outermost function that has a name.
fn umbrella<'a>(case: &Analysis<'a>, thread: ThreadId) -> Option<&'a Frame> {
    let conduct = case
        .conduct(thread)
        .filter(|conduct| conduct.situation == Situation::Unsure && conduct.wait.is_none())?;
    let is_anonymous =
        case.recording[thread].info.tid.is_none() && case.crashes[thread.index()].is_none();
    case.recording
        .catalog
        .frames_of(conduct.stack)
        .rfind(|frame| frame.function.is_some())
        .filter(|_| is_anonymous)
}

fn is_notable(case: &Analysis, thread: ThreadId) -> bool {
    let record = &case.recording[thread];
    let process = &case.processes[record.info.process.index()];
    if case.recording[record.info.process].exited
        && case.recording.processes.len() > 1
        && !process.verdict.is_stuck()
    {
        return false;
    }
    if case.crashes[thread.index()].is_some()
        || case.is_hung[thread.index()]
        || case.is_deadlocked(thread)
    {
        return true;
    }
    let is_lead = process.lead == Some(thread);
    match case.situation(thread) {
        Situation::Exited | Situation::Parked => false,
        Situation::Works => true,
        Situation::Unsure | Situation::Waits(_) if !case.is_timed(thread) => true,
        Situation::Waits(Kind::Condition) if process.verdict == Verdict::Hung => true,
        Situation::Waits(Kind::Lock) | Situation::FullPipe | Situation::Unsure => true,
        _ => {
            is_lead
                || case.outlook(thread) == Liveness::Outside
                || record.info.is_main && case.root(thread) != thread
        }
    }
}

pub(crate) fn findings(case: &Analysis, leads: &[Lead]) -> Vec<Finding> {
    let mut findings: Vec<_> = leads.iter().map(|lead| finding(case, lead)).collect();
    for finding in findings.iter_mut().skip(1) {
        finding.evidence.retain(|sentence| sentence != SEEN_ONCE);
    }
    findings
}

fn finding(case: &Analysis, lead: &Lead) -> Finding {
    let first = lead
        .threads
        .iter()
        .copied()
        .max_by_key(|&thread| (case.importance(thread), Reverse(thread)))
        .unwrap_or(lead.threads[0]);
    let cycle = case.graph.cycles.get(&first).filter(|_| {
        case.outlook(first) <= Liveness::Stuck && case.crashes[first.index()].is_none()
    });
    let members = cycle.map_or(&[][..], Vec::as_slice);
    let waiters: Vec<_> = lead
        .waiters
        .iter()
        .copied()
        .filter(|&waiter| {
            case.root(waiter) == first
                && !members
                    .iter()
                    .take(MAX_LISTED)
                    .any(|&member| member == waiter)
        })
        .collect();

    let (summary, mut evidence, hint) = match cycle {
        Some(cycle) => describe_cycle(case, cycle),
        None => (
            summary(case, first, lead),
            case.grounds(first),
            hint(case, first),
        ),
    };
    let mut by_activity: Vec<(String, ThreadId, usize)> = Vec::new();
    for &waiter in waiters.iter().take(10_000) {
        let text = wait_sentence(case, waiter);
        match by_activity.iter().position(|(known, ..)| *known == text) {
            Some(known) => by_activity[known].2 += 1,
            None if by_activity.len() < MAX_LISTED => by_activity.push((text, waiter, 0)),
            None => {}
        }
    }
    for (text, waiter, others) in by_activity {
        let likewise = if others > 0 {
            let verbs = if text.starts_with("is ") {
                ["is", "are"]
            } else {
                ["does", "do"]
            };
            format!(
                " So {} {}.",
                verbs[usize::from(others > 1)],
                count(others, "other thread")
            )
        } else {
            String::new()
        };
        evidence.push(format!(
            "{} {text}.{likewise}",
            capitalize(&case.who(waiter))
        ));
    }
    if cycle.is_some() && lead.threads.len() > 1 {
        evidence.push(format!("There are {} such cycles.", lead.threads.len()));
    }
    let mut threads = vec![first];
    threads.extend(
        lead.threads
            .iter()
            .chain(&lead.waiters)
            .filter(|&&thread| thread != first),
    );
    let observed = if lead.is_cause {
        case.quiet_for(first).filter(|time| !time.is_zero())
    } else {
        None
    };
    Finding {
        summary,
        evidence,
        hint,
        observed: observed.or(case.recording.process_of(first).observed()),
        threads,
    }
}

/// Follows the thread's name: `waits in transfer (bank.c:20) for mutex 0x4040, held by thread 7`.
fn wait_sentence(case: &Analysis, thread: ThreadId) -> String {
    match case.conduct(thread).and_then(|conduct| conduct.owned) {
        Some(wait) => {
            let site = case
                .site(thread)
                .map(|site| format!(" in {site}"))
                .unwrap_or_default();
            format!("waits{site} for {}", case.awaited(thread, wait))
        }
        None => format!("is {}", case.doing(thread)),
    }
}

fn describe_cycle(case: &Analysis, cycle: &[ThreadId]) -> (String, Vec<String>, Option<String>) {
    let listed = &cycle[..cycle.len().min(MAX_LISTED)];
    let names: Vec<_> = listed.iter().map(|&thread| case.who(thread)).collect();
    let summary = match &names[..] {
        [one] => format!("{} {}.", capitalize(one), wait_sentence(case, cycle[0])),
        [one, other] => format!(
            "{} and {other} wait for each other in a cycle.",
            capitalize(one)
        ),
        _ if listed.len() < cycle.len() => {
            format!("{} threads wait for each other in a cycle.", cycle.len())
        }
        _ => format!(
            "{} threads wait for each other in a cycle: {} → {}.",
            cycle.len(),
            names.join(" → "),
            names[0]
        ),
    };
    let mut evidence: Vec<_> = (listed.iter().zip(&names).filter(|_| cycle.len() > 1))
        .map(|(&thread, name)| format!("{} {}.", capitalize(name), wait_sentence(case, thread)))
        .collect();
    let lasted = cycle
        .iter()
        .map(|&thread| case.quiet_for(thread))
        .min()
        .flatten();
    evidence.push(match lasted {
        Some(time) => format!("No wait of the cycle ended in {}.", duration(time)),
        None => "Each wait of the cycle lasted while the others' owners were read.".to_owned(),
    });
    let has = |kind| {
        cycle.iter().any(|&thread| {
            case.conduct(thread)
                .and_then(|conduct| conduct.owned)
                .is_some_and(|wait| wait.kind == kind)
        })
    };
    let hint = match () {
        () if has(WaitKind::Gil) => {
            "Release the GIL before taking the lock, or the lock before calling into Python."
        }
        () if has(WaitKind::PipeWrite) => {
            "Read the pipe while the other process writes: it holds only 64 KiB."
        }
        () if has(WaitKind::PipeRead) => {
            "Flush what is written before waiting for the answer, and close the ends that are not used."
        }
        () if has(WaitKind::Join) || has(WaitKind::Child) => {
            "Release the lock before waiting for the other to end."
        }
        () if cycle.len() == 1 => {
            "It took the lock further out in its own stack, or on an earlier path that did not release it."
        }
        () => "Take these locks in the same order everywhere.",
    };
    (summary, evidence, Some(hint.to_owned()))
}

fn summary(case: &Analysis, thread: ThreadId, lead: &Lead) -> String {
    let who = capitalize(&case.who(thread));
    let others = lead.threads.len() - 1;
    let likewise = match others {
        0 => String::new(),
        1 => ", as is 1 other thread".to_owned(),
        _ => format!(", as are {others} other threads"),
    };
    if let Some(crash) = case.crashes[thread.index()] {
        let site = case
            .site(thread)
            .map(|site| format!(" in {site}"))
            .unwrap_or_default();
        return match crash.cause {
            Cause::Handler(signal) => {
                format!(
                    "{who} crashed with {signal}{site} and is stuck in the signal handler{likewise}."
                )
            }
            Cause::Signal(signal) => format!("{who} crashed with {signal}{site}."),
            Cause::WildJump => format!(
                "{who} is at an address that is in no module, reached from a call{site}: this looks like a crash, not a hang."
            ),
        };
    }
    if let Some((frame, conduct)) = umbrella(case, thread)
        .zip(case.conduct(thread))
        .filter(|_| others > 0)
    {
        let catalog = &case.recording.catalog;
        let outermost = catalog
            .frames_of(conduct.stack)
            .rev()
            .find_map(|frame| catalog.module_of(frame));
        let from = outermost
            .map(|module| format!(", reached from {}", module.file_name()))
            .unwrap_or_default();
        let total = case.recording.threads.len();
        return format!(
            "{} of the {total} stacks are under {}{from}.",
            others + 1,
            case.frame_label(frame)
        );
    }
    let is_owned = case
        .conduct(thread)
        .is_some_and(|conduct| conduct.owned.is_some());
    let doing = if is_owned {
        wait_sentence(case, thread)
    } else {
        format!("is {}{likewise}", case.doing(thread))
    };
    let held_up = lead
        .waiters
        .iter()
        .filter(|&&waiter| case.root(waiter) == thread)
        .count();
    match held_up {
        _ if !lead.is_cause || held_up == 0 => format!("{who} {doing}."),
        _ => format!(
            "{who} holds up {}: it {doing}.",
            count(held_up, "other thread")
        ),
    }
}

fn hint(case: &Analysis, thread: ThreadId) -> Option<String> {
    let conduct = case.conduct(thread)?;
    let owners = conduct.owned.map_or(&[][..], |wait| &wait.owners);
    let own_pid = case.recording.process_of(thread).info.pid;
    let unsampled = owners.iter().find_map(|owner| match owner {
        Owner::Process { pid, .. } | Owner::Thread { pid, .. } if Some(*pid) != own_pid => {
            Some(*pid)
        }
        _ => None,
    });
    if let Some((own, other)) = own_pid
        .zip(unsampled)
        .filter(|_| case.outlook(thread) == Liveness::Outside)
    {
        return Some(format!(
            "That process may only be slow. To see: hangprobe attach {own} {other}"
        ));
    }
    let is_lone_dump = conduct.sample.counters.is_none()
        && conduct.quiet_since.is_none()
        && case.recording.threads.len() == 1;
    let is_awaited =
        case.outlook(thread) <= Liveness::Stuck || case.graph.next.contains(&Some(thread));
    let is_progressing = || {
        case.processes
            .iter()
            .any(|process| process.verdict == Verdict::Progressing)
    };
    let text = match (conduct.situation, owners.first()) {
        _ if case.crashes[thread.index()].is_some() => "Debug the crash: whatever else waits is only its consequence.",
        (Situation::Timer | Situation::Waits(Kind::Join | Kind::Condition | Kind::Lock | Kind::Threads), _)
            if is_lone_dump =>
        {
            "It only waits, so the cause is likely in a thread that the dump leaves out."
        }
        (Situation::Works | Situation::Trickles | Situation::Exited, _) => return None,
        (_, Some(Owner::Exited { .. })) => {
            "Look for a return, an exception or a cancellation on a path that holds the lock."
        }
        (_, Some(Owner::LeftInParent { .. })) => "Fork before starting threads, or start children with spawn or exec.",
        (Situation::Stopped, _) => "`kill -CONT` lets a stopped process go on; a debugger must continue or detach.",
        (Situation::Unsure, _) if case.is_timed(thread) && case.reader.is_empty(conduct.stack) => {
            "With --stop running, the default, its stack can be read."
        }
        (Situation::Unsure, _) if case.is_timed(thread) && conduct.wait.is_some() => {
            "A hardware breakpoint would tell whether the call returns: `hangprobe doctor` says how to allow one."
        }
        (Situation::Waits(_), _) if case.outlook(thread) == Liveness::Outside && case.root(thread) == thread => {
            "What it waits for may only be slow. With --tree its child processes are sampled too."
        }
        (Situation::Parked, _) if is_awaited => {
            "It is idle, so it was never told to stop, or did not release what it took."
        }
        (Situation::Watches { .. }, _) => {
            "Look for the thread or process that should change the loop's condition. A plain C or C++ flag may never be read again."
        }
        (Situation::Input, Some(Owner::Process { .. })) if is_awaited && unsampled.is_none() => {
            "Only this process has the pipe's other end open. Close the end that it does not use."
        }
        (Situation::FullPipe, _) => "Nothing reads at the other end.",
        (Situation::Input | Situation::Listens | Situation::Paused | Situation::Timer, _)
            if is_awaited && case.is_timed(thread) =>
        {
            Some("It waits while others depend on it: give the wait a limit, or let go of what they need first.")
                .filter(|_| case.is_cause[thread.index()])?
        }
        (Situation::Timer | Situation::Paced, _) if conduct.woke && !is_progressing() => {
            "If this loop waits for something, that is where the job is stuck: its condition cannot be seen from outside."
        }
        _ => {
            let known = conduct
                .wait
                .as_ref()
                .and_then(|wait| wait.hint.as_deref())
                .filter(|_| case.outlook(thread) <= Liveness::Stuck || !case.is_timed(thread));
            let in_kernel = matches!(conduct.situation, Situation::Waits(Kind::Kernel | Kind::Gpu));
            known
                .or(in_kernel.then_some("Check dmesg, and whether the file system or device answers other programs."))?
        }
    };
    Some(text.to_owned())
}

pub(crate) fn wait_edges(case: &Analysis) -> Vec<WaitEdge> {
    let mut in_cycle = vec![false; case.conducts.len()];
    case.graph
        .cycles
        .values()
        .flatten()
        .for_each(|thread| in_cycle[thread.index()] = true);
    let edge = |index| {
        let waiter = ThreadId::from_index(index);
        let wait = case.conduct(waiter)?.owned?;
        let (owner, owner_label) = (case.graph.next[index], case.owner_label(waiter, wait));
        Some(WaitEdge {
            waiter,
            object: object_label(wait),
            owner,
            owner_label,
            in_cycle: in_cycle[index],
        })
    };
    (0..case.conducts.len()).filter_map(edge).collect()
}
