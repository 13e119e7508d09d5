//! The report on a terminal.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Command;

use nix::pty::{Winsize, openpty};

use super::samples::{
    attach_command, gunzip, gzip, kept, large_job, odd_names, report, report_command,
};
use crate::support::{Scratch, marker_line, run, wrap};

/// What the command prints on a terminal of that size, and its exit status.
fn on_terminal(mut command: Command, columns: u16, rows: u16) -> (String, Option<i32>) {
    let pty = openpty(
        &Winsize {
            ws_row: rows,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
        None,
    )
    .unwrap();
    // Unlike the originals, the copies do not leak into the programs that other tests start.
    let (master, slave) = (
        pty.master.try_clone().unwrap(),
        pty.slave.try_clone().unwrap(),
    );
    drop(pty);
    // A program that got the originals meanwhile keeps the terminal open, so the end is marked.
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        r#""$@" 2>&1; status=$?; printf '\004'; exit $status"#,
        "sh",
    ]);
    let mut child = wrap(shell, command.env("TERM", "xterm"))
        .stdout(slave)
        .spawn()
        .unwrap();
    let (mut terminal, mut bytes) = (BufReader::new(File::from(master)), Vec::new());
    terminal.read_until(4, &mut bytes).unwrap();
    bytes.pop();
    let text = String::from_utf8(bytes).unwrap();
    (text.replace("\r\n", "\n"), child.wait().unwrap().code())
}

fn without_colour(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

#[test]
fn the_report_fits_the_terminal_and_still_shows_the_culprit() {
    let line = marker_line("tests/outputs/programs/heat.c", "log_progress();");
    for (columns, rows) in [(80, 24), (80, 50), (120, 40), (200, 60)] {
        let text = without_colour(&on_terminal(report_command(kept(), &[]), columns, rows).0);
        assert!(text.starts_with("DEADLOCK  heat (8 ranks): "), "{text}");
        assert!(
            text.lines()
                .all(|line| line.chars().count() <= columns.into()),
            "{columns} columns:\n{text}"
        );
        assert!(text.lines().count() < rows.into(), "{rows} rows:\n{text}");
        let has_line = |start: &str, end: &str| {
            text.lines()
                .any(|line| line.starts_with(start) && line.contains(end))
        };
        assert!(has_line("  > log_progress ", "heat.c:"), "{text}");
        assert!(
            has_line("    refine_grid ", &format!("heat.c:{line}")),
            "{text}"
        );
        assert!(has_line("Not shown: ", "24 OpenMP workers"), "{text}");
        assert!(text.contains("ranks 0-1,3-7"), "{text}");
    }
}

#[test]
fn the_chain_of_waits_names_the_functions_of_its_causes_at_any_width() {
    for (columns, is_beside) in [(80, false), (140, true)] {
        let text = without_colour(&on_terminal(report_command(kept(), &[]), columns, 50).0);
        let table = text.split("\n\n").find(|it| it.contains('└')).unwrap();
        let line_of = |part| table.lines().position(|line| line.contains(part));
        for (place, function) in [
            ("heat.c:28", "in log_progress"),
            ("heat.c:15", "in copy_grid"),
        ] {
            let expected = line_of(place).unwrap() + usize::from(!is_beside);
            assert_eq!(line_of(function), Some(expected), "{text}");
        }
        // A row that is no cause takes no further line for it.
        assert_eq!(table.contains("in total_heat"), is_beside, "{text}");
    }
}

#[test]
fn a_large_job_takes_no_more_lines_than_a_small_one() {
    let scratch = Scratch::default();
    let [small, large] =
        [8, 512].map(|ranks| report(scratch.write("job", large_job(ranks)), &[]).stdout);
    assert!(
        large.starts_with("DEADLOCK  heat (512 ranks on 64 hosts): ")
            && large.contains("ranks 0-1,3-511"),
        "{large}"
    );
    assert!(
        large.lines().count() <= small.lines().count() + 3,
        "{small}\n{large}"
    );
}

#[test]
fn ranks_that_alternate_are_counted_not_listed() {
    let scratch = Scratch::default();
    let job = gunzip(&large_job(512))
        .replace(r#""size":512"#, r#""size":5120"#)
        .replace(r#","size""#, r#"0,"size""#);
    let text = report(
        scratch.write("job", gzip(job.replace(r#""number":00"#, r#""number":0"#))),
        &[],
    )
    .stdout;
    assert!(
        text.contains("511 ranks (0,10,30,40,50,60,…)  spinning") && text.lines().count() <= 60,
        "{text}"
    );
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let (coloured, _) = on_terminal(report_command(kept(), &[]), 100, 60);
    assert!(coloured.starts_with("\x1b["), "{coloured}");
    let mut command = report_command(kept(), &[]);
    command.env("NO_COLOR", "1");
    assert_eq!(on_terminal(command, 100, 60).0, without_colour(&coloured));
    assert_eq!(report(kept(), &[]).stdout, without_colour(&coloured));
}

#[test]
fn a_binary_profile_is_not_sent_to_a_terminal() {
    let (text, status) = on_terminal(report_command(kept(), &["--format", "pprof"]), 80, 24);
    assert!(status == Some(2) && text.contains("add -o"), "{text}");
}

#[test]
fn all_shows_what_is_otherwise_folded_or_counted() {
    let (brief, whole) = (
        report(kept(), &[]).stdout,
        report(kept(), &["--all"]).stdout,
    );
    for detail in ["    _start", "libgomp.so", "libc.so.6+0x"] {
        assert!(
            whole.contains(detail) && !brief.contains(detail),
            "{detail}:\n{brief}\n{whole}"
        );
    }
    assert!(
        brief.contains("    … ") && !whole.contains("--all"),
        "{brief}\n{whole}"
    );
}

#[test]
fn the_targets_names_cannot_act_on_the_terminal() {
    let target = odd_names();
    for flags in [
        &[][..],
        &["--all"],
        &["--format", "json"],
        &["--format", "speedscope", "--split", "thread"],
    ] {
        let output = run(attach_command(&target, &["--samples", "2"]).args(flags))
            .success()
            .stdout_has("onerror");
        let is_active = |character: char| {
            (character.is_control() && character != '\n') || character == '\u{202e}'
        };
        assert!(
            !output.stdout.contains(is_active) && !output.stderr.contains(is_active),
            "{:?}",
            output.stdout
        );
    }
}
