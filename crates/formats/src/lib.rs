//! Recording files, readers of pasted dumps, and the writers of reports.

#![forbid(unsafe_code)]

mod binary;
mod branches;
mod calls;
mod dumps;
mod folded;
mod html;
mod json;
mod labels;
mod origin;
mod plain;
mod pprof;
mod profile;
mod recording;
mod speedscope;
mod text;
mod tree;
mod weights;
mod words;

use std::io::{self, Write};

use hangprobe_model::{Diagnosis, Recording};

pub use binary::{Binary, HEAD_BYTES};
pub use dumps::{DumpError, Dumps};
pub use folded::{write_flame_graph, write_folded};
pub use html::write_html;
pub use json::write_json;
pub use labels::{command, duration};
pub use plain::plain;
pub use pprof::write_pprof;
pub use profile::{ProfileOptions, Split};
pub use recording::{
    MAX_RECORDING_BYTES, RECORDING_SIGNATURE_BYTES, RecordingError, RecordingWriter, is_recording,
    read_recording, read_recordings,
};
pub use speedscope::write_speedscope;
pub use text::{Screen, write_stacks, write_text};

/// What every output format provides.
pub type Writer = fn(&Recording, &Diagnosis, &Options, &mut dyn Write) -> io::Result<()>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Leave nothing out: every thread, every frame and whole names.
    pub all: bool,
    /// Add how the verdict was reached.
    pub explain: bool,
    /// The user gave `--act-on stalled`, and need not be told of it.
    pub acts_on_stalled: bool,
    pub screen: Screen,
    pub profile: ProfileOptions,
}

/// What could not be seen, a line each, for the formats that have no place to say so.
pub fn caveats(recording: &Recording) -> Vec<String> {
    labels::Labels::new(recording).caveats()
}
