//! What a rule says of the stacks that it matches. docs/rules.md describes each kind.

use hangprobe_model::Resource;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A pool worker where it always parks.
    Idle,
    /// A runtime's own thread, which never does the user's work.
    Helper,
    /// The frame under which a thread runs a task for the user.
    Task,
    /// The main thread of a process that only starts and watches others.
    Launcher,
    /// The main thread of a process that serves the job, and does none of its work.
    Daemon,
    /// The main thread of a daemon that starts processes for its parent, whose children they count as.
    ForkServer,

    /// A wait that only other ranks can end.
    Ranks,
    Gpu,
    /// A wait for a file system or a driver.
    Kernel,
    /// A wait for the process's other threads, which never lasts in a healthy job that has stopped working.
    Threads,
    /// A wait for child processes.
    Processes,
    /// A launcher's wait for processes that are not its children.
    Nodes,
    /// A wait for a server, a remote task or a lock file.
    Remote,
    /// A wait for clients.
    Input,

    Lock,
    /// A wait for one thread or task to end.
    Join,
    Condition,
    /// A wait on file descriptors or for a signal. The kernel's facts say what it is for.
    Descriptors,
    Sleep,

    /// Real work, although it is done inside a wait call.
    Work,
    /// What a wait polls.
    Transport,
    /// The handler of a fatal signal.
    Crash,

    /// A call that raises SIGABRT.
    Abort,
    /// A call by which a process ends, and which runs other code first.
    Exit,
    /// The destructor of an object, which at exit is a static one.
    Destructor,
    /// Code that stands between a wait and its caller.
    System,
    /// Code that is not the user's, and so is no call site.
    Library,
    /// How every thread begins.
    Startup,
    /// A runtime that has a team of threads run the same code.
    Team,
    /// A call that only tests or takes something, and so may be part of a wait loop.
    Harmless,
    /// A call that reads a clock or writes text.
    Reports,
}

impl Kind {
    pub fn is_wait(self) -> bool {
        self.is_runtime() || self.is_primitive()
    }

    /// The wait is a runtime's own, and says more than the system call that it sleeps in.
    pub fn is_runtime(self) -> bool {
        matches!(
            self,
            Self::Ranks
                | Self::Gpu
                | Self::Kernel
                | Self::Threads
                | Self::Processes
                | Self::Nodes
                | Self::Remote
                | Self::Input
        )
    }

    pub fn is_primitive(self) -> bool {
        matches!(
            self,
            Self::Lock | Self::Join | Self::Condition | Self::Descriptors | Self::Sleep
        )
    }

    /// The rule is about single frames or calls, and decides nothing about a stack.
    pub fn only_marks(self) -> bool {
        matches!(
            self,
            Self::Abort
                | Self::Exit
                | Self::Destructor
                | Self::System
                | Self::Library
                | Self::Startup
                | Self::Team
                | Self::Harmless
                | Self::Reports
        )
    }

    pub fn resource(self) -> Option<Resource> {
        Some(match self {
            Self::Ranks => Resource::Ranks,
            Self::Gpu => Resource::Gpu,
            Self::Kernel => Resource::Kernel,
            Self::Threads => Resource::Team,
            Self::Processes => Resource::Processes,
            Self::Nodes => Resource::OtherNodes,
            Self::Remote => Resource::Peer,
            Self::Input => Resource::Clients,
            Self::Lock => Resource::Lock,
            Self::Join => Resource::Thread,
            Self::Condition => Resource::Condition,
            _ => return None,
        })
    }
}
