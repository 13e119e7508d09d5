//! The lines that pass between hangprobe and its nodes.
//!
//! A node's output shares its way with login banners and, under srun, with other nodes' output. So each message is
//! one short line of text that says whose it is: `@hangprobe NODE WORDS.` All other output is passed over.

use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

const MARK: &str = "@hangprobe ";

/// srun keeps a line whole only up to 1,024 bytes.
const CHUNK_BYTES: usize = 540;
const MAX_REASON_BYTES: usize = 720;

/// From a node. The first three come from bootstrap.sh.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Message {
    /// This version is installed there.
    Has,
    Lacks,
    /// For a copy of the binary.
    Waits,
    Ready,
    /// It is at work on an order, and may have nothing else to say for a while.
    Alive,
    /// A piece of a recording, and how many came before it.
    Data(u64, Vec<u8>),
    /// It was stopped or frozen since the last look.
    Suspended,
    /// The order is carried out. Says whether the recording holds every process that was asked for.
    Done(bool),
    Failed(String),
}

impl Message {
    /// Also gives the node's name, which is `-` except under Slurm.
    pub fn parse(line: &str) -> Option<(&str, Self)> {
        let (node, words) = line
            .split_once(MARK)?
            .1
            .trim_end()
            .strip_suffix('.')?
            .split_once(' ')?;
        let message = match words.split_once(' ').unwrap_or((words, "")) {
            ("has", "") => Self::Has,
            ("lacks", "") => Self::Lacks,
            ("waits", "") => Self::Waits,
            ("ready", "") => Self::Ready,
            ("alive", "") => Self::Alive,
            ("suspended", "") => Self::Suspended,
            ("done", is_whole) => Self::Done(is_whole.parse().ok()?),
            ("failed", reason) => Self::Failed(reason.to_owned()),
            ("data", rest) => {
                let (number, bytes) = rest.split_once(' ')?;
                Self::Data(number.parse().ok()?, BASE64_STANDARD.decode(bytes).ok()?)
            }
            _ => return None,
        };
        Some((node, message))
    }
}

/// To a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// The text of a rules file, which may be too long for an argument. It gets no answer.
    Rules(String),
    /// Find the processes, and send a recording of them.
    Sample,
    /// End that recording now.
    Stop,
    /// Begin a new segment of a watch with this `--stall`. It gets no answer.
    BeginSegment(Duration),
    /// Add one sample to the segment, and send what is new in it.
    Look {
        identify: bool,
    },
    Kill(Vec<u32>),
}

impl Order {
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        match words.next()? {
            "rules" => String::from_utf8(BASE64_STANDARD.decode(words.next()?).ok()?)
                .ok()
                .map(Self::Rules),
            "sample" => Some(Self::Sample),
            "stop" => Some(Self::Stop),
            "begin" => Some(Self::BeginSegment(Duration::from_millis(
                words.next()?.parse().ok()?,
            ))),
            "look" => Some(Self::Look {
                identify: words.next()?.parse().ok()?,
            }),
            "kill" => words
                .map(|pid| pid.parse().ok())
                .collect::<Option<_>>()
                .map(Self::Kill),
            _ => None,
        }
    }
}

impl fmt::Display for Order {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Rules(text) => write!(formatter, "rules {}", BASE64_STANDARD.encode(text)),
            Self::Sample => formatter.write_str("sample"),
            Self::Stop => formatter.write_str("stop"),
            Self::BeginSegment(stall) => write!(formatter, "begin {}", stall.as_millis()),
            Self::Look { identify } => write!(formatter, "look {identify}"),
            Self::Kill(pids) => {
                formatter.write_str("kill")?;
                pids.iter().try_for_each(|pid| write!(formatter, " {pid}"))
            }
        }
    }
}

/// A node's end of the line. What is written to it is the recording.
pub struct Uplink<W> {
    out: W,
    node: String,
    chunks: u64,
    pending: Vec<u8>,
}

impl<W: Write> Uplink<W> {
    pub fn new(out: W, node: Option<&str>) -> Self {
        Self {
            out,
            node: node.unwrap_or("-").to_owned(),
            chunks: 0,
            pending: Vec::new(),
        }
    }

    pub fn ready(&mut self) -> io::Result<()> {
        self.say("ready")
    }

    pub fn alive(&mut self) -> io::Result<()> {
        self.say("alive")
    }

    pub fn suspended(&mut self) -> io::Result<()> {
        self.say("suspended")
    }

    /// Answers an order. `is_whole` says that every process that it meant was reached.
    pub fn done(&mut self, is_whole: bool) -> io::Result<()> {
        self.flush()?;
        self.chunks = 0;
        self.say(&format!("done {is_whole}"))
    }

    pub fn failed(&mut self, reason: &str) -> io::Result<()> {
        let reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
        self.say(&format!("failed {}", reason.replace('\n', " ")))
    }

    fn say(&mut self, words: &str) -> io::Result<()> {
        self.out
            .write_all(format!("{MARK}{} {words}.\n", self.node).as_bytes())?;
        self.out.flush()
    }
}

impl<W: Write> Write for Uplink<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        for chunk in std::mem::take(&mut self.pending).chunks(CHUNK_BYTES) {
            self.say(&format!(
                "data {} {}",
                self.chunks,
                BASE64_STANDARD.encode(chunk)
            ))?;
            self.chunks += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recording_travels_in_lines_that_srun_keeps_whole() {
        let (recording, node): (Vec<u8>, _) =
            ((0..=255).cycle().take(5000).collect(), "n".repeat(253));
        let mut uplink = Uplink::new(Vec::new(), Some(&node));
        uplink.write_all(&recording).unwrap();
        uplink.done(true).unwrap();
        uplink.failed(&"é\n".repeat(1000)).unwrap();

        let mut received = Vec::new();
        for line in String::from_utf8(uplink.out).unwrap().lines() {
            assert!(line.len() < 1024);
            let (sender, message) = Message::parse(line).unwrap();
            assert_eq!(sender, node);
            if let Message::Data(_, bytes) = message {
                received.extend(bytes);
            }
        }
        assert_eq!(received, recording);
    }

    #[test]
    fn labels_and_banners_are_passed_over_and_cut_lines_refused() {
        assert_eq!(
            Message::parse("Welcome! 3: @hangprobe n1 ready.\r\n"),
            Some(("n1", Message::Ready))
        );
        for line in [
            "Welcome to n1.",
            "@hangprobe n1 data 0 AAAA",
            "@hangprobe n1 data 0 AA@hangprobe n2 ready.",
        ] {
            assert_eq!(Message::parse(line), None, "{line}");
        }
    }
}
