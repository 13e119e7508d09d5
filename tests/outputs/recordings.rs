//! Saving a run, and reading it back.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use flate2::read::MultiGzDecoder;
use hangprobe_formats::{MAX_RECORDING_BYTES, RecordingWriter, read_recording};
use nix::sys::signal::Signal;

use super::files::in_shell;
use super::samples::{
    SECRET, attach_command, folded, gunzip, gzip, kept, odd_names, report, report_command,
};
use crate::support::{
    Build, Report, Scratch, Target, run, run_with_input, samples_so_far, wait_for, wait_until,
};

const HEADER: &str = "{\"hangprobe_recording\":{\"version\":3}}\n";

fn json(file: &Path) -> Report {
    Report::of(report(file, &["--format", "json"]))
}

#[track_caller]
fn assert_refused(bytes: &[u8], message: &str) {
    run_with_input(&mut report_command("-", &[]), bytes)
        .code(1)
        .stderr_has(message);
}

#[test]
fn a_recording_gives_the_live_report_without_the_program() {
    let scratch = Scratch::default();
    let (program, saved) = (
        scratch.copy(&Build::new("tests/outputs/programs/shares.c").path()),
        scratch.join("saved"),
    );
    let mut target = Target::start(Command::new(&program).args(["50", "100000"]));
    target.send_line("");
    target.wait_line("started");
    let live = ["text", "json", "html"].map(|format| {
        let flags = [
            "--samples",
            "8",
            "--interval",
            "20ms",
            "--format",
            format,
            "--save",
        ];
        let stdout = run(attach_command(&target, &flags).arg(&saved))
            .success()
            .stdout;
        (format, stdout, fs::read(&saved).unwrap())
    });
    drop(target);
    fs::remove_file(program).unwrap();
    for (format, stdout, recording) in live {
        assert!(stdout.contains("half_asleep"), "{stdout}");
        assert_eq!(
            run_with_input(&mut report_command("-", &["--format", format]), recording)
                .success()
                .stdout,
            stdout
        );
    }
}

#[test]
fn a_recording_holds_no_arguments_environment_or_stack_memory() {
    let (scratch, target) = (Scratch::default(), odd_names());
    run(attach_command(&target, &["--samples", "2", "--save"]).arg(scratch.join("saved")))
        .success();
    let text = gunzip(&fs::read(scratch.join("saved")).unwrap());
    assert!(
        text.starts_with(HEADER) && text.contains(r#""program":"odd_names""#),
        "{text}"
    );
    assert!(
        ![SECRET, "--password", "API_TOKEN"]
            .iter()
            .any(|private| text.contains(private)),
        "{text}"
    );
}

#[test]
fn a_killed_run_opens_up_to_its_last_sample() {
    let (scratch, target) = (Scratch::default(), odd_names());
    let saved = scratch.join("saved");
    let mut sampler =
        Target::spawn(attach_command(&target, &["--interval", "20ms", "--save"]).arg(&saved));
    wait_until("five samples are saved", || samples_so_far(&saved) >= 5);
    sampler.signal(Signal::SIGKILL);
    sampler.wait_exit();

    assert!(
        json(&saved).json["processes"][0]["samples"]
            .as_u64()
            .unwrap()
            >= 5
    );
    report(&saved, &[]).stdout_has("note: the recording was cut off");
    report(&saved, &["--format", "folded"]).stderr_has("the recording was cut off");
}

#[test]
fn a_killed_run_loses_neither_the_old_file_nor_its_own_samples() {
    let (scratch, target) = (Scratch::default(), odd_names());
    let old = scratch.write("saved", "precious");
    let mut sampler =
        Target::spawn(attach_command(&target, &["--interval", "20ms", "--save"]).arg(&old));
    let partial = wait_for("the run names its file", || {
        Some(
            sampler
                .stderr()
                .split_once("recording to ")?
                .1
                .split_once(", ")?
                .0
                .to_owned(),
        )
    });
    sampler.signal(Signal::SIGKILL);
    sampler.wait_exit();
    assert_eq!(fs::read_to_string(old).unwrap(), "precious");
    assert_eq!(json(partial.as_ref()).threads().count(), 4);
}

#[test]
fn zeros_that_a_crashed_machine_left_at_the_end_are_a_cut() {
    let (scratch, kept) = (Scratch::default(), fs::read(kept()).unwrap());
    let saved = scratch.write("saved", [&kept[..kept.len() * 3 / 4], &[0; 4096]].concat());
    report(saved, &[])
        .stdout_has("DEADLOCK")
        .stdout_has("the recording was cut off");
}

#[test]
fn a_full_disk_costs_neither_the_report_nor_the_samples_before() {
    let (scratch, target) = (Scratch::default(), odd_names());
    let saved = scratch.join("saved");
    let mut attach = attach_command(
        &target,
        &[
            "--samples",
            "300",
            "--interval",
            "1ms",
            "--format",
            "json",
            "--save",
        ],
    );
    let output = run(&mut in_shell(
        r#"trap '' XFSZ; ulimit -f 8; exec "$@""#,
        attach.arg(&saved),
    ));
    let live = Report::of(output.code(1).stderr_has("the samples up to then are in"));
    assert_eq!(live.json["processes"][0]["samples"], 300);
    assert!((1..300).contains(&samples_so_far(&saved)));
    report(&saved, &[]).stdout_has("the recording was cut off");
}

#[test]
fn several_recordings_are_one_job_however_they_are_put_together() {
    let (scratch, targets) = (Scratch::default(), [odd_names(), odd_names()]);
    let [first, second] = [0, 1].map(|index| {
        let file = scratch.join(index.to_string());
        run(attach_command(&targets[index], &["--samples", "2", "--save"]).arg(&file)).success();
        file
    });
    let merged =
        Report::of(run(report_command(&first, &["--format", "json"]).arg(&second)).success());
    let [one, other] = [0, 1].map(|index| merged.thread(targets[index].pid()).stack);
    assert_eq!(one, other);

    let parts = [&first, &second].map(|file| fs::read(file).unwrap());
    assert_eq!(
        json(&scratch.write("joined", parts.concat())).json,
        merged.json
    );
    let mut writer = RecordingWriter::new(Vec::new()).unwrap();
    parts
        .iter()
        .for_each(|part| writer.add_recording(part).unwrap());
    assert_eq!(
        json(&scratch.write("added", writer.finish().unwrap())).json,
        merged.json
    );
}

#[test]
fn what_cannot_be_read_is_refused_with_the_reason() {
    let kept = fs::read(kept()).unwrap();
    assert_refused(
        &gzip("{\"hangprobe_recording\":{\"version\":4,\"more\":[]}}\n\0\0"),
        "use a newer hangprobe",
    );
    assert_refused(&gzip("#0  main () at a.c:1\n"), "not a hangprobe recording");
    assert_refused(&kept[..60], "cut off before its first sample");
    assert_refused(
        &gzip(format!("{HEADER}{{\"exited\":7}}\n")),
        "damaged at line 2: a process is undefined",
    );
    let mut flipped = kept.clone();
    flipped[kept.len() - 6] ^= 1;
    assert_refused(&flipped, "the recording is damaged");
}

#[test]
fn limits_hold_after_decompression() {
    let line = "{\"schedule\":{\"interval\":{\"secs\":1,\"nanos\":0},\"missed_ticks\":0}}\n";
    let many = |piece: String, total: u64| {
        [
            gzip(HEADER),
            gzip(&piece).repeat(total as usize / piece.len() + 1),
        ]
        .concat()
    };
    assert_refused(
        &many(line.repeat(1 << 14), MAX_RECORDING_BYTES),
        "over the limit of 1 GiB",
    );
    assert_refused(
        &many(" ".repeat(1 << 20), 64 << 20),
        "line 2 of the recording is over the limit of 64 MiB",
    );
}

#[test]
fn a_stack_of_a_million_frames_is_refused_and_the_deepest_walk_is_not() {
    let with_depth = |frames: usize| {
        let frame = r#"{"frame":{"kind":"native","found_by":"cfi","plumbing":false}}"#;
        let ids = vec!["0"; frames].join(",");
        let stack =
            format!(r#"{{"stack":{{"frames":[{ids}],"end":"depth_limit","unplaced_python":[]}}}}"#);
        gzip(format!("{HEADER}{frame}\n{stack}\n{{\"end\":{{}}}}\n"))
    };
    assert_refused(
        &with_depth(1_000_000),
        "line 3 of the recording has a stack that is over the limit of 900000 frames",
    );
    let deepest = 40 * hangprobe_unwind::DEPTH_LIMIT + 50_000;
    let recording = read_recording(&with_depth(deepest)).unwrap();
    assert_eq!(recording.catalog.stacks()[0].frames.len(), deepest);
}

#[test]
fn an_unzipped_recording_is_read_also_as_an_editor_saves_it() {
    let (scratch, text) = (Scratch::default(), gunzip(&fs::read(kept()).unwrap()));
    let utf16 = format!("\u{feff}{text}");
    let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let edited = format!("\u{feff}\r\n{}", text.trim_end().replace('\n', "\r\n\r\n"));
    let expected = json(&kept()).json;
    for bytes in [text.as_bytes(), edited.as_bytes(), &utf16] {
        assert_eq!(json(&scratch.write("unzipped", bytes)).json, expected);
    }
    report(scratch.write("cut", &text[..text.len() - 30]), &[])
        .stdout_has("the recording was cut off");
}

#[test]
fn threads_that_ended_long_ago_are_merged_and_their_samples_kept() {
    let mut program = Build::new("tests/outputs/programs/turnover.c").command();
    let (scratch, target) = (
        Scratch::default(),
        Target::start(program.args(["threads", "1"])),
    );
    let saved = scratch.join("saved");
    let flags = ["--interval", "10ms", "--format", "json", "--save"];
    let sampler = Target::spawn(attach_command(&target, &flags).arg(&saved));
    let text_so_far = || {
        let (bytes, mut text) = (fs::read(&saved).unwrap_or_default(), Vec::new());
        MultiGzDecoder::new(&*bytes).read_to_end(&mut text).ok();
        String::from_utf8_lossy(&text).into_owned()
    };
    wait_until("many threads to be merged", || {
        text_so_far().matches("merge_thread").count() > 500
    });
    sampler.signal(Signal::SIGINT);
    let live = Report::of(sampler.finish().success());
    assert_eq!(json(&saved).json, live.json);

    let threads = live.json["processes"][0]["threads"].as_array().unwrap();
    assert!(
        (256..400).contains(&threads.len()),
        "{} threads",
        threads.len()
    );
    let (mut present, mut taken) = (0, 0);
    for line in text_so_far()
        .lines()
        .filter(|line| line.starts_with(r#"{"sample""#))
    {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        present = line["sample"]["threads"]
            .as_array()
            .map_or(present, Vec::len);
        taken += present as u64;
    }
    let profile = report(&saved, &["--format", "folded"]).stdout;
    assert_eq!(
        folded(&profile)
            .into_iter()
            .map(|(_, count)| count)
            .sum::<u64>(),
        taken
    );
}

#[test]
fn only_threads_that_have_ended_can_be_merged() {
    let kept = gunzip(&fs::read(kept()).unwrap());
    for (thread, into) in [(0, 0), (0, 1), (0, 99_999)] {
        let line = format!(r#"{{"merge_thread":{{"thread":{thread},"into":{into}}}}}"#);
        let first_part = &kept[..kept.rfind(r#"{"sample""#).unwrap()];
        assert_refused(
            &gzip(format!("{first_part}{line}\n")),
            "a thread is undefined",
        );
    }
}
