//! The HTML report, in a real browser.

use serde_json::{Value, json};

use super::samples::{attach_command, browse, kept, large_job, odd_names, report};
use crate::support::{Scratch, run};

fn strings(list: &Value) -> Vec<&str> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item.as_str().unwrap())
        .collect()
}

#[test]
#[ignore = "needs chromium, playwright"]
fn every_view_shows_the_deadlock_and_can_be_searched_and_zoomed() {
    let scratch = Scratch::default();
    let seen = browse(
        "use_report.js",
        &scratch.write("job.html", report(kept(), &["--format", "html"]).bytes),
    );
    let has = |view: &str, text: &str| {
        assert!(
            strings(&seen[view]).concat().contains(text),
            "{text} in {view}: {seen:#}"
        )
    };

    assert_eq!(seen["verdict"], "DEADLOCK");
    has("findings", "ank 2");
    has("cycle", "(checkpoint)");
    assert_eq!(
        (strings(&seen["cycle"]).len(), &seen["cycleArrows"]),
        (2, &json!(2)),
        "{seen:#}"
    );
    assert_eq!(strings(&seen["suspects"]), ["rank 2"]);
    has("branches", "ranks 0-1,3-7");
    ["blocked", "spinning", "idle"]
        .into_iter()
        .for_each(|state| has("lanes", state));
    has("focus", "log_progress");

    assert_eq!(strings(&seen["byFunction"]).len(), 1);
    has("byFunction", "(checkpoint)");
    assert_eq!(
        (&seen["marked"], &seen["markedFlames"]),
        (&json!(["copy_grid"]), &json!(["copy_grid"]))
    );
    has("byRank", "ranks 0-1,3-7");
    assert!(
        !strings(&seen["byRank"]).concat().contains("rank 2 "),
        "{seen:#}"
    );
    assert_eq!(seen["byNothing"], json!([]));

    // Nine threads are not idle: eight main threads, and the one that writes the checkpoint.
    let width = |name: &str| seen[name].as_f64().unwrap();
    assert!((width("widthBefore") - 7.0 / 9.0).abs() < 0.05, "{seen:#}");
    assert_eq!(
        (width("widthZoomed"), width("widthAfter")),
        (1.0, width("widthBefore"))
    );
    assert!(width("widthWithIdle") < 0.2, "{seen:#}");
}

#[test]
#[ignore = "needs chromium, playwright"]
fn the_page_for_a_large_job_draws_no_more_than_a_screenful() {
    let scratch = Scratch::default();
    let ranks = if crate::support::is_long() {
        10_000
    } else {
        1000
    };
    let page = report(
        scratch.write("job", large_job(ranks)),
        &["--format", "html"],
    )
    .bytes;
    assert!(page.len() < 200_000, "{} bytes", page.len());
    let seen = browse("use_report.js", &scratch.write("job.html", page));
    assert!(seen["elements"].as_u64().unwrap() < 2000, "{seen:#}");
    assert!(
        strings(&seen["branches"])
            .concat()
            .contains(&format!("ranks 0-1,3-{}", ranks - 1)),
        "{seen:#}"
    );
}

#[test]
#[ignore = "needs chromium, playwright"]
fn markup_in_names_stays_text_in_html_and_svg() {
    let (scratch, target) = (Scratch::default(), odd_names());
    for name in ["odd.html", "odd.svg"] {
        let file = scratch.join(name);
        run(attach_command(&target, &["--samples", "2", "--split", "thread", "-o"]).arg(&file))
            .success();
        let seen = browse("show_all.js", &file);
        let text = seen["text"].as_str().unwrap();
        assert!(
            text.contains("<img src=x onerror=alert(1)>") && text.contains("</script><b>&\""),
            "{text}"
        );
        assert!(
            !strings(&seen["tags"])
                .iter()
                .any(|tag| ["img", "parsererror"].contains(tag)),
            "{seen:#}"
        );
    }
}
