//! The target's memory, and its map, which decides what may be read.

use std::io::IoSliceMut;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::{Duration, Instant};

use hangprobe_model::{Mapping, Maps, Memory};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustc_hash::FxHashSet;

use crate::files::{LiveFiles, leads_to};
use crate::proc::{MapQuery, ProcDir, parse_maps};
use crate::recent_maps;

/// Wild pointers must not have the map read over and over.
const RELOADS_PER_SAMPLE: u32 = 4;
/// However well its parts are confirmed, an older map is read again.
const MAX_MAP_AGE: Duration = Duration::from_secs(120);
const MAX_PIECES: usize = libc::UIO_MAXIOV as usize;

pub struct LiveMemory {
    process: Arc<ProcDir>,
    files: Arc<LiveFiles>,
    layout: RwLock<Arc<MapSnapshot>>,
    reloads_left: AtomicU32,
    method: ReadMethod,
    overdue: Mutex<Option<Overdue>>,
}

/// The map was due to be read again. Instead, the kernel is asked about each mapping before that is used.
struct Overdue {
    query: MapQuery,
    /// The process's page faults when that began.
    faults: u64,
    /// By their starts.
    confirmed: FxHashSet<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadMethod {
    ProcessVmReadv,
    /// `/proc/PID/mem` calls into drivers, so it is only for a kernel without the call, such as an older gVisor.
    MemoryFile,
}

impl ReadMethod {
    /// Our own memory is open to us unless the call itself is missing, or filtered, which gives `None`.
    pub fn find() -> Option<Self> {
        let (source, mut copy) = ([1u8], [0u8]);
        let remote = RemoteIoVec {
            base: source.as_ptr() as usize,
            len: 1,
        };
        match process_vm_readv(Pid::this(), &mut [IoSliceMut::new(&mut copy)], &[remote]) {
            Ok(_) => Some(Self::ProcessVmReadv),
            // A seccomp filter may give this error too.
            Err(nix::Error::ENOSYS) if !Path::new("/proc/self/syscall").exists() => {
                Some(Self::MemoryFile)
            }
            Err(_) => None,
        }
    }
}

/// One reading of the map.
#[derive(Default)]
pub struct MapSnapshot {
    pub maps: Arc<Maps>,
    /// The process's page faults before `maps` was read. Using a new mapping takes at least one more.
    faults: Option<u64>,
    read_at: Option<Instant>,
}

impl MapSnapshot {
    /// Whether all that the process had touched when it had made `faults` is sure to be as `maps` says.
    pub fn holds_at(&self, faults: Option<u64>) -> bool {
        faults.is_some() && faults == self.faults
    }
}

impl LiveMemory {
    pub(crate) fn new(process: Arc<ProcDir>, files: Arc<LiveFiles>, method: ReadMethod) -> Self {
        Self {
            method,
            process,
            files,
            layout: RwLock::default(),
            overdue: Mutex::default(),
            reloads_left: AtomicU32::new(RELOADS_PER_SAMPLE),
        }
    }

    pub fn layout(&self) -> Arc<MapSnapshot> {
        self.layout
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// As last read. The same `Arc` for as long as nothing has changed.
    pub fn maps(&self) -> Arc<Maps> {
        self.layout().maps.clone()
    }

    pub fn begin_sample(&self) {
        self.reloads_left
            .store(RELOADS_PER_SAMPLE, Ordering::Relaxed);
    }

    pub fn faults(&self) -> Option<u64> {
        self.map_key().map(|(.., faults)| faults)
    }

    fn map_key(&self) -> Option<recent_maps::Key> {
        let stat = self.process.total_stat().ok()?;
        let faults = stat.minflt + stat.majflt;
        (faults > 0).then_some((self.process.pid(), stat.starttime, faults))
    }

    fn overdue(&self) -> MutexGuard<'_, Option<Overdue>> {
        self.overdue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// As [`Self::refresh`], but while a process is at work, its map is read only once a mapping is found to have changed.
    /// One that has come to rest may be hung, and is judged by its whole map.
    pub fn refresh_lazily(&self) {
        let (layout, before) = (self.layout(), self.overdue().as_ref().map(|it| it.faults));
        let is_recent = layout
            .read_at
            .is_some_and(|time| time.elapsed() < MAX_MAP_AGE);
        if let Some(faults) = self.faults()
            && is_recent
            && Some(faults) != before.or(layout.faults)
            && let Some(query) = MapQuery::open(&self.process)
        {
            *self.overdue() = Some(Overdue {
                query,
                faults,
                confirmed: FxHashSet::default(),
            });
        } else {
            self.refresh();
        }
    }

    /// To be called ahead of a stop, which must not wait for the map, and of a perf sample, which asks about no mapping.
    pub(crate) fn refresh_if_overdue(&self) {
        if self.overdue().is_some() {
            self.refresh();
        }
    }

    /// As [`Self::maps`], and read again first if it is overdue and has changed at `address`.
    pub(crate) fn maps_at(&self, address: u64) -> Arc<Maps> {
        let maps = self.maps();
        let is_confirmed = |overdue: &mut Overdue| {
            maps.find(address).is_some_and(|mapping| {
                overdue.confirmed.contains(&mapping.start)
                    || overdue.query.confirms(mapping) && overdue.confirmed.insert(mapping.start)
            })
        };
        if self.overdue().as_mut().is_none_or(is_confirmed) {
            return maps;
        }
        self.refresh();
        self.maps()
    }

    /// Reads the map again, unless it is current. False if it could not be read, and so may be out of date.
    pub fn refresh(&self) -> bool {
        let (key, old) = (self.map_key(), self.layout());
        let faults = key.map(|(.., faults)| faults);
        *self.overdue() = None;
        if old.holds_at(faults) {
            return true;
        }
        let read = || {
            let bytes = self.process.bytes(&self.process.shared("maps")).ok()?;
            (!bytes.is_empty()).then(|| Arc::new(parse_maps(&bytes)))
        };
        let Some(maps) = key.and_then(recent_maps::find).or_else(read) else {
            return false;
        };
        let maps = if maps == old.maps { &old.maps } else { &maps }.clone();
        key.inspect(|&key| recent_maps::add(key, maps.clone()));
        *self.layout.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(MapSnapshot {
            maps,
            faults,
            read_at: Some(Instant::now()),
        });
        true
    }

    /// Whether the file of `mapping` is still at its place. This is far quicker than reading the map.
    pub fn is_still_mapped(&self, mapping: &Mapping) -> bool {
        leads_to(&self.files.link_to(mapping), mapping)
    }

    /// The map, read again if it lacks `address`.
    pub(crate) fn maps_with(&self, address: u64) -> Arc<Maps> {
        let maps = self.maps_at(address);
        let spend = |left: u32| left.checked_sub(1);
        if maps.find(address).is_some()
            || self
                .reloads_left
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend)
                .is_err()
        {
            return maps;
        }
        self.refresh();
        self.maps()
    }

    /// How much of the range is safe to read.
    fn allowed(&self, address: u64, length: usize) -> usize {
        let (end, mut reached) = (address.saturating_add(length as u64), address);
        while reached < end {
            let maps = self.maps_with(reached);
            let Some(mapping) = maps
                .find(reached)
                .filter(|mapping| mapping.readable && !self.is_device(mapping))
            else {
                break;
            };
            let goal = mapping.end.min(end);
            reached = if self.files.backing_answers(mapping) {
                goal
            } else {
                self.resident_until(reached, goal)
            };
            if reached < goal {
                break;
            }
        }
        (reached - address) as usize
    }

    /// Whether a copy of `length` bytes that starts in the mapping of `address` could run on into a device's.
    pub(crate) fn adjoins_device(&self, address: u64, length: u64) -> bool {
        let maps = self.maps();
        let Some(own) = maps.find(address) else {
            return false;
        };
        let next = |mapping: &Mapping| {
            maps.find(mapping.end)
                .filter(|next| next.readable && next.start - own.end < length)
        };
        std::iter::successors(next(own), |mapping| next(mapping))
            .any(|mapping| self.is_device(mapping))
    }

    /// Whether that is so for any mapping that could be a stack.
    pub(crate) fn has_stack_below_device(&self, length: u64) -> bool {
        let maps = self.maps();
        let mut private = (maps.all().iter())
            .filter(|mapping| mapping.writable && mapping.file.is_none() && !mapping.shared);
        private.any(|mapping| self.adjoins_device(mapping.start, length))
    }

    /// Reading a driver's pages can move them off a GPU, or worse.
    fn is_device(&self, mapping: &Mapping) -> bool {
        let Some(name) = mapping
            .name
            .as_deref()
            .map(|name| name.as_os_str().as_bytes())
        else {
            return false;
        };
        let starts = |prefixes: &[&str]| {
            prefixes
                .iter()
                .any(|prefix| name.starts_with(prefix.as_bytes()))
        };
        !starts(&["/dev/shm/", "/dev/zero", "/dev/hugepages/"])
            && (starts(&[
                "/dev/",
                "/sys/",
                "/dmabuf",
                "anon_inode:",
                "[vvar",
                "[vsyscall]",
            ]) || self
                .files
                .mount_of(mapping)
                .is_some_and(|mount| mount.fs_type == "devtmpfs"))
    }

    fn resident_until(&self, mut address: u64, end: u64) -> u64 {
        let Ok(pagemap) = self.process.file(&self.process.shared("pagemap")) else {
            return address;
        };
        let (page, mut entry) = (procfs::page_size(), [0; 8]);
        while address < end
            && pagemap
                .read_exact_at(&mut entry, address / page * 8)
                .is_ok()
            && entry[7] >> 7 == 1
        {
            address = end.min((address / page + 1) * page);
        }
        address
    }

    /// Returns the bytes read in all.
    fn transfer(&self, local: &mut [IoSliceMut], remote: &[RemoteIoVec]) -> usize {
        if self.method == ReadMethod::MemoryFile {
            return self.transfer_from_file(local, remote);
        }
        let mut attempt = || {
            process_vm_readv(
                Pid::from_raw(self.process.live_tid().cast_signed()),
                local,
                remote,
            )
        };
        match attempt() {
            Err(nix::Error::ESRCH) if self.process.find_live_thread() => attempt().unwrap_or(0),
            result => result.unwrap_or(0),
        }
    }

    fn transfer_from_file(&self, local: &mut [IoSliceMut], remote: &[RemoteIoVec]) -> usize {
        let Ok(file) = self.process.file(&self.process.shared("mem")) else {
            return 0;
        };
        let mut total = 0;
        for (buffer, piece) in local.iter_mut().zip(remote) {
            let length = file.read_at(buffer, piece.base as u64).unwrap_or(0);
            total += length;
            if length < piece.len {
                break;
            }
        }
        total
    }
}

impl Memory for LiveMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        match self.allowed(address, buffer.len()) {
            0 => 0,
            len => self.transfer(
                &mut [IoSliceMut::new(&mut buffer[..len])],
                &[RemoteIoVec {
                    base: address as usize,
                    len,
                }],
            ),
        }
    }

    fn read_many(&self, pieces: &mut [(u64, &mut [u8])]) -> usize {
        let mut whole = 0;
        for batch in pieces.chunks_mut(MAX_PIECES) {
            let count = batch.len();
            let (mut local, remote): (Vec<_>, Vec<_>) = (batch.iter_mut())
                .take_while(|(address, buffer)| {
                    self.allowed(*address, buffer.len()) == buffer.len()
                })
                .map(|(address, buffer)| {
                    let remote = RemoteIoVec {
                        base: *address as usize,
                        len: buffer.len(),
                    };
                    (IoSliceMut::new(buffer), remote)
                })
                .unzip();
            let mut left = self.transfer(&mut local, &remote);
            let read = remote
                .iter()
                .map_while(|piece| left.checked_sub(piece.len).inspect(|&rest| left = rest))
                .count();
            whole += read;
            if read < count {
                break;
            }
        }
        whole
    }
}
