//! Short dumps, written for the case at hand. `tests/dumps` has the real tools make theirs.

mod formats;
mod frames;
mod processes;
mod properties;

use hangprobe_model::{FrameKind, Recording, StackId};

use super::Dumps;

fn dumps(files: &[(&str, &str)]) -> Dumps {
    let mut dumps = Dumps::default();
    for (name, text) in files {
        dumps
            .add(name, text.as_bytes())
            .unwrap_or_else(|error| panic!("{error}:\n{text}"));
    }
    dumps
}

fn read(text: &str) -> Recording {
    dumps(&[("dump", text)]).into_job()
}

/// Each frame as `function file:line [module]`, with `+` before an inlined one.
fn frames(recording: &Recording, stack: StackId) -> Vec<String> {
    let catalog = &recording.catalog;
    let show = |frame: &hangprobe_model::Frame| {
        let mut text = String::from(if frame.kind == FrameKind::Inline {
            "+"
        } else {
            ""
        });
        text += frame
            .function
            .as_deref()
            .unwrap_or(if frame.kind == FrameKind::Signal {
                "<signal>"
            } else {
                "?"
            });
        text.extend(
            frame
                .file
                .as_ref()
                .map(|file| format!(" {file}:{}", frame.line.unwrap_or(0))),
        );
        text.extend(
            catalog
                .module_of(frame)
                .map(|module| format!(" [{}]", module.path)),
        );
        text
    };
    catalog.frames_of(stack).map(show).collect()
}

/// The last stack of each thread.
fn stacks(recording: &Recording) -> Vec<Vec<String>> {
    recording
        .threads
        .iter()
        .map(|thread| frames(recording, thread.latest().unwrap().stack))
        .collect()
}

fn notes(recording: &Recording) -> Vec<&str> {
    recording
        .notes
        .iter()
        .map(|note| note.text.as_str())
        .collect()
}
