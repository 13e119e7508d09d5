//! Reads the sockets of a network namespace. Nothing here sends a packet, or reads from a socket of the target's.

pub(crate) mod diag;
mod sys;
mod table;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Duration;

use hangprobe_model::Direction;

use crate::proc::{ProcDir, has_our_network_class};
use diag::Diag;
pub(crate) use table::{Address, Socket, Table};

/// To list a namespace's sockets takes long, so its processes share one list.
static NAMESPACES: Mutex<Vec<(PathBuf, Weak<Namespace>)>> = Mutex::new(Vec::new());

#[derive(Default)]
struct Namespace {
    table: Mutex<Table>,
    diag: OnceLock<Option<Mutex<Diag>>>,
}

/// One process's way to its namespace.
pub(crate) struct ProcessNetwork {
    directory: Arc<ProcDir>,
    /// Kept so that the list outlives one question.
    last: Mutex<Option<Arc<Namespace>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ProcessNetwork {
    pub fn new(directory: Arc<ProcDir>) -> Self {
        Self {
            directory,
            last: Mutex::default(),
        }
    }

    /// Empty on a kernel that has no namespaces.
    fn name(directory: &ProcDir) -> PathBuf {
        directory
            .link(&directory.shared("ns/net"))
            .unwrap_or_default()
    }

    /// A process may move to another, as `unshare` does, so this is asked each time.
    fn namespace(&self) -> Arc<Namespace> {
        let (name, mut all) = (Self::name(&self.directory), lock(&NAMESPACES));
        all.retain(|(_, namespace)| namespace.strong_count() > 0);
        let known = all.iter().find(|(known, _)| *known == name);
        let namespace = known.and_then(|(_, it)| it.upgrade()).unwrap_or_else(|| {
            let new = Arc::default();
            all.push((name, Arc::downgrade(&new)));
            new
        });
        lock(&self.last).insert(namespace).clone()
    }

    pub fn is_ours(&self) -> bool {
        ProcDir::own().is_ok_and(|own| Self::name(&own) == Self::name(&self.directory))
    }

    pub fn socket(&self, inode: u64) -> Option<Socket> {
        lock(&self.namespace().table).find(inode, self.directory.live_tid())
    }

    /// Those that are listed. A listing that is no older than `max_age` will do.
    pub fn sockets(&self, inodes: &[u64], max_age: Duration) -> Vec<Socket> {
        lock(&self.namespace().table).find_all(inodes, self.directory.live_tid(), max_age)
    }

    /// As of the last listing.
    pub fn with_table<T>(&self, read: impl FnOnce(&Table) -> T) -> T {
        read(&lock(&self.namespace().table))
    }

    /// `None` also in another namespace, unless we may enter it.
    pub fn ask<T>(&self, question: impl FnOnce(&mut Diag) -> Option<T>) -> Option<T> {
        let namespace = self.namespace();
        let open = || {
            let directory = &self.directory;
            let other = (!self.is_ours()).then(|| directory.file(&directory.shared("ns/net")));
            Diag::open(other.transpose().ok()?).ok().map(Mutex::new)
        };
        question(&mut lock(namespace.diag.get_or_init(open).as_ref()?))
    }

    /// Whether a call that blocks on the socket will time out. Only a copy of its descriptor can be asked that.
    pub fn has_timeout(&self, descriptor: i32, inode: u64, direction: Direction) -> Option<bool> {
        // The kernel gives a socket the traffic class of whoever takes such a copy.
        if !has_our_network_class(&self.directory) {
            return None;
        }
        let option = match direction {
            Direction::Read => libc::SO_RCVTIMEO,
            Direction::Write => libc::SO_SNDTIMEO,
        };
        sys::has_timeout(self.directory.pid(), descriptor, inode, option).ok()
    }
}

/// Of a link in `/proc/PID/fd`.
pub(crate) fn socket_inode(link: &Path) -> Option<u64> {
    let rest = link.to_str()?.strip_prefix("socket:[")?;
    rest.strip_suffix(']')?.parse().ok()
}

pub(crate) fn socket_link(inode: u64) -> PathBuf {
    format!("socket:[{inode}]").into()
}
