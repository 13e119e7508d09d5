use std::path::Path;
use std::sync::Arc;

/// Tells files apart on one machine, whatever they are called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileIdentity {
    pub device: u64,
    pub inode: u64,
}

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    pub file_offset: u64,
    /// `None` for anonymous memory.
    pub file: Option<FileIdentity>,
    /// A path without the kernel's " (deleted)", or a label such as `[vdso]`.
    pub name: Option<Arc<Path>>,
    pub deleted: bool,
}

impl Mapping {
    /// Whether it is part of the C library.
    pub fn is_libc(&self) -> bool {
        let name = self.name.as_ref().and_then(|path| path.file_name());
        let starts = |start: &str| {
            name.is_some_and(|it| it.as_encoded_bytes().starts_with(start.as_bytes()))
        };
        ["libc.so", "libc-", "ld-musl"].into_iter().any(starts)
    }
}

/// A process's mappings at one moment, in address order. No two overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Maps(Vec<Mapping>);

impl Maps {
    /// `/proc` is not read in one instant, so a mapping that has just grown may cover earlier lines. The later line holds.
    pub fn new(mut mappings: Vec<Mapping>) -> Self {
        mappings.sort_by_key(|mapping| mapping.end);
        let mut kept: Vec<Mapping> = Vec::with_capacity(mappings.len());
        for mapping in mappings {
            while kept
                .pop_if(|earlier| earlier.start >= mapping.start)
                .is_some()
            {}
            if let Some(earlier) = kept.last_mut() {
                earlier.end = earlier.end.min(mapping.start);
            }
            kept.push(mapping);
        }
        Self(kept)
    }

    pub fn all(&self) -> &[Mapping] {
        &self.0
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        let index = self
            .0
            .partition_point(|mapping| mapping.start <= address)
            .checked_sub(1)?;
        (address < self.0[index].end).then_some(index)
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.index_of(address).map(|index| &self.0[index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_line_replaces_what_it_overlaps() {
        let mapping = |(start, end)| Mapping {
            start,
            end,
            readable: true,
            writable: true,
            executable: false,
            shared: false,
            file_offset: 0,
            file: None,
            name: None,
            deleted: false,
        };
        let lines = [(10, 30), (30, 40), (40, 50), (20, 60), (70, 80), (70, 90)];
        let maps = Maps::new(lines.map(mapping).into());
        assert_eq!(maps.all(), [(10, 20), (20, 60), (70, 90)].map(mapping));
    }
}
