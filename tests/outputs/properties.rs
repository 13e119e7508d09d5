//! What holds for any recording, on seeded random ones.

use std::fs;
use std::time::Duration;

use hangprobe_analyze::{Rules, analyze};
use hangprobe_formats::{
    self as formats, Options, ProfileOptions, RecordingError, RecordingWriter, Screen, Split,
    read_recording,
};
use hangprobe_model::{
    Catalog, Counters, Event, FoundBy, Frame, FrameId, FrameKind, Gil, Module, Note, ProcessId,
    ProcessInfo, Rank, Recording, Sample, SchedulerState, Stack, StackEnd, ThreadId, ThreadInfo,
    ThreadSample,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use unicode_width::UnicodeWidthStr;

use super::samples::{folded, gunzip, gzip, kept};
use crate::support::is_long;

pub(super) fn config(cases: u32) -> Config {
    let cases = if is_long() { cases * 30 } else { cases };
    Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}

fn name() -> impl Strategy<Value = String> {
    let pieces = [
        "main",
        "MPI_Allreduce",
        "pthread_mutex_lock",
        "_start",
        "operator",
        "::",
        "<",
        ">",
        "(",
        ")",
        "[",
        "]",
        " ",
        ";",
        "# ",
        " 12",
        "\n",
        "\x1b[2J",
        "\u{9b}",
        "\u{202e}",
        "\u{ffff}",
        "計算",
        "é",
        "</script>",
        "&",
        "\"",
        "\\",
        "/",
        "a_rather_long_name_for_a_function",
    ];
    vec(select(pieces.to_vec()), 0..6).prop_map(|pieces| pieces.concat())
}

/// A catalog of at least one stack.
fn catalog() -> impl Strategy<Value = Catalog> {
    let kinds = select(vec![
        FrameKind::Native,
        FrameKind::Inline,
        FrameKind::Python,
        FrameKind::Signal,
        FrameKind::Kernel,
    ]);
    let frame = (
        kinds,
        select(vec![FoundBy::Cfi, FoundBy::Scan]),
        [name(), name(), name()],
        any::<(u64, u32, [bool; 4])>(),
    );
    let ends = select(vec![StackEnd::Complete, StackEnd::Cycle]);
    let stack = (vec(any::<Index>(), 0..24), vec(any::<Index>(), 0..2), ends);
    (vec(frame, 1..10), vec(stack, 1..5)).prop_map(|(frames, stacks)| {
        let mut catalog = Catalog::default();
        for (
            kind,
            found_by,
            [function, module, file],
            (offset, line, [named, mapped, placed, plumbing]),
        ) in frames
        {
            let frame = Frame {
                function: named.then(|| function.into()),
                module: mapped.then(|| {
                    catalog.add_module(Module {
                        path: module.into(),
                        build_id: None,
                    })
                }),
                file: placed.then(|| file.into()),
                offset: Some(offset),
                line: Some(line),
                plumbing,
                ..Frame::new(kind, found_by)
            };
            catalog.add_frame(frame);
        }
        let known = catalog.frames().len();
        let ids = |picks: Vec<Index>| {
            picks
                .iter()
                .map(|pick| FrameId::from_index(pick.index(known)))
                .collect()
        };
        for (frames, unplaced, end) in stacks {
            catalog.add_stack(Stack {
                unplaced_python: ids(unplaced),
                ..Stack::new(ids(frames), end)
            });
        }
        catalog
    })
}

/// Three processes of three threads, which come and go, and whose counters may move either way.
fn events() -> impl Strategy<Value = Vec<Event>> {
    let look = proptest::option::weighted(
        0.8,
        (any::<Index>(), select(vec![0, 0, 1, 7, u64::MAX]), 0..6_u8),
    );
    (
        catalog(),
        vec(name(), 13),
        vec((0..3_u32, [look.clone(), look.clone(), look]), 1..16),
        any::<bool>(),
    )
        .prop_map(|(catalog, mut names, samples, ranked)| {
            let mut name = || names.pop().unwrap();
            let mut events = Vec::new();
            catalog.definitions_since(&mut Default::default(), &mut events);
            for number in 0..3 {
                let rank = ranked.then(|| Rank {
                    number,
                    ..Rank::default()
                });
                let info = ProcessInfo {
                    pid: Some(number),
                    program: Some(name().into()),
                    rank,
                    ..Default::default()
                };
                events.push(Event::Process(ProcessId(number), info));
            }
            for tid in 0..9 {
                let (process, name) = (ProcessId(tid / 3), Some(name().into()));
                let info = ThreadInfo {
                    process,
                    tid: Some(tid),
                    is_main: tid % 3 == 0,
                    name,
                    python_name: None,
                };
                events.push(Event::Thread(ThreadId(tid), info));
            }
            events.push(Event::Note(Note {
                process: None,
                text: name(),
            }));
            for (second, (process, looks)) in (0..).zip(samples) {
                let threads = (process * 3..).zip(looks).filter_map(|(tid, look)| {
                    let (stack, runs, variant) = look?;
                    let stack =
                        hangprobe_model::StackId::from_index(stack.index(catalog.stacks().len()));
                    Some(ThreadSample {
                        scheduler: if variant == 0 {
                            SchedulerState::Running
                        } else {
                            SchedulerState::Sleeping
                        },
                        counters: (variant != 1).then_some(Counters {
                            runs,
                            cpu_nanos: runs / 2,
                            ..Default::default()
                        }),
                        gil: (variant == 2).then_some(Gil::Holds),
                        ..ThreadSample::new(ThreadId(tid), stack)
                    })
                });
                let time = Some(Duration::new(second, 123_456_789));
                events.push(Event::Sample(Sample {
                    process: ProcessId(process),
                    time,
                    threads: threads.collect(),
                }));
            }
            events
        })
}

pub(super) fn replay(events: &[Event]) -> Recording {
    let mut recording = Recording::default();
    events
        .iter()
        .for_each(|event| recording.apply(event).unwrap());
    recording
}

/// The file as it is on the disk once the events are written, before it is finished.
fn unfinished(events: &[Event]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = RecordingWriter::new(&mut bytes).unwrap();
    events.iter().for_each(|event| writer.write(event).unwrap());
    std::mem::forget(writer);
    bytes
}

pub(super) fn write(
    writer: formats::Writer,
    recording: &Recording,
    options: &Options,
) -> std::io::Result<String> {
    thread_local!(static RULES: Rules = Rules::builtin());
    let mut bytes = Vec::new();
    writer(
        recording,
        &RULES.with(|rules| analyze(recording, rules)),
        options,
        &mut bytes,
    )?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn sample_count(recording: &Recording) -> usize {
    recording
        .processes
        .iter()
        .map(|process| process.samples as usize)
        .sum()
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn a_saved_recording_reads_back_the_same(events in events()) {
        let mut writer = RecordingWriter::new(Vec::new()).unwrap();
        events.iter().for_each(|event| writer.write(event).unwrap());
        let (read, live) = (read_recording(&writer.finish().unwrap()).unwrap(), replay(&events));
        prop_assert_eq!((read.catalog.frames(), read.catalog.stacks()), (live.catalog.frames(), live.catalog.stacks()));
        prop_assert_eq!((read.processes, read.threads, read.notes), (live.processes, live.threads, live.notes));
    }

    #[test]
    fn a_recording_cut_anywhere_has_every_sample_that_was_written_whole(events in events(), cut in any::<Index>()) {
        let first_sample = events.iter().position(|event| matches!(event, Event::Sample(_))).unwrap();
        let bytes = unfinished(&events);
        let bytes = &bytes[..=cut.index(bytes.len())];
        let written = (first_sample..events.len()).take_while(|&last| unfinished(&events[..=last]).len() <= bytes.len()).count();
        match read_recording(bytes) {
            Err(RecordingError::CutOffEarly) => prop_assert_eq!(written, 0),
            outcome => {
                let read = outcome.unwrap();
                prop_assert!(sample_count(&read) >= written && read.notes[0].text.contains("cut off"));
                prop_assert_eq!(&read.threads, &replay(&events[..first_sample + sample_count(&read)]).threads);
            }
        }
    }

    #[test]
    fn text_stays_inside_the_screen_and_free_of_controls(events in events(), columns in 40..140_usize, all: bool) {
        let options = Options { all, screen: Screen { columns, ..Screen::default() }, ..Options::default() };
        for line in write(formats::write_text, &replay(&events), &options).unwrap().split('\n') {
            prop_assert!(all || line.width() <= columns, "{line}");
            prop_assert!(!line.contains(|character: char| character.is_control() || character == '\u{202e}'), "{line:?}");
        }
    }

    #[test]
    fn exports_keep_every_sample_whatever_the_names(events in events(), lines: bool) {
        let recording = replay(&events);
        let samples: u64 = recording.threads.iter().flat_map(|thread| thread.stacks.iter()).map(|(_, n)| n.samples).sum();
        prop_assume!(samples > 0);
        let profile = ProfileOptions { lines, split: lines.then_some(Split::Thread), ..Default::default() };
        let write = |writer| write(writer, &recording, &Options { profile, ..Options::default() }).unwrap();
        prop_assert_eq!(folded(&write(formats::write_folded)).iter().map(|(_, count)| count).sum::<u64>(), samples);
        let title = format!("<title>all ({samples} samples, 100%)</title>");
        prop_assert!(write(formats::write_flame_graph).contains(&title));
        prop_assert_eq!(write(formats::write_html).matches("</script>").count(), 2);
    }

    #[test]
    fn a_recording_with_other_numbers_in_it_is_reported_or_refused(
        edits in vec((any::<Index>(), select(vec!["0", "1", "3", "4294967295", "18446744073709551615", "null"])), 1..4),
    ) {
        thread_local!(static START: String = gunzip(&fs::read(kept()).unwrap()).split_inclusive('\n').take(400).collect());
        let mut text = START.with(String::clone);
        for (place, value) in edits {
            let is_number = |&at: &usize| text.as_bytes()[at].is_ascii_digit() && b":[,".contains(&text.as_bytes()[at - 1]);
            let Some(start) = (place.index(text.len()).max(1)..text.len()).find(is_number) else { continue };
            let length = text[start..].bytes().take_while(u8::is_ascii_digit).count();
            text.replace_range(start..start + length, value);
        }
        match read_recording(&gzip(text)) {
            Err(error) => prop_assert!(matches!(error, RecordingError::BadLine { .. } | RecordingError::NewerVersion(_)), "{}", error),
            Ok(recording) => {
                for writer in [formats::write_text, formats::write_html, formats::write_pprof] {
                    prop_assert!(!write(writer, &recording, &Options::default()).unwrap().is_empty());
                }
            }
        }
    }
}
