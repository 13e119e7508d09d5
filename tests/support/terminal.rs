//! Runs a command as the leader of a session on a terminal of its own, and types at it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::thread;

use crossbeam_channel::Receiver;
use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{descendants, patience, wrap};

pub struct Terminal {
    leader: Child,
    keyboard: File,
    output: Receiver<Vec<u8>>,
    unread: String,
}

impl Terminal {
    pub fn start(command: &Command) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and(unlockpt(&master)).unwrap();
        let device = ptsname_r(&master).unwrap();
        // The first terminal that a session's leader opens becomes its own.
        let mut session = Command::new("setsid");
        session.args(["sh", "-c", "exec \"$@\" <>\"$0\" >&0 2>&0", &device]);
        let leader = wrap(session, command).env("TERM", "xterm").spawn().unwrap();

        let keyboard = File::from(std::os::fd::OwnedFd::from(master));
        let (mut screen, (sender, output)) = (
            keyboard.try_clone().unwrap(),
            crossbeam_channel::unbounded(),
        );
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut bytes) {
                sender.send(bytes[..length].to_vec()).ok();
            }
        });
        Self {
            leader,
            keyboard,
            output,
            unread: String::new(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.leader.id()
    }

    pub fn type_in(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// What the screen has shown since the last call, up to the end of the first of `texts` to come.
    #[track_caller]
    pub fn read_until(&mut self, texts: &[&str]) -> String {
        loop {
            if let Some(end) = texts
                .iter()
                .filter_map(|text| Some(self.unread.find(text)? + text.len()))
                .min()
            {
                return self.unread.drain(..end).collect();
            }
            let more = self.output.recv_timeout(patience());
            self.unread += &String::from_utf8_lossy(
                &more.unwrap_or_else(|_| panic!("no {texts:?} in:\n{}", self.unread)),
            );
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        for pid in [descendants(self.pid()), vec![self.pid()]].concat() {
            kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL).ok();
        }
        self.leader.wait().ok();
    }
}
