use std::fmt;

use hangprobe_model::Memory;

/// The `x` of Python 3.x.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(pub(crate) u8);

/// Why an interpreter's frames cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    #[error("this Python is older than 3.8, the first version that hangprobe can read")]
    TooOld,
    #[error("this build of hangprobe does not know {0}")]
    Unknown(Version),
    #[error("this is an alpha or beta of {0}, whose structures were still changing")]
    Prerelease(Version),
    #[error("the Python interpreter's description of itself is unreadable or corrupt")]
    Corrupt,
}

/// Versions before 3.11 keep their number only in code, so each is known by a function that it was first to export.
const FIRST_EXPORTS: [(&str, u8); 3] =
    [("Py_NewRef", 10), ("PyCMethod_New", 9), ("PyStatus_Ok", 8)];

const RELEASE_CANDIDATE: u8 = 0xc;

impl Version {
    pub(crate) fn find(
        symbol: &mut dyn FnMut(&str) -> Option<u64>,
        memory: &dyn Memory,
    ) -> Result<Self, Unsupported> {
        let Some(address) = symbol("Py_Version") else {
            let newest = FIRST_EXPORTS
                .iter()
                .find(|(name, _)| symbol(name).is_some());
            return newest
                .map(|&(_, minor)| Self(minor))
                .ok_or(Unsupported::TooOld);
        };
        match memory.read_u32(address).map(u32::to_be_bytes) {
            Some([3, minor, 0, release]) if release >> 4 < RELEASE_CANDIDATE => {
                Err(Unsupported::Prerelease(Self(minor)))
            }
            Some([3, minor, ..]) => Ok(Self(minor)),
            _ => Err(Unsupported::Corrupt),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Python 3.{}", self.0)
    }
}
