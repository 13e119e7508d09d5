//! A recording of any version must open in every later release. If a test here fails, change the code, not the kept files.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use hangprobe_formats::read_recording;
use hangprobe_model::{
    Absence, ConnectionState, Counters, Direction, Event, FileKind, Followed, FoundBy, FrameKind,
    Gil, NcclState, ProcessInfo, Proof, Prospect, PythonExitStage, Recording, Sample,
    SchedulerState, SocketRole, Stack, StackEnd, TaskWaitKind, ThreadInfo, ThreadSample, WaitKind,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::samples::{folded, gunzip, gzip, kept, report};
use crate::support::{Report, source};

/// Reading `saved` and writing it again loses no field and changes no value.
#[track_caller]
fn assert_understood<T: Serialize + DeserializeOwned>(saved: &Value) {
    fn is_within(part: &Value, whole: &Value) -> bool {
        match (part, whole) {
            (Value::Object(part), Value::Object(_)) => part
                .iter()
                .all(|(key, value)| is_within(value, &whole[key])),
            (Value::Array(part), Value::Array(whole)) => {
                part.len() == whole.len()
                    && part
                        .iter()
                        .zip(whole)
                        .all(|(part, whole)| is_within(part, whole))
            }
            _ => part == whole,
        }
    }
    let read = T::deserialize(saved).unwrap_or_else(|error| panic!("{error}: {saved}"));
    let again = serde_json::to_value(read).unwrap();
    assert!(is_within(saved, &again), "{saved}\nbecame\n{again}");
}

#[test]
fn the_kept_recording_gives_the_same_stacks_and_verdict() {
    let expected = fs::read_to_string(source("tests/outputs/kept/version1.folded")).unwrap();
    let found = report(kept(), &["--format", "folded", "--all", "--lines"]).stdout;
    let [found, expected] = [&found, &expected].map(|text| {
        let (stacks, counts): (Vec<_>, Vec<_>) = folded(text).into_iter().unzip();
        (stacks, counts.iter().sum::<u64>())
    });
    assert_eq!(found, expected);
    let json = Report::of(report(kept(), &["--format", "json"]));
    assert_eq!(json.assert_verdict("deadlock").suspect_ranks, [2]);
    json.stack_of(json.thread_named("checkpoint"))
        .assert_chain(&["copy_grid", "write_checkpoint"]);
}

#[test]
fn every_field_of_version_1_is_still_read() {
    let every_field = fs::read_to_string(source("tests/outputs/kept/every-field.jsonl")).unwrap();
    let recording = read_recording(&gzip(&every_field)).unwrap();
    let latest = recording.threads[0].latest().unwrap();
    let Counters {
        cpu_nanos,
        queued_nanos,
        runs,
        sleeps,
        bytes_read,
        bytes_written,
        ..
    } = latest.counters().unwrap();
    let looks = latest.evidence().unwrap().looks.into();
    assert_eq!(
        [
            cpu_nanos,
            queued_nanos,
            runs,
            sleeps,
            looks,
            bytes_read,
            bytes_written
        ],
        [11, 22, 33, 44, 55, 66, 77]
    );
    assert_eq!(recording.observed().unwrap().as_nanos(), 2000);

    assert_lines_understood(&every_field);
    assert_lines_understood(&gunzip(&fs::read(kept()).unwrap()));
}

#[test]
fn every_field_of_version_2_is_still_read() {
    let every_field = fs::read_to_string(source("tests/outputs/kept/every-field-2.jsonl")).unwrap();
    let recording = read_recording(&gzip(&every_field)).unwrap();
    let latest = recording.threads[0].latest().unwrap();
    assert_eq!(latest.dead_children.as_ref().unwrap().len(), 2);
    assert_eq!(&*recording.progress.unwrap().path, "train.log");
    assert_lines_understood(&every_field);
}

#[test]
fn every_field_of_version_3_is_still_read() {
    let path = source("tests/outputs/kept/every-field-3.jsonl");
    let every_field = fs::read_to_string(&path).unwrap();
    let recording = read_recording(&gzip(&every_field)).unwrap();
    let call = recording.threads[0].latest().unwrap().rank_call.as_ref();
    assert_eq!(call.unwrap().operations[0].sequence, Some(6));
    assert_lines_understood(&every_field);
    for format in ["text", "json", "html"] {
        report(&path, &["--format", format]).stdout_has("Xid 31");
    }
}

/// A recording keeps the sample for each of two threads, and one copy of what is not a number.
fn assert_kept_whole(saved: &Value) {
    let mut recording = Recording::default();
    let stack = (recording.catalog).add_stack(Stack::new(Vec::new(), StackEnd::Complete));
    let process = recording.add_process(ProcessInfo::default());
    let threads = [1, 2].map(|tid| {
        let info = ThreadInfo {
            process,
            tid: Some(tid),
            is_main: false,
            name: None,
            python_name: None,
        };
        ThreadSample {
            thread: recording.add_thread(info).unwrap(),
            stack,
            asleep_before: Some(Duration::from_nanos(tid.into())),
            ..serde_json::from_value(saved.clone()).unwrap()
        }
    });
    let sample = Sample {
        process,
        time: None,
        threads: threads.to_vec(),
    };
    recording.add_sample(&sample).unwrap();
    let [first, second] = threads.map(|sample| {
        let kept = recording[sample.thread].latest().unwrap();
        assert_eq!(kept.to_sample(sample.thread), sample);
        &kept.facts
    });
    assert!(Arc::ptr_eq(first, second));
}

fn assert_lines_understood(lines: &str) {
    for line in lines.lines() {
        let line: Value = serde_json::from_str(line).unwrap();
        if let Some(sample) = line.get("sample") {
            sample["changed"]
                .as_array()
                .into_iter()
                .flatten()
                .for_each(|sample| {
                    assert_understood::<ThreadSample>(sample);
                    assert_kept_whole(sample);
                });
        } else if line
            .get("hangprobe_recording")
            .or(line.get("end"))
            .is_none()
        {
            assert_understood::<Event>(&line);
        }
    }
}

#[test]
fn every_name_is_still_read() {
    fn check<T: Serialize + DeserializeOwned>(names: &str) {
        names
            .split(' ')
            .for_each(|name| assert_understood::<T>(&name.into()));
    }
    check::<FrameKind>("native inline python signal kernel");
    check::<FoundBy>(
        "registers cfi signal_context prologue frame_record leaf frame_pointer scan tail_call",
    );
    check::<FoundBy>("interpreter kernel dump");
    check::<StackEnd>(
        "complete no_unwind_info unknown_register unreadable_stack bad_return_address cycle",
    );
    check::<StackEnd>("stack_switch depth_limit not_stopped no_answer end_of_dump");
    check::<SchedulerState>("running sleeping uninterruptible stopped traced unknown");
    check::<Proof>("pending no_return frozen_callers watching_loop endless_loop counted_loop");
    check::<Proof>("child_loop task_loop computing_loop repeated_state same_variables");
    check::<SocketRole>("listening datagram accepted connected");
    check::<Prospect>("wakes sets_flag counts awaits_signal");
    check::<Gil>("holds waits");
    check::<WaitKind>("python_lock python_rlock import_lock future");
    check::<TaskWaitKind>("running ready tasks lock semaphore condition event queue timer");
    check::<TaskWaitKind>("socket pipe clients child executor future");
    check::<FileKind>("file pipe socket terminal device other");
    check::<WaitKind>("mutex rw_lock join gil file_lock pipe_read pipe_write child");
    check::<WaitKind>("python_lock python_rlock import_lock future");
    check::<ConnectionState>("open connecting unaccepted unopened");
    check::<Direction>("read write");
    check::<Followed>("descendant outside");
    check::<NcclState>("dead unresponsive left aborted initializing finalizing running");
    check::<PythonExitStage>("threads finalizing");
    check::<TaskWaitKind>("running ready tasks lock semaphore condition event queue timer");
    check::<TaskWaitKind>("socket pipe clients child executor future");
    check::<Absence>("optimised_out unknown_register unreadable masked");
}
