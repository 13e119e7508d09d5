//! What the messages of several programs have in common: signals, the errors of communication libraries, and times.

use std::time::Duration;

use hangprobe_model::{FailureKind, Symptom, fatal_signal_name};

use super::pattern::Pattern;

/// With the C library's descriptions.
const SIGNALS: [(i32, &str, &str); 15] = [
    (4, "SIGILL", "Illegal instruction"),
    (6, "SIGABRT", "Aborted"),
    (7, "SIGBUS", "Bus error"),
    (8, "SIGFPE", "Floating"),
    (11, "SIGSEGV", "Segmentation fault"),
    (31, "SIGSYS", "Bad system call"),
    (1, "SIGHUP", "Hangup"),
    (2, "SIGINT", "Interrupt"),
    (3, "SIGQUIT", "Quit"),
    (9, "SIGKILL", "Killed"),
    (10, "SIGUSR1", "User defined signal 1"),
    (12, "SIGUSR2", "User defined signal 2"),
    (13, "SIGPIPE", "Broken pipe"),
    (15, "SIGTERM", "Terminated"),
    (24, "SIGXCPU", "CPU time limit"),
];

static DISTRIBUTED: Pattern = Pattern::new(r"(?i-u)gloo|nccl|c10d|tcpstore|torch\.distributed");
static LOST_PEER: Pattern = Pattern::new(concat!(
    r"(?i-u)(?:closed|reset) by (?:remote )?peer|remote process exit|ncclRemoteError|communicator was aborted|socket closed",
    r"|broken pipe|connection was likely closed|RendezvousConnectionError|got 0 bytes",
));
static TIMED_OUT: Pattern = Pattern::new(r"(?i-u)timed out|timeout");

/// The month, the day and the time, as ISO 8601 or glog writes them.
static TIME: Pattern = Pattern::new(concat!(
    r"(?:[0-9]{4}[-/]([0-9]{2})[-/]|(?-u:\b)[IWEF]([0-9]{1,2}))([0-9]{2})[T _]",
    r"([0-9]{2}):([0-9]{2}):([0-9]{2})(?:[.,]([0-9]{3}))?",
));

/// By its name or its description.
pub fn signal(text: &str) -> Option<i32> {
    let mut signals = SIGNALS.into_iter();
    let named =
        signals.find(|(_, name, description)| text.contains(name) || text.contains(description));
    named.map(|(number, ..)| number)
}

pub fn signal_name(number: i32) -> Option<&'static str> {
    let mut signals = SIGNALS.into_iter();
    signals.find_map(|(known, name, _)| (known == number).then_some(name))
}

/// A signal that kills a program for a fault of its own.
pub fn fatal_signal(text: &str) -> Option<i32> {
    signal(text).filter(|&number| fatal_signal_name(number).is_some())
}

/// Python gives a signal as a negative status, and shells add it to 128.
pub fn of_status(status: i32) -> FailureKind {
    match status {
        ..0 => FailureKind::Signal(status.saturating_neg()),
        129.. if signal_name(status - 128).is_some() => FailureKind::Signal(status - 128),
        _ => FailureKind::Status(status),
    }
}

/// An error at which the language's runtime ends the program.
pub fn runtime_error(class: &str) -> FailureKind {
    FailureKind::Exception {
        class: Some(class.into()),
        is_uncaught: true,
        symptom: None,
    }
}

/// A download may lose its peer or time out too, so the message or the file that raised it must be of the ranks' library.
pub fn symptom(message: &str, file: &str) -> Option<Symptom> {
    if !DISTRIBUTED.is_match(message) && !file.contains("torch/distributed/") {
        None
    } else if LOST_PEER.is_match(message) {
        Some(Symptom::LostPeer)
    } else {
        TIMED_OUT.is_match(message).then_some(Symptom::TimedOut)
    }
}

/// The first timestamp in `text`.
pub fn time(text: &str) -> Option<Duration> {
    let found = TIME.captures(text)?;
    let part = |index| found.get(index)?.as_str().parse::<u64>().ok();
    let days = part(1).or(part(2))? * 31 + part(3)?;
    let seconds = ((days * 24 + part(4)?) * 60 + part(5)?) * 60 + part(6)?;
    // PyTorch takes the fraction from another clock than the rest.
    let millis = part(7).filter(|_| part(1).is_some());
    Some(Duration::from_millis(seconds * 1000 + millis.unwrap_or(0)))
}
