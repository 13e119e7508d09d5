//! A process's memory: what the core holds, and the code and constants that it leaves to the files.

use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError};

use hangprobe_model::{Maps, Memory};
use rustc_hash::FxHashMap;

use crate::contents::{Contents, fill};
use crate::elf::PAGE;
use crate::files::CoreFiles;

const MAX_CACHED_PAGES: usize = 1024;

pub struct CoreMemory {
    contents: Contents,
    maps: Arc<Maps>,
    files: Arc<CoreFiles>,
    /// Most reads are of a word, and near an earlier one.
    pages: Mutex<FxHashMap<u64, Vec<u8>>>,
}

impl CoreMemory {
    pub(crate) fn new(contents: Contents, maps: Arc<Maps>, files: Arc<CoreFiles>) -> Self {
        Self {
            contents,
            maps,
            files,
            pages: Mutex::default(),
        }
    }

    fn read_page(&self, address: u64) -> Vec<u8> {
        let mut page = vec![0; PAGE as usize];
        let length = match self.contents.read(address, &mut page) {
            0 => self.read_from_file(address, &mut page).unwrap_or(0),
            length => length,
        };
        page.truncate(length);
        page
    }

    /// Never what the process or the loader may have written to.
    fn read_from_file(&self, address: u64, page: &mut [u8]) -> Option<usize> {
        let mapping = self.maps.find(address)?;
        if mapping.writable || self.contents.was_dumped(address) && !mapping.executable {
            return None;
        }
        let found = self.files.find(mapping)?;
        let offset = mapping.file_offset + (address - mapping.start);
        let is_constant = found.loads.iter().any(|segment| {
            !segment.writable
                && segment.offset < offset + PAGE
                && offset < segment.offset + segment.stored
        });
        is_constant.then(|| found.file.read_at(page, offset).ok())?
    }
}

impl Memory for CoreMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut pages = self.pages.lock().unwrap_or_else(PoisonError::into_inner);
        fill(address, buffer, |address, rest| {
            if pages.len() >= MAX_CACHED_PAGES {
                pages.clear();
            }
            let start = address / PAGE * PAGE;
            let page = pages.entry(start).or_insert_with(|| self.read_page(start));
            let bytes = page.get((address - start) as usize..)?;
            let length = bytes.len().min(rest.len());
            rest[..length].copy_from_slice(&bytes[..length]);
            Some(length)
        })
    }
}
