//! What `-o` and `--save` do to the files that they name.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use super::samples::{attach_command, kept, odd_names, report, report_command};
use crate::support::{Scratch, hangprobe, run, wrap};

/// Above the kernel's limit.
const NO_SUCH_PID: &str = "4194305";

fn names(scratch: &Scratch) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(scratch.path())
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    names.sort();
    names
        .into_iter()
        .map(|name| name.into_string().unwrap())
        .collect()
}

/// Runs `script` with the command as `"$@"`.
pub fn in_shell(script: &str, command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", script, "sh"]);
    wrap(shell, command)
}

#[test]
fn the_extension_picks_the_format_unless_one_is_named() {
    let scratch = Scratch::default();
    let formats = [
        ("a.txt", "text"),
        ("a", "text"),
        ("a.JSON", "json"),
        ("a.folded", "folded"),
        ("a.svg", "flamegraph"),
        ("a.speedscope.json", "speedscope"),
        ("a.pb.gz", "pprof"),
        ("a.html", "html"),
    ];
    for (name, format) in formats {
        assert_eq!(
            run(report_command(kept(), &["-o"]).arg(scratch.join(name)))
                .success()
                .stdout,
            ""
        );
        assert!(
            fs::read(scratch.join(name)).unwrap() == report(kept(), &["--format", format]).bytes,
            "{name}"
        );
    }
    run(report_command(kept(), &["--format", "json", "-o"]).arg(scratch.join("a.svg"))).success();
    assert!(fs::read(scratch.join("a.svg")).unwrap() == fs::read(scratch.join("a.JSON")).unwrap());
    assert_eq!(names(&scratch).len(), formats.len());
}

#[test]
fn check_gives_status_three_for_a_stuck_job_only() {
    run(&mut report_command(kept(), &["--check"]))
        .code(3)
        .stdout_has("DEADLOCK");
    run(&mut attach_command(
        &odd_names(),
        &["--samples", "1", "--check"],
    ))
    .success();
}

#[test]
fn a_failed_run_leaves_old_files_alone_and_makes_no_new_ones() {
    let scratch = Scratch::default();
    let (old, empty) = (scratch.write("old", "precious"), scratch.write("empty", ""));
    for flag in ["-o", "--save"] {
        for file in [&old, &empty, &scratch.join("new")] {
            run(hangprobe().args(["attach", NO_SUCH_PID, flag]).arg(file)).code(1);
            run(hangprobe().args(["run", flag]).arg(file).arg("true")).success();
        }
    }
    assert_eq!(fs::metadata(&empty).unwrap().len(), 0);
    fs::remove_file(empty).unwrap();
    assert_eq!(
        (fs::read_to_string(old).unwrap().as_str(), names(&scratch)),
        ("precious", vec!["old".to_owned()])
    );
}

#[test]
fn a_report_that_does_not_fit_on_the_disk_leaves_the_old_one() {
    let scratch = Scratch::default();
    let old = scratch.write("old.json", "precious");
    let mut command = in_shell(
        r#"trap '' XFSZ; ulimit -f 16; exec "$@""#,
        report_command(kept(), &["-o"]).arg(&old),
    );
    run(&mut command)
        .code(1)
        .stderr_has("cannot write")
        .stderr_has("DEADLOCK");
    assert_eq!(
        (fs::read_to_string(old).unwrap().as_str(), names(&scratch)),
        ("precious", vec!["old.json".to_owned()])
    );
}

#[test]
fn a_file_that_cannot_be_written_fails_before_sampling() {
    let (scratch, target) = (Scratch::default(), odd_names());
    for flag in ["-o", "--save"] {
        for file in [scratch.join("missing/file"), scratch.path().to_owned()] {
            let message = format!("cannot write {}: ", file.display());
            run(attach_command(&target, &["--duration", "1h", flag]).arg(&file))
                .code(1)
                .stderr_has(&message);
        }
    }
}

#[test]
fn the_report_never_replaces_a_recording_in_use() {
    let (scratch, target) = (Scratch::default(), odd_names());
    let (input, link, new) = (
        scratch.copy(&kept()),
        scratch.join("link"),
        scratch.join("new"),
    );
    symlink(&input, &link).unwrap();
    run(report_command(&input, &["-o"]).arg(&link))
        .code(1)
        .stderr_has("would overwrite");
    let mut redirected = in_shell(r#""$@" <link"#, &report_command("-", &["-o", "link"]));
    run(redirected.current_dir(scratch.path()))
        .code(1)
        .stderr_has("would overwrite");
    let rules = scratch.write("rules", "");
    run(report_command(&input, &["-o"])
        .arg(&rules)
        .arg("--rules")
        .arg(&rules))
    .code(1)
    .stderr_has("would overwrite");
    run(attach_command(&target, &["-o"])
        .arg(&new)
        .arg("--save")
        .arg(&new))
    .code(1)
    .stderr_has("would overwrite");
    assert!(fs::read(input).unwrap() == fs::read(kept()).unwrap() && !new.exists());
}

#[test]
fn a_replaced_file_keeps_its_link_and_permissions() {
    let scratch = Scratch::default();
    let (file, link) = (
        scratch.write("file", "old ".repeat(10_000)),
        scratch.join("link"),
    );
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    run(report_command(kept(), &["-o"]).arg(&link)).success();
    assert_eq!(
        fs::read_to_string(&file).unwrap(),
        report(kept(), &[]).stdout
    );
    assert!(link.is_symlink());
    assert_eq!(
        fs::metadata(file).unwrap().permissions().mode() & 0o777,
        0o640
    );
}

#[test]
fn pipes_and_logs_are_written_on_not_replaced() {
    let scratch = Scratch::default();
    let (log, expected) = (
        scratch.write("log", "earlier\n"),
        report(kept(), &[]).stdout,
    );
    let script = r#"mkfifo pipe; cat pipe & "$@" -o pipe; wait; "$@" -o /dev/stdout >>log; "$@" -o /dev/fd/3 3>>log"#;
    let piped = run(in_shell(script, &report_command(kept(), &[])).current_dir(scratch.path()))
        .success()
        .stdout;
    assert_eq!(piped, expected);
    assert_eq!(
        fs::read_to_string(log).unwrap(),
        format!("earlier\n{expected}{expected}")
    );
}

#[test]
fn a_reader_that_stops_early_is_no_error_but_a_full_device_is() {
    let json = report_command(kept(), &["--format", "json"]);
    assert_eq!(
        run(&mut in_shell(
            r#"{ "$@"; echo $? >&2; } | head -c 1"#,
            &json
        ))
        .stderr,
        "0\n"
    );
    run(&mut in_shell(r#""$@" >/dev/full"#, &json))
        .code(1)
        .stderr_has("No space left");
}

#[test]
fn a_full_or_closed_stream_changes_no_exit_status() {
    let kept = kept().display().to_string();
    for redirection in ["2>/dev/full", "2>&-"] {
        let script = format!("exec \"$@\" {redirection}");
        for (arguments, code) in [
            (&["report", "nope"][..], 1),
            (&["report", "nope", &kept, "--check"], 3),
            (&["attach", NO_SUCH_PID], 1),
            (&["watch", NO_SUCH_PID], 1),
            (&["run", "/no/such/program"], 127),
            (&["--no-such-flag"], 2),
        ] {
            run(&mut in_shell(&script, hangprobe().args(arguments))).code(code);
        }
    }
    let to_full = |command: &Command| run(&mut in_shell("exec \"$@\" >/dev/full 2>&1", command));
    to_full(&report_command(&kept, &[])).code(1);
    to_full(hangprobe().arg("--help")).code(0);
}
