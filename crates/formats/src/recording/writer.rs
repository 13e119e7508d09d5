use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use hangprobe_model::Event;
use serde::Serialize;

use super::delta::Baseline;
use super::reader::{Entries, normalized};
use super::{
    Entry, Line, MAX_LINE_BYTES, MAX_RECORDING_BYTES, MAX_THREAD_SAMPLES, VERSION, is_too_deep,
};

/// Writes events as they come. Each sample reaches `W` at once, so a file that is cut off opens up to its last one.
///
/// It fails rather than write past a limit of the reader's: what it has written always opens.
pub struct RecordingWriter<W: Write> {
    out: GzEncoder<W>,
    /// That of the open part.
    baseline: Option<Baseline>,
    bytes: u64,
    thread_samples: u64,
}

impl<W: Write> RecordingWriter<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let out = GzEncoder::new(out, Compression::default());
        let mut writer = Self {
            out,
            baseline: None,
            bytes: 0,
            thread_samples: 0,
        };
        writer.begin()?;
        writer.out.flush()?;
        Ok(writer)
    }

    pub fn write(&mut self, event: &Event) -> io::Result<()> {
        self.event(event)?;
        match event {
            // A sample follows these.
            Event::Module(_) | Event::Frame(_) | Event::Stack(_) | Event::Thread(..) => Ok(()),
            _ => self.out.flush(),
        }
    }

    /// Adds another recording as further parts of the job. Events that follow begin a part of their own.
    pub fn add_recording(&mut self, recording: &[u8]) -> io::Result<()> {
        // Nothing of a damaged one may get in, or the whole file would be refused.
        super::read_recording(recording).map_err(io::Error::other)?;
        self.end()?;
        for entry in Entries::new(&normalized(recording)) {
            match entry.map_err(io::Error::other)? {
                Entry::Begin => self.begin()?,
                Entry::Event(event) => self.event(&event)?,
                Entry::End => self.line(&Line::End {})?,
            }
        }
        // A part that was cut off stays without its end.
        self.baseline = None;
        self.out.flush()
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.end()?;
        let mut out = self.out.finish()?;
        out.flush()?;
        Ok(out)
    }

    fn begin(&mut self) -> io::Result<()> {
        self.baseline = Some(Baseline::default());
        self.line(&Line::HangprobeRecording { version: VERSION })
    }

    fn end(&mut self) -> io::Result<()> {
        self.baseline
            .take()
            .map_or(Ok(()), |_| self.line(&Line::End {}))
    }

    fn event(&mut self, event: &Event) -> io::Result<()> {
        if is_too_deep(event) {
            return Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                "a stack has more frames than a recording may hold",
            ));
        }
        if self.baseline.is_none() {
            self.begin()?;
        }
        let Event::Sample(sample) = event else {
            return self.line(event);
        };
        self.thread_samples += sample.threads.len() as u64;
        let delta = self.baseline.get_or_insert_default().encode(sample);
        self.line(&Line::Sample(delta))
    }

    fn line(&mut self, content: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(content)?;
        line.push(b'\n');
        self.bytes += line.len() as u64;
        if line.len() as u64 > MAX_LINE_BYTES
            || self.bytes > MAX_RECORDING_BYTES
            || self.thread_samples > MAX_THREAD_SAMPLES
        {
            return Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                "the recording has reached its size limit",
            ));
        }
        self.out.write_all(&line)
    }
}

impl RecordingWriter<Vec<u8>> {
    /// Takes what was written since the last call. After each call, the pieces so far are together a whole recording.
    pub fn take_piece(&mut self) -> io::Result<Vec<u8>> {
        self.line(&Line::End {})?;
        let next = GzEncoder::new(Vec::new(), Compression::default());
        std::mem::replace(&mut self.out, next).finish()
    }
}
