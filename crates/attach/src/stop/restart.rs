//! Makes a call again whose result our stop changed. That one register is all that is ever written to a process.

use std::path::Path;

use crate::Call;

/// The kernel's own results, which never reach a program.
const ERESTARTNOINTR: i64 = 513;
const ERESTARTNOHAND: i64 = 514;
const ERESTART_RESTARTBLOCK: i64 = 516;

const GENERATORS: [&str; 4] = ["dev/zero", "dev/full", "dev/random", "dev/urandom"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Restarts {
    /// Only calls that failed with EINTR. Others could be started again at every stop, and never end.
    Failures,
    /// For a thread that is left alone once a stop has cost it any work.
    All { has_seccomp_filter: bool },
}

/// What to put in the place of `result`, which the thread's call is about to return.
pub(super) fn replacement(tid: u32, call: &Call, result: i64, restarts: Restarts) -> Option<i64> {
    if result == -i64::from(libc::EINTR) && call.is_repeatable() {
        return Some(-ERESTARTNOHAND);
    }
    let Restarts::All { has_seccomp_filter } = restarts else {
        return None;
    };
    // A filter may kill the thread for `restart_syscall`, so the sleep starts afresh instead.
    if result == -ERESTART_RESTARTBLOCK && has_seccomp_filter {
        return Some(-ERESTARTNOHAND);
    }
    let bytes = u64::try_from(result).ok().filter(|&bytes| bytes > 0)?;
    let is_short = call.length().is_none_or(|length| bytes < length);
    (is_short && makes_up_bytes(tid, call)).then_some(-ERESTARTNOINTR)
}

/// Such a call consumes nothing, so its first bytes can be thrown away.
fn makes_up_bytes(tid: u32, call: &Call) -> bool {
    let is_generator = |file: &Path| GENERATORS.iter().any(|name| file.ends_with(name));
    let descriptor = call.arguments[0] as i32;
    call.name() == "getrandom"
        || call.reads()
            && std::fs::read_link(format!("/proc/{tid}/fd/{descriptor}"))
                .is_ok_and(|file| is_generator(&file))
}
