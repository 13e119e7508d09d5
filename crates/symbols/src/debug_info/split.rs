//! The units that `-gsplit-dwarf` leaves in `.dwo` files, or that were gathered into a `.dwp` package.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{Dwarf, DwarfPackage, SectionId};
use typed_arena::Arena;

use super::{Slice, Unit, keep};
use crate::Bytes;
use crate::debug_files::{Candidate, Finder, with_suffix};
use crate::elf::ElfFile;
use crate::error::Error;
use crate::module::Module;

pub(super) struct SplitUnits<'a> {
    module: &'a Module,
    arena: &'a Arena<Bytes>,
    /// `None` until it has been looked for.
    package: Option<Option<DwarfPackage<Slice<'a>>>>,
    pub problem: Option<String>,
}

impl<'a> SplitUnits<'a> {
    pub fn new(module: &'a Module, arena: &'a Arena<Bytes>) -> Self {
        Self {
            module,
            arena,
            package: None,
            problem: None,
        }
    }

    pub fn load(&mut self, skeleton: &Unit<'a>) -> Option<Dwarf<Slice<'a>>> {
        let id = skeleton.parsed.dwo_id?;
        if self.package.is_none() {
            self.package = Some(self.find_package());
        }
        let packaged = self
            .package
            .iter()
            .flatten()
            .find_map(|all| all.find_cu(id, &skeleton.file.dwarf).ok()?);
        packaged.or_else(|| self.find_object(skeleton))
    }

    fn find_package(&mut self) -> Option<DwarfPackage<Slice<'a>>> {
        let candidates = self.candidates(with_suffix(&*self.module.path, ".dwp").into());
        let found = self
            .module
            .finder
            .first(candidates, |file| file.parse().map(|_| true));
        self.problem = self.problem.take().or(found.problem);
        let file = found.file?;
        DwarfPackage::load(|id| section(&file, id, self.arena), Slice::default()).ok()
    }

    fn find_object(&mut self, skeleton: &Unit<'a>) -> Option<Dwarf<Slice<'a>>> {
        let unit = skeleton.get();
        let name = unit.attr_string(unit.dwo_name().ok()??).ok()?;
        let as_path = |name: Slice<'a>| Path::new(OsStr::from_bytes(name.slice()));
        let path = unit
            .comp_dir
            .map_or(Path::new("/"), as_path)
            .join(as_path(name));
        let mut candidates = self.candidates(path.clone());
        // The build directory is often gone, and its contents beside the program.
        candidates.extend(Finder::in_both_views(
            self.module.path.with_file_name(path.file_name()?),
        ));

        let found = self.module.finder.first(candidates, |file| {
            let arena = Arena::new();
            let mut dwarf = Dwarf::load(|id| section(file, id, &arena))?;
            dwarf.file_type = gimli::DwarfFileType::Dwo;
            let Some(header) = dwarf.units().next()? else {
                return Ok(false);
            };
            Ok(dwarf.unit(header)?.dwo_id == unit.dwo_id)
        });
        let missing = || {
            found
                .file
                .is_none()
                .then(|| format!("{} is gone", path.display()))
        };
        self.problem = self
            .problem
            .take()
            .or_else(|| found.problem.clone())
            .or_else(missing);
        let file = found.file?;
        let mut dwarf = Dwarf::load(|id| section(&file, id, self.arena)).ok()?;
        dwarf.make_dwo(unit.dwarf);
        Some(dwarf)
    }

    fn candidates(&self, path: PathBuf) -> Vec<Candidate> {
        let named = path
            .file_name()
            .into_iter()
            .flat_map(|name| self.module.finder.in_directories(name.as_ref()));
        named.chain(Finder::in_both_views(path.clone())).collect()
    }
}

fn section<'a>(file: &ElfFile, id: SectionId, arena: &'a Arena<Bytes>) -> Result<Slice<'a>, Error> {
    let name = id.dwo_name();
    Ok(keep(
        name.map(|name| file.section(name)).transpose()?.flatten(),
        arena,
    ))
}
