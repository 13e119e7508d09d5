//! Damaged stacks and files cost frames or names, with a word on why. They cause no panic, hang or invented frame.

use std::fs;
use std::ops::Range;

use hangprobe_model::{Memory, Registers};
use nix::sys::stat::Mode;
use object::{Object, ObjectSection};
use proptest::collection::vec;
use proptest::prelude::any;
use proptest::sample::Index;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::debug_info::{Moved, SEPARATE};
use super::subject::{Subject, Words, names};
use super::{
    CHAIN, asleep, assert_chain_with_exports_only, chain_library, look, main_stack, notes_on,
    program, stack_of,
};
use crate::support::{Build, Scratch, Target, is_long};

#[test]
fn a_smashed_stack_ends_at_the_damage() {
    let build = program("smashed.c").flags(["-O0", "-fno-stack-protector"]);
    for (how, last, end) in [
        ("text", "victim", "bad_return_address"),
        ("zeros", "victim", "bad_return_address"),
        ("function", "victim", "bad_return_address"),
        ("cycle", "outer", "cycle"),
    ] {
        let stack = stack_of(build.command().arg(how), &[]);
        stack.assert_chain(&["park", "victim"]);
        assert_eq!(
            (stack.position(last) + 1, &*stack.end),
            (stack.frames.len(), end),
            "{how}\n{stack}"
        );
    }
}

fn extent(file: &[u8], section: &str) -> Range<usize> {
    let (start, size) = object::File::parse(file)
        .unwrap()
        .section_by_name(section)
        .unwrap()
        .file_range()
        .unwrap();
    start as usize..(start + size) as usize
}

#[test]
fn a_bad_debug_file_costs_its_names_and_gives_one_line() {
    let moved = Moved::new(chain_library().then(SEPARATE));
    let (path, whole) = (
        moved.directory.join("libchain.so.debug"),
        fs::read(moved.built.with_added_extension("debug")).unwrap(),
    );
    for contents in [
        Some(&whole[..whole.len() / 2]),
        Some(b"<html>"),
        Some(b""),
        None,
    ] {
        match contents {
            Some(contents) => fs::write(&path, contents).unwrap(),
            None => nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap(),
        }
        let report = moved.report(&[], &[]);
        assert_eq!(notes_on(&report, "libchain.so.debug").len(), 1, "{report}");
        assert_chain_with_exports_only(&main_stack(report));
        fs::remove_file(&path).unwrap();
    }
}

#[test]
fn a_damaged_library_keeps_what_is_whole_and_gives_one_line() {
    let (scratch, whole) = (
        Scratch::default(),
        fs::read(chain_library().path()).unwrap(),
    );
    let dwarf = extent(&whole, ".debug_info");
    let mut scrambled = whole.clone();
    scrambled[dwarf.clone()].fill(0xa5);
    for (name, contents, chain) in [
        ("cut.so", &whole[..dwarf.start], &["outer"][..]),
        ("dwarf.so", &scrambled, &["inner", "outer"]),
    ] {
        let report = look(
            &asleep(
                program("host.c")
                    .command()
                    .arg(scratch.write(name, contents)),
            ),
            &[],
        );
        assert_eq!(notes_on(&report, name).len(), 1, "{report}");
        main_stack(report)
            .assert_complete()
            .assert_certain()
            .assert_chain(&[chain, &["enter", "main"]].concat());
    }
}

fn check<S: Strategy>(cases: u32, strategy: S, test: impl FnMut(S::Value)) {
    let cases = if is_long() { cases * 20 } else { cases };
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let test = std::cell::RefCell::new(test);
    let run = |value| {
        test.borrow_mut()(value);
        Ok(())
    };
    TestRunner::new(config).run(&strategy, run).unwrap();
}

/// A sleeper's registers and stack.
fn capture(target: &Target) -> (Registers, Words) {
    let line = fs::read_to_string(format!("/proc/{}/syscall", target.pid())).unwrap();
    let mut numbers = line
        .split_whitespace()
        .rev()
        .map(|word| u64::from_str_radix(&word[2..], 16).unwrap());
    let (pc, sp) = (numbers.next().unwrap(), numbers.next().unwrap());
    let memory = Subject::new(target.pid()).memory;
    let words = (sp..memory.maps().find(sp).unwrap().end)
        .step_by(8)
        .map(|address| memory.read_u64(address).unwrap());
    (
        Registers::at(pc, sp),
        Words {
            start: sp,
            words: words.collect(),
        },
    )
}

#[test]
fn mutated_stacks() {
    let untabled = program("untabled.c")
        .source("tests/stacks/programs/untabled.S")
        .flags(["-rdynamic", "-O0"]);
    for (build, arguments) in [
        (untabled, ["framed_endless", "jit"]),
        (program("signals.c").flag("-O2"), ["nests", "info"]),
    ] {
        let target = asleep(build.command().args(arguments));
        let (mut subject, (registers, whole)) = (Subject::new(target.pid()), capture(&target));
        let true_walk = subject.walk(registers, &whole);
        let used = (true_walk
            .frames
            .iter()
            .filter_map(|frame| frame.cfa)
            .max()
            .unwrap()
            - whole.start) as usize
            / 8;
        let telling: Vec<_> = (0..used)
            .filter(|&index| subject.memory.maps().find(whole.words[index]).is_some())
            .collect();

        check(
            300,
            vec((any::<Index>(), any::<Index>(), any::<u64>()), 1..12),
            |changes| {
                let mut stack = whole.clone();
                for (slot, source, noise) in changes {
                    let value = whole.words[*source.get(&telling)];
                    stack.words[*slot.get(&telling)] =
                        [value, value, value ^ 1 << (noise >> 58), noise, u64::MAX]
                            [noise as usize % 5];
                }
                let walk = subject.walk(registers, &stack);
                assert_eq!(walk.frames[0].address, true_walk.frames[0].address);
                assert!(walk.frames.len() < used, "the walk went round in circles");
                for frame in &walk.frames {
                    let was_interrupted =
                        frame.site.found_by() == hangprobe_model::FoundBy::SignalContext;
                    let is_gap = frame.address.value() == 0;
                    assert!(
                        was_interrupted || is_gap || subject.space.is_code(frame.address.lookup())
                    );
                }
            },
        );
    }
}

#[test]
fn mutated_files() {
    let (scratch, build) = (Scratch::default(), Build::new(CHAIN).flag("-O2"));
    let (target, whole) = (
        asleep(&mut build.command()),
        fs::read(build.path()).unwrap(),
    );
    let (registers, stack) = capture(&target);
    let sections = ".eh_frame_hdr .eh_frame .dynamic .gnu.hash .dynsym .symtab .strtab .shstrtab \
                    .debug_aranges .debug_info .debug_abbrev .debug_line .debug_rnglists";
    let mut parts: Vec<_> = sections
        .split_whitespace()
        .map(|name| extent(&whole, name))
        .collect();
    parts.extend([0..800, extent(&whole, ".shstrtab").end..whole.len()]);
    let outer = Subject::new(target.pid()).symbol("outer");

    check(
        400,
        (any::<Index>(), vec((any::<Index>(), any::<u8>()), 1..8)),
        |(part, changes)| {
            let (mut file, part) = (whole.clone(), part.get(&parts));
            for (offset, byte) in changes {
                file[part.start + offset.index(part.len())] =
                    [byte, 0, 0xff, 0x80][usize::from(byte) % 4];
            }
            let mut subject =
                Subject::with_program(target.pid(), Some(&scratch.write("chain", file)));
            let walk = subject.walk(registers, &stack);
            assert_eq!(walk.frames[0].address.value(), registers.pc().unwrap());

            let site = |offset| {
                subject.space.site(
                    hangprobe_model::CodeAddress::Exact(outer - offset),
                    hangprobe_model::FoundBy::Cfi,
                )
            };
            let (names, notes) = names(&(0..40).map(|step| step * 4).map(site).collect::<Vec<_>>());
            assert!(names.len() >= 40 && notes.len() <= 1, "{names:?} {notes:?}");
            assert!(
                !notes
                    .iter()
                    .any(|note| note.contains("could not be understood")),
                "{notes:?}"
            );
        },
    );
}

#[test]
fn a_file_that_is_cut_short_after_it_was_mapped() {
    let (scratch, build) = (Scratch::default(), Build::new(CHAIN).flag("-O2"));
    let (target, copy) = (asleep(&mut build.command()), scratch.copy(&build.path()));
    let mut subject = Subject::with_program(target.pid(), Some(&copy));
    let address = hangprobe_model::CodeAddress::Exact(subject.symbol("inner"));
    let site = [subject.space.site(address, hangprobe_model::FoundBy::Cfi)];
    assert_eq!(names(&site), (vec!["inner".to_owned()], vec![]));

    fs::write(copy, "").unwrap();
    let (names, notes) = names(&site);
    assert_eq!((names, notes.len()), (vec!["?".to_owned()], 1), "{notes:?}");
}
