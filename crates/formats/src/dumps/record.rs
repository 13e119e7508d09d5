//! Writes the processes of the dumps into a recording, with a note for whatever is missing from them.

use std::sync::Arc;

use hangprobe_model::{
    Failure, FailureKind, Note, Owner, ProcessId, ProcessInfo, ProcessLog, Recording, Sample,
    SchedulerState, Stack, StackEnd, SystemCall, ThreadId, ThreadInfo, ThreadSample, Wait,
    WaitKind, request_name,
};
use rustc_hash::FxHashMap;

use super::formats::gdb::GDB;
use super::formats::python::FAULTHANDLER;
use super::formats::valgrind::VALGRIND;
use super::logs;
use super::processes::Process;
use super::snapshot::Snapshot;
use super::trace::Trace;

/// What identifies a thread from one sample to the next, and which of the threads with that key it is.
type ThreadKey = (Key, usize);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Main,
    Tid(u32),
    Handle(u64),
    Number(u32),
    Nameless,
}

pub fn all(mut recording: Recording, processes: Vec<Process>) -> Recording {
    for note in processes
        .chunk_by(|one, other| one.file == other.file)
        .flat_map(notes)
    {
        recording.add_note(Note {
            process: None,
            text: note,
        });
    }
    for mut process in processes {
        let mut log = ProcessLog {
            counts: logs::take_counts(&mut process),
            failures: logs::fold_reports(&mut process),
            dumper: None,
        };
        let facts = &process.first().facts;
        let id = recording.add_process(ProcessInfo {
            host: process.host.clone(),
            pid: process.pid,
            parent_pid: facts.parent_pid,
            program: facts.program.clone(),
            script: facts.script.clone(),
            rank: process.rank.clone(),
            ..ProcessInfo::default()
        });
        let mut threads = FxHashMap::default();
        for snapshot in process
            .samples
            .into_iter()
            .filter(|it| !it.traces.is_empty())
        {
            add_sample(&mut recording, id, &mut threads, &mut log, snapshot);
        }
        // A launcher fails because its ranks have.
        let is_own = |failure: &Failure| {
            process.may_be_rank || !matches!(failure.kind, FailureKind::Exception { .. })
        };
        log.failures.retain(is_own);
        recording.processes[id.index()].log = log.into();
    }
    recording
}

fn add_sample(
    recording: &mut Recording,
    process: ProcessId,
    known: &mut FxHashMap<ThreadKey, ThreadId>,
    log: &mut ProcessLog,
    snapshot: Snapshot,
) {
    let tids_by_handle: FxHashMap<_, _> = snapshot
        .traces
        .iter()
        .filter_map(|trace| trace.header.handle.zip(trace.header.tid))
        .collect();
    let pid = recording[process].info.pid;
    let (mut threads, mut seen) = (
        Vec::with_capacity(snapshot.traces.len()),
        FxHashMap::default(),
    );
    let has_others = snapshot.traces.len() > 1;
    for mut trace in snapshot.traces {
        let occurrence = *seen
            .entry(key(&trace))
            .and_modify(|count| *count += 1)
            .or_insert(0);
        let thread = *known.entry((key(&trace), occurrence)).or_insert_with(|| {
            let info = ThreadInfo {
                process,
                tid: trace.header.tid.or(pid.filter(|_| trace.is_main)),
                is_main: trace.is_main,
                name: trace.header.name.clone(),
                python_name: trace.header.python_name.clone(),
            };
            recording
                .add_thread(info)
                .expect("the process was just added")
        });
        // The threads of a process are added one after the other.
        let index = Some(thread.index() - recording[process].threads[0].index());
        log.failures
            .extend(trace.failure.take().map(|failure| Failure {
                thread: index,
                ..*failure
            }));
        if has_others && wrote_dump(&trace) {
            log.dumper = index;
        }
        let joined = trace
            .joined_handle
            .and_then(|handle| pid.zip(tids_by_handle.get(&handle).copied()));
        let stack = Stack {
            frames: trace.frames,
            end: trace.end,
            unplaced_python: trace.unplaced_python,
        };
        threads.push(ThreadSample {
            scheduler: trace.header.scheduler.unwrap_or(SchedulerState::Unknown),
            gil: trace.header.gil,
            call: trace.ioctl_request.map(ioctl),
            wait: joined.map(join),
            fatal_signal: trace.header.fatal_signal,
            ..ThreadSample::new(thread, recording.catalog.add_stack(stack))
        });
    }
    recording
        .add_sample(&Sample {
            process,
            time: None,
            threads,
        })
        .expect("its threads and stacks were just added");
}

/// A signal from outside goes to the main thread, so another that is current, and has not crashed, asked for the dump.
fn wrote_dump(trace: &Trace) -> bool {
    let is_other_thread = !trace.is_main && trace.end == StackEnd::Complete;
    trace.tool == FAULTHANDLER
        && trace.header.is_current
        && trace.header.fatal_signal.is_none()
        && is_other_thread
}

fn key(trace: &Trace) -> Key {
    let header = &trace.header;
    let own = header
        .tid
        .map(Key::Tid)
        .or(header.handle.map(Key::Handle))
        .or(header.number.map(Key::Number));
    if trace.is_main {
        Key::Main
    } else {
        own.unwrap_or(Key::Nameless)
    }
}

fn ioctl(request: u64) -> Arc<SystemCall> {
    let request = Some(request_name(request as u32, None).into());
    Arc::new(SystemCall {
        name: "ioctl".into(),
        request,
        ..SystemCall::default()
    })
}

fn join((pid, tid): (u32, u32)) -> Arc<Wait> {
    Arc::new(Wait {
        kind: WaitKind::Join,
        object: None,
        owners: vec![Owner::Thread { pid, tid }],
    })
}

/// For the processes of one file.
fn notes(processes: &[Process]) -> Vec<String> {
    let file = &processes[0].file;
    let snapshots = || processes.iter().flat_map(Process::snapshots);
    let total = |count: fn(&Trace) -> usize| {
        snapshots()
            .flat_map(|snapshot| &snapshot.traces)
            .map(count)
            .fold(0, usize::saturating_add)
    };
    let counted = [
        (
            total(|trace| trace.missing),
            "frames missing from the middle or the inner end of a stack",
        ),
        (
            total(|trace| trace.junk),
            "junk addresses, which are in no module, left off the outer end of a stack",
        ),
        (
            total(|trace| usize::from(trace.tool == VALGRIND && !trace.listed)),
            "stacks from valgrind's reports, which were taken at different times and are each shown as a thread",
        ),
        (
            total(|trace| usize::from(trace.is_chained)),
            "exceptions chained to an earlier one, which are each shown as a thread",
        ),
    ];
    let counted = counted.into_iter().filter(|&(count, _)| count > 0);
    let mut notes: Vec<_> = counted
        .map(|(count, what)| format!("{file}: {what}: {count}"))
        .collect();
    if snapshots().any(|snapshot| {
        snapshot.tool() == Some(GDB) && snapshot.traces.iter().all(|trace| !trace.listed)
    }) {
        notes.push(
            "gdb's `bt` shows one thread, so any others are missing: ask for `thread apply all bt`"
                .to_owned(),
        );
    }
    notes
}
