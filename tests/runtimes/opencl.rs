use super::main_stack;
use crate::support::gpu::{self, OPENCL};
use crate::support::snapshot;

#[test]
#[ignore = "needs pocl"]
fn cl_finish_is_named_though_it_leaves_no_frame() {
    let stuck = gpu::opencl_blocked();
    let report = snapshot(stuck.pid());
    let stack = main_stack(&report, stuck.pid()).assert_at("await_queue", OPENCL, "waits");
    stack.assert_chain(&["clFinish", "await_queue", "main"]);
    assert_eq!(stack.frame("clFinish").found_by, "tail_call", "{stack}");

    let is_kernel = |function: &str| function.starts_with("_pocl_kernel_converge");
    assert!(
        report
            .stacks
            .iter()
            .flat_map(|stack| stack.functions())
            .any(is_kernel),
        "{report}"
    );
}
