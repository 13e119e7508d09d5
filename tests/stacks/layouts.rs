//! However a module was linked and mapped, its addresses are read right.

use std::path::Path;

use super::{CHAIN, asleep, assert_chain_with_lines, chain_library, look, program, stack_of};
use crate::support::{Build, Stack, Target, hangprobe, run, wait_all_asleep, wait_running};

fn assert_program(flags: &[&str]) {
    let stack = stack_of(
        &mut Build::new(CHAIN).flag("-O2").flags(flags).command(),
        &[],
    );
    assert_chain_with_lines(stack.assert_certain());
}

fn assert_library(library: &Path) {
    assert_chain_with_lines(
        stack_of(program("host.c").command().arg(library), &[]).assert_certain(),
    );
}

#[test]
fn fixed_addresses_and_static_linking() {
    for flags in [
        &["-no-pie"][..],
        &["-static"],
        &["-static-pie"],
        &["-Wl,--build-id=none"],
    ] {
        assert_program(flags);
    }
}

#[test]
fn other_homes_of_the_unwind_table() {
    assert_program(&["-Wl,--no-eh-frame-hdr"]);
    assert_program(&["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]);
}

#[test]
fn several_executable_segments() {
    assert_program(&["-Wl,--section-start=.text=0x500000"]);
    assert_library(
        &chain_library()
            .flag("-Wl,--section-start=.text=0x500000")
            .path(),
    );
    assert_library(
        &chain_library()
            .flag("-Wl,-z,noseparate-code,-z,max-page-size=0x200000")
            .path(),
    );
}

/// Each of the chain's functions has a page to itself.
fn with_moved_code(arguments: [&str; 2]) -> Stack {
    let build = Build::new(CHAIN).source("tests/stacks/programs/moves_code.c");
    let flags = ["-O1", "-DLIBRARY", "-falign-functions=4096"];
    stack_of(build.flags(flags).command().args(arguments), &[])
}

#[test]
fn code_that_was_replaced_with_a_copy_keeps_its_names() {
    for arguments in [
        ["all", "anonymous"],
        ["page", "anonymous"],
        ["all", "memfd"],
    ] {
        assert_chain_with_lines(with_moved_code(arguments).assert_certain());
    }
}

#[test]
fn other_code_in_its_place_does_not_get_them() {
    let stack = with_moved_code(["other", "anonymous"]);
    assert!(stack.has("inner") && !stack.has("outer"), "{stack}");
}

#[test]
#[ignore = "needs lld, mold"]
fn other_linkers() {
    for linker in ["-fuse-ld=lld", "-fuse-ld=mold", "-fuse-ld=gold"] {
        assert_program(&[linker]);
        assert_library(&chain_library().flag(linker).path());
    }
}

#[test]
#[ignore = "needs patchelf"]
fn a_library_as_a_wheel_ships_it() {
    let repair = r#"patchelf --set-soname libchain-34a18dc3.so --set-rpath "\$ORIGIN/$(printf %04000d 0)" "$1""#;
    assert_library(&chain_library().then(repair).path());
}

#[test]
fn a_library_that_is_mapped_twice() {
    let target = Target::start(
        program("host.c")
            .command()
            .arg(chain_library().path())
            .arg("twice"),
    );
    target.wait_line("ready");
    wait_all_asleep(target.pid());
    let report = look(&target, &[]);
    assert_eq!(report.threads().count(), 2);
    for thread in report.threads() {
        let stack = report.stack_of(thread).assert_complete().assert_certain();
        stack
            .assert_chain(&["inner", "middle", "outer", "enter"])
            .assert_at("outer", CHAIN, "calls middle");
    }
}

#[test]
fn a_constructor_that_hangs_before_main() {
    let library = program("park.c")
        .shared_library("libpark.so")
        .flag("-Wl,-init,park")
        .path();
    let target = asleep(Build::new(CHAIN).command().env("LD_PRELOAD", library));
    let report = look(&target, &[]);
    assert!(
        report
            .stack(target.pid())
            .assert_complete()
            .assert_certain()
            .has("park"),
        "{report}"
    );
}

#[test]
fn stripped_code_is_known_by_the_start_of_its_function() {
    let build = Build::new(CHAIN)
        .flag("-O0")
        .then(r#"nm "$1" > names; strip "$1""#);
    let names = std::fs::read_to_string(build.path().with_file_name("names")).unwrap();
    let label = |name: &str| {
        let line = names
            .lines()
            .find(|line| line.ends_with(&format!(" {name}")))
            .unwrap();
        format!("chain+{:#x}", u64::from_str_radix(&line[..16], 16).unwrap())
    };
    let target = Target::start(build.command().arg("spin"));
    wait_running(target.pid());
    let flags = ["--samples", "10", "--interval", "1ms", "--format", "folded"];
    let output = run(hangprobe()
        .args(["attach", &target.pid().to_string()])
        .args(flags))
    .success();
    let expected = format!(
        "{};{};{} 10\n",
        label("main"),
        label("outer"),
        label("inner")
    );
    assert!(
        output.stdout.ends_with(&expected) && output.stdout.lines().count() == 1,
        "{}",
        output.stdout
    );
}
