//! A file that the user named for output. What it held stays until its replacement is whole.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

pub struct Destination {
    pub file: File,
    /// Where the bytes go meanwhile, if that is a file made here. Dropping it removes the file.
    draft: Option<TempPath>,
    /// What the draft is to replace.
    replaces: Option<PathBuf>,
    blank: Blank,
}

/// A file that was empty, as mktemp leaves it, and is written in place. Dropping this empties it again.
struct Blank(Option<File>);

impl Drop for Blank {
    fn drop(&mut self) {
        self.0.take().map(|file| file.set_len(0));
    }
}

impl Destination {
    pub fn create(path: &Path) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        // This also proves that an existing file may be written.
        let file = OpenOptions::new().append(true).create(true).open(path)?;
        match existing {
            None => Ok(Self {
                draft: Some(TempPath::try_from_path(path.canonicalize()?)?),
                ..Self::direct(file)
            }),
            Some(_) if is_stream(path) => Ok(Self::direct(file)),
            Some(old) if old.len() == 0 => Ok(Self {
                blank: Blank(Some(file.try_clone()?)),
                ..Self::direct(file)
            }),
            Some(old) => Self::beside(path.canonicalize()?, &old),
        }
    }

    pub fn direct(file: File) -> Self {
        Self {
            file,
            draft: None,
            replaces: None,
            blank: Blank(None),
        }
    }

    fn beside(path: PathBuf, old: &Metadata) -> io::Result<Self> {
        let mut prefix = path.file_name().unwrap_or_default().to_owned();
        prefix.push(".");
        let directory = path.parent().unwrap_or(&path);
        let (file, draft) = tempfile::Builder::new()
            .prefix(&prefix)
            .suffix(".partial")
            .tempfile_in(directory)?
            .into_parts();
        file.set_permissions(old.permissions())?;
        // Only root may give a file away, and only root needs to.
        std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid())).ok();
        Ok(Self {
            draft: Some(draft),
            replaces: Some(path),
            ..Self::direct(file)
        })
    }

    /// Where the bytes go until [`Self::commit`], if not to the path that was named.
    pub fn detour(&self) -> Option<&Path> {
        self.draft.as_deref().filter(|_| self.replaces.is_some())
    }

    /// From now on, what was written stays even if there is no commit.
    pub fn keep(&mut self) {
        self.blank.0 = None;
        if let Some(draft) = &mut self.draft {
            draft.disable_cleanup(true);
        }
    }

    pub fn commit(mut self) -> io::Result<()> {
        if let Some((draft, path)) = self.draft.as_ref().zip(self.replaces.as_ref()) {
            // A network file system may report a full disk only now.
            self.file.sync_all()?;
            fs::rename(draft, path)?;
        }
        self.keep();
        Ok(())
    }
}

/// Whether it can only be written on, not replaced: a pipe, a device, or a descriptor that the shell opened.
pub fn is_stream(path: &Path) -> bool {
    let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
        .iter()
        .any(|start| path.starts_with(start));
    is_descriptor || fs::metadata(path).is_ok_and(|file| !file.is_file())
}

/// Whether both paths lead to one existing file that writing would replace.
pub fn is_same_file(first: &Path, second: &Path) -> bool {
    let identity = |path| {
        fs::metadata(path)
            .ok()
            .filter(Metadata::is_file)
            .map(|file| (file.dev(), file.ino()))
    };
    identity(first).is_some_and(|first| Some(first) == identity(second))
}
