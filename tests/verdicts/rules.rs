//! A site's own rules.

use super::score::{BRIEFLY, attach};
use super::subject::Subject;
use crate::support::{Scratch, hangprobe, run};

const COUPLER: &str = r#"
[[rule]]
name = "the coupler"
kind = "ranks"
calls = ["await_coupler"]
hint = "Check that the ocean model is running."
example = "poll < await_coupler < main"
"#;

#[test]
fn a_rule_names_a_wait_and_gives_its_advice() {
    let (subject, files) = (
        Subject::native("hung/coupler.c", &[], &[]),
        Scratch::default(),
    );
    subject.settle();
    attach(&subject, BRIEFLY, true).finding_of("silent_peer");

    // As Windows saves it.
    let rules = files.write(
        "site.toml",
        format!("\u{feff}{}", COUPLER.replace('\n', "\r\n")),
    );
    let text = run(hangprobe()
        .arg("attach")
        .args(&subject.selection)
        .args(BRIEFLY)
        .arg("--rules")
        .arg(rules))
    .success();
    let text = text
        .stdout_has("STALLED")
        .stdout_has("in await_coupler")
        .stdout_has(subject.culprit.as_ref().unwrap());
    text.stdout_has("Check that the ocean model is running.");
}

#[test]
fn a_bad_file_is_refused_before_sampling() {
    let files = Scratch::default();
    let misspelt = files.write("site.toml", COUPLER.replace("ranks", "rank"));
    for (path, message) in [
        (misspelt.as_path(), "site.toml:4: unknown variant `rank`"),
        (&files.join("absent.toml"), "absent.toml: No such file"),
        ("/dev/zero".as_ref(), "larger than 4 MiB"),
    ] {
        run(hangprobe()
            .args(["attach", &std::process::id().to_string(), "--rules"])
            .arg(path))
        .code(1)
        .stderr_has(message);
    }
}
