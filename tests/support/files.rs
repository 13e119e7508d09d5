//! Where things are in the checkout, and room for a test's own files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::run;

/// The top of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap()
}

/// A file of the checkout, such as `tests/stacks/programs/chain.c`.
pub fn source(path: impl AsRef<Path>) -> PathBuf {
    root().join(path)
}

/// The prefix of a conda environment in `scripts/needs.txt`.
#[track_caller]
pub fn conda(name: &str) -> PathBuf {
    installed(&format!("conda/{name}"))
}

/// A command from PyPI, or the `python` that has the PyPI packages.
#[track_caller]
pub fn pip(command: &str) -> PathBuf {
    installed("pip/bin").join(command)
}

/// The prefix of a virtual environment in `scripts/needs.txt`.
#[track_caller]
pub fn venv(name: &str) -> PathBuf {
    installed(&format!("venv/{name}"))
}

/// The directory to put in `NODE_PATH`.
#[track_caller]
pub fn node_modules() -> PathBuf {
    installed("npm/node_modules")
}

#[track_caller]
fn installed(path: &str) -> PathBuf {
    let path = root().join(".cache").join(path);
    path.canonicalize()
        .unwrap_or_else(|_| panic!("{} is missing: scripts/test installs it", path.display()))
}

/// The number of the one line of a source file that ends in `marker`, or in `marker */`.
#[track_caller]
pub fn marker_line(path: impl AsRef<Path>, marker: &str) -> u32 {
    let path = source(path);
    let text = fs::read_to_string(&path).unwrap();
    let is_marked = |line: &str| {
        line.trim_end()
            .trim_end_matches("*/")
            .trim_end()
            .ends_with(marker)
    };
    let marked: Vec<u32> = (1..)
        .zip(text.lines())
        .filter(|(_, line)| is_marked(line))
        .map(|(at, _)| at)
        .collect();
    assert_eq!(
        marked.len(),
        1,
        "lines of {} marked {marker:?}: {marked:?}",
        path.display()
    );
    marked[0]
}

/// A temporary directory that every user can read.
pub struct Scratch(TempDir);

impl Default for Scratch {
    fn default() -> Self {
        let directory = TempDir::with_prefix("hangprobe-test-").unwrap();
        fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
        Self(directory)
    }
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.with_parents(name);
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn copy(&self, file: &Path) -> PathBuf {
        self.copy_as(file, file.file_name().unwrap())
    }

    /// `cp` does the writing: a file open in this process leaks into other tests' forks, and then cannot be run.
    pub fn copy_as(&self, file: &Path, name: impl AsRef<Path>) -> PathBuf {
        let path = self.with_parents(name);
        run(Command::new("cp").arg(file).arg(&path)).success();
        path
    }

    fn with_parents(&self, name: impl AsRef<Path>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}
