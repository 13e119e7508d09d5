//! Finds the file that a process really has mapped, and loads each build once.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use hangprobe_model::{FileIdentity, Mapping, ProcessFiles};
use rustc_hash::FxHashMap;

use crate::elf::ElfFile;
use crate::error::Error;
use crate::image::Image;
use crate::layout::{Layout, Source};
use crate::module::Module;
use crate::{Bytes, DebugSearch};

/// The modules of all processes.
pub struct ModuleCache {
    search: Arc<DebugSearch>,
    modules: Mutex<FxHashMap<Key, Arc<Module>>>,
}

/// patchelf moves a build's segments and keeps its id, so the whole layout is the key. Without an id, so is the file.
type Key = (Layout, Option<FileIdentity>);

impl ModuleCache {
    pub fn new(search: DebugSearch) -> Arc<Self> {
        Arc::new(Self { search: Arc::new(search), modules: Mutex::default() })
    }

    /// `None` where the mapping is not of an ELF file.
    pub(crate) fn load(
        &self,
        image: &Image,
        files: &Arc<dyn ProcessFiles>,
        notes: &mut Vec<String>,
    ) -> Option<Arc<Module>> {
        let mapping = image.mapping;
        let path = mapping.name.clone()?;
        let is_vdso = mapping.file.is_none() && *path == *Path::new("[vdso]");
        if mapping.file.is_none() && !is_vdso {
            return None;
        }
        let in_memory = Layout::read(image);
        let key = |layout: &Layout| (layout.clone(), mapping.file.filter(|_| layout.build_id.is_none()));
        let known = in_memory.as_ref().and_then(|layout| self.modules.lock().unwrap().get(&key(layout)).cloned());
        if known.as_ref().is_some_and(|module| module.file.as_ref().is_some_and(|file| file.bytes.is_intact())) {
            return known;
        }

        let opened = if is_vdso {
            let bytes = image.read(0, mapping.end - mapping.start)?;
            Ok((in_memory.clone()?, ElfFile { path: path.clone(), bytes }))
        } else if in_memory.is_none() && image.read(0, 4).is_some_and(|magic| *magic != object::elf::ELFMAG) {
            return None;
        } else {
            open(mapping, &path, in_memory.as_ref(), &**files)
        };
        let context = (self.search.clone(), files.clone());
        let module = match opened {
            Ok((layout, file)) => Module::new(path, layout, &file.bytes.clone(), 0, Some(file), context),
            Err(_) if known.as_ref().is_some_and(|module| module.file.is_none()) => return known,
            Err(error) => {
                let layout = in_memory?;
                let why = if mapping.deleted { "was deleted or replaced".to_owned() } else { error.to_string() };
                notes.push(format!("{} {why}: using the unwind tables and exported names in memory", path.display()));
                let bias = image.bias(&layout)?;
                Module::new(path, layout, image, bias, None, context)
            }
        };
        let module = Arc::new(module);
        self.modules.lock().unwrap().insert(key(&module.layout), module.clone());
        Some(module)
    }
}

/// The kernel gives a path as we would see it if we can, and else from the top of the process's mount namespace,
/// which may be above its root directory. So the path is also tried without its first directories.
fn open(
    mapping: &Mapping,
    path: &Path,
    in_memory: Option<&Layout>,
    files: &dyn ProcessFiles,
) -> Result<(Layout, ElfFile), Error> {
    let check = |file: io::Result<File>, path: &Path, is_certain: bool| {
        let file = file?;
        let bytes = Bytes::map(&file)?;
        let layout = Layout::read(&bytes).ok_or(Error::OtherBuild)?;
        let is_same_build = match in_memory {
            Some(mapped) if mapped.build_id != layout.build_id || mapped.loaded != layout.loaded => false,
            Some(mapped) if mapped.build_id.is_some() => true,
            // Overlay file systems and btrfs show one device in the maps and another in `stat`.
            _ => is_certain || (!mapping.deleted && Some(file.metadata()?.ino()) == mapping.file.map(|id| id.inode)),
        };
        is_same_build.then(|| (layout, ElfFile { path: path.into(), bytes })).ok_or(Error::OtherBuild)
    };

    let mapped = std::iter::once_with(|| check(files.open_mapped(mapping), path, true));
    let inside = std::iter::once_with(|| check(files.open_in_root(path), path, false));
    let local = std::iter::once_with(|| check(files.open_local(path), path, false));
    let shortened = (2..path.iter().count()).map(|skipped| {
        let path = Path::new("/").join(path.iter().skip(skipped).collect::<std::path::PathBuf>());
        check(files.open_in_root(&path), &path, false)
    });
    let mut errors = Vec::new();
    for attempt in mapped.chain(inside).chain(local).chain(shortened) {
        match attempt {
            Err(error) if !error.is_timeout() => errors.push(error),
            done => return done,
        }
    }
    // What is wrong at the process's own path says the most.
    Err(errors.swap_remove(1))
}
