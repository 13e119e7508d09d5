//! What is shown of a group of threads holds for every member, on seeded random jobs.

use std::collections::BTreeSet;
use std::time::Duration;

use hangprobe_formats::{self as formats, Options, Screen};
use hangprobe_model::{
    Catalog, Counters, Event, FoundBy, Frame, FrameKind, ProcessId, ProcessInfo, Rank, Recording,
    Sample, SchedulerState, Stack, StackEnd, ThreadId, ThreadInfo, ThreadSample,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::properties::{config, replay, write};
use crate::support::Report;

const RANKS: u32 = 4;
const INNER: [&str; 7] = [
    "poll",
    "epoll_wait",
    "sched_yield",
    "mca_pml_ob1_send",
    "mca_pml_ob1_recv",
    "relax",
    "PLUMBING",
];
/// A collective, a helper thread and plain work, each under callers that all threads have.
const OUTER: [&[&str]; 3] = [
    &["PMPI_Barrier", "step", "main"],
    &["event_base_loop", "progress_engine", "start_thread"],
    &["step", "main"],
];

/// Each thread has its callers, whether it runs, and the one or two ways in which it goes on from them.
fn job() -> impl Strategy<Value = Recording> {
    let inner = vec((select(INNER.to_vec()), 1..3_u32), 0..3);
    let thread = (
        select(OUTER.to_vec()),
        any::<bool>(),
        vec(inner, 1..3),
        any::<[Index; 5]>(),
    );
    vec(thread, 2 * RANKS as usize).prop_map(|threads| {
        let (mut catalog, mut samples) = (Catalog::default(), Vec::new());
        for second in 0..5 {
            let looks = (0..)
                .zip(&threads)
                .map(|(id, (outer, runs, inners, picks))| {
                    let calls = picks[second]
                        .get(inners)
                        .iter()
                        .copied()
                        .chain(outer.iter().map(|&name| (name, 1)));
                    let frames = calls.map(|(name, line)| {
                        catalog.add_frame(Frame {
                            function: Some(name.into()),
                            file: Some("job.c".into()),
                            line: Some(line),
                            plumbing: name == "PLUMBING",
                            ..Frame::new(FrameKind::Native, FoundBy::Cfi)
                        })
                    });
                    let stack = Stack::new(frames.collect(), StackEnd::Complete);
                    let ran = u64::from(*runs) * second as u64;
                    ThreadSample {
                        scheduler: if *runs {
                            SchedulerState::Running
                        } else {
                            SchedulerState::Sleeping
                        },
                        counters: Some(Counters {
                            runs: ran,
                            cpu_nanos: ran * 900_000_000,
                            ..Counters::default()
                        }),
                        ..ThreadSample::new(ThreadId(id), catalog.add_stack(stack))
                    }
                });
            let looks: Vec<_> = looks.collect();
            samples.extend((0..).zip(looks.chunks(2)).map(|(rank, threads)| {
                Event::Sample(Sample {
                    process: ProcessId(rank),
                    time: Some(Duration::from_secs(second as u64)),
                    threads: threads.to_vec(),
                })
            }));
        }
        let mut events = Vec::new();
        catalog.definitions_since(&mut Default::default(), &mut events);
        events.extend((0..RANKS).map(|number| {
            let rank = Some(Rank {
                number,
                ..Rank::default()
            });
            Event::Process(
                ProcessId(number),
                ProcessInfo {
                    pid: Some(2 * number),
                    rank,
                    ..ProcessInfo::default()
                },
            )
        }));
        events.extend((0..2 * RANKS).map(|tid| {
            let info = ThreadInfo {
                process: ProcessId(tid / 2),
                tid: Some(tid),
                is_main: tid % 2 == 0,
                name: None,
                python_name: None,
            };
            Event::Thread(ThreadId(tid), info)
        }));
        events.extend(samples);
        replay(&events)
    })
}

/// The functions and lines of a stack from `skipped` on, outermost first.
fn calls(
    report: &Report,
    stack: &serde_json::Value,
    skipped: usize,
    with_plumbing: bool,
) -> Vec<(String, u32)> {
    let frames = report.stacks[stack.as_u64().unwrap() as usize].frames[skipped..]
        .iter()
        .rev();
    let frames = frames.filter(|frame| with_plumbing || frame.json["plumbing"] == false);
    frames
        .map(|frame| (frame.function.clone().unwrap(), frame.line.unwrap()))
        .collect()
}

fn json(recording: &Recording) -> Report {
    Report::parse(&write(formats::write_json, recording, &Options::default()).unwrap())
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn every_member_has_the_frames_that_are_not_marked(recording in job()) {
        let report = json(&recording);
        for group in report.json["groups"].as_array().unwrap() {
            let count = |name: &str| group[name].as_u64().unwrap() as usize;
            let with_plumbing = group["shares_plumbing"] == true;
            let shared = calls(&report, &group["stack"], count("unshared_frames"), with_plumbing);
            let steady = calls(&report, &group["stack"], count("varying_frames"), false);
            for member in group["threads"].as_array().unwrap() {
                let thread = report.thread(member["tid"].as_u64().unwrap() as u32);
                let stacks = || thread.json["stacks"].as_array().unwrap().iter().map(|it| &it["stack"]);
                let has_shared = |stack| {
                    let own = calls(&report, stack, 0, with_plumbing);
                    own.len() >= shared.len() && own.iter().zip(&shared).all(|(own, shared)| own.0 == shared.0)
                };
                prop_assert!(stacks().any(has_shared), "{member} in {group}");
                prop_assert!(stacks().all(|stack| calls(&report, stack, 0, false).starts_with(&steady)), "{member} in {group}");
            }
        }
    }

    #[test]
    fn the_text_shows_ranks_in_no_function_that_one_of_them_was_never_in(recording in job(), all: bool) {
        let report = json(&recording);
        let options = Options { all, screen: Screen { rows: 500, ..Screen::default() }, ..Options::default() };
        let text = write(formats::write_text, &recording, &options).unwrap();
        for block in text.split("\n\n").filter(|block| block.starts_with("ranks ") && block.contains("\n  ")) {
            let ranks = block.split_whitespace().nth(1).unwrap().split(',').filter(|it| !it.is_empty()).flat_map(|range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                first.parse::<u32>().unwrap()..=last.parse().unwrap()
            });
            let lines = block.lines().skip(1).filter(|line| line.starts_with("  ") && !line.contains("not in all"));
            let shown: Vec<_> = lines.filter_map(|line| line[4..].split(' ').next()).filter(|name| INNER.contains(name)).collect();
            for rank in ranks {
                let stacks = report.process(2 * rank).threads.iter().flat_map(|it| it.json["stacks"].as_array().unwrap());
                let seen: BTreeSet<_> = stacks.flat_map(|it| calls(&report, &it["stack"], 0, true)).map(|call| call.0).collect();
                prop_assert!(shown.iter().all(|&name| seen.contains(name)), "rank {rank} in:\n{block}");
            }
        }
    }
}
