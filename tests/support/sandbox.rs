//! Runs a command with less: no network, no privileges, or without certain system calls.
//!
//! Each wrapper replaces itself with the command, so the pid is the command's, and wrappers nest.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Build, Scratch, Target, hangprobe};

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Appends `inner` to `outer`'s arguments, keeping its environment and directory.
pub fn wrap(mut outer: Command, inner: &Command) -> Command {
    outer.arg(inner.get_program()).args(inner.get_args());
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => outer.env(name, value),
            None => outer.env_remove(name),
        };
    }
    if let Some(directory) = inner.get_current_dir() {
        outer.current_dir(directory);
    }
    outer
}

/// Makes system calls, such as `libc::SYS_ptrace`, fail with EPERM.
pub fn forbid(calls: &[libc::c_long], command: &Command) -> Command {
    let mut outer = Build::new("tests/support/programs/forbid.c").command();
    outer.args(calls.iter().map(ToString::to_string)).arg("--");
    wrap(outer, command)
}

/// A network namespace that has only loopback.
pub struct Network(Target);

impl Default for Network {
    fn default() -> Self {
        // With AI_ADDRCONFIG, getaddrinfo finds nothing unless there is an address other than 127.0.0.1.
        let script = "ip link set lo up; ip address add 127.0.0.2/8 dev lo; echo ready; exec cat";
        let mut holder = Command::new("unshare");
        holder
            .args((!is_root()).then_some("--map-root-user"))
            .args(["--net", "sh", "-ec", script]);
        Self(Target::start(&mut holder))
    }
}

impl Network {
    /// Of a process in it.
    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    pub fn enter(&self, command: &Command) -> Command {
        let mut outer = Command::new("nsenter");
        outer.args(["--target", &self.0.pid().to_string(), "--net"]);
        if !is_root() {
            outer.args(["--user", "--preserve-credentials"]);
        }
        wrap(outer, command)
    }
}

/// `nobody` when the tests run as root, and else the user who runs them.
pub struct OrdinaryUser {
    /// The user can read and write here, but perhaps not in the checkout.
    pub home: Scratch,
}

const NOBODY: u32 = 65534;

impl Default for OrdinaryUser {
    fn default() -> Self {
        let home = Scratch::default();
        if is_root() {
            std::os::unix::fs::chown(home.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Self { home }
    }
}

impl OrdinaryUser {
    /// The command's files must be within the user's reach.
    pub fn enter(&self, command: &Command) -> Command {
        let mut outer = Command::new("setpriv");
        if is_root() {
            outer
                .args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")])
                .arg("--clear-groups");
        }
        outer
            .env("HOME", self.home.path())
            .current_dir(self.home.path());
        wrap(outer, command)
    }

    /// Runs a copy of the program, made in the user's home.
    pub fn command(&self, program: &Path) -> Command {
        self.enter(&Command::new(self.home.copy(program)))
    }

    pub fn hangprobe(&self) -> Command {
        let mut command = self.enter(&Command::new(
            self.install(&hangprobe::binary(), "hangprobe"),
        ));
        hangprobe::isolate(&mut command);
        command
    }

    /// Puts a large file within the user's reach, as a link if it can. Nothing may change it there.
    pub fn install(&self, file: &Path, name: impl AsRef<Path>) -> PathBuf {
        let installed = self.home.join(&name);
        if !installed.exists() && fs::hard_link(file.canonicalize().unwrap(), &installed).is_err() {
            self.home.copy_as(file, name);
        }
        installed
    }
}
