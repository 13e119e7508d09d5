//! Reads the launchers' variables out of a process, and whether it talks to other ranks.

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, mpsc};

use hangprobe_attach::{Process, within};
use hangprobe_cluster::Variables;
use hangprobe_core_file::CoreFile;
use hangprobe_model::{Mapping, Maps, Memory, ProcessFiles};
use hangprobe_sampler::framework_rank;
use hangprobe_symbols::{AddressSpace, DebugSearch, ModuleCache};
use regex::bytes::Regex;

use super::table::{TIMEOUT, live_directory, read_file};

const MAX_VARIABLES: u64 = 16_384;
/// Enough for any variable of a launcher's. A longer entry is passed over.
const MAX_ENTRY_BYTES: usize = 4096;
const PAGE: u64 = 4096;

static COMMUNICATION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"/lib(mpi|torch|[nr]ccl|ucp|pmix)[^/\n]*\.so").unwrap());

static FRAMEWORK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"/libtorch_python\.so|/jaxlib/").unwrap());
static MODULES: LazyLock<Arc<ModuleCache>> =
    LazyLock::new(|| ModuleCache::new(DebugSearch::default()));

#[derive(Default)]
pub struct Environment {
    pub program: String,
    pub variables: Option<Variables>,
    pub communicates: bool,
}

pub fn read(pid: u32) -> Environment {
    let directory = live_directory(pid);
    let Ok(executable) = fs::read_link(format!("{directory}/exe")) else {
        return Environment::default();
    };
    let program = program_name(&executable);
    let (sender, readings) = mpsc::channel();
    within(TIMEOUT, move || {
        read_in_steps(pid, &directory, &executable, |variables, communicates| {
            sender.send((variables, communicates)).ok();
        })
    });
    let (variables, communicates) = readings.try_iter().last().unzip();
    Environment {
        program,
        variables,
        communicates: communicates.unwrap_or_default(),
    }
}

/// Any step can block for good, so `tell` is given what is known after each.
fn read_in_steps(
    pid: u32,
    directory: &str,
    executable: &Path,
    tell: impl Fn(Variables, bool),
) -> Option<()> {
    let at_start = read_file(format!("{directory}/environ")).ok()?;
    let at_start = (at_start.strip_suffix(b"\0").unwrap_or(&at_start)).split(|&byte| byte == 0);
    let mut variables = Variables::from_entries(at_start.clone());
    tell(variables.clone(), false);
    let is_stale = is_stale(&program_name(executable), at_start.clone());
    if !is_stale && !variables.has_rank() {
        return None;
    }
    let Ok(process) = Process::open(pid) else {
        // The map takes less permission than the memory.
        let maps = read_file(format!("{directory}/maps")).ok()?;
        let communicates = variables.has_rank() && COMMUNICATION.is_match(&maps);
        tell(variables, communicates);
        return None;
    };
    process.memory.refresh();
    let (memory, maps) = (&*process.memory, process.memory.maps());
    let communicates = has_loaded(&maps, &COMMUNICATION);
    let tell =
        |variables: &Variables| tell(variables.clone(), variables.has_rank() && communicates);
    tell(&variables);
    is_stale.then_some(())?;

    let mut space = AddressSpace::new(
        MODULES.clone(),
        process.files.clone(),
        process.memory.clone(),
    );
    space.set_maps(maps.clone());
    let live = entries_in(&mut space, &maps, memory, Some(executable)).unwrap_or_default();
    variables = Variables::from_entries(live.iter().map(Vec::as_slice).chain(at_start));
    tell(&variables);
    // To search the interpreter takes as long as a small snapshot, and a process with no socket has no peers.
    let is_socket = |path: &PathBuf| path.as_os_str().as_encoded_bytes().starts_with(b"socket:");
    if !variables.is_from_torchrun()
        && has_loaded(&maps, &FRAMEWORK)
        && process.open_paths().iter().any(is_socket)
    {
        let (rank, size) = framework_rank(&mut space, &maps, memory, process.files.inner_pid())?;
        variables.set_framework_rank(rank, size);
        tell(&variables);
    }
    Some(())
}

fn program_name(executable: &Path) -> String {
    let name = executable.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

fn has_loaded(maps: &Maps, library: &Regex) -> bool {
    let code = maps.all().iter().filter(|mapping| mapping.executable);
    code.filter_map(|mapping| mapping.name.as_deref())
        .any(|path| library.is_match(path.as_os_str().as_encoded_bytes()))
}

pub fn in_core(core: &CoreFile, space: &mut AddressSpace) -> Environment {
    let (memory, executable) = (&*core.memory, core.executable.as_deref());
    let program = executable.map(program_name).unwrap_or_default();
    let at_start = core.command_line.environment.iter().map(Vec::as_slice);
    // A core that was cut short has lost the top of the stack first.
    let is_stale = at_start.len() == 0 || is_stale(&program, at_start.clone());
    let last = is_stale.then(|| entries_in(space, &core.maps, memory, executable));
    let last = last.flatten().unwrap_or_default();
    let mut variables = Variables::from_entries(last.iter().map(Vec::as_slice).chain(at_start));
    if is_stale
        && !variables.is_from_torchrun()
        && has_loaded(&core.maps, &FRAMEWORK)
        && let Some((rank, size)) =
            framework_rank(space, &core.maps, memory, core.files.inner_pid())
    {
        variables.set_framework_rank(rank, size);
    }
    Environment {
        program,
        communicates: variables.has_rank() && has_loaded(&core.maps, &COMMUNICATION),
        variables: Some(variables),
    }
}

/// Python programs set their rank after they start, and setproctitle overwrites what the kernel shows.
fn is_stale<'a>(program: &str, mut at_start: impl Iterator<Item = &'a [u8]>) -> bool {
    program.starts_with("python") || at_start.any(|entry| !entry.contains(&b'='))
}

/// What the C library's `environ` points to now.
fn entries_in(
    space: &mut AddressSpace,
    maps: &Maps,
    memory: &dyn Memory,
    program: Option<&Path>,
) -> Option<Vec<Vec<u8>>> {
    let is_program = |mapping: &&Mapping| mapping.name.as_deref() == program;
    // A program that uses the variable has a copy of its own, and then the library's is never set.
    let code = || maps.all().iter().filter(|mapping| mapping.executable);
    let array = (code()
        .filter(is_program)
        .chain(code().filter(|it| it.is_libc())))
    .find_map(|mapping| {
        memory
            .read_u64(space.symbol_address(mapping, "environ")?)
            .filter(|&array| array != 0)
    })?;

    // The entries lie close together, so a few reads fetch them all.
    let mut pages = HashMap::new();
    let mut bytes_from = |address: u64, is_whole: &dyn Fn(&[u8]) -> bool| {
        let mut bytes = Vec::new();
        while !is_whole(&bytes) && bytes.len() < MAX_ENTRY_BYTES {
            let at = address.checked_add(bytes.len() as u64)?;
            let page = pages.entry(at / PAGE).or_insert_with(|| {
                let mut page = vec![0; PAGE as usize];
                memory.read_exact(at - at % PAGE, &mut page).map(|()| page)
            });
            bytes.extend_from_slice(&page.as_ref()?[(at % PAGE) as usize..]);
        }
        Some(bytes)
    };
    let mut entries = Vec::new();
    for index in 0..MAX_VARIABLES {
        let slot = bytes_from(array.checked_add(8 * index)?, &|bytes| bytes.len() >= 8);
        let Some(pointer @ 1..) = slot.and_then(|it| Some(u64::from_ne_bytes(*it.first_chunk()?)))
        else {
            break;
        };
        let bytes = bytes_from(pointer, &|bytes| bytes.contains(&0)).unwrap_or_default();
        entries.extend(CStr::from_bytes_until_nul(&bytes).map(|entry| entry.to_bytes().to_vec()));
    }
    Some(entries)
}
