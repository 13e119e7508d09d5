//! Finds the file that a process really has mapped, and loads each build once.

use std::cell::LazyCell;
use std::fs::File;
use std::io;
use std::iter::once_with;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use hangprobe_model::{FileIdentity, ProcessFiles};
use rustc_hash::FxHashMap;

use crate::debug_files::{Finder, with_suffix};
use crate::elf::ElfFile;
use crate::error::Error;
use crate::image::Image;
use crate::layout::{ElfLayout, ModuleBytes};
use crate::module::Module;
use crate::{Bytes, DebugSearch};

/// The modules of all processes.
pub struct ModuleCache {
    search: Arc<DebugSearch>,
    modules: Mutex<FxHashMap<Key, Arc<Module>>>,
    /// Those that hold the very file that a map shows, which keeps its inode from being used again.
    by_file: Mutex<FxHashMap<MappedPath, Weak<Module>>>,
    pub(crate) places: Mutex<crate::variables::Places>,
}

/// patchelf moves a build's segments and keeps its id, so the whole layout is the key. Without an id, so is the file.
type Key = (ElfLayout, Option<FileIdentity>);

type MappedPath = (FileIdentity, Arc<Path>);

impl ModuleCache {
    pub fn new(search: DebugSearch) -> Arc<Self> {
        Arc::new(Self {
            search: Arc::new(search),
            modules: Mutex::default(),
            by_file: Mutex::default(),
            places: Mutex::default(),
        })
    }

    /// Drops the modules that nothing else holds, that have no file, or that `keep` does not want.
    pub(crate) fn retain_used(&self, keep: impl Fn(&Arc<Module>) -> bool) {
        *self.places.lock().unwrap() = Default::default();
        self.by_file.lock().unwrap().clear();
        let mut modules = self.modules.lock().unwrap();
        modules.retain(|_, it| Arc::strong_count(it) > 1 && it.file.is_some() && keep(it));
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
        let place = mapping.file.map(|file| (file, path.clone()));
        let held = (place.as_ref()).and_then(|it| self.by_file.lock().unwrap().get(it)?.upgrade());
        if let Some(known) = held.filter(|it| it.file.iter().any(|file| file.bytes.is_intact())) {
            return Some(known);
        }
        let opened = match mapping.file {
            Some(_) => open(image, &path, &**files),
            None if *path == *Path::new("[vdso]") => {
                let bytes = image.read(0, mapping.end - mapping.start)?;
                Ok((ElfLayout::read(&bytes)?, ElfFile::new(path.clone(), bytes)))
            }
            None => return None,
        };
        let (layout, file) = match opened {
            Ok((layout, file)) => (layout, Ok(file)),
            Err(error) => (ElfLayout::read(image)?, Err(error)),
        };

        let key = (
            layout.clone(),
            mapping.file.filter(|_| layout.build_id.is_none()),
        );
        let is_as_good = |known: &Module, has_file: bool| {
            (known.file.as_ref()).map_or(!has_file, |own| own.bytes.is_intact())
        };
        if let Some(known) =
            (self.modules.lock().unwrap().get(&key)).filter(|it| is_as_good(it, file.is_ok()))
        {
            return Some(known.clone());
        }
        let finder = Finder::new(self.search.clone(), files.clone());
        let module = Arc::new(match file {
            Ok(file) => Module::new(path, layout, &file.bytes.clone(), 0, Some(file), finder),
            Err(error) => {
                let why = if mapping.deleted {
                    "was deleted or replaced".to_owned()
                } else {
                    error.to_string()
                };
                // A core file holds little more than a library's first page.
                let tables = layout.eh_frame_header;
                let outcome = match tables.is_some_and(|it| image.read(it.offset, 1).is_none()) {
                    true => "its frames may have no names, and stacks end at them",
                    false => "using the unwind tables and exported names in memory",
                };
                notes.push(format!("{} {why}: {outcome}", path.display()));
                let bias = image.bias(&layout)?;
                Module::new(path, layout, image, bias, None, finder)
            }
        });
        // Another thread may have loaded it meanwhile, and begun to unpack it.
        let module = {
            let mut modules = self.modules.lock().unwrap();
            let known = modules
                .get(&key)
                .filter(|it| is_as_good(it, module.file.is_some()));
            let module = known.cloned().unwrap_or(module);
            modules.insert(key, module.clone());
            module
        };
        let identity = module.file.as_ref().and_then(|file| file.bytes.identity());
        if let Some(place) = place.filter(|(file, _)| Some(*file) == identity) {
            (self.by_file.lock().unwrap()).insert(place, Arc::downgrade(&module));
        }
        Some(module)
    }
}

/// The very file that is mapped, or else one of the same build. The file comes before the process's memory, where
/// another library may have taken its place since the stack was copied.
///
/// The kernel gives a path as we would see it if we can, and else from the top of the process's mount namespace,
/// which may be above its root directory. So the path is also tried without its first directories.
fn open(
    image: &Image,
    path: &Path,
    files: &dyn ProcessFiles,
) -> Result<(ElfLayout, ElfFile), Error> {
    let in_memory = LazyCell::new(|| ElfLayout::read(image));
    let check = |file: io::Result<File>, path: &Path, is_mapped: &dyn Fn(FileIdentity) -> bool| {
        let file = file?;
        let bytes = Bytes::map(&file)?;
        let layout = ElfLayout::read(&bytes).ok_or(Error::OtherBuild)?;
        let is_same_build = |mapped: &ElfLayout| {
            mapped.build_id == layout.build_id && mapped.loaded == layout.loaded
        };
        let is_right = bytes.identity().is_some_and(is_mapped)
            || (layout.build_id.is_some() && in_memory.as_ref().is_some_and(is_same_build));
        is_right
            .then(|| (layout, ElfFile::new(path.into(), bytes)))
            .ok_or(Error::OtherBuild)
    };
    let mapping = image.mapping;
    let is_same_file = |file| mapping.file == Some(file);
    // Overlay file systems and btrfs show one device in the maps and another in `stat`.
    let is_same_inode = |file: FileIdentity| {
        !mapping.deleted && mapping.file.is_some_and(|own| own.inode == file.inode)
    };

    let mapped = once_with(|| check(files.open_mapped(mapping), path, &|_| true));
    let inside = once_with(|| check(files.open_in_root(path), path, &is_same_inode));
    let local = once_with(|| check(files.open_local(path), path, &is_same_file));
    let shortened = (2..path.iter().count()).map(|skipped| {
        let path = Path::new("/").join(path.iter().skip(skipped).collect::<PathBuf>());
        check(files.open_in_root(&path), &path, &is_same_file)
    });
    // The maps do not tell a deleted file from one that has the kernel's mark in its name.
    let marked = mapping
        .deleted
        .then(|| PathBuf::from(with_suffix(path, " (deleted)")));
    let marked = marked
        .iter()
        .map(|path| check(files.open_in_root(path), path, &is_same_file));
    let mut errors = Vec::new();
    for attempt in mapped
        .chain(inside)
        .chain(local)
        .chain(shortened)
        .chain(marked)
    {
        match attempt {
            Err(error) if !error.is_timeout() => errors.push(error),
            done => return done,
        }
    }
    // What is wrong at the process's own path says the most.
    Err(errors.swap_remove(1))
}
