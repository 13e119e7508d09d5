//! One real gdb dump, in every form in which dumps turn up in bug reports.

use super::*;

fn each_line(dump: &str, change: impl Fn(usize, &str) -> String) -> String {
    dump.lines()
        .enumerate()
        .map(|(index, line)| change(index + 1, line) + "\n")
        .collect()
}

fn collapsed(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// As a terminal of that width shows it.
fn hard_wrapped(line: &str, width: usize) -> String {
    line.as_bytes()
        .chunks(width)
        .map(|row| str::from_utf8(row).unwrap())
        .collect::<Vec<_>>()
        .join("\n")
}

fn forms(dump: &str) -> Vec<(&'static str, Vec<u8>)> {
    let wrapped = &dump
        .replace(") at /", ")\n    at /")
        .replace(") from /", ")\n   from /")
        .replace(", mark", ",\n  mark");
    let lines = |change: fn(usize, &str) -> String| each_line(wrapped, change);
    let pager = "---Type <return> to continue, or q <return> to quit---\n";
    let narrow = each_line(dump, |_, line| hard_wrapped(line, 80));
    let prose = "My job hangs after some hours. ".repeat(5);
    let escaped = wrapped
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let texts = [
        ("wrapped", wrapped.clone()),
        ("CRLF", wrapped.replace('\n', "\r\n")),
        ("CR", wrapped.replace('\n', "\r")),
        ("double-spaced", wrapped.replace('\n', "\n\n")),
        ("byte-order mark", format!("\u{feff}{wrapped}")),
        ("hard spaces", wrapped.replace(' ', "\u{a0}")),
        ("quoted", lines(|_, line| format!("> > {line}"))),
        (
            "fenced",
            format!("It hangs, see #12 (and #13):\n```gdb\n{wrapped}```\nAny idea?"),
        ),
        ("backticks", lines(|_, line| format!("`{line}`"))),
        (
            "table",
            lines(|_, line| format!("| {} | |", collapsed(line))),
        ),
        (
            "paste site",
            lines(|number, line| format!("  {number}. {}", collapsed(line))),
        ),
        (
            "cat -n",
            lines(|number, line| format!("{number:6}\t{line}")),
        ),
        ("grep -n", lines(|number, line| format!("{number}:{line}"))),
        (
            "timestamps",
            lines(|number, line| format!("2024-05-06T07:08:09.{number:07}Z {line}")),
        ),
        (
            "kernel times",
            lines(|number, line| format!("[{number:5}.000123] {line}")),
        ),
        (
            "unknown logger",
            lines(|number, line| format!("W0506 {number} dump.py:{number}] {line}")),
        ),
        ("srun", lines(|_, line| format!(" 3: {line}"))),
        (
            "stacked",
            lines(|_, line| format!("> 07:08:09 [1,3]<stderr>:[rank3]: {line}")),
        ),
        ("colours", wrapped.replace(" in ", "\x1b[m in \x1b[33m")),
        (
            "spelled-out colours",
            wrapped.replace(" in ", "^[[m in ^[[33m"),
        ),
        (
            "pager",
            wrapped
                .replace("Worker", &format!("Wor{pager}ker"))
                .replace("\n#2 ", &format!("\n{pager}#2 ")),
        ),
        ("inferiors", wrapped.replace("\nThread ", "\nThread 1.")),
        ("narrow terminal", narrow.clone()),
        (
            "narrow terminal amid prose",
            format!("{prose}\n{narrow}\n{prose}Any idea?"),
        ),
        ("narrow terminal in Markdown", narrow.replace('\n', "  \n")),
        (
            "escaped",
            escaped.replace('"', "&quot;").replace('\'', "&#39;"),
        ),
        (
            "web page",
            format!(
                "<html><body><p>Help</p><pre class=\"x\"><code>{escaped}</code></pre></body></html>"
            ),
        ),
    ];
    let utf16 = format!("\u{feff}{wrapped}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    texts
        .into_iter()
        .map(|(name, text)| (name, text.into_bytes()))
        .chain([("UTF-16", utf16)])
        .collect()
}

#[test]
#[ignore = "needs g++, gdb"]
fn a_paste_reads_as_the_clean_dump() {
    let target = stuck();
    let dump = gdb_dump(target.pid(), &["thread apply all bt"]);
    let expected = threads_of(&report(&dump));
    assert_eq!(expected.len(), 2);
    for (name, paste) in forms(&dump) {
        assert_ne!(paste, dump.as_bytes(), "{name}");
        let report = report(&paste);
        assert_all_read(&report);
        assert_eq!(report.processes.len(), 1, "{name}");
        assert_eq!(
            threads_of(&report),
            expected,
            "{name}:\n{}",
            String::from_utf8_lossy(&paste)
        );
    }
}
