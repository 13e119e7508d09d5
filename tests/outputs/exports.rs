//! Profiles, each checked by the program that it is meant for.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::Value;

use super::samples::{
    attach_command, browse, folded, gunzip, kept, odd_names, report, report_command, samples_in,
    shares,
};
use crate::support::{Report, Scratch, Target, marker_line, run, samples_so_far, wait_until};

fn folded_with(flags: &[&str]) -> String {
    report(kept(), &[&["--format", "folded"], flags].concat()).stdout
}

fn total(text: &str) -> u64 {
    folded(text).iter().map(|(_, count)| count).sum()
}

fn draw(folded: &str) -> String {
    let mut svg = Vec::new();
    inferno::flamegraph::from_reader(&mut Default::default(), folded.as_bytes(), &mut svg).unwrap();
    String::from_utf8(svg).unwrap()
}

#[test]
fn shares_of_time_come_out_within_three_points_and_one_gap() {
    let scratch = Scratch::default();
    // Long phases, since on a crowded machine the program itself is late at each change. A benchmark has short ones.
    let (milliseconds, rounds) = (4000, 2);
    let mut target = shares(milliseconds, rounds);
    let saved = scratch.join("shares");
    let sampler = Target::spawn(
        attach_command(
            &target,
            &["--interval", "10ms", "--format", "folded", "--save"],
        )
        .arg(&saved),
    );
    wait_until("sampling is under way", || samples_so_far(&saved) >= 3);
    target.send_line("");
    let wall = sampler.finish().success().stdout;
    let on_cpu = report(&saved, &["--format", "folded", "--on-cpu"]).stdout;

    // Nothing is known of the time between two samples, which on a crowded machine can be long.
    let lines = gunzip(&fs::read(&saved).unwrap());
    let nanos = |line| serde_json::from_str::<Value>(line).unwrap()["sample"]["nanos"].as_u64();
    let times = Vec::from_iter(lines.lines().filter_map(nanos));
    let longest_gap = times.windows(2).map(|pair| pair[1] - pair[0]).max();
    let length = f64::from(milliseconds * rounds) * 1e6;
    let tolerance = 3.0 + 100.0 * longest_gap.unwrap() as f64 / length;

    let assert_share = |part: u64, whole: &str, expected: f64| {
        let percent = 100.0 * part as f64 / samples_in(&wall, whole) as f64;
        assert!(
            (percent - expected).abs() <= tolerance,
            "{percent:.1}%, not within {tolerance:.1} points of {expected}%:\n{wall}\n{on_cpu}"
        );
    };
    assert_share(samples_in(&wall, "seventy"), "alternate", 70.0);
    assert_share(samples_in(&wall, "thirty"), "alternate", 30.0);
    assert_share(samples_in(&wall, "asleep"), "half_asleep", 50.0);
    assert_share(samples_in(&on_cpu, "half_asleep"), "half_asleep", 50.0);
}

#[test]
fn folded_stacks_count_every_sample_of_every_thread_and_feed_inferno() {
    let (text, json) = (
        folded_with(&[]),
        Report::of(report(kept(), &["--format", "json"])),
    );
    let shares = json
        .threads()
        .flat_map(|thread| thread.json["stacks"].as_array().unwrap());
    assert_eq!(
        total(&text),
        shares
            .map(|share| share["samples"].as_u64().unwrap())
            .sum::<u64>()
    );
    let distinct: BTreeSet<_> = folded(&text).into_iter().map(|(stack, _)| stack).collect();
    assert_eq!(distinct.len(), text.lines().count());
    assert!(
        text.contains(";main;step;refine_grid;log_progress;"),
        "{text}"
    );

    let title = format!(
        "<title>total_heat ({} samples",
        samples_in(&text, "total_heat")
    );
    assert!(draw(&text).contains(&title));
    assert!(
        report(kept(), &["--format", "flamegraph"])
            .stdout
            .contains(&title)
    );
}

#[test]
fn a_function_without_a_name_goes_by_its_start() {
    let json = Report::of(report(kept(), &["--format", "json"]));
    let mut frames = json.stacks.iter().flat_map(|stack| &stack.frames);
    let nameless = frames
        .find(|frame| frame.function.is_none() && frame.module_name().starts_with("libgomp"))
        .unwrap();
    let start = nameless.json["function_offset"].as_u64().unwrap();
    assert!(start < nameless.offset.unwrap());
    assert!(
        samples_in(
            &folded_with(&[]),
            &format!("{}+{start:#x}", nameless.module_name())
        ) > 0
    );
}

#[test]
fn options_choose_and_split_the_samples() {
    let (all, busy, running) = (
        folded_with(&[]),
        folded_with(&["--no-idle"]),
        folded_with(&["--on-cpu"]),
    );
    assert_eq!(
        total(&busy),
        samples_in(&all, "main") + samples_in(&all, "write_checkpoint")
    );
    assert_eq!(samples_in(&running, "log_progress"), 0);
    assert!(samples_in(&running, "total_heat") > samples_in(&all, "total_heat") * 9 / 10);

    let roots = |text: &str| {
        folded(text)
            .iter()
            .map(|(stack, _)| stack[0].to_owned())
            .collect::<BTreeSet<_>>()
    };
    let by_rank = folded_with(&["--split", "rank"]);
    assert_eq!(
        roots(&by_rank),
        (0..8).map(|rank| format!("rank {rank}")).collect()
    );
    let by_thread = folded_with(&["--split", "thread"]);
    let (stack, _) = folded(&by_thread)
        .into_iter()
        .find(|(stack, _)| stack.contains(&"copy_grid"))
        .unwrap();
    assert!(
        stack[0].starts_with("rank 2 (pid ") && stack[1].ends_with(" (checkpoint)"),
        "{stack:?}"
    );
    assert_eq!([total(&by_rank), total(&by_thread)], [total(&all); 2]);

    let line = marker_line("tests/outputs/programs/heat.c", "refine_grid();");
    let at_line = samples_in(&folded_with(&["--lines"]), &format!("step (heat.c:{line})"));
    assert_eq!(at_line, samples_in(&all, "refine_grid"));
}

#[test]
fn profile_options_are_refused_where_they_would_do_nothing() {
    run(&mut report_command(kept(), &["--on-cpu"]))
        .code(2)
        .stderr_has("need a profile");
}

#[test]
fn odd_names_do_not_break_a_folded_line() {
    let flags = ["--samples", "2", "--format", "folded", "--split", "thread"];
    let text = run(&mut attach_command(&odd_names(), &flags))
        .success()
        .stdout;
    assert_eq!(text.lines().count(), 4, "{text}");
    assert_eq!(
        samples_in(&text, r"<img src=x onerror=alert(1)>:\u{1b}]0:&amp:\n_42"),
        8,
        "{text}"
    );
    assert!(draw(&text).contains("<title>all (8 samples"));
}

#[test]
#[ignore = "needs go"]
fn pprof_reads_the_same_counts() {
    let scratch = Scratch::default();
    let file = scratch.join("job.pb.gz");
    run(report_command(kept(), &["--split", "rank", "-o"]).arg(&file)).success();
    let pprof = |flags: &[&str]| {
        let output = run(Command::new("go")
            .args(["tool", "pprof"])
            .args(flags)
            .arg(&file)
            .env("HOME", scratch.path()));
        assert_eq!(output.stderr, "");
        output.success().stdout
    };
    let cumulative = |table: &str, name: &str| {
        let row = table
            .lines()
            .find(|row| row.ends_with(&format!("  {name}")))
            .unwrap_or_else(|| panic!("{table}"));
        row.split_whitespace().nth(3).unwrap().to_owned()
    };
    let (table, text) = (
        pprof(&["-top", "-sample_index=samples", "-nodefraction=0"]),
        folded_with(&["--split", "rank"]),
    );
    for name in ["main", "total_heat", "copy_grid", "rank 2"] {
        assert_eq!(
            cumulative(&table, name),
            samples_in(&text, name).to_string(),
            "{name}"
        );
    }
    let table = pprof(&["-top", "-tagfocus=process=rank 2", "-unit=s"]);
    let seconds: f64 = cumulative(&table, "copy_grid")
        .trim_end_matches('s')
        .parse()
        .unwrap();
    let observed = Report::of(report(kept(), &["--format", "json"]))
        .observed_seconds
        .unwrap();
    assert!(
        (seconds - observed).abs() < 0.5 && !table.contains("total_heat"),
        "{table}"
    );
    let line = marker_line("tests/outputs/programs/heat.c", "refine_grid();");
    assert!(pprof(&["-top", "-lines"]).contains(&format!("heat.c:{line}")));
}

#[test]
#[ignore = "needs ajv, chromium, playwright, speedscope"]
fn speedscope_accepts_the_profile_and_shows_the_same_shares() {
    let scratch = Scratch::default();
    let file = scratch.join("job.speedscope.json");
    run(report_command(kept(), &["--no-idle", "-o"]).arg(&file)).success();
    let seen = browse("speedscope.js", &file);
    assert!(
        seen["title"]
            .as_str()
            .unwrap()
            .starts_with("heat (8 ranks)"),
        "{seen:#}"
    );
    let mut rows = seen["rows"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(Value::as_str);
    // Seven of nine threads.
    assert!(
        rows.any(|row| row.contains("total_heat") && row.contains("(78%)")),
        "{seen:#}"
    );
}

#[test]
fn speedscope_gets_a_profile_for_each_rank_in_order() {
    let file: Value = serde_json::from_slice(
        &report(kept(), &["--format", "speedscope", "--split", "rank"]).bytes,
    )
    .unwrap();
    let names: Vec<_> = file["profiles"]
        .as_array()
        .unwrap()
        .iter()
        .map(|profile| profile["name"].clone())
        .collect();
    assert_eq!(
        names,
        (0..8)
            .map(|rank| format!("rank {rank}"))
            .collect::<Vec<_>>()
    );
}
