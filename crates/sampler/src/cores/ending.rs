//! Tells a crash from a signal that was sent to a job that hung.
//!
//! MPI libraries, gfortran and Python catch SIGABRT, print a trace and raise it again. The core then names the process
//! itself as the sender, so it is the first signal that has to be found.

use hangprobe_core_file::{CoreFile, CoreThread, Signal};
use hangprobe_model::arch::SYSTEM_CALL_ARGUMENTS;
use hangprobe_model::{ProcessFiles, Register, Registers, fatal_signal_name};
use hangprobe_symbols::AddressSpace;
use hangprobe_unwind::Walk;
use nix::libc::SIGABRT;

/// Of a system call, on both processors.
const RESULT: Register = Register(0);
/// The last argument of `rt_sigprocmask`.
const SIGNAL_SET_BYTES: u64 = 8;

/// Why the core was written.
pub(super) enum Ending {
    Crash,
    /// Such a signal says nothing about the thread that happened to take it.
    Other {
        note: String,
        /// The thread's registers when the first signal came, if a handler has run since.
        interrupted: Option<Registers>,
    },
}

/// `thread` took the signal, and `walk` is its stack.
pub(super) fn find(
    core: &CoreFile,
    signal: Signal,
    thread: &CoreThread,
    walk: &Walk,
    space: &mut AddressSpace,
) -> Ending {
    let name = nix::sys::signal::Signal::try_from(signal.number)
        .map_or_else(|_| format!("signal {}", signal.number), |it| it.to_string());
    let sent = |how: &str, interrupted| Ending::Other {
        note: format!("the core file was written for a {name} that {how}, and not for a crash"),
        interrupted,
    };
    const BY_OTHER: &str = "another process sent";
    let is_other = |sender: u32| sender != core.files.inner_pid();
    if signal.sender.is_some_and(is_other) {
        return sent(BY_OTHER, None);
    }

    // Each signal frame with the frame that it interrupted, from the outermost in.
    let pairs = walk.frames.windows(2).rev();
    let handled = pairs.filter(|pair| pair[0].site.signal().is_some());
    let sender_of = |frame: Option<u64>| core.sender_in_frame(frame?, signal.number);
    if let Some(pair) =
        (handled.clone()).find(|pair| sender_of(pair[0].registers.sp()).is_some_and(is_other))
    {
        return sent(BY_OTHER, Some(pair[1].registers));
    }
    // A signal that is blocked in its handler comes once that has returned.
    if (core.sender_below(&thread.registers, signal.number)).is_some_and(is_other) {
        return sent(BY_OTHER, Some(thread.registers));
    }

    // Only a handler with `SA_SIGINFO` is told the sender. But a thread that aborts takes the signal as it sends it.
    if signal.number == SIGABRT && signal.sender.is_some() && !calls_abort(walk, space) {
        let first = match handled.clone().next() {
            Some([frame, interrupted]) if frame.site.signal() == Some(None) => {
                Some(interrupted.registers)
            }
            Some(_) => None,
            None => Some(thread.registers),
        };
        let others = core.threads.iter().filter(|it| it.tid != thread.tid);
        let mut all = first.iter().chain(
            others
                .filter(|it| it.call.is_none())
                .map(|it| &it.registers),
        );
        if first.is_some() && !all.any(|it| has_sent_abort(it, thread.inner_tid)) {
            return sent("no thread was raising", first);
        }
    }
    match fatal_signal_name(signal.number) {
        Some(_) => Ending::Crash,
        None => Ending::Other {
            note: format!("the core file was written for {name}"),
            interrupted: None,
        },
    }
}

/// Also true where that cannot be told.
fn calls_abort(walk: &Walk, space: &mut AddressSpace) -> bool {
    let library = (space.maps().all().iter()).find(|it| it.executable && it.is_libc());
    let abort = (library.cloned()).and_then(|library| space.symbol_address(&library, "abort"));
    let Some(abort) = abort.and_then(|abort| space.rule(abort)) else {
        return true;
    };
    let mut addresses = walk.frames.iter().map(|frame| frame.address.lookup());
    walk.end.is_cut() || addresses.any(|address| abort.function.contains(&address))
}

/// Whether these may be the registers after `tgkill`, `tkill` or `kill`, or after the call with which some versions of
/// `raise` then unblock the signal.
fn has_sent_abort(registers: &Registers, tid: u32) -> bool {
    let argument = |index: usize| registers.get(SYSTEM_CALL_ARGUMENTS[index]);
    let is_abort = |index| argument(index) == Some(SIGABRT as u64);
    registers.get(RESULT) == Some(0)
        && (is_abort(1)
            || is_abort(2) && argument(1) == Some(tid.into())
            || argument(3) == Some(SIGNAL_SET_BYTES) && argument(2) == Some(0))
}
