//! Finds the files that were mapped, and checks that each is the same build.

use std::collections::BTreeSet;
use std::fs::{File, Metadata, OpenOptions};
use std::hash::BuildHasher;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hangprobe_attach::within;
use hangprobe_model::{FileIdentity, Mapping, ProcessFiles};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::elf::{Build, PAGE, Segment};
use crate::notes::FileNote;

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// The sizes of a page, on any processor that hangprobe runs on.
const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

/// Where to look for the program and its libraries, before the paths that the core gives.
#[derive(Clone, Debug, Default)]
pub struct FileSearch {
    /// Stands for the process's root directory.
    pub sysroot: Option<PathBuf>,
    pub executable: Option<PathBuf>,
    /// Each may hold files by their bare names.
    pub directories: Vec<PathBuf>,
}

/// What the core holds of an ELF file.
pub(crate) struct FirstPage {
    pub digest: u64,
    pub build: Build,
}

impl FirstPage {
    pub fn digest(page: &[u8]) -> u64 {
        FxBuildHasher.hash_one(page)
    }
}

pub(crate) struct MappedFile {
    path: Arc<Path>,
    is_deleted: bool,
    first_page: Option<FirstPage>,
    /// The parts of the file that were mapped as code.
    code: Vec<Range<u64>>,
    found: OnceLock<Option<Found>>,
}

pub(crate) struct Found {
    pub file: File,
    pub loads: Vec<Segment>,
}

impl MappedFile {
    pub fn new(note: &FileNote, first_page: Option<FirstPage>) -> Self {
        Self {
            path: note.path.clone(),
            is_deleted: note.is_deleted,
            first_page,
            code: Vec::new(),
            found: OnceLock::new(),
        }
    }

    pub fn add_mapping(&mut self, mapping: &Mapping) {
        if mapping.executable {
            let start = mapping.file_offset;
            self.code.push(start..start + (mapping.end - mapping.start));
        }
    }

    /// Without its first page, one is told by its code, which comes before its data.
    pub fn is_program_or_library(&self) -> bool {
        self.first_page.is_some() || !self.code.is_empty()
    }

    /// The segment that a mapping is of, if the file's first byte was loaded at `start`.
    pub fn segment_of(&self, note: &FileNote, start: u64) -> Option<&Segment> {
        let loads = &self.first_page.as_ref()?.build.loads;
        let first = loads.first()?;
        let from = (note.start.checked_sub(start)? + first.address).checked_sub(first.offset)?;
        let to = from + (note.end - note.start);
        loads.iter().find(|segment| {
            segment.address < to
                && from < segment.end()
                && segment.address + note.offset == from + segment.offset
        })
    }

    /// Whether a file's code would be mapped as this one's was, to the page.
    fn is_laid_out_as(&self, build: &Build) -> bool {
        PAGE_SIZES.iter().any(|&page| {
            let code = build.loads.iter().filter(|it| it.executable);
            let pages = |it: &Segment| {
                it.offset / page * page..(it.offset + it.stored).next_multiple_of(page)
            };
            !self.code.is_empty() && code.map(pages).eq(self.code.iter().cloned())
        })
    }
}

pub struct CoreFiles {
    mapped: FxHashMap<FileIdentity, MappedFile>,
    search: FileSearch,
    executable: Option<Arc<Path>>,
    written: SystemTime,
    inner_pid: u32,
    /// A file system did not answer, and a second wait would be no better.
    has_timed_out: AtomicBool,
}

impl CoreFiles {
    pub(crate) fn new(
        mapped: FxHashMap<FileIdentity, MappedFile>,
        search: FileSearch,
        executable: Option<Arc<Path>>,
        written: SystemTime,
        inner_pid: u32,
    ) -> Self {
        Self {
            mapped,
            search,
            executable,
            written,
            inner_pid,
            has_timed_out: AtomicBool::new(false),
        }
    }

    /// About the files that were asked for so far, and that no build id could settle.
    pub fn notes(&self) -> Vec<String> {
        let (mut taken, mut refused) = (BTreeSet::new(), BTreeSet::new());
        for file in self.mapped.values().filter(|file| !file.code.is_empty()) {
            let name = file.path.file_name().unwrap_or_default().to_string_lossy();
            match (&file.first_page, file.found.get()) {
                (Some(first), _) if first.build.id.is_some() => false,
                (None, Some(Some(_))) => taken.insert(name),
                (_, Some(None)) => refused.insert(name),
                _ => false,
            };
        }
        let outcomes = [
            (
                taken,
                "they were checked only by their age and the size of their code",
            ),
            (
                refused,
                "no file fits and is older than the core, so their frames have no names. \
                       Give copies that have kept their times with --sysroot",
            ),
        ];
        let notes = outcomes.into_iter().filter(|(names, _)| !names.is_empty());
        Vec::from_iter(notes.map(|(names, outcome)| {
            let names = Vec::from_iter(names).join(", ");
            format!("the core file has no build ids for {names}: {outcome}")
        }))
    }

    /// A note, if the program that the user named is not this core's.
    pub(crate) fn check_named_executable(&self) -> Option<String> {
        let (named, own) = self
            .search
            .executable
            .as_ref()
            .zip(self.executable.as_ref())?;
        let mut files = self.mapped.values().filter(|file| file.path == *own);
        (!files.any(|file| self.check(file, named, true).is_some())).then(|| {
            let (named, own) = (named.display(), own.display());
            format!("{named} could not be shown to be the {own} that ran, and was not used")
        })
    }

    pub(crate) fn find(&self, mapping: &Mapping) -> Option<&Found> {
        let file = self.mapped.get(&mapping.file?)?;
        let search = || {
            let is_program = self.executable.as_ref() == Some(&file.path);
            let mut named = Vec::from_iter(self.search.executable.clone().filter(|_| is_program));
            named.extend(self.in_sysroot(&file.path));
            let directories = self.search.directories.iter();
            named.extend(directories.filter_map(|it| Some(it.join(file.path.file_name()?))));
            (named.iter().find_map(|path| self.check(file, path, true)))
                .or_else(|| self.check(file, &file.path, false))
        };
        // The contents of any other file may have changed since.
        (file.is_program_or_library()).then(|| file.found.get_or_init(search).as_ref())?
    }

    fn in_sysroot(&self, path: &Path) -> Option<PathBuf> {
        Some((self.search.sysroot.as_ref()?).join(path.strip_prefix("/").ok()?))
    }

    /// `is_named` says that the user gave the path, and so the file may be a copy.
    fn check(&self, mapped: &MappedFile, path: &Path, is_named: bool) -> Option<Found> {
        let file = self.open_local(path).ok()?;
        let mut page = [0; PAGE as usize];
        file.read_at(&mut page, 0).ok()?;
        let build = Build::read(&page)?;
        let is_older = || {
            let metadata = file.metadata().ok()?;
            // A copy can keep the time of modification, and never the time of the last change.
            let changed = Duration::new(
                metadata.ctime().try_into().ok()?,
                metadata.ctime_nsec() as u32,
            );
            let is_original = !mapped.is_deleted && UNIX_EPOCH + changed <= self.written;
            Some(is_original || is_named && metadata.modified().ok()? <= self.written)
        };
        // A small edit leaves the first page as it was, but for the build id.
        let is_same = match &mapped.first_page {
            Some(first) if first.build.id.is_some() => first.build == build,
            Some(first) => first.digest == FirstPage::digest(&page) && is_older()?,
            None => mapped.is_laid_out_as(&build) && is_older()?,
        };
        is_same.then_some(Found {
            file,
            loads: build.loads,
        })
    }
}

impl ProcessFiles for CoreFiles {
    fn open_mapped(&self, mapping: &Mapping) -> io::Result<File> {
        let found = self.find(mapping).ok_or(io::ErrorKind::NotFound)?;
        found.file.try_clone()
    }

    fn open_in_root(&self, path: &Path) -> io::Result<File> {
        self.open_local(self.in_sysroot(path).as_deref().unwrap_or(path))
    }

    fn open_local(&self, path: &Path) -> io::Result<File> {
        if self.has_timed_out.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let path = path.to_owned();
        // Merely opening a device can have an effect.
        let open = move || match path.metadata()?.is_file() {
            true => (OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK)).open(path),
            false => Err(io::Error::other("not a regular file")),
        };
        within(OPEN_TIMEOUT, open).unwrap_or_else(|| {
            self.has_timed_out.store(true, Ordering::Relaxed);
            Err(io::ErrorKind::TimedOut.into())
        })
    }

    /// A perf map with the same pid may be any process's, since a core has no host and no time of start.
    fn may_have_written(&self, _: &Metadata) -> bool {
        false
    }

    fn inner_pid(&self) -> u32 {
        self.inner_pid
    }
}
