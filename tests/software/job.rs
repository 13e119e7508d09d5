//! Starts a job in a network namespace of its own, and waits until it is in the state that its case is about.

use std::any::Any;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Condvar, Mutex};

use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};

use crate::support::{
    Mpi, Network, Scratch, Target, Transport, conda, descendants, is_alive, settle, source, venv,
    wait_until, wrap,
};

const ENVIRONMENT: [(&str, &str); 10] = [
    ("GLOO_SOCKET_IFNAME", "lo"),
    ("NCCL_SOCKET_IFNAME", "lo"),
    ("JAX_PLATFORMS", "cpu"),
    ("OMP_NUM_THREADS", "1"),
    ("OPENBLAS_NUM_THREADS", "1"),
    ("no_proxy", "127.0.0.1,localhost"),
    ("DO_NOT_TRACK", "1"),
    ("RAY_USAGE_STATS_ENABLED", "0"),
    // Ray then uses loopback, and does not look for a route to the internet to learn its own address.
    ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0"),
    // Other tests' use of memory is no reason to kill a worker.
    ("RAY_memory_monitor_refresh_ms", "0"),
];

pub fn program(file: &str) -> PathBuf {
    source("tests/software/programs").join(file)
}

/// A program in one of its modes, and how to start it.
pub struct Job {
    pub source: PathBuf,
    pub mode: &'static str,
    /// The mode comes after its arguments.
    command: Command,
    mpi_ranks: Option<usize>,
    /// Another mode of the program, which runs beside the job and is not sampled.
    peer: Option<&'static str>,
    ready: Ready,
    runs_alone: bool,
}

enum Ready {
    /// How often the job and its peer call `ready`.
    Calls(usize),
    /// On standard error, for a wait that comes long after the last line of the user's code.
    Message(&'static str),
}

impl Job {
    pub fn new(file: &str, command: Command, mode: &'static str) -> Self {
        Self {
            source: program(file),
            mode,
            command,
            mpi_ranks: None,
            peer: None,
            runs_alone: false,
            ready: Ready::Calls(1),
        }
    }

    pub fn python(file: &str, mode: &'static str) -> Self {
        let mut command = Command::new(python());
        command.arg(program(file));
        Self::new(file, command, mode)
    }

    /// Each rank calls `ready` once.
    pub fn torchrun(ranks: usize, flags: &[&str], mode: &'static str) -> Self {
        let mut command = Command::new(python());
        command
            .arg(conda("pytorch").join("bin/torchrun"))
            .arg(format!("--nproc-per-node={ranks}"))
            .args(["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"])
            .args(flags)
            .arg(program("torch_job.py"));
        Self::new("torch_job.py", command, mode).ready_calls(ranks)
    }

    /// Each rank calls `ready` once.
    pub fn under_mpi(mut self, ranks: usize) -> Self {
        self.mpi_ranks = Some(ranks);
        self.ready_calls(ranks)
    }

    pub fn with_peer(mut self, mode: &'static str) -> Self {
        self.peer = Some(mode);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn alone(mut self) -> Self {
        self.runs_alone = true;
        self
    }

    pub fn ready_calls(mut self, count: usize) -> Self {
        self.ready = Ready::Calls(count);
        self
    }

    pub fn ready_message(mut self, message: &'static str) -> Self {
        self.ready = Ready::Message(message);
        self
    }

    pub fn start(&self) -> RunningJob {
        let slot = Slot::take(self.runs_alone);
        let files = Scratch::default();
        // Without this file Ray asks the metadata services of three clouds where it runs, even with statistics off.
        files.write("ray_bootstrap_config.yaml", "provider: {type: local}\n");
        let calls = files.write("ready", "");

        let terminal = open_terminal();
        let mut command = self.command_for(self.mode, &files);
        command.env("TERMINAL", ptsname_r(&terminal).unwrap());
        let (job, network, launcher_files) = match self.mpi_ranks {
            Some(ranks) => {
                let job = Mpi::OpenMpi4.launch(Transport::SharedMemory, ranks, &command);
                (job.launcher, job.network, Some(job.files))
            }
            None => {
                let network = Network::default();
                (
                    Target::spawn(&mut network.enter(&with_own_shared_memory(&command))),
                    network,
                    None,
                )
            }
        };
        let peer = self
            .peer
            .map(|mode| Target::spawn(&mut network.enter(&self.command_for(mode, &files))));
        let running = RunningJob {
            job,
            peer,
            network,
            _resources: Box::new((launcher_files, files, terminal, slot)),
        };

        wait_until("the job to be ready", || {
            running.assert_alive();
            match self.ready {
                Ready::Calls(count) => fs::read_to_string(&calls).unwrap().lines().count() >= count,
                Ready::Message(message) => running.job.stderr().contains(message),
            }
        });
        settle(&[vec![running.pid()], descendants(running.pid())].concat());
        running
    }

    fn command_for(&self, mode: &str, files: &Scratch) -> Command {
        let mut outer = Command::new("env");
        outer
            .envs(ENVIRONMENT)
            .env("READY_FILE", files.join("ready"))
            .env("PYTHONPATH", program(""))
            .envs(["HOME", "TMPDIR"].map(|name| (name, files.path())))
            .current_dir(files.path());
        let mut command = wrap(outer, &self.command);
        command.arg(mode);
        command
    }
}

fn python() -> PathBuf {
    venv("frameworks").join("bin/python")
}

fn open_terminal() -> PtyMaster {
    let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
    grantpt(&master).and(unlockpt(&master)).unwrap();
    master
}

/// A killed job leaves its semaphores and shared memory in /dev/shm.
fn with_own_shared_memory(command: &Command) -> Command {
    let mut outer = Command::new("unshare");
    outer.args([
        "--mount",
        "sh",
        "-ec",
        "mount -t tmpfs tmpfs /dev/shm; exec \"$@\"",
        "sh",
    ]);
    wrap(outer, command)
}

/// Dropping it ends the job with all its daemons, and its peer.
pub struct RunningJob {
    job: Target,
    peer: Option<Target>,
    pub network: Network,
    _resources: Box<dyn Any>,
}

impl RunningJob {
    pub fn pid(&self) -> u32 {
        self.job.pid()
    }

    pub fn assert_alive(&self) {
        assert!(is_alive(self.pid()), "the job has ended");
        assert!(
            self.peer.iter().all(|peer| is_alive(peer.pid())),
            "the job's peer has ended"
        );
    }
}

/// Permission to run a job. With too many at once, a framework's own deadlines for starting up would pass.
struct Slot(usize);

static SLOTS_TAKEN: Mutex<usize> = Mutex::new(0);
/// Held by the job that is next. Otherwise one that needs every slot is passed until it runs beside the other tests.
static NEXT: Mutex<()> = Mutex::new(());
static SLOT_FREED: Condvar = Condvar::new();

impl Slot {
    fn take(all: bool) -> Self {
        let slots = std::thread::available_parallelism().unwrap().get() + 1;
        let wanted = if all { slots } else { 1 };
        let _next = NEXT.lock().unwrap();
        let taken = SLOTS_TAKEN.lock().unwrap();
        *SLOT_FREED
            .wait_while(taken, |taken| *taken + wanted > slots)
            .unwrap() += wanted;
        Self(wanted)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        *SLOTS_TAKEN.lock().unwrap() -= self.0;
        SLOT_FREED.notify_all();
    }
}
