//! The command itself: its inputs, limits and errors.

use std::fs::{self, File};

use super::*;

fn dump(pid: u32, innermost: &str, caller: &str) -> String {
    format!("TID {pid}:\n#0  0x7f0100 {innermost}\n#1  0x401200 {caller}\n#2  0x401300 main\n")
}

fn report_files(flags: &[&str], files: &[(&str, &str)]) -> Output {
    let scratch = Scratch::default();
    files
        .iter()
        .for_each(|(name, text)| drop(scratch.write(name, text)));
    run(hangprobe()
        .arg("report")
        .args(flags)
        .args(files.iter().map(|(name, _)| name))
        .current_dir(scratch.path()))
}

#[test]
fn a_file_with_no_stack_gets_an_error_that_names_the_formats() {
    for text in ["", "epoch 1: loss 0.3\n", "\0\u{1}\u{2}"] {
        let output = report_files(&[], &[("log.txt", text)])
            .code(1)
            .stderr_has("log.txt");
        assert_eq!(output.stdout, "");
        for tool in [
            "gdb",
            "eu-stack",
            "valgrind",
            "py-spy",
            "pystack",
            "faulthandler",
        ] {
            assert!(output.stderr.contains(tool), "{}", output.stderr);
        }
    }
    run(hangprobe().args(["report", "/no/such/file"]))
        .code(1)
        .stderr_has("/no/such/file: No such file");
    run(hangprobe().args(["report", "/"]))
        .code(1)
        .stderr_has("Is a directory");
    run(hangprobe().arg("report")).code(2);
}

#[test]
fn one_bad_file_does_not_cost_the_others() {
    let good = dump(5, "MPI_Barrier", "solve");
    let files = [
        ("rank0", good.as_str()),
        ("rank1", "ptrace: Operation not permitted."),
        ("rank2", &good),
    ];
    let report = Report::of(
        report_files(&["--format", "json"], &files)
            .success()
            .stderr_has("cannot read rank1"),
    );
    assert_eq!(
        report
            .processes
            .iter()
            .map(|process| process.rank)
            .collect::<Vec<_>>(),
        [Some(0), Some(2)]
    );
}

#[test]
fn lines_that_do_not_parse_are_counted() {
    let text = dump(5, "read", "load") + "@ 0x401136 main\n@ 0x401137 _start\n";
    report_files(&[], &[("dump", &text)])
        .success()
        .stdout_has("2 lines look like frames");
    report_files(&["--format", "folded"], &[("dump", &text)])
        .success()
        .stderr_has("2 lines look like frames");
}

#[test]
fn a_series_is_samples_of_one_process() {
    let (waits, works) = (dump(5, "MPI_Barrier", "exchange"), dump(5, "sqrt", "relax"));
    let files = [("1", waits.as_str()), ("2", &works), ("3", &waits)];
    let folded = report_files(&["--series", "--format", "folded"], &files)
        .success()
        .stdout;
    assert_eq!(folded, "main;exchange;MPI_Barrier 2\nmain;relax;sqrt 1\n");

    // A healthy loop around a collective gives equal stacks too.
    let equal = report_files(
        &["--series", "--format", "json"],
        &[("1", &waits), ("2", &waits), ("3", &waits)],
    );
    let equal = Report::of(equal.success());
    assert_eq!(equal.assert_verdict("unknown").processes.len(), 1);

    let other = dump(6, "sqrt", "relax");
    report_files(&["--series"], &[("1", &waits), ("2", &other)])
        .code(1)
        .stderr_has("2 is of pid 6");
}

#[test]
fn a_binary_file_is_refused_unread_by_what_it_is() {
    let scratch = Scratch::default();
    let program = fs::read("/bin/sh").unwrap();
    let noise: Vec<_> = (0..=u8::MAX).collect();
    for (head, what) in [
        (&program[..], "a program or a library"),
        (b"\x89PNG\r\n", "a PNG image"),
        (b"PK\x03\x04", "a zip archive"),
        (b"BZh91AY&SY", "bzip2 -dc FILE"),
        (&noise, "a binary file"),
        (b"", "zero bytes"),
    ] {
        let path = scratch.write("huge", head);
        let file = File::options().write(true).open(&path).unwrap();
        file.set_len(1 << 40).unwrap();
        run(hangprobe().arg("report").arg(path))
            .code(1)
            .stderr_has(what);
    }
}

#[test]
fn the_report_never_overwrites_its_input() {
    let scratch = Scratch::default();
    let (text, path) = (dump(5, "read", "load"), scratch.join("dump.txt"));
    fs::write(&path, &text).unwrap();
    run(hangprobe().arg("report").arg(&path).arg("-o").arg(&path))
        .code(1)
        .stderr_has("would overwrite");
    assert_eq!(fs::read_to_string(path).unwrap(), text);
}

#[test]
fn a_dumps_text_cannot_drive_the_terminal() {
    let text = dump(5, "read\x1b]0;title\x07", "load\x08\x08");
    let output = report_files(&[], &[("name\x1b[2J", &text), ("bad\x1b[2J", "")]).success();
    assert!(!(output.stdout + &output.stderr).contains(['\x1b', '\x07', '\x08']));
}
