//! Names come from the file that is really mapped, or from the process's memory: never from another build.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use super::{
    CHAIN, asleep, assert_chain_with_exports_only, assert_chain_with_lines, chain_library, look,
    main_stack, notes_on, program, stack_of,
};
use crate::support::{Build, OrdinaryUser, Report, Scratch, Target, attach_with};

/// The same code at the same addresses, under other names.
fn impostor(library: Build) -> Build {
    library.flags(["-Dinner=wrong", "-Dmiddle=untrue"])
}

fn look_as(user: &OrdinaryUser, target: &Target) -> Report {
    attach_with(user.hangprobe(), target.pid(), &["--samples", "1"])
}

/// What an ordinary user sees, once `change` has been made to the library's file.
fn after(library: Build, change: impl Fn(&Scratch, &Path)) -> Report {
    let user = OrdinaryUser::default();
    let path = user.home.copy(&library.path());
    let target = asleep(user.command(&program("host.c").path()).arg(&path));
    change(&user.home, &path);
    look_as(&user, &target)
}

fn replace_with(other: Build) -> impl Fn(&Scratch, &Path) {
    move |home, path| fs::rename(home.copy_as(&other.path(), "new"), path).unwrap()
}

#[test]
fn a_deleted_library_is_read_from_memory() {
    for flag in [
        "-Wl,--hash-style=gnu",
        "-Wl,--hash-style=sysv",
        "-Wl,-z,max-page-size=0x200000",
    ] {
        let report = after(chain_library().flag(flag), |_, path| {
            fs::remove_file(path).unwrap()
        });
        assert_eq!(
            notes_on(&report, "libchain.so was deleted").len(),
            1,
            "{report}"
        );
        assert_chain_with_exports_only(main_stack(report).assert_certain());
    }
}

#[test]
#[ignore = "needs lld, mold, patchelf"]
fn a_deleted_library_of_any_layout() {
    let repaired = chain_library().then(r#"patchelf --set-rpath "/$(printf %04000d 0)" "$1""#);
    for library in [
        chain_library().flag("-fuse-ld=lld"),
        chain_library().flag("-fuse-ld=mold"),
        repaired,
    ] {
        let report = after(library, |_, path| fs::remove_file(path).unwrap());
        assert_chain_with_exports_only(main_stack(report).assert_certain());
    }
}

#[test]
fn a_rebuilt_library_is_not_used() {
    for library in [chain_library(), chain_library().flag("-Wl,--build-id=none")] {
        assert_chain_with_exports_only(&main_stack(after(
            library.clone(),
            replace_with(impostor(library)),
        )));
    }
}

#[test]
fn the_same_build_installed_again_is_used() {
    assert_chain_with_lines(&main_stack(after(
        chain_library(),
        replace_with(chain_library()),
    )));
}

#[test]
fn a_library_with_no_build_id_is_used_while_it_is_in_place() {
    assert_chain_with_lines(&main_stack(after(
        chain_library().flag("-Wl,--build-id=none"),
        |_, _| {},
    )));
}

#[test]
fn a_deleted_program_keeps_its_names() {
    let user = OrdinaryUser::default();
    let target = asleep(&mut user.command(&Build::new(CHAIN).flags(["-O2", "-static"]).path()));
    fs::remove_file(user.home.join("chain")).unwrap();
    assert_chain_with_lines(&main_stack(look_as(&user, &target)));
}

#[test]
fn a_library_in_a_memfd() {
    let user = OrdinaryUser::default();
    let library = user.home.copy(&chain_library().path());
    let target = asleep(
        user.command(&program("host.c").path())
            .arg(library)
            .arg("memfd"),
    );
    assert_chain_with_lines(&main_stack(look_as(&user, &target)));
}

#[test]
fn odd_bytes_in_the_path() {
    let user = OrdinaryUser::default();
    for name in [
        &b"a dir/lib  chain.so"[..],
        b"caf\xe9/lib\xff.so",
        b"two\nlines.so",
        b"lib.so (deleted)",
    ] {
        let library = user
            .home
            .copy_as(&chain_library().path(), OsStr::from_bytes(name));
        let host = user
            .home
            .copy_as(&program("host.c").path(), format!("host{}", name.len()));
        let target = asleep(user.enter(&Command::new(host)).arg(library));
        assert_chain_with_lines(&main_stack(look_as(&user, &target)));
    }
}

#[test]
#[ignore = "needs root"]
fn root_reads_a_replaced_library_in_full() {
    let scratch = Scratch::default();
    let path = scratch.copy(&chain_library().path());
    let target = asleep(program("host.c").command().arg(&path));
    replace_with(impostor(chain_library()))(&scratch, &path);
    assert_chain_with_lines(&main_stack(look(&target, &[])));
}

#[test]
#[ignore = "needs root"]
fn another_mount_namespace_with_another_build_at_the_same_path() {
    let user = OrdinaryUser::default();
    let outside = user
        .home
        .copy_as(&impostor(chain_library()).path(), "lib/libchain.so");
    user.home
        .copy_as(&chain_library().path(), "inside/libchain.so");
    let mut command = Command::new("unshare");
    command.args([
        "--mount",
        "sh",
        "-ec",
        r#"mount --bind inside lib; exec "$@""#,
        "sh",
    ]);
    let mut command = crate::support::wrap(
        command,
        user.command(&program("host.c").path()).arg(outside),
    );
    let target = asleep(&mut command);
    assert_chain_with_lines(&main_stack(look_as(&user, &target)));
}

#[test]
#[ignore = "needs root"]
fn a_chroot_with_its_own_debug_files() {
    let root = Scratch::default();
    let split = r#"objcopy --only-keep-debug "$1" chain.debug; objcopy --strip-all --add-gnu-debuglink=chain.debug "$1""#;
    let program = Build::new(CHAIN)
        .flags(["-O2", "-static"])
        .then(split)
        .path();
    root.copy_as(&program, "opt/chain");
    let id = super::debug_info::build_id(&program);
    root.copy_as(
        &program.with_file_name("chain.debug"),
        super::debug_info::by_build_id("usr/lib/debug", &id),
    );
    assert_chain_with_lines(&stack_of(
        Command::new("chroot").arg(root.path()).arg("/opt/chain"),
        &[],
    ));
}
