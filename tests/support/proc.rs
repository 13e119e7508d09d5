//! Reads /proc, and waits for what it shows.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long any one wait may last. Only a failing test gets there, so it allows for a loaded or emulated machine.
pub fn patience() -> Duration {
    Duration::from_secs(if cfg!(target_arch = "aarch64") {
        300
    } else {
        90
    })
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < patience(), "gave up waiting for {what}");
        sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(25)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

fn thread_file(tid: u32, name: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{tid}/task/{tid}/{name}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn numbered_entries(directory: &str) -> Vec<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// A line of a thread's `status` file, such as `TracerPid`.
pub fn status_field(tid: u32, field: &str) -> Option<String> {
    let status = thread_file(tid, "status")?;
    status.lines().find_map(|line| {
        Some(
            line.strip_prefix(field)?
                .strip_prefix(':')?
                .trim()
                .to_owned(),
        )
    })
}

/// The kernel's letter for a thread's state: `R`, `S`, `D`, `T`, `t` or `Z`.
pub fn thread_state(tid: u32) -> Option<char> {
    status_field(tid, "State")?.chars().next()
}

pub fn is_alive(pid: u32) -> bool {
    threads(pid)
        .into_iter()
        .any(|tid| !matches!(thread_state(tid), None | Some('Z' | 'X')))
}

/// In the order in which they started.
pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// Waits until the process has a thread of that name.
#[track_caller]
pub fn thread_named(pid: u32, name: &str) -> u32 {
    let has_name = |tid: &u32| status_field(*tid, "Name").is_some_and(|found| found == name);
    wait_for(&format!("a thread of {pid} named {name}"), || {
        threads(pid).into_iter().find(has_name)
    })
}

pub fn children(pid: u32) -> Vec<u32> {
    let lists: String = threads(pid)
        .into_iter()
        .filter_map(|tid| thread_file(tid, "children"))
        .collect();
    lists
        .split_whitespace()
        .map(|child| child.parse().unwrap())
        .collect()
}

pub fn descendants(pid: u32) -> Vec<u32> {
    children(pid)
        .into_iter()
        .flat_map(|child| [vec![child], descendants(child)].concat())
        .collect()
}

#[track_caller]
pub fn wait_state(tid: u32, state: char) {
    wait_until(&format!("thread {tid} to be in state {state}"), || {
        thread_state(tid) == Some(state)
    });
}

/// Waits until the thread sleeps in a system call, such as `libc::SYS_futex`.
#[track_caller]
pub fn wait_in_call(tid: u32, call: libc::c_long) {
    let prefix = format!("{call} ");
    let is_in_call = || thread_file(tid, "syscall").is_some_and(|line| line.starts_with(&prefix));
    wait_until(
        &format!("thread {tid} to sleep in system call {call}"),
        is_in_call,
    );
}

/// Waits until the thread sleeps in an `ioctl` with that request.
#[track_caller]
pub fn wait_in_ioctl(tid: u32, request: u32) {
    let is_in_call = || {
        let line = thread_file(tid, "syscall")?;
        let mut words = line.split(' ');
        let is_ioctl = words.next()?.parse() == Ok(libc::SYS_ioctl);
        // Callers that keep the request in an int pass it with its sign extended.
        (is_ioctl && words.nth(1)?.ends_with(&format!("{request:x}"))).then_some(())
    };
    wait_for(
        &format!("thread {tid} to sleep in ioctl {request:#x}"),
        is_in_call,
    );
}

/// Waits until the thread has used 20 ms more of CPU time, which takes it from its ready line into its loop.
#[track_caller]
pub fn wait_running(tid: u32) {
    let nanoseconds = || {
        thread_file(tid, "schedstat")?
            .split(' ')
            .next()?
            .parse::<u64>()
            .ok()
    };
    let goal = nanoseconds().map(|before| before + 20_000_000);
    wait_until(&format!("thread {tid} to run"), || nanoseconds() > goal);
}

/// Waits until the thread is in an interruptible sleep, and stays there for a moment.
#[track_caller]
pub fn wait_asleep(tid: u32) {
    wait_settled(&format!("thread {tid} to sleep"), || vec![tid]);
}

/// Waits until every thread of the process is asleep at the same time.
#[track_caller]
pub fn wait_all_asleep(pid: u32) {
    wait_settled(&format!("every thread of {pid} to sleep"), || threads(pid));
}

/// Two looks that agree tell a lasting sleep from a short one on the way to it.
#[track_caller]
fn wait_settled(what: &str, tids: impl Fn() -> Vec<u32>) {
    let run_counts = |tid| thread_file(tid, "schedstat").filter(|_| thread_state(tid) == Some('S'));
    let mut before = None;
    wait_until(what, || {
        let now: Option<Vec<_>> = tids().into_iter().map(run_counts).collect();
        let settled = now.as_ref().is_some_and(|counts| !counts.is_empty()) && now == before;
        before = now;
        settled
    });
}

/// A program says that it is ready just before its wait. It has got there when each of its threads has
/// stayed asleep, used more CPU time than the way there takes, or gone round a sleeping loop.
pub fn settle(pids: &[u32]) {
    let totals = |tid: u32| {
        let line = fs::read_to_string(format!("/proc/{tid}/task/{tid}/schedstat")).ok()?;
        let numbers: Vec<u64> = line
            .split_whitespace()
            .map(|number| number.parse().unwrap())
            .collect();
        Some((numbers[0], numbers[2]))
    };
    let sleeps = |tid| {
        status_field(tid, "voluntary_ctxt_switches")?
            .parse::<u64>()
            .ok()
    };
    let all = || pids.iter().flat_map(|&pid| threads(pid));
    let start: Vec<_> = all().map(|tid| (tid, totals(tid), sleeps(tid))).collect();
    let mut before = Vec::new();
    wait_until("the program to settle", || {
        let now: Vec<_> = all()
            .map(|tid| (tid, totals(tid), thread_state(tid)))
            .collect();
        let is_settled = now.iter().all(|seen @ &(tid, totals, state)| {
            let (_, first, first_sleeps) = start
                .iter()
                .find(|first| first.0 == tid)
                .unwrap_or(&(0, None, None));
            let has_run = totals.unwrap_or_default().0 > first.unwrap_or_default().0 + 50_000_000;
            let has_looped = sleeps(tid) > Some(first_sleeps.unwrap_or_default() + 20);
            // Among busy neighbours, a loop that yields gets many turns and next to no time.
            let has_yielded = totals.unwrap_or_default().1 > first.unwrap_or_default().1 + 100;
            state != Some('R') && before.contains(seen) || has_run || has_looped || has_yielded
        });
        before = now;
        is_settled
    });
}
