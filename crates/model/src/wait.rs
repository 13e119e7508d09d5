//! What a sleeping thread is asleep on.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SystemCall {
    /// As in section 2 of the manual, or `page fault` for a sleep outside any call.
    pub name: Arc<str>,
    /// Whether the call ends by itself after some time. `None` where its arguments do not tell.
    pub timed: Option<bool>,
    /// The file, socket or device that it works on.
    pub file: Option<OpenFile>,
    /// The name of an `ioctl` request, or its number.
    pub request: Option<Arc<str>>,
    /// The kernel function that it sleeps in.
    pub wchan: Option<Arc<str>>,
    /// The most telling of the files that a `poll`, `select` or `epoll_wait` watches. `None` if they were not read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watched: Option<Vec<OpenFile>>,
    /// Its futex is in memory that other processes share, so that one of those may end the wait.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
}

/// System calls by what they wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallClass {
    Futex,
    /// A futex, a sleep or a `poll` that a stop interrupted. Only the stack tells which.
    Restarted,
    /// A System V semaphore or a message queue.
    Ipc,
    Sleep,
    Signal,
    FileLock,
    Child,
    Accept,
    Read,
    Write,
    /// Any of several file descriptors.
    Descriptors,
    GpuDriver,
    PageFault,
    Other,
}

impl SystemCall {
    /// It has made a child, and sleeps until that runs a program or ends. A sleep for memory is further in.
    pub fn is_in_vfork(&self) -> bool {
        let functions = ["kernel_clone", "_do_fork", "wait_for_vfork_done"];
        matches!(&*self.name, "vfork" | "clone" | "clone3")
            && (self.wchan.as_deref()).is_some_and(|name| functions.contains(&name))
    }

    pub fn class(&self) -> CallClass {
        const GPU_DEVICES: [&str; 3] = ["/dev/nvidia", "/dev/kfd", "/dev/dri/"];
        let is_gpu = |file: &OpenFile| GPU_DEVICES.iter().any(|start| file.name.starts_with(start));
        match &*self.name {
            "futex" | "futex_wait" | "futex_waitv" => CallClass::Futex,
            "restart_syscall" => CallClass::Restarted,
            "semop" | "semtimedop" | "msgrcv" | "msgsnd" | "mq_timedreceive" | "mq_timedsend" => {
                CallClass::Ipc
            }
            "nanosleep" | "clock_nanosleep" => CallClass::Sleep,
            "pause" | "rt_sigsuspend" | "rt_sigtimedwait" => CallClass::Signal,
            "flock" | "fcntl" => CallClass::FileLock,
            "wait4" | "waitid" => CallClass::Child,
            _ if self.is_in_vfork() => CallClass::Child,
            "accept" | "accept4" => CallClass::Accept,
            "read" | "readv" | "pread64" | "preadv" | "preadv2" | "recvfrom" | "recvmsg"
            | "recvmmsg" => CallClass::Read,
            "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2" | "sendto" | "sendmsg"
            | "sendmmsg" | "sendfile" => CallClass::Write,
            "poll" | "ppoll" | "select" | "pselect6" | "epoll_wait" | "epoll_pwait"
            | "epoll_pwait2" => CallClass::Descriptors,
            "ioctl" if self.file.as_ref().is_some_and(is_gpu) => CallClass::GpuDriver,
            "page fault" => CallClass::PageFault,
            _ => CallClass::Other,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OpenFile {
    pub kind: FileKind,
    /// A path, `pipe:[4711]`, or a socket's protocol and ends.
    pub name: Arc<str>,
    /// The type of the file system, such as `nfs4` or `lustre`.
    pub file_system: Option<Arc<str>>,
    /// `None` also for a socket that the kernel does not list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub socket: Option<SocketRole>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub descriptor: Option<i32>,
}

impl OpenFile {
    pub fn new(kind: FileKind, name: impl Into<Arc<str>>) -> Self {
        Self {
            kind,
            name: name.into(),
            file_system: None,
            socket: None,
            descriptor: None,
        }
    }

    /// Whether a client or a person may come by it at any time.
    pub fn admits_clients(&self) -> bool {
        self.kind == FileKind::Terminal
            || matches!(
                self.socket,
                Some(SocketRole::Listening | SocketRole::Datagram)
            )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SocketRole {
    Listening,
    /// It has an address and no peer, and takes datagrams from anyone.
    Datagram,
    /// The server's end of a connection.
    Accepted,
    /// The client's end of a connection, or one of a pair.
    Connected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    Pipe,
    Socket,
    Terminal,
    Device,
    /// An eventfd, a timerfd, an epoll set and the like.
    Other,
}

/// A wait that only certain threads or processes can end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Wait {
    pub kind: WaitKind,
    /// A lock's address, or a file's name.
    pub object: Option<Arc<str>>,
    /// Any one of these may end the wait. Empty where the owner could not be told.
    pub owners: Vec<Owner>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitKind {
    Mutex,
    RwLock,
    Join,
    Gil,
    /// A `threading.Lock`, which any thread may release.
    PythonLock,
    #[serde(rename = "python_rlock")]
    PythonRLock,
    /// The lock of a module that is being imported, or the interpreter's own.
    ImportLock,
    /// The result of a task that a pool's worker runs.
    Future,
    /// The write lock of a `multiprocessing` queue. Its object is the queue's pipe, and only analysis finds its owner.
    QueueLock,
    FileLock,
    PipeRead,
    PipeWrite,
    Child,
    /// Only analysis gives these two, once it has found the peer among the processes that were sampled.
    SocketRead,
    SocketWrite,
    /// The result of a method of a Ray actor, which runs one at a time. Only analysis gives this too.
    ActorMethod,
    /// `pthread_cond_destroy` waits until the threads that wait on the condition have left it.
    ConditionWaiters,
}

impl WaitKind {
    /// No probe of one process can name the owner: it is found among the other processes that were sampled.
    pub fn is_owner_found_by_analysis(self) -> bool {
        matches!(
            self,
            Self::QueueLock | Self::SocketRead | Self::SocketWrite | Self::ActorMethod
        )
    }
}

/// Ids are as hangprobe sees them on the waiter's host, whatever namespace the target is in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    Thread {
        pid: u32,
        tid: u32,
    },
    Process {
        pid: u32,
        program: Arc<str>,
    },
    /// A thread that ended while it held the lock.
    Exited {
        tid: u32,
    },
    /// A thread of the parent process, which held the lock at `fork`. If it is the one that forked, the child's main
    /// thread carries on for it.
    LeftInParent {
        tid: u32,
    },
}

impl Owner {
    /// Of an owner that is alive.
    pub fn pid(&self) -> Option<u32> {
        match *self {
            Self::Thread { pid, .. } | Self::Process { pid, .. } => Some(pid),
            Self::Exited { .. } | Self::LeftInParent { .. } => None,
        }
    }
}
