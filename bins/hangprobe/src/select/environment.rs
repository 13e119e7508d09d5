//! Reads the launchers' variables out of a process, and whether it talks to other ranks.

use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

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
    let Ok(path) = fs::read_link(format!("{directory}/exe")) else {
        return Environment::default();
    };
    let program = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let file = |name| {
        let path = format!("{directory}/{name}");
        within(TIMEOUT, || read_file(path))?.ok()
    };
    let Some(at_start) = file("environ") else {
        return Environment {
            program,
            ..Environment::default()
        };
    };
    let at_start = at_start
        .strip_suffix(b"\0")
        .unwrap_or(&at_start)
        .split(|&byte| byte == 0);

    let is_stale = is_stale(&program, at_start.clone());
    let live = is_stale
        .then(|| within(TIMEOUT, move || live_entries(pid)))
        .flatten()
        .flatten()
        .unwrap_or_default();
    let mut variables = Variables::from_entries(live.iter().map(Vec::as_slice).chain(at_start));
    let may_choose = is_stale && !variables.is_from_torchrun();
    let maps = (may_choose || variables.has_rank())
        .then(|| file("maps"))
        .flatten()
        .unwrap_or_default();
    if may_choose
        && FRAMEWORK.is_match(&maps)
        && let Some((rank, size)) = within(TIMEOUT, move || chosen_rank(pid)).flatten()
    {
        variables.set_framework_rank(rank, size);
    }
    let communicates = variables.has_rank() && COMMUNICATION.is_match(&maps);
    Environment {
        program,
        variables: Some(variables),
        communicates,
    }
}

pub fn in_core(core: &CoreFile, space: &mut AddressSpace) -> Environment {
    let (memory, executable) = (&*core.memory, core.executable.as_deref());
    let program = executable.and_then(Path::file_name).unwrap_or_default();
    let program = program.to_string_lossy().into_owned();
    let at_start = core.command_line.environment.iter().map(Vec::as_slice);
    // A core that was cut short has lost the top of the stack first.
    let is_stale = at_start.len() == 0 || is_stale(&program, at_start.clone());
    let last = is_stale.then(|| entries_in(space, &core.maps, memory, executable));
    let last = last.flatten().unwrap_or_default();
    let mut variables = Variables::from_entries(last.iter().map(Vec::as_slice).chain(at_start));
    let has_loaded = |library: &Regex| {
        let mut paths = core.maps.all().iter().filter_map(|it| it.name.as_deref());
        paths.any(|path| library.is_match(path.as_os_str().as_encoded_bytes()))
    };
    if is_stale
        && !variables.is_from_torchrun()
        && has_loaded(&FRAMEWORK)
        && let Some((rank, size)) =
            framework_rank(space, &core.maps, memory, core.files.inner_pid())
    {
        variables.set_framework_rank(rank, size);
    }
    Environment {
        program,
        communicates: variables.has_rank() && has_loaded(&COMMUNICATION),
        variables: Some(variables),
    }
}

/// Python programs set their rank after they start, and setproctitle overwrites what the kernel shows.
fn is_stale<'a>(program: &str, mut at_start: impl Iterator<Item = &'a [u8]>) -> bool {
    program.starts_with("python") || at_start.any(|entry| !entry.contains(&b'='))
}

fn address_space(process: &Process) -> AddressSpace {
    process.memory.refresh();
    let mut space = AddressSpace::new(
        MODULES.clone(),
        process.files.clone(),
        process.memory.clone(),
    );
    space.set_maps(process.memory.maps());
    space
}

fn chosen_rank(pid: u32) -> Option<(u32, u32)> {
    let process = Process::open(pid).ok()?;
    // To search the interpreter takes as long as a small snapshot, and a process with no socket has no peers.
    let mut files = process.open_paths().into_iter();
    files.find(|path| path.to_string_lossy().starts_with("socket:"))?;
    let mut space = address_space(&process);
    let Process { memory, files, .. } = process;
    framework_rank(&mut space, &memory.maps(), &*memory, files.inner_pid())
}

/// What the C library's `environ` points to now.
fn live_entries(pid: u32) -> Option<Vec<Vec<u8>>> {
    let process = Process::open(pid).ok()?;
    let (mut space, memory) = (address_space(&process), process.memory);
    let program = fs::read_link(live_directory(pid) + "/exe").ok();
    entries_in(&mut space, &memory.maps(), &*memory, program.as_deref())
}

fn entries_in(
    space: &mut AddressSpace,
    maps: &Maps,
    memory: &dyn Memory,
    program: Option<&Path>,
) -> Option<Vec<Vec<u8>>> {
    let is_program = |mapping: &&Mapping| mapping.name.as_deref() == program;
    let is_libc = |mapping: &&Mapping| {
        let name = mapping
            .name
            .as_ref()
            .and_then(|path| path.file_name()?.to_str());
        name.is_some_and(|name| {
            ["libc.so", "libc-", "ld-musl"]
                .iter()
                .any(|start| name.starts_with(start))
        })
    };
    // A program that uses the variable has a copy of its own, and then the library's is never set.
    let code = || maps.all().iter().filter(|mapping| mapping.executable);
    let array = (code().filter(is_program).chain(code().filter(is_libc))).find_map(|mapping| {
        memory
            .read_u64(space.symbol_address(mapping, "environ")?)
            .filter(|&array| array != 0)
    })?;

    let pointers =
        (0..MAX_VARIABLES).map_while(|index| memory.read_u64(array.checked_add(8 * index)?));
    let entry = |address| {
        let mut bytes = vec![0; MAX_ENTRY_BYTES];
        let length = memory.read(address, &mut bytes);
        Some(bytes[..bytes[..length].iter().position(|&byte| byte == 0)?].to_vec())
    };
    Some(
        pointers
            .take_while(|&pointer| pointer != 0)
            .filter_map(entry)
            .collect(),
    )
}
