//! Recordings to make reports from. The benchmarks share them.

#![allow(dead_code)]

use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use hangprobe_formats::{RecordingWriter, read_recording};
use hangprobe_model::{Event, ProcessId, Sample, ThreadId, ThreadInfo};
use serde_json::{Value, json};

use crate::support::{
    Build, Output, Target, hangprobe, node_modules, run, source, wait_all_asleep,
};

pub const SECRET: &str = "hunter2-c0ffee";
/// What `odd_names.c` sleeps in.
pub const ODD_FUNCTION: &str = "<img src=x onerror=alert(1)>;\x1b]0;&amp;\n 42";

/// Eight ranks of `heat.c`, as version 1 saved them.
pub fn kept() -> PathBuf {
    source("tests/outputs/kept/version1.hangprobe")
}

pub fn report_command(file: impl AsRef<OsStr>, flags: &[&str]) -> Command {
    let mut command = hangprobe();
    command.arg("report").arg(file).args(flags);
    command
}

#[track_caller]
pub fn report(file: impl AsRef<OsStr>, flags: &[&str]) -> Output {
    run(&mut report_command(file, flags)).success()
}

pub fn attach_command(target: &Target, flags: &[&str]) -> Command {
    let mut command = hangprobe();
    command
        .args(["attach", &target.pid().to_string()])
        .args(flags);
    command
}

/// A process of four sleeping threads, whose arguments, environment and stacks hold [`SECRET`].
pub fn odd_names() -> Target {
    let rename = format!("objcopy --strip-debug --redefine-sym 'renamed={ODD_FUNCTION}' \"$1\"");
    let mut command = Build::new("tests/outputs/programs/odd_names.c")
        .then(&rename)
        .command();
    let target = Target::start(
        command
            .args(["--password", SECRET])
            .env("API_TOKEN", SECRET),
    );
    wait_all_asleep(target.pid());
    target
}

/// It waits for a line, and then says `started`.
pub fn shares(milliseconds: u32, rounds: u32) -> Target {
    let mut command = Build::new("tests/outputs/programs/shares.c").command();
    Target::start(command.args([milliseconds.to_string(), rounds.to_string()]))
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn gunzip(bytes: &[u8]) -> String {
    let mut text = String::new();
    MultiGzDecoder::new(bytes)
        .read_to_string(&mut text)
        .unwrap();
    text
}

/// The kept job with `ranks` ranks, eight to a host, of which all but rank 2 do what its rank 0 did.
pub fn large_job(ranks: u32) -> Vec<u8> {
    let kept = read_recording(&fs::read(kept()).unwrap()).unwrap();
    let mut events = Vec::new();
    kept.catalog
        .definitions_since(&mut Default::default(), &mut events);
    let mut threads = 0;
    for rank in 0..ranks {
        let pattern = if rank == 2 { 2 } else { 0 };
        let original = kept
            .processes
            .iter()
            .find(|process| process.info.rank.as_ref().unwrap().number == pattern);
        let (original, process) = (original.unwrap(), ProcessId(rank));
        let mut info = original.info.clone();
        let shift = if rank == 2 { 0 } else { 1000 * (rank % 8 + 1) };
        info.host = Some(format!("node{}", rank / 8 + 1).into());
        info.pid = info.pid.map(|pid| pid + shift);
        let place = info.rank.as_mut().unwrap();
        (place.number, place.size) = (rank, Some(ranks));
        events.push(Event::Process(process, info));

        let records: Vec<_> = (threads..)
            .map(ThreadId)
            .zip(original.live_threads.iter().map(|&id| &kept[id]))
            .collect();
        threads += records.len() as u32;
        for &(id, record) in &records {
            let tid = record.info.tid.map(|tid| tid + shift);
            events.push(Event::Thread(
                id,
                ThreadInfo {
                    process,
                    tid,
                    ..record.info.clone()
                },
            ));
        }
        let (start, length) = (original.first_time.unwrap(), original.observed().unwrap());
        for time in (0..=5).map(|step| start + length * step / 5) {
            let threads = records.iter().map(|&(thread, record)| {
                let seen = record
                    .history
                    .iter()
                    .find(|seen| seen.until() >= Some(time))
                    .unwrap();
                seen.to_sample(thread)
            });
            events.push(Event::Sample(Sample {
                process,
                time: Some(time),
                threads: threads.collect(),
            }));
        }
    }
    let mut writer = RecordingWriter::new(Vec::new()).unwrap();
    events.iter().for_each(|event| writer.write(event).unwrap());
    writer.finish().unwrap()
}

/// The stacks of folded output, outermost frame first, with their counts.
pub fn folded(text: &str) -> Vec<(Vec<&str>, u64)> {
    let stacks = text.lines().map(|line| line.rsplit_once(' ').unwrap());
    stacks
        .map(|(stack, count)| (stack.split(';').collect(), count.parse().unwrap()))
        .collect()
}

/// The samples of folded output that have the frame.
pub fn samples_in(text: &str, frame: &str) -> u64 {
    folded(text)
        .iter()
        .filter(|(stack, _)| stack.contains(&frame))
        .map(|(_, count)| count)
        .sum()
}

/// Runs a script of `tests/outputs/browser` on a file, and gives what it prints.
#[track_caller]
pub fn browse(script: &str, file: &Path) -> Value {
    browse_with(script, file, &[])
}

#[track_caller]
pub fn browse_with(script: &str, file: &Path, arguments: &[&str]) -> Value {
    let mut node = Command::new("node");
    node.arg(source("tests/outputs/browser").join(script))
        .arg(file)
        .args(arguments)
        .env("NODE_PATH", node_modules());
    let seen: Value = serde_json::from_str(&run(&mut node).success().stdout).unwrap();
    assert_eq!(seen["trouble"], json!([]));
    seen
}
