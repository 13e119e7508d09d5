//! Puts together what `/proc/PID/maps` would have shown.
//!
//! The list of files has no permissions. The kernel writes a segment for each mapping, which has them. gdb writes none
//! for code, and so they come from the file's own program headers, which are in its first page.

use std::hash::BuildHasher;
use std::path::Path;

use hangprobe_model::{FileIdentity, Mapping, Maps, Memory};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::contents::Contents;
use crate::elf::{Build, PAGE, Segment};
use crate::files::{FirstPage, MappedFile};
use crate::notes::Notes;

/// No real device has this number, so no file on disk is taken for a mapped one by its inode.
const NO_DEVICE: u64 = u64::MAX;
/// Far more than any program loads.
const MAX_FILES_READ: usize = 1 << 14;

pub(crate) fn build(
    contents: &Contents,
    notes: &Notes,
) -> (Maps, FxHashMap<FileIdentity, MappedFile>) {
    let mut files = FxHashMap::<FileIdentity, MappedFile>::default();
    // For each path, the latest mapping of a file's start.
    let mut starts = FxHashMap::<(&Path, bool), (u64, FileIdentity)>::default();
    let mut mappings = Vec::new();
    for note in &notes.files {
        let key = (&*note.path, note.is_deleted);
        // With lld, several segments may begin in the file's first page.
        let is_known = starts.get(&key).is_some_and(|(start, identity)| {
            note.offset > 0 || files[identity].segment_of(note, *start).is_some()
        });
        if !is_known {
            let is_read = note.offset == 0 && files.len() < MAX_FILES_READ;
            let first_page = is_read.then(|| first_page(contents, note.start)).flatten();
            // Two cores may have different files at one path, and share what is learnt only of equal ones.
            let inode = FxBuildHasher.hash_one((key, first_page.as_ref().map(|page| page.digest)));
            let identity = FileIdentity {
                device: NO_DEVICE,
                inode,
            };
            (files.entry(identity)).or_insert_with(|| MappedFile::new(note, first_page));
            starts.insert(key, (note.start, identity));
        }
        let (start, identity) = starts[&key];
        let Some(file) = files.get_mut(&identity) else {
            continue;
        };
        let segment = (contents.segment_at(note.start)).or_else(|| file.segment_of(note, start));
        let (readable, writable, executable) = segment.map_or((false, false, false), |it| {
            (it.readable, it.writable, it.executable)
        });
        let mapping = Mapping {
            start: note.start,
            end: note.end,
            readable,
            writable,
            executable,
            // A core does not say which are shared. The data of a program or library never is.
            shared: !executable && !file.is_program_or_library(),
            file_offset: note.offset,
            file: Some(identity),
            name: Some(note.path.clone()),
            deleted: note.is_deleted,
        };
        file.add_mapping(&mapping);
        mappings.push(mapping);
    }

    let of_files = Maps::new(mappings.clone());
    let is_free = |segment: &&Segment| {
        let next = of_files
            .all()
            .partition_point(|it| it.end <= segment.address);
        (of_files.all().get(next)).is_none_or(|next| segment.end() <= next.start)
    };
    let vdso = notes.auxiliary(libc::AT_SYSINFO_EHDR);
    mappings.extend(
        contents
            .segments()
            .iter()
            .filter(is_free)
            .map(|segment| Mapping {
                start: segment.address,
                end: segment.end(),
                readable: segment.readable,
                writable: segment.writable,
                executable: segment.executable,
                shared: false,
                file_offset: 0,
                file: None,
                name: (vdso == Some(segment.address)).then(|| Path::new("[vdso]").into()),
                deleted: false,
            }),
    );
    (Maps::new(mappings), files)
}

fn first_page(contents: &Contents, address: u64) -> Option<FirstPage> {
    let mut page = [0; PAGE as usize];
    contents.read_exact(address, &mut page)?;
    Some(FirstPage {
        digest: FirstPage::digest(&page),
        build: Build::read(&page)?,
    })
}
