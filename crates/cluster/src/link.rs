//! Starts hangprobe through one launcher command, sending the binary along where the nodes lack it.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Launcher;
use crate::child::Launched;
use crate::wire::{Message, Order};

const MAX_LINE_BYTES: u64 = 1 << 16;

/// How long a launcher that has closed its output has to say why.
const LAST_BREATH: Duration = Duration::from_millis(200);

/// What every node is to run.
pub struct Program {
    /// Where a node may have it already.
    places: Vec<String>,
    /// What it prints for `--version`.
    version: String,
    arguments: Vec<String>,
    /// The texts of the rules files.
    rules: Vec<String>,
}

impl Program {
    /// The running binary, as `hangprobe node ARGUMENTS`. `place` is where the user says that nodes have it.
    pub fn this(
        version: &str,
        place: Option<String>,
        arguments: Vec<String>,
        rules: Vec<String>,
    ) -> Self {
        // Anyone could put a program of their own at such a path on a node.
        let is_public =
            |directory: &Path| fs::metadata(directory).is_ok_and(|about| about.mode() & 0o002 != 0);
        let own = std::env::current_exe()
            .ok()
            .filter(|path| !path.ancestors().any(is_public));
        let own = own.and_then(|path| path.into_os_string().into_string().ok());
        let places = place
            .into_iter()
            .chain(own)
            .chain(["hangprobe".to_owned()])
            .collect();
        Self {
            places,
            version: version.to_owned(),
            arguments,
            rules,
        }
    }

    fn script(&self, host: Option<&str>, size: u64) -> Result<String, shlex::QuoteError> {
        let host = host.map(|host| format!("--host={host}"));
        let arguments = shlex::try_join(self.arguments.iter().chain(&host).map(String::as_str))?;
        let places = shlex::try_join(self.places.iter().map(String::as_str))?;
        let version = shlex::try_quote(&self.version)?;
        let settings = format!("version={version} machine={ARCH} size={size}\nset -- {places}\n");
        Ok(format!(
            "{settings}start() {{ exec \"$1\" node {arguments}; }}\n{}",
            include_str!("bootstrap.sh")
        ))
    }
}

/// A running launcher, and the way to its nodes.
pub(crate) struct Link {
    pub launched: Launched,
    input: UnixStream,
}

/// The way back from a link's nodes.
pub(crate) struct Messages {
    hosts: Vec<Arc<str>>,
    output: BufReader<Deadlined>,
}

impl Link {
    /// Returns once every one of `hosts` is ready, and else says why not.
    pub fn open(
        launcher: &Launcher,
        hosts: &[Arc<str>],
        program: &Program,
        first_answer: Duration,
        timeout: Duration,
    ) -> Result<(Self, Messages), String> {
        let mut command = launcher.command(hosts);
        let name = command.get_program().to_string_lossy().into_owned();
        let mut spawn = || {
            let (input, theirs) = UnixStream::pair()?;
            input.set_write_timeout(Some(timeout))?;
            let (launched, output) = Launched::spawn(command.stdin(OwnedFd::from(theirs)))?;
            io::Result::Ok((Self { launched, input }, output))
        };
        let (mut link, stream) =
            spawn().map_err(|error| format!("could not run {name}: {error}"))?;
        let mut messages = Messages {
            hosts: hosts.to_vec(),
            output: BufReader::new(Deadlined {
                stream,
                deadline: None,
            }),
        };
        match link.bootstrap(&mut messages, program, first_answer, timeout) {
            Ok(()) => Ok((link, messages)),
            Err(error) if error.kind() == ErrorKind::Other => Err(error.to_string()),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                let said = link
                    .launched
                    .last_words()
                    .map(|words| format!(" ({name} said: {words})"));
                Err(silence(timeout) + &said.unwrap_or_default())
            }
            Err(_) => Err(link.cause_of_end()),
        }
    }

    fn bootstrap(
        &mut self,
        messages: &mut Messages,
        program: &Program,
        first_answer: Duration,
        timeout: Duration,
    ) -> io::Result<()> {
        let only_host = (messages.hosts.len() == 1).then(|| &*messages.hosts[0]);
        let mut binary = File::open("/proc/self/exe").map_err(io::Error::other)?;
        self.input.write_all(
            program
                .script(only_host, binary.metadata()?.len())
                .map_err(io::Error::other)?
                .as_bytes(),
        )?;
        // srun gives all its nodes the same input, so they take the binary together or not at all.
        if messages
            .one_from_each(first_answer)?
            .all(|answer| answer == Message::Has)
        {
            self.send("run")?;
        } else {
            self.send("take")?;
            messages.one_from_each(timeout).map(drop)?;
            io::copy(&mut binary, &mut self.input)?;
        }
        messages.one_from_each(timeout).map(drop)?;
        messages.output.get_mut().deadline = None;
        program
            .rules
            .iter()
            .try_for_each(|text| self.send(&Order::Rules(text.clone()).to_string()))
    }

    pub fn send(&mut self, line: &str) -> io::Result<()> {
        self.input.write_all(format!("{line}\n").as_bytes())
    }

    /// Its nodes exit at the end of their input.
    pub fn hang_up(&self) {
        self.input.shutdown(std::net::Shutdown::Both).ok();
    }

    /// Why the launcher closed its output.
    pub fn cause_of_end(&mut self) -> String {
        let status = self.launched.wait_until(Instant::now() + LAST_BREATH);
        self.launched.last_words().unwrap_or_else(|| match status {
            Some(status) if status.success() => {
                "the launcher ended early: does it pass on standard input?".to_owned()
            }
            Some(status) => format!("the launcher ended with {status}"),
            None => "the connection was closed".to_owned(),
        })
    }
}

pub(crate) fn silence(timeout: Duration) -> String {
    format!("it did not answer for {} s", timeout.as_secs_f32())
}

impl Messages {
    pub fn next(&mut self) -> io::Result<(Arc<str>, Message)> {
        loop {
            let mut line = Vec::new();
            if self
                .output
                .by_ref()
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut line)?
                == 0
            {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            if let Some((node, message)) = Message::parse(&String::from_utf8_lossy(&line))
                && let Some(host) = self
                    .hosts
                    .iter()
                    .find(|host| self.hosts.len() == 1 || ***host == *node)
            {
                return Ok((host.clone(), message));
            }
        }
    }

    fn one_from_each(
        &mut self,
        timeout: Duration,
    ) -> io::Result<impl Iterator<Item = Message> + use<>> {
        self.output.get_mut().deadline = Some(Instant::now() + timeout);
        let mut answers = BTreeMap::new();
        while answers.len() < self.hosts.len() {
            match self.next()? {
                (_, Message::Failed(reason)) => return Err(io::Error::other(reason)),
                (host, message) => answers.insert(host, message),
            };
        }
        Ok(answers.into_values())
    }
}

/// A timeout on each read would let a launcher that only chatters go on for ever.
struct Deadlined {
    stream: UnixStream,
    deadline: Option<Instant>,
}

impl Read for Deadlined {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self
            .deadline
            .map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if left.is_some_and(|left| left.is_zero()) {
            return Err(ErrorKind::TimedOut.into());
        }
        self.stream.set_read_timeout(left)?;
        self.stream.read(buffer)
    }
}
