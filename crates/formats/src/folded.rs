//! Folded stacks, and the flame graph that inferno draws from them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use hangprobe_model::{Diagnosis, FrameKind, Recording};
use inferno::flamegraph::{self, TextTruncateDirection};

use crate::Options;
use crate::profile::{Profile, ProfileNode};

pub fn write_folded(
    recording: &Recording,
    report: &Diagnosis,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    lines(&Profile::new(recording, report, options)).try_for_each(|line| writeln!(out, "{line}"))
}

pub fn write_flame_graph(
    recording: &Recording,
    report: &Diagnosis,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let profile = Profile::new(recording, report, options);
    let lines: Vec<_> = lines(&profile).collect();
    if lines.is_empty() {
        return Err(io::Error::other(
            "no sample is left to draw: every thread was idle or off the CPU",
        ));
    }
    let mut style = flamegraph::Options::default();
    style.title = profile.title;
    style.deterministic = true;
    style.text_truncate_direction = TextTruncateDirection::Right;
    flamegraph::from_lines(&mut style, lines.iter().map(String::as_str), out)
}

fn lines(profile: &Profile) -> impl Iterator<Item = String> + use<> {
    let names: Vec<_> = profile.sites.iter().map(name).collect();
    let mut counts = BTreeMap::<String, u64>::new();
    for lane in &profile.lanes {
        let roots: String = lane.roots().map(|root| field(root) + ";").collect();
        for (&path, weight) in &lane.tallies {
            let frames: Vec<_> = profile.paths[path]
                .iter()
                .map(|&site| names[site].as_str())
                .collect();
            *counts
                .entry(format!("{roots}{}", frames.join(";")))
                .or_default() += weight.samples;
        }
    }
    counts
        .into_iter()
        .map(|(stack, count)| format!("{stack} {count}"))
}

fn name(site: &ProfileNode) -> String {
    let name = field(&site.label());
    match name.rsplit_once(' ') {
        _ if site.kind == Some(FrameKind::Kernel) => name + "_[k]",
        // Flame graph tools would take the number for a first count, as in a differential profile.
        Some((words, last)) if last.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            format!("{words}_{last}")
        }
        _ => name,
    }
}

/// A semicolon would start another frame, and a leading `# ` a comment.
fn field(text: &str) -> String {
    let text = text.trim().replace(';', ":");
    if text.starts_with('#') {
        format!("_{text}")
    } else {
        text
    }
}
