//! The ways in which an interpreter is built, embedded and forked.

use std::path::Path;
use std::process::Command;

use super::scenes::frames_equal_the_programs_own;
use super::{is_plumbing, on_pythons, program, python_functions, script};
use crate::support::{Build, Scratch, Stack, Target, conda, run, snapshot, wait_asleep};

const FORKS: &str = "tests/python/programs/forks.py";

on_pythons!(a_forked_child_has_only_its_own_frames:
    debian "python3" #[ignore = "needs python3"]
    v3_8 "python3.8" #[ignore = "needs python3.8"]
    v3_13 "python3.13" #[ignore = "needs python3.13"]
);

fn a_forked_child_has_only_its_own_frames(python: &Path) {
    for route in ["os", "libc"] {
        let target = Target::start(script(python, "forks.py").arg(route));
        let child = target.ready_number(0);
        wait_asleep(child);
        let report = snapshot(child);
        let stack = report.stack(child);
        assert_eq!(
            python_functions(stack),
            [
                "park",
                "in_child",
                "forker",
                "run",
                "_bootstrap_inner",
                "_bootstrap"
            ]
        );
        stack.assert_at("in_child", FORKS, "child parks").assert_at(
            "forker",
            FORKS,
            "child starts",
        );
    }
}

/// 3.9 places its frames by counting, which depends most on names.
#[test]
#[ignore = "needs python3.9"]
fn a_stripped_and_renamed_interpreter_is_read() {
    let (scratch, prefix) = (Scratch::default(), conda("python3.9"));
    let copy = scratch.copy_as(&prefix.join("bin/python3.9"), "bin/trainer");
    run(Command::new("strip").arg(&copy)).success();
    std::os::unix::fs::symlink(prefix.join("lib"), scratch.join("lib")).unwrap();
    frames_equal_the_programs_own(&copy);
}

fn with_shared_library(need: &str) -> Build {
    let prefix = conda(need).display().to_string();
    let paths = [
        format!("-I{prefix}/include/{need}"),
        format!("-L{prefix}/lib"),
        format!("-Wl,-rpath,{prefix}/lib"),
    ];
    Build::new(program("host.c"))
        .flags(paths)
        .flag(format!("-l{need}"))
}

fn main_stack(command: &mut Command, check: impl FnOnce(&Stack)) {
    let target = Target::start(command);
    wait_asleep(target.pid());
    check(snapshot(target.pid()).stack(target.pid()));
}

fn assert_embedded(stack: &Stack) {
    stack
        .assert_order(&["host_wait", "script", "<module>", "run_script", "main"])
        .assert_complete();
    for function in ["host_wait", "run_script", "main"] {
        assert!(
            !is_plumbing(stack.frame(function)),
            "{function} is the host's own:\n{stack}"
        );
    }
}

#[test]
#[ignore = "needs python3.8, python3.10, python3.12, python3.14"]
fn a_shared_libpython_is_read_in_each_of_its_interpreters() {
    for need in ["python3.8", "python3.10", "python3.12", "python3.14"] {
        let mut host = with_shared_library(need).command();
        main_stack(host.arg("nested").env("PYTHONHOME", conda(need)), |stack| {
            assert_embedded(stack);
            assert_eq!(
                python_functions(stack),
                ["nested", "<module>", "script", "<module>"]
            );
            stack.assert_order(&["host_wait", "nested", "<module>", "host_nest", "script"]);
        });
    }
}

/// What Debian's `python3-config` says to compile and link with.
fn with_static_library(archive: &str) -> Build {
    let config = |option| {
        run(Command::new("/usr/bin/python3-config").arg(option))
            .success()
            .stdout
    };
    let directory = config("--configdir");
    let version = directory.split('-').nth(1).unwrap();
    let archive = format!("{}/libpython{version}{archive}", directory.trim());
    let libraries = ["-rdynamic", "-lexpat", "-lz", "-lm"];
    Build::new(program("host.c"))
        .flags(config("--includes").split_whitespace())
        .flag(archive)
        .flags(libraries)
}

#[test]
#[ignore = "needs python3-dev"]
fn a_static_libpython_leaves_the_hosts_frames_visible() {
    main_stack(
        with_static_library(".a")
            .flag("-no-pie")
            .command()
            .env("PYTHONHOME", "/usr"),
        assert_embedded,
    );
}

#[test]
#[ignore = "needs python3-dev"]
fn python_inside_a_plugin_is_found() {
    let plugin = with_static_library("-pic.a")
        .shared_library("libsolver.so")
        .path();
    let mut target = Target::start(
        Build::new(program("plugin_host.c"))
            .command()
            .arg(plugin)
            .env("PYTHONHOME", "/usr"),
    );
    target.send_line("load");
    target.wait_line("ready");
    wait_asleep(target.pid());
    assert_embedded(snapshot(target.pid()).stack(target.pid()));
}
