//! Keeps Ctrl-Z from suspending hangprobe while it holds a thread or runs a timer, and lets a wait for a stop be cut short.

#![allow(unsafe_code)]

use std::os::unix::thread::JoinHandleExt;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};

/// Ignored by default, so one that strays does nothing.
const WAKE: Signal = Signal::SIGURG;
const SUSPEND: [Signal; 3] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];
const POLL: Duration = Duration::from_micros(200);

static HOLDS: AtomicUsize = AtomicUsize::new(0);
static SUSPENSIONS: AtomicUsize = AtomicUsize::new(0);

thread_local!(static PREPARED: () = prepare_thread());

/// To be called on each thread that a hold depends on, since the handler must not run there.
pub(super) fn prepare_thread() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        set(
            WAKE,
            &SigAction::new(
                SigHandler::Handler(do_nothing),
                SaFlags::empty(),
                SigSet::empty(),
            ),
        );
        let action = SigAction::new(
            SigHandler::Handler(suspend),
            SaFlags::SA_RESTART,
            SigSet::from_iter(SUSPEND),
        );
        for signal in SUSPEND {
            if let Some(chosen) =
                set(signal, &action).filter(|old| !matches!(old.handler(), SigHandler::SigDfl))
            {
                set(signal, &chosen);
            }
        }
    });
    SigSet::from_iter(SUSPEND).thread_block().ok();
    SigSet::from(WAKE).thread_unblock().ok();
}

/// Whether hangprobe itself ignores the signal.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Ends the system call that `thread` waits in.
pub(super) fn wake(thread: &JoinHandle<()>) {
    // SAFETY: the thread's id is valid until its handle is joined or dropped.
    unsafe { libc::pthread_kill(thread.as_pthread_t(), WAKE as libc::c_int) };
}

fn set(signal: Signal, action: &SigAction) -> Option<SigAction> {
    // SAFETY: our handlers use only atomics and async-signal-safe calls.
    unsafe { signal::sigaction(signal, action) }.ok()
}

extern "C" fn do_nothing(_: libc::c_int) {}

/// Does what the signal does by default, once no thread is held.
extern "C" fn suspend(number: libc::c_int) {
    let Ok(signal) = Signal::try_from(number) else {
        return;
    };
    let errno = nix::errno::Errno::last_raw();
    if SUSPENSIONS.fetch_add(1, SeqCst) == 0 {
        while HOLDS.load(SeqCst) > 0 {
            std::thread::sleep(POLL);
        }
        let ours = set(
            signal,
            &SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty()),
        );
        signal::raise(signal).ok();
        SigSet::from(signal).thread_unblock().ok();
        ours.map(|ours| set(signal, &ours));
    }
    SUSPENSIONS.fetch_sub(1, SeqCst);
    nix::errno::Errno::set_raw(errno);
}

/// While one of these lives, hangprobe is not suspended.
pub(crate) struct Hold(());

impl Hold {
    pub fn begin() -> Self {
        PREPARED.with(|()| ());
        loop {
            HOLDS.fetch_add(1, SeqCst);
            let hold = Self(());
            if SUSPENSIONS.load(SeqCst) == 0 {
                return hold;
            }
            drop(hold);
            std::thread::sleep(POLL);
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        HOLDS.fetch_sub(1, SeqCst);
    }
}
