//! Which GPUs a process has open, and their errors. Nothing here calls a driver, which may be the very thing that hangs.

mod kernel_log;

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{GpuDevice, GpuError, GpuState};
use nix::time::{ClockId, clock_gettime};

use crate::Process;
pub use kernel_log::GpuLog;

/// Of one process. The first are kept, since later ones tend to follow from them.
const MAX_ERRORS: usize = 16;

impl Process {
    /// `None` if it has no GPU open. `log` is called only otherwise.
    pub fn gpu_state<'a>(&self, log: impl FnOnce() -> &'a GpuLog) -> Option<GpuState> {
        let mut devices: Vec<_> = self
            .open_paths()
            .iter()
            .filter_map(|path| device(path))
            .collect();
        devices.sort();
        devices.dedup();
        devices.first()?;
        Some(GpuState {
            errors: self.errors(&devices, log()).unwrap_or_default(),
            devices,
            ..GpuState::default()
        })
    }

    fn errors(&self, devices: &[GpuDevice], log: &GpuLog) -> Option<Vec<GpuError>> {
        let ticks = self.directory.stat("stat").ok()?.starttime;
        let started = Duration::from_secs_f64(ticks as f64 / procfs::ticks_per_second() as f64);
        let now = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).ok()?);
        let may_be_open = |address: &str| {
            let is_it = |known: &Arc<str>| known.starts_with(address);
            devices
                .iter()
                .any(|device| device.pci_address.as_ref().is_none_or(is_it))
        };
        let threads = self.directory.thread_ids();
        let errors = log
            .0
            .iter()
            .filter(|it| it.time >= started)
            .filter_map(|entry| {
                let names_process = entry.pid.is_some_and(|pid| threads.contains(&pid));
                let concerns_device = !entry.is_of_one_process && may_be_open(&entry.pci_address);
                (names_process || concerns_device).then(|| GpuError {
                    pci_address: entry.pci_address.clone(),
                    xid: entry.xid,
                    names_process,
                    age: now.saturating_sub(entry.time),
                    text: entry.text.clone(),
                })
            });
        Some(errors.take(MAX_ERRORS).collect())
    }
}

fn device(path: &Path) -> Option<GpuDevice> {
    let name = path.to_str()?;
    let is_numbered = |prefix| {
        name.strip_prefix(prefix)
            .is_some_and(|rest: &str| rest.parse::<u32>().is_ok())
    };
    let pci_address = if is_numbered("/dev/nvidia") {
        sole_nvidia_address()
    } else if is_numbered("/dev/dri/renderD") {
        let link = Path::new("/sys/class/drm")
            .join(path.file_name()?)
            .join("device");
        fs::read_link(link)
            .ok()
            .and_then(|target| Some(target.file_name()?.to_str()?.into()))
    } else {
        return None;
    };
    Some(GpuDevice {
        path: name.into(),
        pci_address,
    })
}

/// Only the driver knows which number goes with which address, and the files in this directory are calls to it.
fn sole_nvidia_address() -> Option<Arc<str>> {
    let mut entries = fs::read_dir("/proc/driver/nvidia/gpus").ok()?;
    let first = entries.next()?.ok()?.file_name();
    entries
        .next()
        .is_none()
        .then(|| first.to_string_lossy().into())
}
