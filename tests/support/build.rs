//! Compiles test programs, once for each content and set of flags.

use std::env::consts::ARCH;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Mpi, run, source};

/// A program or library with debug information. Its first source's extension picks the compiler.
#[derive(Clone, Hash)]
pub struct Build {
    sources: Vec<PathBuf>,
    name: OsString,
    compiler: Option<OsString>,
    mpi: Option<Mpi>,
    flags: Vec<OsString>,
    steps: Vec<String>,
}

impl Build {
    /// `path` starts at the top of the checkout.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let path = source(path);
        let name = path.file_stem().unwrap().to_owned();
        Self {
            sources: vec![path],
            name,
            compiler: None,
            mpi: None,
            flags: Vec::new(),
            steps: Vec::new(),
        }
    }

    pub fn source(mut self, path: impl AsRef<Path>) -> Self {
        self.sources.push(source(path));
        self
    }

    /// The output's file name, by default the first source's without its extension.
    pub fn name(self, name: impl AsRef<OsStr>) -> Self {
        Self {
            name: name.as_ref().to_owned(),
            ..self
        }
    }

    pub fn shared_library(self, name: &str) -> Self {
        self.name(name).flags(["-shared", "-fPIC"])
    }

    pub fn compiler(self, compiler: impl AsRef<OsStr>) -> Self {
        Self {
            compiler: Some(compiler.as_ref().to_owned()),
            ..self
        }
    }

    pub fn mpi(self, mpi: Mpi) -> Self {
        Self {
            mpi: Some(mpi),
            ..self
        }
    }

    pub fn flag(self, flag: impl AsRef<OsStr>) -> Self {
        self.flags([flag])
    }

    /// Flags come last, so they may name libraries and override `-g`.
    pub fn flags(mut self, flags: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.flags
            .extend(flags.into_iter().map(|flag| flag.as_ref().to_owned()));
        self
    }

    /// Runs a shell command afterwards, in the output's directory and with its name as `$1`.
    pub fn then(mut self, step: &str) -> Self {
        self.steps.push(step.to_owned());
        self
    }

    pub fn command(&self) -> Command {
        Command::new(self.path())
    }

    /// Builds if need be. Other tests share the file: change only a copy.
    pub fn path(&self) -> PathBuf {
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR"))
            .join("programs")
            .join(ARCH);
        let directory = cache.join(format!("{:016x}", self.fingerprint()));
        fs::create_dir_all(&directory).unwrap();
        let lock = File::create(directory.join(".lock")).unwrap();
        lock.lock().unwrap();
        let (output, done) = (directory.join(&self.name), directory.join(".done"));
        if !done.exists() {
            run(self.compiler_command(&output).current_dir(&directory)).success();
            for step in &self.steps {
                run(Command::new("sh")
                    .args(["-ec", step, "sh"])
                    .arg(&self.name)
                    .current_dir(&directory))
                .success();
            }
            File::create(done).unwrap();
        }
        lock.unlock().unwrap();
        output
    }

    fn compiler_command(&self, output: &Path) -> Command {
        let usual = match self.sources[0].extension().and_then(OsStr::to_str) {
            Some("cc" | "cpp") => "g++",
            Some("f90" | "F90") => "gfortran",
            Some("rs") => "rustc",
            Some("cu") => "nvcc",
            _ => "gcc",
        };
        let mut command = match self.mpi {
            Some(mpi) => mpi.compiler(usual),
            None => Command::new(self.compiler.as_deref().unwrap_or(usual.as_ref())),
        };
        match usual {
            "rustc" => command.arg("--edition=2024"),
            "nvcc" => command.arg("-I").arg(shared_headers()),
            _ => command.arg("-pthread").arg("-I").arg(shared_headers()),
        };
        command
            .arg("-g")
            .arg("-o")
            .arg(output)
            .args(&self.sources)
            .args(&self.flags);
        command
    }

    /// Covers the recipe, the sources, the headers beside them and the shared headers.
    fn fingerprint(&self) -> u64 {
        let directories = self
            .sources
            .iter()
            .map(|path| path.parent().unwrap().to_owned())
            .chain([shared_headers()]);
        let mut inputs: Vec<_> = directories
            .flat_map(|directory| fs::read_dir(directory).unwrap())
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "h"))
            .chain(self.sources.iter().cloned())
            .collect();
        inputs.sort();
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        for input in inputs {
            fs::read(&input)
                .unwrap_or_else(|error| panic!("{}: {error}", input.display()))
                .hash(&mut hasher);
        }
        hasher.finish()
    }
}

fn shared_headers() -> PathBuf {
    source("tests/support/include")
}
