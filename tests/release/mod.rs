//! What a release holds besides the binary.

use std::fs;
use std::process::Command;

use crate::support::{Scratch, hangprobe, run};

#[test]
fn the_manual_covers_the_public_commands_only() {
    let share = Scratch::default();
    run(hangprobe().arg("manual").arg(share.path())).success();
    let page = fs::read_to_string(share.join("man/man1/hangprobe-attach.1")).unwrap();
    assert!(page.contains(r"\-\-interval"), "{page}");
    assert!(
        share.join("man/man1/hangprobe.1").exists()
            && !share.join("man/man1/hangprobe-node.1").exists()
    );

    let complete = r#". "$0"; COMP_WORDS=(hangprobe ""); COMP_CWORD=1; _hangprobe hangprobe "" hangprobe; echo "${COMPREPLY[@]}""#;
    let offered = run(Command::new("bash")
        .args(["-c", complete])
        .arg(share.join("bash-completion/completions/hangprobe")));
    let offered: Vec<_> = offered.stdout.split_whitespace().collect();
    assert!(
        offered.contains(&"attach") && !offered.contains(&"node"),
        "{offered:?}"
    );
}

#[test]
fn a_directory_that_cannot_be_written_is_named() {
    run(hangprobe().args(["manual", "/dev/null/share"]))
        .code(1)
        .stderr_has("/dev/null/share: Not a directory");
}
