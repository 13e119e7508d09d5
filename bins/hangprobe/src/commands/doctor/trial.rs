//! Tries each way of looking on a child of our own, since settings do not tell the whole story.

use std::hint::black_box;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hangprobe_attach::ReturnCounter;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::check::{self, Check};
use super::machine::Machine;
use super::process::{fixes_for, sample, stacks_read};

/// For the child to be given a processor.
const TIMEOUT: Duration = Duration::from_secs(5);
const SUBJECT_THREADS: usize = 2;

/// One thread sleeps until standard input closes. The other keeps passing the address that it prints.
pub fn be_subject() -> ! {
    #[inline(never)]
    fn lap() {
        black_box(());
    }
    thread::spawn(|| {
        io::stdin().read_line(&mut String::new()).ok();
        std::process::exit(0)
    });
    let lap = black_box(lap as fn());
    io::Write::write_all(&mut io::stdout(), format!("{}\n", lap as usize).as_bytes()).ok();
    loop {
        lap();
    }
}

pub fn checks(machine: &Machine) -> Result<Vec<Check>> {
    if !machine.has_own_proc {
        return Ok(Vec::new());
    }
    let mut command = Command::new("/proc/self/exe");
    command
        .args(["doctor", "--subject"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command
        .spawn()
        .context("cannot start a child to try the checks on")?;
    let line = child
        .stdout
        .take()
        .and_then(|output| BufReader::new(output).lines().next()?.ok());
    let address = line
        .and_then(|line| line.parse().ok())
        .context("the child for the checks did not start")?;
    let pid = child.id();
    let checks = vec![
        check_perf(pid, address, machine),
        check_sample(pid, machine),
        check_ptrace(pid, machine),
    ];
    child.kill()?;
    child.wait()?;
    Ok(checks)
}

fn check_perf(pid: u32, address: u64, machine: &Machine) -> Check {
    let limited = |cause: String, fixes| {
        Check::limited(
            "perf events",
            format!("{cause}, so a spinning wait is judged on weaker evidence"),
            fixes,
        )
    };
    let counter = match ReturnCounter::new(pid, address, 1) {
        Ok(counter) => counter,
        Err(error) if error.kind() != ErrorKind::PermissionDenied => {
            return limited(
                format!("this kernel has no hardware breakpoints to give ({error})"),
                &[],
            );
        }
        Err(_) => {
            return match machine.perf_paranoia {
                Some(level @ 3..) => {
                    limited(format!("perf_event_paranoid is {level}"), check::PERF)
                }
                _ if machine.has_seccomp_filter => limited(
                    "a seccomp filter forbids them".to_owned(),
                    &check::PERF[1..],
                ),
                _ => limited(
                    "a security module forbids them".to_owned(),
                    check::SECURITY_MODULE,
                ),
            };
        }
    };
    let deadline = Instant::now() + TIMEOUT;
    while Instant::now() < deadline {
        if counter.count().is_ok_and(|count| count > 0) {
            return Check::fine(
                "perf events",
                "a hardware breakpoint counted a child's calls",
            );
        }
        thread::sleep(Duration::from_millis(1));
    }
    limited(
        "hardware breakpoints never fire on this machine".to_owned(),
        &[],
    )
}

fn check_sample(pid: u32, machine: &Machine) -> Check {
    match sample(pid).map(|recording| stacks_read(&recording)) {
        Ok(SUBJECT_THREADS) => Check::fine(
            "attach",
            "read the stacks of a child's sleeping and running threads",
        ),
        Ok(0) => Check::refused(
            "attach",
            "no stack of a child could be read",
            check::SECURITY_MODULE,
        ),
        Ok(_) => Check::limited(
            "attach",
            "a child's sleeping thread was read, but not its running one",
            &[],
        ),
        Err(refusal) => Check::refused("attach", refusal.to_string(), fixes_for(&refusal, machine)),
    }
}

/// The child stays seized until it is killed.
fn check_ptrace(pid: u32, machine: &Machine) -> Check {
    let Err(error) = ptrace::seize(Pid::from_raw(pid.cast_signed()), ptrace::Options::empty())
    else {
        return Check::fine("ptrace", "running threads can be stopped for a moment");
    };
    let (cause, fixes) = match machine.yama_fixes() {
        _ if machine.has_seccomp_filter => {
            ("a seccomp filter forbids it".to_owned(), check::SECCOMP)
        }
        Some(fixes) => ("Yama forbids it".to_owned(), fixes),
        None => (
            format!("it fails ({})", error.desc()),
            check::SECURITY_MODULE,
        ),
    };
    Check::limited(
        "ptrace",
        format!("{cause}, so running threads are read only through perf events"),
        fixes,
    )
}
