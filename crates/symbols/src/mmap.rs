//! Maps files, and outlives their truncation.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;

use hangprobe_model::FileIdentity;
use memmap2::Mmap;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::{SysconfVar, sysconf};

static PAGE_SIZE: OnceLock<usize> = OnceLock::new();

/// Enough to hold an ELF file's last section headers, which differ between builds and are never all zero.
const TAIL: usize = 256;

pub(crate) struct MappedFile {
    map: Mmap,
    tail: Box<[u8]>,
    pub identity: FileIdentity,
}

impl MappedFile {
    pub fn new(file: &File) -> io::Result<Self> {
        PAGE_SIZE.get_or_init(catch_bus_errors);
        // SAFETY: another process may change the file under the mapping. Every parser checks its bounds on each
        // read, pages that are cut off read as zeros, and `is_intact` tells the callers to drop what they learnt.
        let map = unsafe { Mmap::map(file) }?;
        let tail = map[map.len().saturating_sub(TAIL)..].into();
        let metadata = file.metadata()?;
        let identity = FileIdentity {
            device: metadata.dev(),
            inode: metadata.ino(),
        };
        Ok(Self {
            map,
            tail,
            identity,
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    pub fn is_intact(&self) -> bool {
        self.map.ends_with(&self.tail)
    }
}

/// Gives the page size.
fn catch_bus_errors() -> usize {
    let action = SigAction::new(
        SigHandler::SigAction(supply_zeros),
        SaFlags::SA_ONSTACK,
        SigSet::empty(),
    );
    // SAFETY: the handler makes only system calls that are safe in one.
    unsafe { sigaction(Signal::SIGBUS, &action) }.expect("SIGBUS can be caught");
    sysconf(SysconfVar::PAGE_SIZE)
        .ok()
        .flatten()
        .expect("Linux has a page size") as usize
}

/// Replaces a page that its file no longer backs. Any other bus error stays fatal.
extern "C" fn supply_zeros(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`. The page that is replaced cannot be read, so nothing is lost with it.
    unsafe {
        if let (libc::BUS_ADRERR, Some(&size)) = ((*info).si_code, PAGE_SIZE.get()) {
            let page = (*info).si_addr().map_addr(|address| address & !(size - 1));
            let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            if libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) == page {
                return;
            }
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_truncated_file_reads_as_zeros_and_says_so() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[7; 1 << 18]).unwrap();
        let mapped = MappedFile::new(&file).unwrap();
        assert!(mapped.is_intact());

        file.set_len(1 << 16).unwrap();
        assert_eq!(
            mapped.bytes().iter().filter(|&&byte| byte == 7).count(),
            1 << 16
        );
        assert!(!mapped.is_intact());
    }
}
