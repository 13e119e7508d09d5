//! A call's arguments are found wherever they still are, and one that may have changed is left out.

use hangprobe_model::Pattern;

use super::{asleep, program};
use crate::support::rank_calls;

fn assert_arguments(compiler: &str, flags: &[&str]) {
    let build = program("arguments.cpp").compiler(compiler).flags(flags);
    let target = asleep(&mut build.flags(["-rdynamic", "-s"]).command());
    let calls = rank_calls(target.pid(), &["--samples", "1"]);
    let operations = calls.iter().flat_map(|call| &call.operations);
    let shown = Vec::from_iter(operations.map(|operation| (operation.peer, operation.tag)));
    let truth = |peer: u32| (Some(Pattern::Is(peer)), Some(Pattern::Is(peer as i32 + 10)));
    for kept in [1, 2, 3, 4, 9] {
        assert!(shown.contains(&truth(kept)), "{kept} is not in {shown:?}");
    }
    assert_eq!(shown.len(), 10, "{shown:?}");
    // Of a tag that was changed, the compiler may have left a copy somewhere.
    for (peer, tag) in shown {
        let fits = |(true_peer, true_tag)| {
            (peer.is_none() || peer == true_peer) && (tag.is_none() || tag == true_tag)
        };
        assert!((1..=10).map(truth).any(fits), "{peer:?} with {tag:?}");
    }
}

#[test]
#[ignore = "needs g++"]
fn from_gcc() {
    assert_arguments("g++", &["-O2"]);
}

#[test]
#[ignore = "needs g++"]
fn from_gcc_with_frame_pointers_and_at_a_fixed_address() {
    assert_arguments(
        "g++",
        &[
            "-O3",
            "-fno-omit-frame-pointer",
            "-fstack-protector-all",
            "-fno-pie",
            "-no-pie",
        ],
    );
}

#[test]
#[ignore = "needs g++"]
fn from_gcc_unoptimized() {
    assert_arguments("g++", &["-O0"]);
}

#[test]
#[ignore = "needs clang, g++"]
fn from_clang() {
    assert_arguments("clang++", &["-O2"]);
}

#[test]
#[ignore = "needs clang, g++"]
fn from_clang_unoptimized() {
    assert_arguments("clang++", &["-O0"]);
}
