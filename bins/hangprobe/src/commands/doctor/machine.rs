//! The settings that decide what hangprobe may do.

use std::fs;
use std::os::unix::fs::MetadataExt;

use hangprobe_attach::status_field;

use super::check::{self, Check, Fixes};

const CAP_SYS_PTRACE: u32 = 19;
/// The inode that the kernel gives to the first pid namespace.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

pub struct Machine {
    yama: Option<i32>,
    pub perf_paranoia: Option<i32>,
    may_trace_all: bool,
    pub has_seccomp_filter: bool,
    is_in_pid_namespace: bool,
    /// /proc numbers processes as we do.
    pub has_own_proc: bool,
}

impl Machine {
    pub fn read() -> Self {
        let setting = |name| {
            fs::read_to_string(format!("/proc/sys/kernel/{name}"))
                .ok()?
                .trim()
                .parse()
                .ok()
        };
        let own = |name| status_field("self", name).ok().flatten();
        let capabilities = own("CapEff").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
        Self {
            yama: setting("yama/ptrace_scope"),
            perf_paranoia: setting("perf_event_paranoid"),
            may_trace_all: capabilities.is_some_and(|mask| mask >> CAP_SYS_PTRACE & 1 == 1),
            has_seccomp_filter: own("Seccomp").is_some_and(|mode| mode != "0"),
            is_in_pid_namespace: namespace("self", "pid")
                .is_some_and(|inode| inode != FIRST_PID_NAMESPACE),
            has_own_proc: own("Pid") == Some(std::process::id().to_string()),
        }
    }

    pub fn checks(&self) -> Vec<Check> {
        vec![
            self.check_yama(),
            self.check_capabilities(),
            self.check_namespace(),
        ]
    }

    /// The fixes for Yama, where it stands in our way.
    pub fn yama_fixes(&self) -> Option<Fixes> {
        match (self.yama?, self.may_trace_all) {
            (1, false) => Some(check::YAMA_DESCENDANTS),
            (2, false) => Some(check::YAMA_ADMINISTRATORS),
            (3.., _) => Some(check::YAMA_NOBODY),
            _ => None,
        }
    }

    fn check_yama(&self) -> Check {
        let Some(scope) = self.yama else {
            return Check::fine("Yama", "not active in this kernel");
        };
        let finding = |meaning| format!("ptrace_scope is {scope}: {meaning}");
        match (scope, self.yama_fixes()) {
            (0, _) => Check::fine("Yama", finding("it adds no limit")),
            (_, None) => Check::fine("Yama", finding("CAP_SYS_PTRACE lifts its limit")),
            (1, Some(fixes)) => Check::limited(
                "Yama",
                finding("only hangprobe's own descendants can be sampled"),
                fixes,
            ),
            (2, Some(fixes)) => {
                Check::refused("Yama", finding("sampling takes CAP_SYS_PTRACE"), fixes)
            }
            (_, Some(fixes)) => {
                Check::refused("Yama", finding("nobody may look at another process"), fixes)
            }
        }
    }

    fn check_capabilities(&self) -> Check {
        let user = nix::unistd::geteuid();
        match (self.may_trace_all, user.is_root()) {
            (true, _) => Check::fine(
                "capabilities",
                "CAP_SYS_PTRACE: every user's processes can be sampled",
            ),
            (false, false) => Check::fine(
                "capabilities",
                format!("none needed for the processes of uid {user}"),
            ),
            (false, true) => {
                let finding =
                    "root without CAP_SYS_PTRACE: other users' processes cannot be sampled";
                Check::limited("capabilities", finding, check::CAPABILITY)
            }
        }
    }

    fn check_namespace(&self) -> Check {
        match (self.has_own_proc, self.is_in_pid_namespace) {
            (false, _) => Check::refused(
                "namespace",
                "/proc is missing, or belongs to another pid namespace",
                check::FOREIGN_PROC,
            ),
            (true, true) => Check::fine(
                "namespace",
                "a container's: only the processes inside it are visible",
            ),
            (true, false) => Check::fine(
                "namespace",
                "the host's: processes in containers are visible too",
            ),
        }
    }
}

pub fn namespace(process: &str, kind: &str) -> Option<u64> {
    fs::metadata(format!("/proc/{process}/ns/{kind}"))
        .ok()
        .map(|file| file.ino())
}

#[cfg(test)]
mod tests {
    use super::super::check::Grade;
    use super::*;

    #[test]
    fn yama_is_graded_by_its_scope_and_our_capability() {
        let cases = [
            (None, false, Grade::Fine, "not active"),
            (Some(0), false, Grade::Fine, "no limit"),
            (Some(1), false, Grade::Limited, "hangprobe run -- COMMAND"),
            (Some(1), true, Grade::Fine, "lifts"),
            (
                Some(2),
                false,
                Grade::Refused,
                "sysctl kernel.yama.ptrace_scope=0",
            ),
            (Some(2), true, Grade::Fine, "lifts"),
            (Some(3), true, Grade::Refused, "reboot"),
        ];
        for (yama, may_trace_all, grade, words) in cases {
            let check = Machine {
                yama,
                may_trace_all,
                ..Machine::read()
            }
            .check_yama();
            assert!(
                check.grade == grade && check.to_string().contains(words),
                "{check}"
            );
        }
    }
}
