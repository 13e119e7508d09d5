//! Messages on standard error, which may be closed, full, or the very pipe that the job hangs on.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use hangprobe_formats::plain;

const TIMEOUT: Duration = Duration::from_secs(2);

pub fn say(message: impl Display) {
    let line = format!("hangprobe: {}\n", plain(&message.to_string()));
    wait_at_most(TIMEOUT, move || io::stderr().write_all(line.as_bytes()));
}

/// Past the limit the work goes on, but is not waited for.
pub fn wait_at_most<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, outcome) = crossbeam_channel::bounded(1);
    std::thread::Builder::new()
        .spawn(move || drop(sender.send(work())))
        .ok()?;
    outcome.recv_timeout(limit).ok()
}
