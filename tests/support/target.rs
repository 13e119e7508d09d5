//! Starts a program, talks to it, and ends it along with all that it started.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use super::{descendants, hangprobe, is_alive, patience, wait_for, wait_until};

/// A running program, in a process group of its own.
pub struct Target {
    command: String,
    child: Child,
    /// Ends the group if the test process dies first.
    undertaker: Child,
    lines: Receiver<Vec<u8>>,
    stderr: NamedTempFile,
    ready_words: Vec<String>,
}

impl Target {
    /// Starts the command and waits for its ready line.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut target = Self::spawn(command);
        target.ready_words = target
            .wait_line("ready")
            .split_whitespace()
            .map(str::to_owned)
            .collect();
        target
    }

    /// Starts the command, taking over its three standard streams.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let stderr = NamedTempFile::new().unwrap();
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.reopen().unwrap());
        let mut child = command
            .spawn()
            .unwrap_or_else(|error| panic!("could not start {command:?}: {error}"));
        let undertaker = Command::new("/bin/sh")
            .args(["-c", &format!("read _; kill -9 -{}", child.id())])
            .process_group(0)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();

        let (sender, lines) = crossbeam_channel::unbounded();
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        thread::spawn(move || {
            let mut line = Vec::new();
            while stdout
                .read_until(b'\n', &mut line)
                .is_ok_and(|length| length > 0)
            {
                sender.send(std::mem::take(&mut line)).ok();
            }
        });
        Self {
            command: format!("{command:?}"),
            child,
            undertaker,
            lines,
            stderr,
            ready_words: Vec::new(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What followed `ready` on the ready line.
    pub fn ready_words(&self) -> &[String] {
        &self.ready_words
    }

    /// A number from the ready line, such as a thread id.
    #[track_caller]
    pub fn ready_number(&self, index: usize) -> u32 {
        self.ready_words[index].parse().unwrap()
    }

    /// The next line of standard output, without its end.
    #[track_caller]
    pub fn read_line(&self) -> String {
        match self.lines.recv_timeout(patience()) {
            Ok(line) => String::from_utf8_lossy(&line).trim_end().to_owned(),
            Err(RecvTimeoutError::Timeout) => panic!(
                "{} printed no line in time\n{}\n{}",
                self.command,
                self.stderr(),
                self.stacks()
            ),
            Err(RecvTimeoutError::Disconnected) => {
                panic!("{} ended early\n{}", self.command, self.stderr())
            }
        }
    }

    /// Tells where a program that keeps a test waiting is.
    fn stacks(&self) -> String {
        let pid = self.pid().to_string();
        let found = hangprobe()
            .args(["attach", "--tree", &pid, "--samples=1", "--all"])
            .output();
        String::from_utf8_lossy(&found.unwrap().stdout).into_owned()
    }

    /// Skips to the next line that starts with `prefix`, and gives the rest of it.
    #[track_caller]
    pub fn wait_line(&self, prefix: &str) -> String {
        loop {
            if let Some(rest) = self.read_line().strip_prefix(prefix) {
                return rest.trim_start().to_owned();
            }
        }
    }

    pub fn send_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// All that it has written there so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill(as_pid(self.pid()), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for the program itself; what it started lives on until the drop.
    #[track_caller]
    pub fn wait_exit(&mut self) -> ExitStatus {
        wait_for(&format!("{} to exit", self.command), || {
            self.child.try_wait().unwrap()
        })
    }

    /// Closes its input, waits for its exit and gives the output not yet read.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        self.child.stdin = None;
        let status = self.wait_exit();
        self.kill_tree();
        let bytes: Vec<u8> = std::iter::from_fn(|| self.lines.recv_timeout(patience()).ok())
            .flatten()
            .collect();
        let stdout = String::from_utf8_lossy(&bytes).into_owned();
        Output {
            command: self.command.clone(),
            status,
            stdout,
            bytes,
            stderr: self.stderr(),
        }
    }

    /// The group holds orphans, and the tree holds those that left the group, as MPI ranks do.
    fn kill_tree(&mut self) -> Vec<u32> {
        let group = as_pid(self.pid());
        killpg(group, Signal::SIGSTOP).ok();
        let tree = if self.has_exited() {
            Vec::new()
        } else {
            [descendants(self.pid()), vec![self.pid()]].concat()
        };
        for &pid in &tree {
            kill(as_pid(pid), Signal::SIGKILL).ok();
        }
        killpg(group, Signal::SIGKILL).ok();
        tree
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let tree = self.kill_tree();
        self.undertaker.kill().ok();
        self.undertaker.wait().ok();
        if thread::panicking() {
            eprintln!("standard error of {}:\n{}", self.command, self.stderr());
        } else {
            wait_until(&format!("{} to die", self.command), || {
                !tree.iter().any(|&pid| is_alive(pid))
            });
            self.child.try_wait().ok();
        }
    }
}

fn as_pid(pid: u32) -> Pid {
    Pid::from_raw(pid as i32)
}

/// What a finished command left.
pub struct Output {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    /// Standard output as it was written.
    pub bytes: Vec<u8>,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn success(self) -> Self {
        self.code(0)
    }

    #[track_caller]
    pub fn code(self, expected: i32) -> Self {
        let Self {
            command,
            status,
            stdout,
            stderr,
            ..
        } = &self;
        assert!(
            status.code() == Some(expected),
            "{command}: {status}, not {expected}\n{stdout}\n{stderr}"
        );
        self
    }

    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "no {text:?} in the output of {}:\n{}",
            self.command,
            self.stdout
        );
        self
    }

    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} in the messages of {}:\n{}",
            self.command,
            self.stderr
        );
        self
    }
}

/// Runs a command to its end, within a deadline.
#[track_caller]
pub fn run(command: &mut Command) -> Output {
    Target::spawn(command).finish()
}

#[track_caller]
pub fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    let mut target = Target::spawn(command);
    let (mut stdin, input) = (target.child.stdin.take().unwrap(), input.as_ref().to_vec());
    // A command may refuse its input before it has read all of it.
    thread::spawn(move || stdin.write_all(&input).ok());
    target.finish()
}
