//! A function that ends in a jump leaves no frame, but its caller's call instruction still names it.

use std::ffi::OsStr;

use super::{program, stack_of};
use crate::support::Stack;

fn scene(name: &str, flags: &[&str]) -> Stack {
    let library = program("entry_points.c")
        .shared_library("libentry.so")
        .flags(["-O2", "-s"])
        .path();
    let build = program("calls_entry_points.c")
        .flag("-O2")
        .flags(flags.iter().map(OsStr::new).chain([library.as_ref()]));
    stack_of(build.command().arg(name), &[])
}

fn inferred(stack: &Stack) -> Vec<&str> {
    let frames = stack
        .frames
        .iter()
        .filter(|frame| frame.found_by == "tail_call");
    frames
        .filter_map(|frame| frame.function.as_deref())
        .collect()
}

fn assert_finish_is_inferred(flags: &[&str]) {
    let stack = scene("by_name", flags);
    stack
        .assert_complete()
        .assert_certain()
        .assert_chain(&["finish", "by_name", "main"]);
    assert_eq!(inferred(&stack), ["finish"], "{flags:?}\n{stack}");
    let worker = &stack.frames[stack.position("finish") - 1];
    assert_eq!(
        (worker.module_name(), &worker.function),
        ("libentry.so", &None),
        "{stack}"
    );
}

#[test]
fn through_the_plt() {
    for flags in [
        &["-Wl,-z,lazy"][..],
        &["-Wl,-z,now"],
        &["-Wl,-z,norelro", "-no-pie"],
    ] {
        assert_finish_is_inferred(flags);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn through_the_got_or_a_plt_for_control_flow_protection() {
    assert_finish_is_inferred(&["-fno-plt"]);
    assert_finish_is_inferred(&["-fcf-protection", "-Wl,-z,ibtplt"]);
}

#[test]
#[ignore = "needs lld, mold"]
fn through_the_plt_of_other_linkers() {
    assert_finish_is_inferred(&["-fuse-ld=lld"]);
    assert_finish_is_inferred(&["-fuse-ld=mold"]);
}

#[test]
fn within_a_program() {
    let stack = scene("jumps", &[]);
    stack.assert_chain(&["finish", "by_name", "jumps", "main"]);
    assert_eq!(
        (inferred(&stack), stack.frame("jumps").line),
        (vec!["finish", "jumps"], None)
    );
}

#[test]
fn not_through_a_pointer_that_may_have_changed() {
    let stack = scene("through_a_pointer", &[]);
    stack.assert_chain(&["redirects", "through_a_pointer", "main"]);
}
