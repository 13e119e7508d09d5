//! Starts the programs of the scored suite.

use std::any::Any;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{
    Build, Mpi, Network, Scratch, Target, Transport, conda, descendants, gpu, marker_line, settle,
    source, status_field,
};

/// A running program.
pub struct Subject {
    /// What follows `hangprobe attach`.
    pub selection: Vec<String>,
    pub pid: u32,
    /// The `FILE:LINE` that the first finding must name.
    pub culprit: Option<String>,
    /// A file of which it must name no line, since the stack does not show one.
    pub file_without_line: Option<String>,
    /// Without perf events it may have no stack, and so the verdict `unknown`.
    pub needs_perf: bool,
    _alive: Box<dyn Any>,
}

fn program(file: &str) -> PathBuf {
    source("tests/verdicts/programs").join(file)
}

/// Optimized, unless the flags say otherwise.
pub fn build(file: &str, flags: &[&str]) -> Build {
    let usual: &[&str] = match file.rsplit('.').next() {
        Some("cc") => &["-O2", "-std=c++20"],
        Some("rs") => &["-O"],
        _ => &["-O2"],
    };
    Build::new(program(file)).flags(usual).flags(flags)
}

impl Subject {
    fn new(file: &str, pid: u32, alive: impl Any) -> Self {
        let name = file.rsplit('/').next().unwrap();
        let culprit = file
            .starts_with("hung/")
            .then(|| format!("{name}:{}", marker_line(program(file), "culprit")));
        Self {
            selection: vec![pid.to_string()],
            pid,
            culprit,
            file_without_line: None,
            needs_perf: false,
            _alive: Box::new(alive),
        }
    }

    fn start(file: &str, mut command: Command, network: Option<Network>) -> Self {
        let files = Scratch::default();
        command
            .current_dir(files.path())
            .env("POCL_CACHE_DIR", files.path());
        let target = match &network {
            Some(network) => Target::start(&mut network.enter(&command)),
            None => Target::start(&mut command),
        };
        Self::new(file, target.pid(), (target, network, files))
    }

    pub fn native(file: &str, flags: &[&str], arguments: &[&str]) -> Self {
        let mut command = build(file, flags).command();
        command.args(arguments);
        Self::start(file, command, None)
    }

    /// `interpreter` is a conda environment, or `python3` for Debian's, which is stripped.
    pub fn python(interpreter: &str, file: &str) -> Self {
        Self::start(file, python(interpreter, file), None)
    }

    pub fn pytorch(file: &str) -> Self {
        let mut command = python("pytorch", file);
        let files = Scratch::default();
        command
            .arg(files.join("store"))
            .env("GLOO_SOCKET_IFNAME", "lo");
        let subject = Self::start(file, command, Some(Network::default()));
        Self::new(file, subject.pid, (subject, files))
    }

    /// Rank 0 of two, so that the other rank gives no hint.
    pub fn mpi(mpi: Mpi, transport: Transport, file: &str, arguments: &[&str]) -> Self {
        let job = mpi.launch(
            transport,
            2,
            build(file, &[]).mpi(mpi).command().args(arguments),
        );
        let pids = job.wait_ranks();
        Self::new(file, pids[0], job)
    }

    pub fn opencl(file: &str) -> Self {
        let mut command = build(file, &["-lOpenCL"]).command();
        command.envs([
            ("OCL_ICD_VENDORS", "pocl.icd"),
            ("POCL_MAX_PTHREAD_COUNT", "2"),
        ]);
        Self::start(file, command, None)
    }

    pub fn gpu(stuck: gpu::Stuck) -> Self {
        Self::new("", stuck.pid(), stuck)
    }

    pub fn with_children(mut self) -> Self {
        self.selection.push("--tree".into());
        self
    }

    /// Its waits are not followed to other processes.
    pub fn alone(mut self) -> Self {
        self.selection.push("--no-follow".into());
        self
    }

    /// Its culprit is `main`'s call of a leaf function, in whose sleep it is not stopped. Arm then hides the caller.
    pub fn asleep_in_a_leaf_of_main(mut self) -> Self {
        let hidden = self.culprit.take_if(|_| cfg!(target_arch = "aarch64"));
        self.file_without_line = hidden.map(|place| place.split(':').next().unwrap().to_owned());
        self
    }

    /// Arm stops no thread that keeps making system calls.
    pub fn spinning_through_calls(mut self) -> Self {
        self.needs_perf = cfg!(target_arch = "aarch64");
        self
    }

    pub fn with_other_ranks(mut self) -> Self {
        let launcher = status_field(self.pid, "PPid").unwrap();
        self.selection = vec![launcher, "--tree".into()];
        self
    }

    pub fn settle(&self) {
        let mut family = vec![self.pid];
        if self.selection.len() > 1 {
            family.extend(descendants(self.pid));
        }
        settle(&family);
    }
}

pub fn python(interpreter: &str, file: &str) -> Command {
    let path = if interpreter == "python3" {
        "/usr/bin/python3".into()
    } else {
        conda(interpreter).join("bin/python")
    };
    let mut command = Command::new(path);
    command
        .arg(program(file))
        .env("PYTHONPATH", program(""))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    command
}
