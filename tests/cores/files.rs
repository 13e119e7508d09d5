//! Programs and libraries that have moved, gone or changed.

use std::fs;
use std::process::Command;

use super::{Scene, assert_nothing_false, assert_same, notes, relay, text};
use crate::support::cores::{abort, gcore, report};
use crate::support::{Scratch, run, snapshot, wait_all_asleep};

const NO_ID: &str = "-Wl,--build-id=none";

#[test]
#[ignore = "needs gdb, kernel-cores"]
fn a_missing_or_different_library_gives_no_false_name_or_frame() {
    for flags in [&[][..], &[NO_ID]] {
        let scene = Scene::built_with(flags, &["deadlock"]);
        let (live, library) = (snapshot(scene.pid()), scene.scratch.join("librelay.so"));
        let by_gdb = gcore(scene.pid(), &scene.scratch);
        wait_all_asleep(scene.pid());
        let cores = [by_gdb, abort(scene.pid())];
        assert_same(&report(&cores[..1], &[]), &live);

        let check = |flags: &[&str], why: &str| {
            for core in &cores {
                let found = report(&[core], flags);
                assert_nothing_false(found.assert_verdict("deadlock"), &live);
                let stack = found.stack_of(found.thread_in("forwards"));
                let last = stack.frames.last().unwrap();
                assert_eq!((last.module_name(), &last.function), ("librelay.so", &None));
                assert_eq!(stack.end, "no_unwind_info");
                found.stack(scene.pid()).assert_complete();
                assert!(
                    notes(&found).contains(&format!("librelay.so {why}")),
                    "{found}"
                );
            }
        };
        fs::remove_file(&library).unwrap();
        check(&[], "cannot be read");
        scene
            .scratch
            .copy(&relay().flags(flags).flag("-DOTHER").path());
        check(&[], "is from another build");
        check(&["--sysroot", "/"], "is from another build");
        // Opening it would wait for a writer.
        fs::remove_file(&library).unwrap();
        run(Command::new("mkfifo").arg(&library)).success();
        check(&[], "cannot be read (not a regular file)");
    }
}

#[test]
#[ignore = "needs gdb"]
fn files_that_have_moved_are_found_by_the_flags() {
    for flags in [&[][..], &[NO_ID]] {
        let (scene, new) = (Scene::built_with(flags, &["deadlock"]), Scratch::default());
        let (live, core) = (snapshot(scene.pid()), gcore(scene.pid(), &new));
        let inside = new.join(scene.scratch.path().strip_prefix("/").unwrap());
        fs::create_dir_all(&inside).unwrap();
        for name in ["scenes", "librelay.so"] {
            run(Command::new("cp")
                .arg("-p")
                .arg(scene.scratch.join(name))
                .arg(&inside))
            .success();
        }
        drop(scene);
        let without = report(&[&core], &[]);
        assert_nothing_false(&without, &live);
        assert!(!without.stacks.iter().any(|stack| stack.has("main")));

        assert_same(&report(&[&core], &["--sysroot", text(new.path())]), &live);
        let renamed = new.join("renamed");
        fs::rename(inside.join("scenes"), &renamed).unwrap();
        let flags = ["--executable", text(&renamed), "--debug-dir", text(&inside)];
        assert_same(&report(&[&core], &flags), &live);

        let wrong = report(&[&core], &["--executable", "/bin/sh"]);
        assert_nothing_false(&wrong, &live);
        assert!(
            notes(&wrong).contains("scenes that ran, and was not used"),
            "{wrong}"
        );
    }
}

#[test]
#[ignore = "needs gdb, binutils"]
fn a_stripped_library_gets_its_names_from_a_debug_file() {
    let (scene, debug) = (Scene::start(&["deadlock"]), Scratch::default());
    let (live, core) = (snapshot(scene.pid()), gcore(scene.pid(), &scene.scratch));
    let script =
        "objcopy --only-keep-debug $1 $2/librelay.so && strip -o $1.new $1 && mv $1.new $1";
    let library = scene.scratch.join("librelay.so");
    run(Command::new("sh").args(["-c", script, "sh", text(&library), text(debug.path())]))
        .success();
    let stripped = report(&[&core], &[]);
    let stack = stripped.stack_of(stripped.thread_in("forwards"));
    assert!(!stack.assert_complete().has("inner"));
    assert_same(
        &report(&[&core], &["--debug-dir", text(debug.path())]),
        &live,
    );
}
