//! A client of NCCL's RAS thread, which every process of NCCL 2.24 or later has. One answer covers the whole job.

mod json;
mod text;

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use hangprobe_model::NcclStatus;

pub const RAS_PORT: u16 = 28028;
/// The variable that gives another `host:port`.
pub const RAS_ADDRESS: &str = "NCCL_RAS_ADDR";

/// For how many seconds a RAS thread waits for its neighbours before it answers without them.
const PEER_TIMEOUT_SECONDS: u32 = 2;
const MAX_LINE_BYTES: u64 = 256;
/// A rank takes about 600 bytes in each of its communicators.
const MAX_STATUS_BYTES: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum RasError {
    #[error("it did not answer in time")]
    Slow,
    #[error("what listens there is not NCCL")]
    Foreign,
    #[error("its answer was cut off")]
    Truncated,
    #[error("its answer is longer than {} MiB", MAX_STATUS_BYTES >> 20)]
    TooLong,
    #[error("its answer could not be read: {0}")]
    Malformed(serde_json::Error),
    #[error("{0}")]
    Connection(io::Error),
}

impl From<io::Error> for RasError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Self::Slow,
            _ => Self::Connection(error),
        }
    }
}

/// Asks once. Nothing more is sent to a server that does not greet as NCCL does.
pub fn ask_ras(stream: &TcpStream, deadline: Instant) -> Result<NcclStatus, RasError> {
    let mut replies = BufReader::new(Timed { stream, deadline });
    let mut exchange = |command: &str| -> Result<Vec<u8>, RasError> {
        send(stream, command)?;
        let mut line = Vec::new();
        (replies.by_ref().take(MAX_LINE_BYTES)).read_until(b'\n', &mut line)?;
        Ok(line)
    };
    if !exchange("CLIENT PROTOCOL 2")?.starts_with(b"SERVER PROTOCOL ") {
        return Err(RasError::Foreign);
    }
    exchange(&format!("TIMEOUT {PEER_TIMEOUT_SECONDS}"))?;
    // Versions before 2.28.7 refuse this, and then name only the ranks that stand out.
    let has_json = exchange("SET FORMAT json")? == b"OK\n";
    send(stream, if has_json { "STATUS" } else { "VERBOSE STATUS" })?;
    let mut status = Vec::new();
    if replies.take(MAX_STATUS_BYTES).read_to_end(&mut status)? as u64 == MAX_STATUS_BYTES {
        return Err(RasError::TooLong);
    }
    if has_json {
        json::parse(&status)
    } else {
        text::parse(&String::from_utf8_lossy(&status))
    }
}

fn send(mut stream: &TcpStream, command: &str) -> io::Result<()> {
    stream.write_all(format!("{command}\n").as_bytes())
}

/// One deadline for all reads, however slowly the bytes come.
struct Timed<'a> {
    stream: &'a TcpStream,
    deadline: Instant,
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.deadline.checked_duration_since(Instant::now());
        let left = left
            .filter(|left| !left.is_zero())
            .ok_or(ErrorKind::TimedOut)?;
        self.stream.set_read_timeout(Some(left))?;
        self.stream.read(buffer)
    }
}
