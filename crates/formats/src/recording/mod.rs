//! The saved form of a recording: gzip around lines of JSON, which is also what a remote node sends.
//!
//! Files outlive releases. A field that is added to an [`Event`] needs a default, and nothing may be renamed.

mod delta;
mod reader;
mod writer;

use hangprobe_model::Event;
use serde::{Deserialize, Serialize};

pub use reader::{
    RECORDING_SIGNATURE_BYTES, RecordingError, is_recording, read_recording, read_recordings,
};
pub use writer::RecordingWriter;

/// Each version only adds to the one before, so one reader serves all.
const VERSION: u64 = 3;

/// The most that a recording may hold, both as stored and after decompression.
pub const MAX_RECORDING_BYTES: u64 = 1 << 30;
const MAX_LINE_BYTES: u64 = 64 << 20;
/// A line of a few bytes may stand for a sample of any number of threads.
const MAX_THREAD_SAMPLES: u64 = 1_000_000_000;
/// A walk ends after 20,000 native and 50,000 Python frames, so this leaves room for 40 inlined calls in each.
const MAX_STACK_FRAMES: usize = 900_000;

fn is_too_deep(event: &Event) -> bool {
    matches!(event, Event::Stack(stack) if stack.frames.len() + stack.unplaced_python.len() > MAX_STACK_FRAMES)
}

/// The lines that are not written as the [`Event`] itself.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    /// Begins a part, in which all ids count from zero. It is the first line in every version.
    HangprobeRecording {
        version: u64,
    },
    Sample(delta::Delta),
    /// The part is whole up to here. One whose last line is any other was cut off.
    End {},
}

/// What a line holds.
#[derive(Debug)]
enum Entry {
    Begin,
    Event(Event),
    End,
}
