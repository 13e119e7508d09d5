//! Builds recordings that real programs would take too long to make, or that need hardware.

mod progress;
mod snapshots;
mod timeline;
mod waits;
mod window;

use std::sync::Arc;

use hangprobe_model::*;

use super::*;
use crate::rules::example_stack;

const PID: u32 = 100;
const IN_GPU: &str = "libcuda.so.1!? < libcudart.so.12!cudaStreamSynchronize < app!step < app!main";
const ON_CONDITION: Second = Second::Sleeps("pthread_cond_wait < app!take < app!main", "futex");
const IN_INTERPRETER: &str = "python3!_PyEval_EvalFrameDefault < python3!Py_RunMain";
const ON_MUTEX: &str = "pthread_mutex_lock < app!update < app!main";

/// What a thread does for one second.
#[derive(Clone, Copy)]
enum Second {
    Computes,
    /// It is always on a CPU, with that stack.
    Runs(&'static str),
    /// In `cudaStreamSynchronize`, which has not returned since that second.
    Spins(u64),
    /// It runs in the interpreter, and these Python frames, if any, were read but not placed.
    Interprets(Option<&'static str>),
    Beats,
    /// It wakes and sleeps again, with that evidence since that second.
    Polls(Proof, u64),
    /// It wakes and sleeps again in a `poll`, whose listener was read or not.
    Listens(bool),
    /// It never wakes.
    Sleeps(&'static str, &'static str),
    /// On a mutex that the thread with that index holds.
    Awaits(u32),
}

/// One process, sampled once a second. Thread 0 is its main thread.
fn record(threads: u32, seconds: u64, script: impl Fn(u32, u64) -> Second) -> Recording {
    let mut recording = Recording::default();
    let process = recording.add_process(ProcessInfo {
        pid: Some(PID),
        ..ProcessInfo::default()
    });
    for index in 0..threads {
        add_thread(&mut recording, process, PID + index);
    }
    let mut totals = vec![Counters::default(); threads as usize];
    for second in 0..=seconds {
        let look = |(index, total): (u32, &mut Counters)| {
            look(&mut recording, index, total, script(index, second))
        };
        let threads = (0..).zip(&mut totals).map(look).collect();
        add_sample(&mut recording, process, second, threads);
    }
    recording
}

pub(crate) fn add_thread(recording: &mut Recording, process: ProcessId, tid: u32) -> ThreadId {
    let info = ThreadInfo {
        process,
        tid: Some(tid),
        is_main: recording[process].info.pid == Some(tid),
        name: None,
        python_name: None,
    };
    recording.add_thread(info).unwrap()
}

pub(crate) fn add_sample(
    recording: &mut Recording,
    process: ProcessId,
    second: u64,
    threads: Vec<ThreadSample>,
) {
    let sample = Sample {
        process,
        time: Some(Duration::from_secs(second)),
        threads,
    };
    recording.add_sample(&sample).unwrap();
}

fn look(
    recording: &mut Recording,
    index: u32,
    total: &mut Counters,
    second: Second,
) -> ThreadSample {
    let (stack, call, cpu_nanos) = match second {
        Second::Computes => ("app!relax < app!step < app!main", None, 1_000_000_000),
        Second::Runs(stack) => (stack, None, 1_000_000_000),
        Second::Spins(_) => (IN_GPU, None, 1_000_000_000),
        Second::Beats => ("nanosleep < app!beat", Some("nanosleep"), 50_000),
        Second::Interprets(_) => (IN_INTERPRETER, None, 1_000_000_000),
        Second::Polls(..) => ("nanosleep < app!main", Some("nanosleep"), 50_000),
        Second::Listens(_) => ("poll < app!main", Some("poll"), 50_000),
        Second::Sleeps(stack, call) => (stack, Some(call), 0),
        Second::Awaits(_) => (ON_MUTEX, Some("futex"), 0),
    };
    total.cpu_nanos += cpu_nanos;
    total.runs += u64::from(cpu_nanos > 0);
    total.sleeps += u64::from(call.is_some() && cpu_nanos > 0);
    let mut sample = ThreadSample::new(
        ThreadId(index),
        example_stack(&mut recording.catalog, stack),
    );
    sample.counters = Some(*total);
    sample.scheduler = if call.is_some() {
        SchedulerState::Sleeping
    } else {
        SchedulerState::Running
    };
    let listener = OpenFile {
        socket: Some(SocketRole::Listening),
        ..OpenFile::new(FileKind::Socket, "tcp 0.0.0.0:80")
    };
    let described = |name: &str| SystemCall {
        name: name.into(),
        timed: Some(cpu_nanos > 0),
        watched: matches!(second, Second::Listens(true)).then(|| vec![listener]),
        ..SystemCall::default()
    };
    sample.call = call.map(|name| Arc::new(described(name)));
    let evidence = |proof, since| Evidence {
        proof,
        since: Duration::from_secs(since),
        looks: 9,
    };
    match second {
        Second::Spins(since) => sample.evidence = Some(evidence(Proof::NoReturn, since)),
        Second::Polls(proof, since) => sample.evidence = Some(evidence(proof, since)),
        Second::Interprets(Some(python)) => {
            let catalog = &mut recording.catalog;
            let python = example_stack(catalog, python);
            sample.stack = catalog.add_stack(Stack {
                unplaced_python: catalog[python].frames.clone(),
                ..catalog[sample.stack].clone()
            });
        }
        Second::Awaits(owner) => {
            let owners = vec![Owner::Thread {
                pid: PID,
                tid: PID + owner,
            }];
            sample.wait = Some(Arc::new(Wait {
                kind: WaitKind::Mutex,
                object: Some(format!("{owner:#x}").into()),
                owners,
            }));
        }
        _ => {}
    }
    sample
}

fn judged(recording: &Recording) -> Diagnosis {
    analyze(recording, &Rules::builtin())
}
