use std::io;

/// `ESRCH`, for a path through the root of a process that has exited.
const PROCESS_IS_GONE: i32 = 3;

/// Why a file is of no use. It reads as the end of a sentence that starts with the file's path.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot be read ({0})")]
    Io(#[from] io::Error),
    #[error("is damaged ({0})")]
    Elf(#[from] object::Error),
    #[error("has damaged debug information ({0})")]
    Dwarf(#[from] gimli::Error),
    #[error("has a section that unpacks to more than 4 GiB")]
    TooLarge,
    #[error("is from another build")]
    OtherBuild,
    #[error("was changed while it was read")]
    Changed,
}

impl Error {
    /// Searches try many paths, and one with nothing at it is not worth a word.
    pub fn is_absence(&self) -> bool {
        use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound, PermissionDenied};
        let Self::Io(error) = self else { return false };
        error.raw_os_error() == Some(PROCESS_IS_GONE)
            || matches!(
                error.kind(),
                NotFound | NotADirectory | PermissionDenied | InvalidFilename
            )
    }

    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::TimedOut)
    }
}
