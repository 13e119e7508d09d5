//! Runs a test on each supported Python.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Build, conda};

/// Makes a test of `$check(&Path)` for each interpreter, or for those that are listed.
#[allow(unused_macros)]
macro_rules! on_pythons {
    ($check:ident) => {
        $crate::support::on_pythons!($check:
            debian "python3" #[ignore = "needs python3"]
            v3_8 "python3.8" #[ignore = "needs python3.8"]
            v3_9 "python3.9" #[ignore = "needs python3.9"]
            v3_10 "python3.10" #[ignore = "needs python3.10"]
            v3_11 "python3.11" #[ignore = "needs python3.11"]
            v3_12 "python3.12" #[ignore = "needs python3.12"]
            v3_13 "python3.13" #[ignore = "needs python3.13"]
            v3_13_free_threaded "python3.13t" #[ignore = "needs python3.13t"]
            v3_14 "python3.14" #[ignore = "needs python3.14"]
            v3_14_free_threaded "python3.14t" #[ignore = "needs python3.14t"]
            v3_15 "python3.15" #[ignore = "needs python3.15"]
        );
    };
    ($check:ident: $($test:ident $need:literal #[$ignore:meta])*) => {
        mod $check {
            $(
                #[test]
                #[$ignore]
                fn $test() {
                    super::$check(&$crate::support::interpreter($need));
                }
            )*
        }
    };
}
pub(crate) use on_pythons;

/// Debian's is stripped and not position-independent.
pub fn interpreter(need: &str) -> PathBuf {
    if need == "python3" {
        "/usr/bin/python3".into()
    } else {
        conda(need).join("bin/python3")
    }
}

/// The command that runs a Python program.
pub fn python_script(interpreter: &Path, program: &Path) -> Command {
    let mut command = Command::new(interpreter);
    command.arg("-B").arg(program).env_remove("PYTHON_GIL");
    // Free-threaded 3.13 yields 40 times whenever it takes a type lock that it already holds, and so 9,000
    // times in `import asyncio`. Each yield gives a time slice to every busy test, which can take minutes.
    if interpreter.iter().any(|part| part == "python3.13t") {
        let library =
            Build::new("tests/support/programs/no_yield.c").shared_library("libno_yield.so");
        command.env("LD_PRELOAD", library.path());
    }
    command
}
