//! Which GPUs a process has open, and what the kernel has logged of them.

use hangprobe_model::{Activity, Finding, GpuDevice, Resource, ThreadId};

use super::{FindingText, Words, capitalize};
use crate::labels::{count, duration, some_of};

const MAX_DEVICES: usize = 2;

impl Words<'_> {
    /// For a thread that waits for a GPU.
    pub(super) fn of_gpus(&self, thread: ThreadId) -> Option<String> {
        let devices = &self.recording.process_of(thread).gpu.as_deref()?.devices;
        let waits = self.summary(thread)?.activity == Activity::Waits(Resource::Gpu);
        let name = |GpuDevice { path, pci_address }: &GpuDevice| match pci_address {
            Some(address) => format!("{path} (PCI {address})"),
            None => path.to_string(),
        };
        (waits && !devices.is_empty()).then(|| {
            format!(
                "Its process has {} open.",
                some_of(devices.iter().map(name), MAX_DEVICES)
            )
        })
    }

    pub(super) fn of_gpu_error(&self, finding: &Finding) -> FindingText {
        let thread = finding.threads[0];
        let gpu = self.recording.process_of(thread).gpu.as_deref();
        let Some((gpu, error)) = gpu.and_then(|gpu| Some((gpu, gpu.telling_error()?))) else {
            unreachable!("the finding is made only for a process that has an error");
        };
        let what = error
            .xid
            .map_or("an error".to_owned(), |xid| format!("Xid {xid}"));
        let is_open = |device: &GpuDevice| {
            device
                .pci_address
                .as_ref()
                .is_some_and(|it| it.starts_with(&*error.pci_address))
        };
        let whose = match (error.names_process, gpu.devices.iter().any(is_open)) {
            (true, _) => "for",
            (_, true) => "while it was open in",
            _ => "on the node of",
        };
        let summary = format!(
            "The kernel logged {what} on GPU {} {} ago, {whose} {}.",
            error.pci_address,
            duration(error.age),
            self.process_name(thread)
        );
        let more = (gpu.errors.len() > 1).then(|| {
            format!(
                "The log has {} for it.",
                count(gpu.errors.len() - 1, "more error")
            )
        });
        let doing = format!(
            "{} is {}.",
            capitalize(&self.who(thread)),
            self.doing(thread)
        );
        // NVIDIA's catalog puts these down to the program, and the others mostly to the device or the driver.
        let hint = match error.xid {
            Some(13 | 31 | 43) if error.names_process => {
                "A kernel faulted, mostly on a bad address, and the process cannot use the GPU any more. compute-sanitizer finds the line."
            }
            Some(_) => {
                "Look the number up in NVIDIA's catalog of Xid errors, and keep the job off this GPU until it is checked."
            }
            None => "Read the lines around this one in dmesg.",
        };
        FindingText {
            summary,
            evidence: [format!("The log says: {}", error.text), doing]
                .into_iter()
                .chain(more)
                .collect(),
            hint: Some(hint.to_owned()),
            ..FindingText::default()
        }
    }

    fn process_name(&self, thread: ThreadId) -> String {
        let info = &self.recording.process_of(thread).info;
        let host = info.host.as_ref().map(|host| format!(" on {host}"));
        let place = format!(
            "pid {}{}",
            info.pid.unwrap_or_default(),
            host.unwrap_or_default()
        );
        match &info.rank {
            Some(rank) => format!("rank {} ({place})", rank.number),
            None => place,
        }
    }
}
