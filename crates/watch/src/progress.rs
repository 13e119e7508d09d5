//! Watches the file of `--progress`. It goes by seeing the file change, since a file server has a clock of its own.
//!
//! A helper process does the looking. A thread that waits on a dead mount can outlast SIGKILL, and would keep hangprobe
//! from exiting.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hangprobe_model::ProgressFile;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const START_TIMEOUT: Duration = Duration::from_secs(60);
const STAMP: &str = "stamp ";
const MISSING: &str = "it does not exist";

/// The helper's work: answers each line of standard input with the file's stamp, or with why it has none.
pub fn serve_file_stamps(path: &Path) -> io::Result<()> {
    let mut out = io::stdout();
    writeln!(out, "ready")?;
    for _request in io::stdin().lines().map_while(Result::ok) {
        match stamp(path) {
            Ok(stamp) => writeln!(out, "{STAMP}{stamp}"),
            Err(error) if error.kind() == ErrorKind::NotFound => writeln!(out, "{MISSING}"),
            Err(error) => writeln!(out, "{error}"),
        }?;
    }
    Ok(())
}

fn stamp(path: &Path) -> io::Result<String> {
    let mut about = fs::metadata(path)?;
    // NFS answers from its cache for up to a minute, unless the file is opened.
    if about.is_file() || about.is_dir() {
        about = File::open(path)
            .and_then(|file| file.metadata())
            .unwrap_or(about);
    }
    let modified = (about.mtime(), about.mtime_nsec());
    Ok(format!("{} {} {modified:?}", about.ino(), about.size()))
}

pub struct ProgressWatch {
    path: Arc<str>,
    helper: BufReader<UnixStream>,
    /// When the request was sent that has yet to be answered.
    asked: Option<Instant>,
    history: History,
    has_told: bool,
}

impl ProgressWatch {
    /// `helper` must call [`serve_file_stamps`]. It ends when this is dropped. No thread is started.
    pub fn start(path: &Path, helper: &mut Command) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        helper
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null());
        let spawned = helper.process_group(0).spawn();
        // The command holds copies of the helper's end, which would hide its exit.
        helper.stdin(Stdio::null()).stdout(Stdio::null());
        spawned?;
        ours.set_read_timeout(Some(START_TIMEOUT))?;
        let mut helper = BufReader::new(ours);
        helper.read_line(&mut String::new())?;
        Ok(Self {
            path: path.to_string_lossy().into(),
            helper,
            asked: None,
            history: History::default(),
            has_told: false,
        })
    }

    /// Waits for the file system for `timeout` at most, and not at all if it still owes an answer.
    ///
    /// A file that cannot be seen is no sign of a stall. It then counts only for a change within the last `window`.
    pub fn look(&mut self, timeout: Duration, window: Duration) -> Option<ProgressFile> {
        self.receive(Duration::ZERO);
        if self.asked.is_none() {
            self.asked = Some(Instant::now());
            self.helper.get_mut().write_all(b"\n").ok();
            self.receive(timeout.min(ANSWER_TIMEOUT));
        }
        let unchanged_for = self.history.unchanged_for(Instant::now(), window)?;
        Some(ProgressFile {
            path: self.path.clone(),
            unchanged_for,
            has_changed: self.history.has_changed,
        })
    }

    fn receive(&mut self, timeout: Duration) {
        let Some(asked) = self.asked else { return };
        let (socket, mut answer) = (self.helper.get_ref(), String::new());
        // The kernel would round the shortest timeout up to a tick.
        let outcome = socket
            .set_nonblocking(timeout.is_zero())
            .and_then(|()| socket.set_read_timeout(Some(timeout).filter(|it| !it.is_zero())))
            .and_then(|()| self.helper.read_line(&mut answer));
        match outcome {
            Ok(1..) => {
                self.asked = None;
                self.history.add(answer.trim_end(), asked, Instant::now());
            }
            Ok(0) => self.history.trouble = Some("the process that looks at it was ended".into()),
            Err(_) if timeout == ANSWER_TIMEOUT || asked.elapsed() >= ANSWER_TIMEOUT => {
                self.history.trouble = Some("its file system does not answer".into());
            }
            Err(_) => {}
        }
    }

    /// Forgets how long the file has been unchanged.
    pub fn restart(&mut self) {
        self.history = History::default();
    }

    /// Why the file cannot be seen now.
    pub fn trouble(&self) -> Option<String> {
        let (path, reason) = (&self.path, self.history.trouble.as_ref()?);
        Some(format!(
            "the progress file {path} does not count while it cannot be seen: {reason}"
        ))
    }

    /// The same, but only the first time.
    pub(crate) fn take_trouble(&mut self) -> Option<String> {
        let trouble = self.trouble()?;
        (!std::mem::replace(&mut self.has_told, true)).then_some(trouble)
    }
}

#[derive(Default)]
struct History {
    last: Option<Seen>,
    has_changed: bool,
    trouble: Option<String>,
}

/// A stamp, and the time for which the file is sure to have had it.
struct Seen {
    stamp: String,
    since: Instant,
    until: Instant,
}

impl History {
    fn add(&mut self, answer: &str, asked: Instant, answered: Instant) {
        let Some(stamp) = answer.strip_prefix(STAMP) else {
            self.trouble = Some(answer.to_owned());
            return;
        };
        let was_missing = self.trouble.take().is_some_and(|reason| reason == MISSING);
        match &mut self.last {
            Some(last) if last.stamp == stamp => last.until = asked,
            last => {
                self.has_changed |= last.is_some() || was_missing;
                *last = Some(Seen {
                    stamp: stamp.to_owned(),
                    since: answered,
                    until: answered,
                });
            }
        }
    }

    fn unchanged_for(&self, now: Instant, window: Duration) -> Option<Duration> {
        let Seen { since, until, .. } = *self.last.as_ref()?;
        match self.trouble {
            None => Some(until - since),
            Some(_) => Some(now - since).filter(|&time| self.has_changed && time < window),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After one answer a second, with a window of 3 s: the seconds unchanged, and whether it ever changed.
    fn after(answers: &[&str]) -> Option<(u64, bool)> {
        let (mut history, mut now) = (History::default(), Instant::now());
        for answer in answers {
            now += Duration::from_secs(1);
            history.add(answer, now, now);
        }
        let time = history.unchanged_for(now, Duration::from_secs(3))?;
        Some((time.as_secs(), history.has_changed))
    }

    const OLD: &str = "stamp 1";
    const NEW: &str = "stamp 2";

    #[test]
    fn time_counts_from_the_last_change_or_the_first_sight() {
        assert_eq!(after(&[OLD, OLD, OLD]), Some((2, false)));
        assert_eq!(after(&[OLD, OLD, NEW, NEW]), Some((1, true)));
        assert_eq!(after(&[MISSING, MISSING, NEW]), Some((0, true)));
        assert_eq!(after(&["Permission denied", OLD]), Some((0, false)));
        assert_eq!(after(&[OLD, "Input/output error", OLD]), Some((2, false)));
    }

    #[test]
    fn a_file_out_of_sight_counts_only_for_a_recent_change() {
        assert_eq!(after(&[MISSING; 9]), None);
        assert_eq!(after(&[OLD, MISSING]), None);
        assert_eq!(after(&[OLD, NEW, MISSING, MISSING]), Some((2, true)));
        assert_eq!(after(&[OLD, NEW, MISSING, MISSING, MISSING]), None);
    }
}
