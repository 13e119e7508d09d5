//! Assembly and JIT code, whose frames lie over the stale frames of earlier calls.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use super::{asleep, look, main_stack, program};
use crate::support::{Stack, Target, wait_running};

fn start(function: &str, place: &str, flags: &[&str]) -> Target {
    let build = program("untabled.c")
        .source("tests/stacks/programs/untabled.S")
        .flag("-rdynamic")
        .flags(flags);
    let mut command = build.command();
    command.args([function, place]);
    if function != "leaf_endless" {
        return asleep(&mut command);
    }
    let target = Target::start(&mut command);
    wait_running(target.pid());
    target
}

const HOSTS: [&[&str]; 2] = [&["-O0"], &["-O2", "-fomit-frame-pointer"]];

/// The function is the one frame under `host`, which is marked as a guess.
#[track_caller]
fn assert_crossed(stack: &Stack, name: Option<&str>) {
    stack.assert_complete().assert_chain(&["host", "main"]);
    let host = stack.position("host");
    assert_eq!(stack.frames[host - 1].function.as_deref(), name, "{stack}");
    assert!(host == 1 || stack.frames[host - 2].is("park"), "{stack}");
    assert!(
        ["leaf", "frame_pointer", "scan"].contains(&&*stack.frames[host].found_by),
        "{stack}"
    );
}

fn cross(function: &str, found_by: &str) {
    for flags in HOSTS {
        for (place, name) in [("linked", Some(function)), ("jit", None)] {
            let stack = main_stack(look(&start(function, place, flags), &[]));
            assert_crossed(&stack, name);
            assert_eq!(stack.frame("host").found_by, found_by, "{stack}");
        }
    }
}

#[test]
fn the_frame_pointer_is_data() {
    cross("frame_pointer_as_data", "scan");
}

#[test]
fn the_old_stack_pointer_is_in_a_register() {
    cross("keeps_the_stack_pointer_in_a_register", "scan");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_old_stack_pointer_is_in_memory() {
    cross("keeps_the_stack_pointer_in_memory", "scan");
}

#[test]
fn a_frame_pointer_wins_over_stale_return_addresses() {
    cross("framed", "frame_pointer");
    cross("framed_endless", "frame_pointer");
}

#[test]
fn a_nearer_caller_wins_over_a_frame_pointer_that_would_skip_it() {
    cross("frameless_endless", "scan");
}

#[test]
fn the_size_of_a_frame_tells_its_caller_from_the_remains_of_earlier_calls() {
    cross("littered_endless", "scan");
}

#[test]
fn without_that_size_the_stack_ends() {
    for flags in HOSTS {
        let stack = main_stack(look(&start("littered_unmeasured", "jit", flags), &[]));
        assert_eq!(
            (stack.frames.len(), &*stack.end),
            (stack.position("park") + 2, "no_unwind_info"),
            "{stack}"
        );
    }
}

#[test]
fn an_interrupted_leaf() {
    cross("leaf_endless", "leaf");
}

#[test]
fn where_nothing_is_sound_the_stack_ends() {
    let stack = main_stack(look(&start("on_a_bare_stack", "linked", HOSTS[0]), &[]));
    assert_eq!(
        (stack.functions().last(), &*stack.end),
        (Some(&"on_a_bare_stack"), "no_unwind_info"),
        "{stack}"
    );
    assert_eq!(stack.frames.len(), stack.position("park") + 2, "{stack}");
}

#[test]
fn a_perf_map_gives_names_and_the_size_of_frames() {
    let target = start("framed_endless", "named-jit", HOSTS[1]);
    let stack = main_stack(look(&target, &["--stop", "none"]));
    fs::remove_file(format!("/tmp/perf-{}.map", target.pid())).unwrap();
    assert_crossed(&stack, Some("jit framed_endless"));
}

fn assert_map_is_ignored(change: impl Fn(&File)) {
    let target = start("framed_endless", "named-jit", HOSTS[1]);
    let path = format!("/tmp/perf-{}.map", target.pid());
    change(&File::open(&path).unwrap());
    let stack = main_stack(look(&target, &[]));
    fs::remove_file(path).unwrap();
    assert_crossed(&stack, None);
}

#[test]
fn a_perf_map_from_before_the_process_gives_no_names() {
    assert_map_is_ignored(|map| {
        map.set_modified(SystemTime::now() - Duration::from_secs(3600))
            .unwrap()
    });
}

#[test]
#[ignore = "needs root"]
fn another_users_perf_map_gives_no_names() {
    assert_map_is_ignored(|map| std::os::unix::fs::fchown(map, Some(65534), None).unwrap());
}
