//! A thread that is left asleep shows no frame pointer, and on Arm no link register.

use super::{program, stack_of};
use crate::support::Stack;

fn scene(arguments: &[&str], stop: &str) -> [Stack; 2] {
    ["-O0", "-O2"].map(|level| {
        let build = program("frames.c").flags([
            level,
            "-fno-omit-frame-pointer",
            "-fno-optimize-sibling-calls",
        ]);
        stack_of(build.command().args(arguments), &["--stop", stop])
    })
}

#[test]
fn frames_of_a_fixed_size_need_no_stop() {
    for chain in [
        &["fixed", "main"][..],
        &["in_a_switch", "main"],
        &["takes_many", "pushes_arguments", "main"],
    ] {
        for stack in scene(&[chain[chain.len() - 2]], "none") {
            stack.assert_complete().assert_certain().assert_chain(chain);
        }
    }
}

#[test]
fn frames_of_a_varying_size_are_certain_by_default() {
    let recursion = ["recurs", "recurs", "recurs", "arrays_in_recursion", "main"];
    for chain in [
        &["realigned", "main"][..],
        &["with_array", "array_over_litter", "main"],
        &recursion,
    ] {
        for stack in scene(&[chain[chain.len() - 2]], "running") {
            stack.assert_complete().assert_certain().assert_chain(chain);
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn without_a_stop_the_one_record_that_follows_a_call_to_the_function_is_taken_and_labelled() {
    for chain in [
        &["realigned", "main"][..],
        &["with_array", "array_over_litter", "main"],
    ] {
        for stack in scene(&[chain[chain.len() - 2]], "none") {
            stack.assert_complete().assert_chain(chain);
            assert_eq!(stack.frame(chain[1]).found_by, "frame_record", "{stack}");
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn without_a_stop_several_such_records_end_the_stack() {
    for stack in scene(&["arrays_in_recursion"], "none") {
        assert_eq!(
            (stack.functions().last(), &*stack.end),
            (Some(&"recurs"), "unknown_register"),
            "{stack}"
        );
    }
}

#[test]
fn a_sleeper_in_a_leaf_function_is_certain_by_default() {
    for stack in scene(&["through_a_pointer"], "running") {
        stack.assert_complete().assert_certain().assert_chain(&[
            "syscall",
            "one_call",
            "through_a_pointer",
            "main",
        ]);
    }
}

#[test]
#[cfg(target_arch = "aarch64")]
fn without_a_stop_the_caller_of_a_leaf_is_found_as_far_as_the_code_shows() {
    for stack in scene(&["one_call"], "none") {
        stack
            .assert_complete()
            .assert_chain(&["syscall", "one_call", "main"]);
        stack.assert_at("one_call", "tests/stacks/programs/frames.c", "one call");
        assert_eq!(stack.frames[1].found_by, "scan");
    }
    for stack in scene(&["two_calls"], "none") {
        stack
            .assert_complete()
            .assert_chain(&["syscall", "two_calls", "main"]);
        assert_eq!(stack.frames[1].line, None, "{stack}");
    }
    for stack in scene(&["through_a_pointer"], "none") {
        stack
            .assert_complete()
            .assert_chain(&["through_a_pointer", "main"]);
        assert_eq!(
            (stack.position("through_a_pointer"), stack.frames[1].offset),
            (2, None),
            "{stack}"
        );
    }
}

#[test]
fn a_coroutine_has_a_whole_stack() {
    for stack in scene(&["in_a_coroutine"], "running") {
        assert_eq!(
            stack.assert_complete().frames.len(),
            stack.position("fixed") + 2,
            "{stack}"
        );
    }
}

#[test]
fn five_thousand_frames_are_whole() {
    let build = program("frames.c").flag("-O0");
    let stack = stack_of(build.command().args(["deep", "5000"]), &[]);
    stack.assert_complete().assert_chain(&["descend", "main"]);
    assert_eq!(
        stack
            .frames
            .iter()
            .filter(|frame| frame.is("descend"))
            .count(),
        5001
    );
}

#[test]
fn past_the_limit_a_stack_is_cut() {
    let stack = stack_of(
        program("frames.c")
            .flag("-O0")
            .command()
            .args(["deep", "30000"]),
        &[],
    );
    assert_eq!(
        (stack.frames.len(), &*stack.end),
        (hangprobe_unwind::DEPTH_LIMIT, "depth_limit")
    );
}
