//! One line of the doctor's, and the fixes that go with it.

use std::fmt;

use anstyle::AnsiColor;
use hangprobe_formats::plain;

/// Where a fix applies, and what to do there.
pub type Fixes = &'static [(&'static str, &'static str)];

pub const CAPABILITY: Fixes = &[
    ("host", "run hangprobe as the job's user, or with sudo"),
    (
        "Docker",
        "docker run --cap-add SYS_PTRACE …; for one that already runs, docker exec --privileged …",
    ),
    (
        "Kubernetes",
        "securityContext: {capabilities: {add: [SYS_PTRACE]}}; or kubectl debug --profile=general",
    ),
    (
        "Apptainer",
        "run hangprobe on the host, as the job's user: it reads into the container",
    ),
];

pub const YAMA_DESCENDANTS: Fixes = &[
    ("anywhere", "start the job with `hangprobe run -- COMMAND`"),
    (
        "host",
        "use sudo, or: sudo sysctl kernel.yama.ptrace_scope=0",
    ),
    CAPABILITY[1],
    CAPABILITY[2],
    (
        "Apptainer",
        "the host's setting holds inside; use `hangprobe run`, or ask for the sysctl",
    ),
];

pub const YAMA_ADMINISTRATORS: Fixes = &[
    YAMA_DESCENDANTS[1],
    CAPABILITY[1],
    CAPABILITY[2],
    APPTAINER_FOLLOWS_HOST,
];

pub const YAMA_NOBODY: Fixes = &[(
    "host",
    "lower kernel.yama.ptrace_scope in /etc/sysctl.d, and reboot",
)];

pub const SECCOMP: Fixes = &[
    (
        "host",
        "in a systemd unit, add @debug and @ipc to SystemCallFilter=",
    ),
    (
        "Docker",
        "docker run --cap-add SYS_PTRACE …, or --security-opt seccomp=unconfined",
    ),
    (
        "Kubernetes",
        "securityContext: {capabilities: {add: [SYS_PTRACE]}}, or seccompProfile: {type: Unconfined}",
    ),
    (
        "Apptainer",
        "leave out --security seccomp:…, or run hangprobe on the host",
    ),
];

pub const SECURITY_MODULE: Fixes = &[
    (
        "host",
        "look for a denial in dmesg or the audit log; for SELinux: sudo setsebool deny_ptrace 0",
    ),
    (
        "Docker",
        "docker run --security-opt apparmor=unconfined …, or --security-opt label=disable",
    ),
    (
        "Kubernetes",
        "securityContext: {appArmorProfile: {type: Unconfined}}",
    ),
    (
        "Apptainer",
        "leave out --security apparmor:… and selinux:…, or run hangprobe on the host",
    ),
];

pub const PERF: Fixes = &[
    ("host", "sudo sysctl kernel.perf_event_paranoid=2"),
    (
        "Docker",
        "docker run --cap-add PERFMON …; before Docker 23, SYS_ADMIN",
    ),
    (
        "Kubernetes",
        "securityContext: {capabilities: {add: [PERFMON]}}",
    ),
    APPTAINER_FOLLOWS_HOST,
];

pub const PID_NAMESPACE: Fixes = &[
    (
        "host",
        "run hangprobe on the node itself, with the pid that `ps` shows there",
    ),
    (
        "Docker",
        "docker exec CONTAINER hangprobe …; or docker run --pid=container:CONTAINER …",
    ),
    (
        "Kubernetes",
        "kubectl exec; or kubectl debug POD --target=CONTAINER; or shareProcessNamespace: true",
    ),
    (
        "Apptainer",
        "leave out --pid and --containall, or run hangprobe on the host",
    ),
];

pub const FOREIGN_PROC: Fixes = &[(
    "anywhere",
    "mount a /proc for this pid namespace, as `unshare --mount-proc` does",
)];

const APPTAINER_FOLLOWS_HOST: (&str, &str) = (
    "Apptainer",
    "the host's setting holds inside, so change it there",
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    Fine,
    /// Sampling works, but not for every process, or with less evidence.
    Limited,
    Refused,
}

pub struct Check {
    pub grade: Grade,
    subject: &'static str,
    finding: String,
    fixes: Fixes,
}

impl Check {
    pub fn fine(subject: &'static str, finding: impl Into<String>) -> Self {
        Self {
            grade: Grade::Fine,
            subject,
            finding: finding.into(),
            fixes: &[],
        }
    }

    pub fn limited(subject: &'static str, finding: impl Into<String>, fixes: Fixes) -> Self {
        Self {
            grade: Grade::Limited,
            fixes,
            ..Self::fine(subject, finding)
        }
    }

    pub fn refused(subject: &'static str, finding: impl Into<String>, fixes: Fixes) -> Self {
        Self {
            grade: Grade::Refused,
            fixes,
            ..Self::fine(subject, finding)
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (word, colour) = match self.grade {
            Grade::Fine => ("ok", AnsiColor::Green),
            Grade::Limited => ("limited", AnsiColor::Yellow),
            Grade::Refused => ("refused", AnsiColor::Red),
        };
        let style = colour.on_default();
        writeln!(
            formatter,
            "{style}{word:8}{style:#} {:13} {}",
            self.subject,
            plain(&self.finding)
        )?;
        self.fixes.iter().try_for_each(|(place, fix)| {
            writeln!(formatter, "{:11}{:12}{fix}", "", format!("{place}:"))
        })
    }
}
