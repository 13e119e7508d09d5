//! Stacks put together word by word, for rules that compilers seldom emit.

#![cfg(target_arch = "x86_64")]

use hangprobe_model::arch::FRAME_POINTER;
use hangprobe_model::{FoundBy, Register, Registers, StackEnd};
use hangprobe_unwind::Walk;

use self::Word::{Code, Number, Slot};
use super::subject::{Subject, Words, names};
use super::{CHAIN, asleep};
use crate::support::Build;

const RBX: Register = Register(3);
const R12: Register = Register(12);
const START: u64 = 0x1000;

#[derive(Clone, Copy)]
enum Word {
    /// The return address after the call in this function.
    Code(&'static str),
    /// The address of this word of the stack.
    Slot(u64),
    Number(u64),
}

fn walk(function: &'static str, known: &[(Register, Word)], stack: &[Word]) -> Walk {
    let target = asleep(
        &mut Build::new(CHAIN)
            .source("tests/stacks/programs/rules.S")
            .command(),
    );
    let mut subject = Subject::new(target.pid());
    let mut value = |word| match word {
        Code(function) => subject.symbol(&format!("in_{function}")),
        Slot(index) => START + 8 * index,
        Number(number) => number,
    };
    let mut registers = Registers::at(value(Code(function)), START);
    known
        .iter()
        .for_each(|&(register, word)| registers.set(register, Some(value(word))));
    let stack = Words {
        start: START,
        words: stack.iter().map(|&word| value(word)).collect(),
    };
    subject.walk(registers, &stack)
}

#[track_caller]
fn assert_walk(walk: &Walk, functions: &[&str], end: StackEnd) {
    let sites: Vec<_> = walk.frames.iter().map(|frame| frame.site.clone()).collect();
    assert_eq!(names(&sites).0, functions);
    assert_eq!(walk.end, end);
}

#[test]
fn a_callee_saved_register_is_restored_and_carried_outwards() {
    let stack = [
        Slot(4),
        Code("based_on_rbx"),
        Number(1),
        Number(2),
        Code("root"),
    ];
    let walk = walk(
        "saves_rbx",
        &[(R12, Number(7)), (Register(0), Number(9))],
        &stack,
    );
    assert_walk(
        &walk,
        &["saves_rbx", "based_on_rbx", "root"],
        StackEnd::Complete,
    );
    assert_eq!(
        walk.frames
            .iter()
            .map(|frame| frame.cfa)
            .collect::<Vec<_>>(),
        [Some(START + 16), Some(START + 40), None]
    );
    assert_eq!(
        [R12, Register(0)].map(|register| walk.frames[2].registers.get(register)),
        [Some(7), None]
    );
    assert!(!walk.wants_registers);
}

#[test]
fn a_register_in_another_register() {
    let walk = walk(
        "moves_rbx_to_r12",
        &[(R12, Slot(2))],
        &[Code("based_on_rbx"), Number(1), Code("root")],
    );
    assert_walk(
        &walk,
        &["moves_rbx_to_r12", "based_on_rbx", "root"],
        StackEnd::Complete,
    );
}

#[test]
fn an_unknown_register_ends_the_walk() {
    let lost = walk(
        "loses_rbx",
        &[(RBX, Slot(1))],
        &[Code("based_on_rbx"), Code("root")],
    );
    assert_walk(
        &lost,
        &["loses_rbx", "based_on_rbx"],
        StackEnd::UnknownRegister,
    );
    assert!(walk("based_on_rbx", &[], &[Code("root")]).wants_registers);
}

#[test]
fn expressions() {
    let stack = [
        Slot(5),
        Slot(4),
        Number(1),
        Code("based_on_rbx"),
        Number(2),
        Code("root"),
    ];
    assert_walk(
        &walk("by_expression", &[], &stack),
        &["by_expression", "based_on_rbx", "root"],
        StackEnd::Complete,
    );
    assert_walk(
        &walk("endless_expression", &[], &stack),
        &["endless_expression"],
        StackEnd::NoUnwindInfo,
    );
}

#[test]
fn the_frame_pointer_comes_from_the_prologue_and_not_from_a_stale_record() {
    let walk = walk(
        "framed",
        &[],
        &[Slot(2), Code("saves_rbx"), Number(0), Code("root")],
    );
    assert_walk(&walk, &["framed", "root"], StackEnd::Complete);
    assert_eq!(
        (walk.frames[1].site.found_by(), walk.wants_registers),
        (FoundBy::Prologue, false)
    );
}

#[test]
fn a_cycle_and_a_short_copy_end_the_walk() {
    let cycle = walk(
        "framed",
        &[(FRAME_POINTER, Slot(0))],
        &[Slot(0), Code("framed")],
    );
    assert_walk(&cycle, &["framed", "framed"], StackEnd::Cycle);
    assert_walk(
        &walk("saves_rbx", &[], &[Number(0)]),
        &["saves_rbx"],
        StackEnd::UnreadableStack,
    );
}

#[test]
fn an_address_outside_the_maps_asks_for_new_ones() {
    let walk = walk("saves_rbx", &[], &[Number(0), Number(0x2000)]);
    assert_walk(&walk, &["saves_rbx"], StackEnd::BadReturnAddress);
    assert!(walk.outside_maps);
}
