//! Finds the files that hold a module's debug information, in the places where gdb would.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{EndianSlice, LittleEndian, Reader};
use hangprobe_model::ProcessFiles;
use object::Object;

use crate::bytes::hex;
use crate::elf::ElfFile;
use crate::error::Error;
use crate::module::Module;
use crate::{Bytes, debuginfod};

const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

/// Where to look for debug files, beyond the usual places.
#[derive(Clone, Debug, Default)]
pub struct DebugSearch {
    pub directories: Vec<PathBuf>,
    /// Whether to ask the servers in `DEBUGINFOD_URLS` for what is not on this machine.
    pub debuginfod: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Found {
    pub file: Option<ElfFile>,
    /// What was wrong with a candidate, if there is no file.
    pub problem: Option<String>,
}

/// Whose view of the file system a path is in.
#[derive(Clone, Copy)]
pub(crate) enum View {
    Target,
    Own,
    /// Our own, in debuginfod's cache. It is only a convenience, so nothing is said if it cannot be read.
    Cache,
}

pub(crate) type Candidate = (View, PathBuf);

pub(crate) struct Finder {
    search: Arc<DebugSearch>,
    files: Arc<dyn ProcessFiles>,
}

impl Finder {
    pub fn new(search: Arc<DebugSearch>, files: Arc<dyn ProcessFiles>) -> Self {
        Self { search, files }
    }

    pub fn may_download(&self) -> bool {
        self.search.debuginfod
    }

    /// The first candidate that passes `check`.
    pub fn first(
        &self,
        candidates: Vec<Candidate>,
        check: impl Fn(&ElfFile) -> Result<bool, Error>,
    ) -> Found {
        let mut problem = None;
        for (view, path) in candidates {
            let open = || {
                let file = match view {
                    View::Target => self.files.open_in_root(&path)?,
                    View::Own => self.files.open_local(&path)?,
                    // The client remembers that no server has a file by leaving an empty one.
                    View::Cache => (self.files.open_local(&path).ok())
                        .filter(|file| file.metadata().is_ok_and(|file| file.len() > 0))
                        .ok_or(io::Error::from(io::ErrorKind::NotFound))?,
                };
                let file = ElfFile::new(path.as_path().into(), Bytes::map(&file)?);
                check(&file)?.then_some(file).ok_or(Error::OtherBuild)
            };
            match open() {
                Ok(file) => {
                    return Found {
                        file: Some(file),
                        problem: None,
                    };
                }
                Err(error) if error.is_absence() => {}
                Err(error) => {
                    problem.get_or_insert_with(|| format!("{} {error}", path.display()));
                    if error.is_timeout() {
                        break;
                    }
                }
            }
        }
        Found {
            file: None,
            problem,
        }
    }

    /// A container's debug files may be inside it, or on the host.
    pub fn in_both_views(path: PathBuf) -> [Candidate; 2] {
        [(View::Target, path.clone()), (View::Own, path)]
    }

    /// `relative` in each directory that the user named.
    pub fn in_directories(&self, relative: &Path) -> impl Iterator<Item = Candidate> {
        let relative = relative.strip_prefix("/").unwrap_or(relative);
        self.search
            .directories
            .iter()
            .map(move |directory| (View::Own, directory.join(relative)))
    }

    fn in_debug_trees(&self, relative: &Path) -> impl Iterator<Item = Candidate> {
        let system =
            Path::new(SYSTEM_DIRECTORY).join(relative.strip_prefix("/").unwrap_or(relative));
        self.in_directories(relative)
            .chain(Self::in_both_views(system))
    }

    fn by_build_id(&self, id: &[u8]) -> Vec<Candidate> {
        let Some((first, rest)) = id.split_at_checked(1) else {
            return Vec::new();
        };
        let relative = PathBuf::from(format!(".build-id/{}/{}.debug", hex(first), hex(rest)));
        self.in_debug_trees(&relative)
            .chain(debuginfod::cached(id).map(|path| (View::Cache, path)))
            .collect()
    }

    pub fn debug_file(&self, module: &Module) -> Found {
        let build_id = module.layout.build_id.as_deref();
        let link = module.file.as_ref().and_then(ElfFile::debug_link);
        let mut candidates = build_id.map(|id| self.by_build_id(id)).unwrap_or_default();
        if let Some((file, name)) = module
            .file
            .as_ref()
            .zip(link.and_then(|(name, _)| name.file_name()))
        {
            let beside = file.directory().join(name);
            candidates.extend(self.in_directories(name.as_ref()));
            candidates.extend(self.in_debug_trees(&beside));
            candidates.extend(Self::in_both_views(
                file.directory().join(".debug").join(name),
            ));
            if *beside != *file.path {
                candidates.extend(Self::in_both_views(beside));
            }
        }
        // A directory that the user named may simply hold the unstripped build.
        if let Some(name) = module.path.file_name().filter(|_| build_id.is_some()) {
            candidates.extend(self.in_directories(with_suffix(name, ".debug").as_ref()));
            candidates.extend(self.in_directories(name.as_ref()));
        }
        self.first(candidates, |file| match build_id {
            Some(id) => Ok(file.build_id()? == Some(id)),
            None => Ok(link.is_some_and(|(_, checksum)| crc32(&file.bytes) == checksum)),
        })
    }

    pub fn download(&self, id: &[u8]) -> Found {
        match debuginfod::download(id) {
            Ok(path) => {
                let candidates = path.into_iter().map(|path| (View::Own, path)).collect();
                self.first(candidates, |file| Ok(file.build_id()? == Some(id)))
            }
            Err(problem) => Found {
                file: None,
                problem: Some(problem),
            },
        }
    }

    /// The file that dwz moved the parts to which `file` shares with others.
    pub fn supplement(&self, file: &ElfFile) -> Found {
        let gnu_link = || {
            file.parse()
                .ok()?
                .gnu_debugaltlink()
                .ok()?
                .map(|(name, id)| (name.to_vec(), id.to_vec()))
        };
        let Some((name, id)) = gnu_link().or_else(|| standard_link(file)) else {
            return Found::default();
        };
        let name = Path::new(OsStr::from_bytes(&name));

        let mut candidates = Vec::from(Self::in_both_views(file.directory().join(name)));
        candidates.extend(self.by_build_id(&id));
        candidates.extend(self.in_directories(name.strip_prefix(SYSTEM_DIRECTORY).unwrap_or(name)));
        candidates.extend(
            name.file_name()
                .into_iter()
                .flat_map(|name| self.in_directories(name.as_ref())),
        );
        // Such a file has no symbols, and a DWARF 5 one has no build id either.
        let found = self.first(candidates, |file| {
            Ok(file.build_id()? == Some(&id)
                || standard_link(file).is_some_and(|(_, checksum)| checksum == id))
        });
        if found.file.is_none() && self.may_download() {
            self.download(&id)
        } else {
            found
        }
    }
}

/// The file name and checksum in DWARF 5's `.debug_sup`.
fn standard_link(file: &ElfFile) -> Option<(Vec<u8>, Vec<u8>)> {
    let section = file.section(".debug_sup").ok()??;
    let mut reader = EndianSlice::new(section.get(3..)?, LittleEndian);
    let name = reader.read_null_terminated_slice().ok()?;
    let length = reader.read_uleb128().ok()?;
    Some((name.to_vec(), reader.split(length as usize).ok()?.to_vec()))
}

fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

pub(crate) fn with_suffix(name: impl Into<OsString>, suffix: &str) -> OsString {
    let mut name = name.into();
    name.push(suffix);
    name
}
