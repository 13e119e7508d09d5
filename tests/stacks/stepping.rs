//! Steps through a program, keeps its true stack by watching calls and returns, and walks it at every instruction.

use hangprobe_model::arch::{REGISTER_COUNT, SYSTEM_CALL_ARGUMENTS};
use hangprobe_model::{CodeAddress, FoundBy, Memory, Registers, StackEnd};
use hangprobe_unwind::Walk;
use nix::sys::ptrace;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use super::program;
use super::subject::{Subject, names};
use crate::support::Target;

#[cfg(target_arch = "x86_64")]
fn registers(pid: Pid) -> [u64; REGISTER_COUNT] {
    let r = ptrace::getregs(pid).unwrap();
    [
        r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12,
        r.r13, r.r14, r.r15, r.rip,
    ]
}

#[cfg(target_arch = "aarch64")]
fn registers(pid: Pid) -> [u64; REGISTER_COUNT] {
    let r = ptrace::getregs(pid).unwrap();
    [&r.regs[..], &[r.sp, r.pc]].concat().try_into().unwrap()
}

/// The return address, if the step from `before` to `after` was a call.
fn call(before: &Registers, after: &Registers, memory: &dyn Memory) -> Option<u64> {
    let address = match cfg!(target_arch = "x86_64") {
        true => memory.read_u64(after.sp().filter(|&sp| Some(sp + 8) == before.sp())?)?,
        false => after.get(hangprobe_model::Register(30))?,
    };
    let lengths = if cfg!(target_arch = "x86_64") {
        2..=8
    } else {
        4..=4
    };
    (lengths.contains(&address.wrapping_sub(before.pc()?)) && after.pc() != Some(address))
        .then_some(address)
}

#[derive(Debug, Default)]
struct Score {
    walks: usize,
    whole: usize,
}

/// Fails on any frame that is not on the true stack at that depth. `shown` picks the registers that the walk gets.
fn step_through(flags: &[&str], shown: fn(&Registers) -> Registers) -> Score {
    let target = Target::start(&mut program("workout.c").flags(flags).command());
    let pid = Pid::from_raw(target.pid() as i32);
    waitpid(pid, None).unwrap();
    let mut subject = Subject::new(target.pid());
    let (memory, first) = (subject.memory.clone(), subject.symbol("chooses"));
    let (mut now, mut truth, mut score) =
        (Registers::all(registers(pid)), Vec::new(), Score::default());
    for _ in 0..9 {
        let mut is_inside = false;
        while !is_inside || !truth.is_empty() {
            ptrace::step(pid, None).unwrap();
            waitpid(pid, None).unwrap();
            let before = std::mem::replace(&mut now, Registers::all(registers(pid)));
            is_inside |= now.pc() == Some(first);
            truth.extend(
                call(&before, &now, &*memory)
                    .filter(|_| is_inside)
                    .map(|address| (address, before.sp())),
            );
            truth.pop_if(|&mut (address, sp)| now.pc() == Some(address) && now.sp() == sp);
            if !truth.is_empty() {
                let walk = subject.walk(shown(&now), &*memory);
                let truth: Vec<_> = truth.iter().rev().map(|&(address, _)| address).collect();
                score.walks += 1;
                score.whole += usize::from(judge(&mut subject, &walk, &truth, flags));
            }
        }
    }
    assert!(score.walks > 2000, "{score:?}");
    score
}

/// Whether the walk is whole.
fn judge(subject: &mut Subject, walk: &Walk, truth: &[u64], flags: &[&str]) -> bool {
    let frames = walk
        .frames
        .iter()
        .skip(1)
        .filter(|frame| frame.site.found_by() != FoundBy::TailCall);
    let found: Vec<_> = frames.map(|frame| frame.address.value()).collect();
    if found.iter().zip(truth).any(|(found, truth)| found != truth) {
        let sites: Vec<_> = walk.frames.iter().map(|frame| frame.site.clone()).collect();
        let true_sites: Vec<_> = truth
            .iter()
            .map(|&at| subject.space.site(CodeAddress::Return(at), FoundBy::Cfi))
            .collect();
        let how: Vec<_> = sites.iter().map(|site| site.found_by()).collect();
        let pc = walk.frames[0].address;
        panic!(
            "{flags:?} at {pc:x?}:\n{:?}\n{how:?}\n{found:x?}, not\n{:?}\n{truth:x?}",
            names(&sites).0,
            names(&true_sites).0
        );
    }
    walk.end == StackEnd::Complete && found.len() > truth.len()
}

fn all(registers: &Registers) -> Registers {
    *registers
}

/// What the kernel shows of a sleeper. Arm's link register is left in, since most of these places are no system call.
fn few(registers: &Registers) -> Registers {
    let mut few = Registers::at(registers.pc().unwrap(), registers.sp().unwrap());
    for register in SYSTEM_CALL_ARGUMENTS
        .into_iter()
        .chain([hangprobe_model::Register(30)])
    {
        few.set(register, registers.get(register));
    }
    few
}

const NO_TABLES: [&str; 4] = [
    "-s",
    "-Wl,--export-dynamic-symbol=chooses",
    "-fno-asynchronous-unwind-tables",
    "-fno-unwind-tables",
];

#[test]
fn with_tables_every_stack_is_whole() {
    for level in ["-O0", "-O2"] {
        let score = step_through(&[level], all);
        assert_eq!(score.whole, score.walks);
    }
}

#[test]
fn with_a_sleepers_registers_no_frame_is_false() {
    for level in ["-O0", "-O2"] {
        let score = step_through(&[level, "-fno-omit-frame-pointer", "-Wl,-z,now"], few);
        eprintln!("{score:?}");
        assert!(score.whole * 10 > score.walks * 6, "{score:?}");
    }
}

#[test]
fn without_tables_every_stack_is_whole() {
    for flags in [
        ["-O0", "-fno-omit-frame-pointer"],
        ["-O2", "-fno-omit-frame-pointer"],
        ["-O2", "-fomit-frame-pointer"],
    ] {
        let score = step_through(&[&flags[..], &NO_TABLES].concat(), all);
        assert_eq!(score.whole, score.walks, "{flags:?}");
    }
}

#[test]
#[cfg(target_arch = "aarch64")]
fn with_signed_return_addresses_every_stack_is_whole() {
    for flags in [&[][..], &NO_TABLES] {
        let score = step_through(
            &[&["-O2", "-mbranch-protection=standard"], flags].concat(),
            all,
        );
        assert_eq!(score.whole, score.walks);
    }
}
