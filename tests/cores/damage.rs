//! Cores that are cut short, foreign or mutated.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use object::LittleEndian as Little;
use object::elf::{FileHeader64, PT_NOTE};
use object::read::elf::{FileHeader, ProgramHeader};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{Scene, assert_nothing_false, notes, python, relay, text};
use crate::support::cores::{abort, gcore, kernel_core, report, report_command, send_abort};
use crate::support::{Scratch, is_long, run, snapshot, wait_all_asleep, wrap};

#[test]
#[ignore = "needs kernel-cores"]
fn a_core_that_met_the_size_limit_gives_the_stacks_that_it_holds() {
    // How much fits in depends on the size of the processor's registers.
    let cut_before_the_library = |kilobytes: u64| {
        let scene = Scene::start(&["deadlock"]);
        let (pid, live) = (scene.pid(), snapshot(scene.pid()));
        let core = kernel_core(pid, Some(kilobytes << 10), || send_abort(pid));
        let found = report(&[&core], &[]);
        (notes(&found).contains("librelay.so")).then_some((scene, live, core, found))
    };
    let (scene, live, core, found) = [120, 104, 88, 72]
        .into_iter()
        .find_map(cut_before_the_library)
        .unwrap();
    let pid = scene.pid();
    assert!(
        notes(&found).contains("the core file was cut short"),
        "{found}"
    );
    assert_eq!(found.threads().count(), live.threads().count());
    assert_nothing_false(&found, &live);
    assert_eq!(found.stack(pid).end, "unreadable_stack");
    assert!(
        found.stacks.iter().any(|stack| stack.has("run_thread")),
        "{found}"
    );

    // The library's first page was lost, and this file is younger than the core.
    fs::remove_file(scene.scratch.join("librelay.so")).unwrap();
    scene.scratch.copy(&relay().flag("-DOTHER").path());
    let found = report(&[&core], &[]);
    assert_nothing_false(&found, &live);
    assert!(
        !found.stacks.iter().any(|stack| stack.has("impostor")),
        "{found}"
    );
}

#[test]
#[ignore = "needs kernel-cores, zstd"]
fn nothing_is_false_wherever_a_core_is_cut() {
    let scene = Scene::start(&["deadlock"]);
    let (live, core) = (snapshot(scene.pid()), abort(scene.pid()));
    let whole = fs::read(&core).unwrap();
    let cuts = (1..24)
        .map(|part| (scene.scratch).write(format!("{part}"), &whole[..whole.len() * part / 24]));
    let found = report(&Vec::from_iter(cuts), &[]);
    assert!(found.processes.len() > 20);
    assert_nothing_false(&found, &live);

    for length in [30, 64, 1000] {
        let cut = scene.scratch.write("cut", &whole[..length]);
        run(&mut report_command(&[cut]))
            .code(1)
            .stderr_has("cut short before the registers");
    }
    let script = "zstd --zstd=wlog=16 <$1 | head -c -100 >$1.zst";
    run(Command::new("sh").args(["-c", script, "sh", text(&core)])).success();
    let found = report(&[core.with_added_extension("zst")], &[]);
    assert!(
        notes(found.assert_verdict("deadlock")).contains("cut short"),
        "{found}"
    );
}

#[test]
#[ignore = "needs gdb, zstd"]
fn a_core_of_another_processor_is_refused_by_its_name() {
    let scene = Scene::start(&["plain"]);
    let whole = fs::read(gcore(scene.pid(), &scene.scratch)).unwrap();
    let other = match cfg!(target_arch = "x86_64") {
        true => (18, 183, "64-bit Arm"),
        false => (18, 62, "x86-64"),
    };
    for (at, value, name) in [other, (18, 21, "POWER"), (4, 1, "a 32-bit process")] {
        let mut bytes = whole.clone();
        bytes[at] = value;
        let core = scene.scratch.write("foreign", bytes);
        run(Command::new("zstd").arg("-qf").arg(&core)).success();
        for file in [core.with_added_extension("zst"), core] {
            let refusal = run(&mut report_command(&[file])).code(1);
            refusal.stderr_has(&format!("it is a core file of {name}, and"));
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Set(u64),
    Add(i64),
    Flip(u32),
    /// To a value from elsewhere in the core, which is often a valid address.
    Copy(Index),
}

fn change() -> impl Strategy<Value = Change> {
    let edges = vec![
        0,
        1,
        0xffff,
        1 << 31,
        0xffff_ffff,
        1 << 47,
        (1 << 57) - 4096,
        1 << 63,
        !7,
        !0,
    ];
    prop_oneof![
        select(edges).prop_map(Change::Set),
        any::<u64>().prop_map(Change::Set),
        select(vec![-4096, -8, -1, 1, 8, 4096]).prop_map(Change::Add),
        (0..64_u32).prop_map(Change::Flip),
        any::<Index>().prop_map(Change::Copy),
    ]
}

/// The words that are not zero: in the headers, in the notes, and anywhere.
fn places(core: &[u8]) -> [Vec<usize>; 3] {
    let header = FileHeader64::<Little>::parse(core).unwrap();
    let segments = header.program_headers(Little, core).unwrap();
    let notes = segments.iter().find(|it| it.p_type(Little) == PT_NOTE);
    let (start, size) = notes.unwrap().file_range(Little);
    let filled = |range: Range<usize>| {
        let starts = (range.start..range.end - 8).step_by(4);
        Vec::from_iter(starts.filter(|&at| core[at..at + 4] != [0; 4]))
    };
    let headers = 20..size_of_val(header) + size_of_val(segments);
    [
        headers,
        start as usize..(start + size) as usize,
        20..core.len(),
    ]
    .map(filled)
}

/// One run reads many cores, so that symbols are loaded only once for them all.
fn survives_mutations(core: &Path, runs: u32, most_changes: usize) {
    const CORES_PER_RUN: usize = 25;
    let (whole, scratch) = (fs::read(core).unwrap(), Scratch::default());
    let places = places(&whole);
    let word = |at: usize| u64::from_le_bytes(*whole[at..].first_chunk().unwrap());
    let mutation = (
        0..places.len(),
        vec((any::<Index>(), change()), 1..most_changes),
    );
    let mut runner = TestRunner::new(Config {
        cases: if is_long() { runs * 30 } else { runs },
        rng_seed: RngSeed::Fixed(17),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..Config::default()
    });
    let outcome = runner.run(&vec(mutation, CORES_PER_RUN), |mutations| {
        let mut files = vec![core.to_owned()];
        for (number, (area, changes)) in mutations.into_iter().enumerate() {
            // The copy keeps the holes, which are most of a core.
            let path = scratch.join(number.to_string());
            run(Command::new("cp")
                .arg("--sparse=always")
                .arg(core)
                .arg(&path))
            .success();
            let file = fs::File::options().write(true).open(&path).unwrap();
            // A few changes to the headers are enough to lose all else.
            for (place, change) in changes.into_iter().take([3, 12, usize::MAX][area]) {
                let at = *place.get(&places[area]);
                let value = match change {
                    Change::Set(value) => value,
                    Change::Add(step) => word(at).wrapping_add_signed(step),
                    Change::Flip(bit) => word(at) ^ 1 << bit,
                    Change::Copy(from) => word(*from.get(&places[area])),
                };
                file.write_all_at(&value.to_le_bytes(), at as u64).unwrap();
            }
            files.push(path);
        }
        // The limit also counts the unused stack of each module's thread, so it can stop only a wild size.
        let peak = scratch.join("peak");
        let mut limited = Command::new("time");
        limited.args(["--format=%M", "--output", text(&peak)]);
        limited.args(["prlimit", "--data=2000000000"]);
        let output = run(&mut wrap(limited, report_command(&files).arg("--locals"))).success();
        prop_assert!(!output.stderr.contains("panicked"), "{}", output.stderr);
        let kilobytes: u64 = fs::read_to_string(peak).unwrap().trim().parse().unwrap();
        prop_assert!(kilobytes < 200_000, "{kilobytes} kB were resident");
        Ok(())
    });
    if let Err(error) = outcome {
        panic!("{}", error.to_string().lines().take(20).collect::<String>());
    }
}

#[test]
#[ignore = "needs gdb, kernel-cores, time"]
fn mutated_native_cores_cause_no_panic_and_no_large_allocation() {
    let scene = Scene::start(&["deadlock"]);
    survives_mutations(&gcore(scene.pid(), &scene.scratch), 8, 400);
    wait_all_asleep(scene.pid());
    survives_mutations(&abort(scene.pid()), 8, 400);
}

#[test]
#[ignore = "needs python3, kernel-cores, time"]
fn mutated_python_cores_cause_no_panic_and_no_large_allocation() {
    let (target, _scratch) = python::start(Path::new("/usr/bin/python3"));
    survives_mutations(&abort(target.pid()), 3, 4000);
}
