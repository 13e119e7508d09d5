//! Stacks go on through signal handlers, and say which signal it was.

use super::{program, stack_of};
use crate::support::{Frame, Stack};

const FILE: &str = "tests/stacks/programs/signals.c";

fn scene(name: &str, handler: &str) -> Stack {
    let stack = stack_of(
        program("signals.c")
            .flag("-O2")
            .command()
            .args([name, handler]),
        &[],
    );
    stack
        .assert_complete()
        .assert_order(&["handler", name, "main"]);
    assert_eq!(
        stack.frames[stack.position("handler") + 1].kind,
        "signal",
        "{stack}"
    );
    stack
}

fn signals(stack: &Stack) -> Vec<Option<i64>> {
    let number = |frame: &Frame| frame.json.get("signal").and_then(|number| number.as_i64());
    stack
        .frames
        .iter()
        .filter(|frame| frame.kind == "signal")
        .map(number)
        .collect()
}

#[test]
fn a_fault_is_at_its_own_line_under_any_kind_of_handler() {
    for handler in ["plain", "info", "alternate"] {
        let stack = scene("faults", handler);
        stack.assert_certain().assert_at("faults", FILE, "faults");
        assert_eq!(
            stack.position("faults"),
            stack.position("handler") + 2,
            "{stack}"
        );
        assert_eq!(stack.frame("faults").found_by, "signal_context");
        assert_eq!(signals(&stack), [Some(libc::SIGSEGV.into())]);
    }
}

#[test]
fn a_crash_is_known_without_the_kernels_record() {
    assert_eq!(
        signals(&scene("aborts", "plain")),
        [Some(libc::SIGABRT.into())]
    );
    assert_eq!(
        signals(&scene("reads_past_a_file", "plain")),
        [Some(libc::SIGBUS.into())]
    );
}

#[test]
fn any_other_signal_is_known_only_by_the_kernels_record() {
    assert_eq!(
        signals(&scene("is_interrupted", "info")),
        [Some(libc::SIGVTALRM.into())]
    );
    assert_eq!(signals(&scene("is_interrupted", "alternate")), [None]);
}

#[test]
fn a_handler_that_faults() {
    let stack = scene("nests", "alternate");
    stack
        .assert_certain()
        .assert_chain(&["faults", "faults_again"]);
    assert_eq!(
        signals(&stack),
        [Some(libc::SIGSEGV.into()), Some(libc::SIGUSR1.into())]
    );
}

#[test]
fn a_call_to_an_address_that_holds_no_code() {
    let stack = scene("calls_nothing", "plain");
    stack.assert_at("calls_nothing", FILE, "calls nothing");
    let wild = &stack.frames[stack.position("calls_nothing") - 1];
    assert_eq!(
        (wild.offset, &wild.module, &wild.function),
        (Some(0x71_2345_6000), &None, &None),
        "{stack}"
    );
    assert_eq!(stack.frame("calls_nothing").found_by, "leaf");
    assert_eq!(signals(&stack), [Some(libc::SIGSEGV.into())]);
}

#[test]
fn in_a_static_program() {
    let stack = stack_of(
        program("signals.c")
            .flags(["-O2", "-static"])
            .command()
            .args(["faults", "plain"]),
        &[],
    );
    stack
        .assert_complete()
        .assert_certain()
        .assert_order(&["handler", "faults", "main"]);
}
