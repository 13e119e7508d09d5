//! The variables of C, C++, Fortran and Rust frames, against the values that the programs set and against gdb.

use hangprobe_model::Value;

use super::native_values::{Values, samples};
use crate::support::{Build, Target};

fn program(extension: &str, flags: &[&str]) -> Build {
    let build = Build::new(format!("tests/variables/programs/native.{extension}")).flags(flags);
    match extension {
        "f90" => build
            .source("tests/variables/programs/native_wait.c")
            .flag("-fno-inline")
            .flag("-fno-ipa-cp")
            .flag("-fno-ipa-sra"),
        "cc" => build.flag("-std=c++17"),
        _ => build,
    }
}

/// With whether each is optimized.
fn builds(extension: &str, compiler: &str) -> Vec<(Build, bool)> {
    let flags = [
        ["-O0", "-gdwarf-4"],
        ["-O0", "-gdwarf-5"],
        ["-O2", "-gdwarf-4"],
        ["-O2", "-gdwarf-5"],
    ];
    let build = |flags: [&str; 2]| {
        (
            program(extension, &flags).compiler(compiler),
            flags[0] == "-O2",
        )
    };
    flags.map(build).into()
}

/// Optimization may cost a value that is behind a `~`.
fn expect(values: &Values, is_optimized: bool, function: &str, expected: &str) {
    values.assert(
        function,
        &expected.replace('~', if is_optimized { "?" } else { "" }),
    );
}

fn check_c(build: &Build, is_optimized: bool) -> Values {
    let values = Values::of(&mut build.command());
    let expect = |function, expected| expect(&values, is_optimized, function, expected);
    expect("inlined", "twice = ~8\n sum = ~16\n bounds.high = ~8");
    expect(
        "scopes",
        "count = 6\n i = ~4\n shadowed = ~104\n split.low = ~7\n split.high = ~8",
    );
    assert_eq!(values.get("scopes", "closed"), None);
    expect("scopes", "later = ?none");
    expect(
        "kinds",
        r#"one = ~1
        calls = 1
        constant = -42
        tiny = ~-1
        port = ~65535
        lowest = ~-9223372036854775807
        highest = ~18446744073709551614
        done = ~true
        ratio = ~0.100000
        residual = ~NaN
        wide = ~-2.500000
        phase = ~FAILED
        unnamed = ~7
        text = ~"café"
        nothing = ~<0x0>
        wild = ~<0x1>
        row = ~3 items
        row[2] = ~12
        grid = 10 items
        grid[7] = 8
        solver.step = ~6
        solver.method = ~"jacobi""#,
    );
    expect(
        "forgets",
        "tag = 77\n scale = ~1.500000\n passed_on = ~123456789012",
    );
    expect("reentered", "turns = ~8");
    expect("jumped_to", "amount = ~21");
    expect(
        "main",
        r#"state.step = 6
        state.residual = 0.125000
        state.phase = SOLVING
        state.method = "jacobi"
        state.label = "12345678"
        state.limits = <limits>
        state.level = 5
        state.offset = -3
        state.hidden = 9
        state.either = <union>"#,
    );
    values
}

fn check_cpp(build: &Build, is_optimized: bool) -> Values {
    let values = Values::of(&mut build.command());
    let expect = |function, expected| expect(&values, is_optimized, function, expected);
    expect("operator()", "attempt = ~4");
    expect(
        "Trainer::run",
        r#"epoch = 3
        mode = ~Evaluate
        path = "/data/set"
        stem = "/data"
        shape[0] = 3
        batch = ~30
        this.step = 6
        this.name = "nnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnn"
        this.losses = 2 items
        this.losses[1] = 0.250000
        this.pending = 3
        this.stopping = true"#,
    );
    expect("repeat", "times = 3\n trainer.step = 6");
    values
}

fn check_fortran(build: &Build, is_optimized: bool) -> Values {
    let values = Values::of(&mut build.command());
    let expect = |function, expected| expect(&values, is_optimized, function, expected);
    expect(
        "relax",
        r#"step = 6
        residual = 0.250000
        method = ~"gauss-seidel"
        mesh.cells = 64
        mesh.periodic = true
        mesh.label = "fine"
        converged = false
        omega = ?none
        by_value = ~3
        field = ~2 items
        field[1] = ~3.000000
        spare = ~not allocated
        sweep = ~3
        counts = 3 items
        counts[0] = 6
        shift.im = -1.000000
        held = ~7"#,
    );
    expect(
        "forgets",
        "tag = 2\n step = 6\n mesh.spacing = 0.500000\n field[3] = 4.000000",
    );
    values
}

#[cfg(target_arch = "x86_64")]
fn check_rust(build: &Build, is_optimized: bool) -> Values {
    let values = Values::of(&mut build.command());
    expect(
        &values,
        is_optimized,
        "solve",
        r#"job.step = 6
        job.name = "mesh"
        job.phase = Solving
        job.pending = ?3
        method = "jacobi"
        weights[1] = 0.100000
        one = ~1
        limit = <Some>
        limit.__0 = -9
        previous = None
        sizes = 3 items
        sizes[2] = 3
        letter = "b""#,
    );
    values
}

/// The floor is far enough below what was measured to allow for other versions of the compilers.
fn against_gdb(builds: Vec<(Build, bool)>, check: fn(&Build, bool) -> Values) {
    for (build, is_optimized) in builds {
        let (both, all) = check(&build, is_optimized).compare_with_gdb();
        assert!(
            all >= 5 && both * 100 >= all * 70,
            "only {both} of gdb's {all} values"
        );
    }
}

#[test]
#[ignore = "needs gdb"]
fn c_from_gcc_agrees_with_gdb() {
    against_gdb(builds("c", "gcc"), check_c);
}

#[test]
#[ignore = "needs clang gdb"]
fn c_from_clang_agrees_with_gdb() {
    against_gdb(builds("c", "clang"), check_c);
}

#[test]
#[ignore = "needs g++ gdb"]
fn cpp_from_gcc_agrees_with_gdb() {
    against_gdb(builds("cc", "g++"), check_cpp);
}

#[test]
#[ignore = "needs g++ clang gdb"]
fn cpp_from_clang_agrees_with_gdb() {
    against_gdb(builds("cc", "clang++"), check_cpp);
}

#[test]
#[ignore = "needs gfortran gdb"]
fn fortran_agrees_with_gdb() {
    against_gdb(builds("f90", "gfortran"), check_fortran);
}

fn without_gdb(extension: &str, compiler: &str, check: fn(&Build, bool) -> Values) {
    for level in ["-O0", "-O2"] {
        let build = program(extension, &[level, "-gdwarf-5"]).compiler(compiler);
        check(&build, level == "-O2");
    }
}

#[test]
fn c_has_the_values_that_it_set() {
    without_gdb("c", "gcc", check_c);
}

#[test]
#[ignore = "needs g++"]
fn cpp_has_the_values_that_it_set() {
    without_gdb("cc", "g++", check_cpp);
}

#[test]
#[ignore = "needs gfortran"]
fn fortran_has_the_values_that_it_set() {
    without_gdb("f90", "gfortran", check_fortran);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn rust() {
    check_rust(&program("rs", &[]), false);
    check_rust(&program("rs", &["-O"]), true);
}

#[test]
fn an_entry_value_is_not_taken_across_a_jump() {
    let values = check_c(&program("c", &["-O2", "-gdwarf-5"]).compiler("gcc"), true);
    values.assert("reentered", "turns = <OptimisedOut>");
    values.assert("jumped_to", "amount = <OptimisedOut>");
    values.assert("forgets", "scale = 1.500000");
    if cfg!(target_arch = "x86_64") {
        values.assert("forgets", "passed_on = 123456789012");
    }
}

#[test]
fn a_register_that_a_sleeping_thread_does_not_show_is_unknown() {
    let build = program("c", &["-O2", "-gdwarf-5"]).compiler("gcc");
    let values = Values::of(build.command().env("REST_IN_READ", "1"));
    values.assert("scopes", "count = ?6\n i = ?4\n split.high = ?8");
    values.assert("forgets", "tag = 77");
    values.assert("main", "state.step = 6");
    if cfg!(target_arch = "x86_64") {
        values.assert("inlined", "sum = <UnknownRegister>");
    }
}

#[test]
#[ignore = "needs clang"]
fn a_frame_pointer_that_a_sleeping_thread_does_not_show_follows_from_the_walk() {
    let build = program("c", &["-O0", "-gdwarf-5"]).compiler("clang");
    Values::of(build.command().env("REST_IN_READ", "1")).assert("scopes", "count = 6\n i = 4");
}

#[test]
fn a_separate_compressed_debug_file() {
    let separate = r#"objcopy --only-keep-debug --compress-debug-sections "$1" "$1.debug"
                      objcopy --strip-debug --add-gnu-debuglink="$1.debug" "$1""#;
    check_c(&program("c", &["-O2"]).then(separate), true);
}

#[test]
fn split_debug_information() {
    for version in ["-gdwarf-4", "-gdwarf-5"] {
        check_c(&program("c", &["-O2", version, "-gsplit-dwarf"]), true);
    }
    let package = r#"dwp -e "$1"; rm ./*.dwo"#;
    check_c(
        &program("c", &["-O2", "-gdwarf-4", "-gsplit-dwarf"]).then(package),
        true,
    );
}

#[test]
#[ignore = "needs clang"]
fn split_debug_information_from_clang() {
    check_c(
        &program("c", &["-O2", "-gsplit-dwarf"]).compiler("clang"),
        true,
    );
}

#[test]
fn types_in_units_of_their_own() {
    for version in ["-gdwarf-4", "-gdwarf-5"] {
        check_c(
            &program("c", &["-O0", version, "-fdebug-types-section"]),
            false,
        );
    }
}

#[test]
fn link_time_optimization() {
    check_c(&program("c", &["-O2", "-flto"]), true);
}

#[test]
#[ignore = "needs dwz"]
fn types_that_dwz_moved_to_another_file() {
    let share = r#"cp "$1" twin; dwz -m common.debug "$1" twin"#;
    check_c(&program("c", &["-O2"]).then(share), true);
}

fn unset(compiler: &str) -> Build {
    Build::new("tests/variables/programs/native_unset.c")
        .compiler(compiler)
        .flag("-O0")
}

#[test]
#[ignore = "needs clang"]
fn a_variable_is_not_listed_before_it_is_set() {
    for compiler in ["gcc", "clang"] {
        let values = Values::of(&mut unset(compiler).command());
        values.assert("in_declaration", "before = 4");
        values.assert("in_macro", "turn = 3");
        values.assert("in_loop", "turn = 3");
        let unset = [
            ("in_declaration", "result"),
            ("in_declaration", "after"),
            ("in_macro", "status"),
        ];
        assert_eq!(
            unset.map(|(function, name)| values.get(function, name)),
            [None; 3],
            "{compiler}"
        );
    }
}

/// The two functions that take turns have their slots at the same addresses.
#[test]
#[ignore = "needs clang"]
fn a_running_thread_shows_no_value_of_another_call() {
    let right = [
        ("left", 1),
        ("right", 2),
        ("sum", 3),
        ("minuend", 30),
        ("subtrahend", 20),
        ("difference", 10),
    ];
    for compiler in ["gcc", "clang"] {
        let target = Target::start(unset(compiler).command().arg("run"));
        let mut seen = 0;
        for sample in samples(target.pid(), &["--samples", "64", "--interval", "5ms"]) {
            let frames = sample.variables.iter().flat_map(|frames| frames.iter());
            for variable in frames.flat_map(|frame| &frame.variables) {
                if let Some(&(_, value)) = right.iter().find(|(name, _)| *name == &*variable.name)
                    && !matches!(variable.value, Value::Absent(_))
                {
                    assert_eq!(variable.value, Value::Int(value), "{compiler}: {sample:?}");
                    seen += 1;
                }
            }
        }
        assert!(seen > 0, "{compiler}");
    }
}
