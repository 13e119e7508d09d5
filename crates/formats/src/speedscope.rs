//! The file format of <https://www.speedscope.app>.

use std::io::{self, Write};

use hangprobe_model::{Diagnosis, Recording};
use serde::Serialize;
use serde_json::json;

use crate::Options;
use crate::profile::{Lane, Profile};
use crate::weights::Weight;

#[derive(Serialize)]
struct Frame<'a> {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
}

pub fn write_speedscope(
    recording: &Recording,
    report: &Diagnosis,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut profile = Profile::new(recording, report, options);
    if profile.lanes.is_empty() {
        // Speedscope refuses a file without a profile.
        profile.lanes.push(Lane::default());
    }
    let is_timed = profile.is_timed();
    let amount = |weight: &Weight| {
        if is_timed {
            weight.nanos as f64 / 1e9
        } else {
            weight.samples as f64
        }
    };
    let sampled = |lane: &Lane| {
        let name = lane.roots().collect::<Vec<_>>().join(" ");
        json!({
            "type": "sampled",
            "name": if name.is_empty() { &profile.title } else { &name },
            "unit": if is_timed { "seconds" } else { "none" },
            "startValue": 0,
            "endValue": lane.tallies.values().map(amount).fold(0.0, |sum, amount| sum + amount),
            "samples": lane.tallies.keys().map(|&path| &profile.paths[path]).collect::<Vec<_>>(),
            "weights": lane.tallies.values().map(amount).collect::<Vec<_>>(),
        })
    };
    let frames = profile.sites.iter().map(|site| Frame {
        name: site.label(),
        file: site.file.as_deref(),
        line: site.line,
    });
    let file = json!({
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": profile.title,
        "exporter": concat!("hangprobe@", env!("CARGO_PKG_VERSION")),
        "shared": { "frames": frames.collect::<Vec<_>>() },
        "profiles": profile.lanes.iter().map(sampled).collect::<Vec<_>>(),
    });
    writeln!(out, "{file}")
}
