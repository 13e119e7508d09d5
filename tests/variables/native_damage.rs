//! Damaged debug information costs variables. It causes no panic and no hang.

use std::fs;
use std::process::Command;

use object::{Object, ObjectSection};
use proptest::collection::vec;
use proptest::prelude::any;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::{Build, Report, Scratch, Target, hangprobe, is_long, run, wait_all_asleep};

#[test]
fn mutated_debug_information() {
    let build = Build::new("tests/variables/programs/native.c").flags(["-O2", "-gdwarf-5"]);
    let whole = fs::read(build.path()).unwrap();
    let file = object::File::parse(&*whole).unwrap();
    let extent = |name| file.section_by_name(name).unwrap().file_range().unwrap();
    let sections = [".debug_info", ".debug_info", ".debug_loclists"].map(extent);
    let config = Config {
        cases: if is_long() { 1000 } else { 30 },
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let changes = vec((any::<Index>(), any::<Index>(), any::<u8>()), 1..8);
    let check = |changes: Vec<(Index, Index, u8)>| {
        let mut bytes = whole.clone();
        for (section, offset, byte) in changes {
            let &(start, size) = section.get(&sections);
            bytes[start as usize + offset.index(size as usize)] = byte;
        }
        let scratch = Scratch::default();
        // A copy made by this process could still be open in a child of another test, and then cannot be run.
        let script = r#"cp "$0" "$0.copy"; chmod +x "$0.copy"; exec "$0.copy""#;
        let target = Target::start(
            Command::new("sh")
                .args(["-ec", script])
                .arg(scratch.write("mutant", bytes)),
        );
        wait_all_asleep(target.pid());
        let flags = ["--samples", "1", "--locals", "--format", "json"];
        let output = run(hangprobe()
            .args(["attach", &target.pid().to_string()])
            .args(flags))
        .success();
        assert!(!output.stderr.contains("panicked"), "{}", output.stderr);
        assert!(
            !output.stdout.contains("its variables are missing"),
            "{}",
            output.stdout
        );
        Report::of(output)
            .stack(target.pid())
            .assert_complete()
            .assert_order(&["kinds", "main"]);
        Ok(())
    };
    TestRunner::new(config).run(&changes, check).unwrap();
}
