use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Moment, ProcessId, fatal_signal_name};

/// Who a process is. Recordings end up in public bug reports, so this holds no arguments and no environment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessInfo {
    pub host: Option<Arc<str>>,
    pub pid: Option<u32>,
    pub parent_pid: Option<u32>,
    /// The program's file name, such as `python`.
    pub program: Option<Arc<str>>,
    /// The script or module that an interpreter runs, such as `train.py`.
    pub script: Option<Arc<str>>,
    /// What it called itself at the end of sampling, such as `ray::Trainer.step`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<Arc<str>>,
    pub rank: Option<Rank>,
    /// Set for a process that the user did not select, and that is sampled because a wait led to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub followed: Option<Followed>,
    /// Since its host was started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Duration>,
    /// Set for a process that `fork` made, and that has started no program since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<Fork>,
    /// It was read from a core file, and so may be long gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_core: bool,
}

impl ProcessInfo {
    pub fn is_outside_job(&self) -> bool {
        self.followed == Some(Followed::Outside)
    }

    /// A title takes the place of the script's name in a command line.
    pub fn may_have_title(&self) -> bool {
        let is_python = self.program.as_ref().is_some_and(|it| it.starts_with("py"));
        self.script
            .as_ref()
            .map_or(is_python, |it| it.contains("::"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Followed {
    /// It descends from a selected process, and so belongs to the job.
    Descendant,
    /// It counts only through the waits that lead to it, and is never stopped or killed.
    Outside,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fork {
    /// How many threads its parent has. Absent if the process that it is a copy of is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_threads: Option<u32>,
}

/// Deaths that leave no zombie to be found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Losses {
    /// The last child that ended, if the process has no fewer children for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced_child: Option<ReplacedChild>,
    /// How many processes of its control group the out-of-memory killer has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oom_kills: Option<u64>,
    /// When that number was seen to rise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_oom_kill: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReplacedChild {
    pub pid: u32,
    pub successor: u32,
    pub time: Moment,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DeadChild {
    pub pid: u32,
    pub program: Arc<str>,
    pub end: ChildEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChildEnd {
    Status(i32),
    Signal(i32),
}

impl ChildEnd {
    pub const SIGKILL: i32 = 9;

    /// By a fault, or as the out-of-memory killer does it. Other ends are often part of a program's plan.
    pub fn is_violent(self) -> bool {
        matches!(self, Self::Signal(number) if number == Self::SIGKILL || fatal_signal_name(number).is_some())
    }
}

/// A process's place in a parallel job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rank {
    pub number: u32,
    /// How many ranks the job has.
    pub size: Option<u32>,
    pub job: Option<Arc<str>>,
    /// The process belongs to the rank, as a data loader does, but is not the rank itself.
    pub helper: bool,
    /// How many of the ranks that its launcher started on this host no longer exist.
    pub lost_neighbours: u32,
    pub handle: Option<JobHandle>,
    /// The program chose the number itself, so what started it need not be a mere launcher.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_own_choice: bool,
}

/// What to give hangprobe so that it finds all ranks of a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobHandle {
    /// The pid of a launcher that has every rank below it.
    Launcher(u32),
    Slurm(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadInfo {
    pub process: ProcessId,
    pub tid: Option<u32>,
    pub is_main: bool,
    /// The kernel's name for the thread, or a dump's.
    pub name: Option<Arc<str>>,
    /// Its name in Python's `threading` module.
    pub python_name: Option<Arc<str>>,
}
