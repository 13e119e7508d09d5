use std::process::Command;

use crate::support::{Scratch, Target, conda, snapshot, source, wait_in_call};

#[test]
#[ignore = "needs julia"]
fn a_c_call_under_compiled_julia_is_walked_to_main() {
    let depot = Scratch::default();
    let mut julia = Command::new(conda("julia").join("bin/julia"));
    julia
        .arg("--startup-file=no")
        .arg(source("tests/runtimes/programs/blocked_call.jl"));
    let target = Target::start(julia.env("JULIA_DEPOT_PATH", depot.path()));
    wait_in_call(target.pid(), libc::SYS_read);

    let report = snapshot(target.pid());
    let stack = report.stack(target.pid()).assert_complete();
    stack.assert_order(&[
        "ijl_toplevel_eval_in",
        "jl_repl_entrypoint",
        "main",
        "_start",
    ]);

    // `await_reply`, `exchange` and the wrapper through which the interpreter calls it are in no file.
    let native = stack.frames.iter().filter(|frame| frame.kind == "native");
    let callers: Vec<_> = native
        .skip_while(|frame| frame.module_name().starts_with("libc."))
        .take(4)
        .collect();
    assert!(
        callers[..3]
            .iter()
            .all(|frame| frame.function.is_none() && frame.file.is_none()),
        "{stack}"
    );
    assert!(
        callers[3].module_name().starts_with("libjulia-internal"),
        "{stack}"
    );
}
