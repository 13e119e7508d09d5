//! Every form of debug information, and every place where it may be.

use std::fs;
use std::path::{Path, PathBuf};

use object::Object;

use super::{
    CHAIN, asleep, assert_chain_with_exports_only, assert_chain_with_lines, chain_library,
    main_stack, notes_on, program,
};
use crate::support::{Build, Report, Scratch, Stack, Target, attach_with, hangprobe};

pub const SEPARATE: &str = r#"objcopy --only-keep-debug "$1" "$1.debug"; objcopy --strip-all --add-gnu-debuglink="$1.debug" "$1""#;

pub fn build_id(path: &Path) -> String {
    let bytes = fs::read(path).unwrap();
    let id = object::File::parse(&*bytes)
        .unwrap()
        .build_id()
        .unwrap()
        .unwrap();
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn by_build_id(directory: &str, id: &str) -> String {
    format!("{directory}/.build-id/{}/{}.debug", &id[..2], &id[2..])
}

/// A process in a library that was copied away from where it was built, without the files beside it.
pub struct Moved {
    pub directory: Scratch,
    pub built: PathBuf,
    pub target: Target,
}

impl Moved {
    pub fn new(library: Build) -> Self {
        let (directory, built) = (Scratch::default(), library.path());
        let target = asleep(program("host.c").command().arg(directory.copy(&built)));
        Self {
            directory,
            built,
            target,
        }
    }

    /// Copies a file from the build directory.
    pub fn bring(&self, name: &str, to: &str) -> PathBuf {
        self.directory.copy_as(&self.built.with_file_name(name), to)
    }

    pub fn report(&self, flags: &[&str], environment: &[(&str, &str)]) -> Report {
        let mut command = hangprobe();
        command
            .current_dir(self.directory.path())
            .env("HOME", self.directory.path());
        command
            .env_remove("XDG_CACHE_HOME")
            .env_remove("DEBUGINFOD_CACHE_PATH")
            .envs(environment.iter().copied());
        attach_with(
            command,
            self.target.pid(),
            &[&["--samples", "1"], flags].concat(),
        )
    }

    fn stack(&self, flags: &[&str]) -> Stack {
        main_stack(self.report(flags, &[]))
    }
}

fn assert_in_place(library: Build) {
    assert_chain_with_lines(&super::stack_of(
        program("host.c").command().arg(library.path()),
        &[],
    ));
}

#[test]
fn dwarf_versions_and_link_time_optimization() {
    for flag in ["-gdwarf-3", "-gdwarf-4", "-gdwarf-5", "-gdwarf64", "-flto"] {
        assert_in_place(chain_library().flag(flag));
    }
}

#[test]
fn compressed_sections() {
    for format in ["zlib", "zlib-gnu", "zstd"] {
        assert_in_place(chain_library().then(&format!(
            r#"objcopy --compress-debug-sections={format} "$1""#
        )));
    }
}

#[test]
fn a_separate_file_in_each_place() {
    let id = build_id(&chain_library().then(SEPARATE).path());
    for (place, flags) in [
        ("libchain.so.debug".to_owned(), &[][..]),
        (".debug/libchain.so.debug".to_owned(), &[]),
        (format!(".cache/debuginfod_client/{id}/debuginfo"), &[]),
        (by_build_id("symbols", &id), &["--debug-dir", "symbols"]),
        (
            "symbols/libchain.so.debug".to_owned(),
            &["--debug-dir", "symbols"],
        ),
        (
            "symbols/libchain.so".to_owned(),
            &["--debug-dir", "symbols"],
        ),
    ] {
        let moved = Moved::new(chain_library().then(SEPARATE));
        moved.bring("libchain.so.debug", &place);
        assert_chain_with_lines(&moved.stack(flags));
    }
}

#[test]
fn the_debug_file_of_another_build_is_refused_by_id_or_by_checksum() {
    for library in [chain_library(), chain_library().flag("-Wl,--build-id=none")] {
        let moved = Moved::new(library.clone().then(SEPARATE));
        let other = library.flag("-Dinner=wrong").then(SEPARATE).path();
        moved
            .directory
            .copy(&other.with_file_name("libchain.so.debug"));
        let report = moved.report(&[], &[]);
        assert_eq!(
            notes_on(&report, "libchain.so.debug is from another build").len(),
            1,
            "{report}"
        );
        assert_chain_with_exports_only(&main_stack(report));

        moved.bring("libchain.so.debug", "libchain.so.debug");
        assert_chain_with_lines(&moved.stack(&[]));
    }
}

#[test]
fn an_unwind_table_that_is_only_in_the_debug_file() {
    let library = chain_library()
        .flags(["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"])
        .then(SEPARATE);
    assert_chain_with_lines(
        super::stack_of(program("host.c").command().arg(library.path()), &[]).assert_certain(),
    );
}

#[test]
fn split_dwarf() {
    for version in ["-gdwarf-4", "-gdwarf-5"] {
        assert_in_place(chain_library().flags([version, "-gsplit-dwarf"]));
    }
}

#[test]
#[ignore = "needs binutils"]
fn a_split_dwarf_package() {
    assert_in_place(
        chain_library()
            .flags(["-gdwarf-4", "-gsplit-dwarf"])
            .then(r#"dwp -e "$1"; rm ./*.dwo"#),
    );
}

#[test]
#[ignore = "needs dwz"]
fn a_file_that_dwz_shares_between_modules() {
    for flags in ["", "--dwarf-5"] {
        assert_in_place(chain_library().then(&format!(
            r#"cp "$1" twin; dwz {flags} -m common.debug "$1" twin"#
        )));
    }
}

#[test]
#[ignore = "needs xz"]
fn mini_debug_info() {
    let pack = r#"objcopy --only-keep-debug "$1" mini; objcopy --strip-debug mini; xz mini
                  objcopy --strip-all --add-section .gnu_debugdata=mini.xz "$1""#;
    Moved::new(chain_library().then(pack))
        .stack(&[])
        .assert_complete()
        .assert_chain(&["inner", "outer", "enter"]);
}

#[test]
fn code_that_the_linker_dropped_lends_no_lines() {
    let build = Build::new(CHAIN).flags(["-O2", "-ffunction-sections", "-Wl,--gc-sections"]);
    let stack = super::stack_of(
        &mut build.source("tests/stacks/programs/dropped.c").command(),
        &[],
    );
    assert_chain_with_lines(&stack);
    assert!(
        !stack.frames.iter().any(|frame| frame
            .file
            .as_ref()
            .is_some_and(|file| file.ends_with("dropped.c"))),
        "{stack}"
    );
}

#[test]
#[ignore = "needs debuginfod"]
fn debuginfod_is_asked_only_with_the_flag() {
    let moved = Moved::new(chain_library().then(SEPARATE));
    moved.bring(
        "libchain.so.debug",
        &format!("server/buildid/{}/debuginfo", build_id(&moved.built)),
    );
    let url = format!("file://{}", moved.directory.join("server").display());
    let servers = [("DEBUGINFOD_URLS", &*url)];
    assert_chain_with_exports_only(&main_stack(moved.report(&[], &servers)));
    assert_eq!(
        notes_on(&moved.report(&["--debuginfod"], &[]), "DEBUGINFOD_URLS").len(),
        1
    );
    assert_chain_with_lines(&main_stack(moved.report(&["--debuginfod"], &servers)));
    assert_chain_with_lines(&moved.stack(&[]));
}
