//! Finds NVIDIA's and AMD's errors in the kernel's log.

use std::fs::OpenOptions;
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::time::Duration;

/// More than the largest log buffer holds, and an end to a log that is being flooded.
const MAX_LINES: usize = 1 << 20;
/// A read must have room for a whole record.
const BUFFER_BYTES: usize = 16 << 10;
const MAX_TEXT_CHARACTERS: usize = 240;
/// Records from user space have a higher priority number, and anyone who may write there can forge them.
const KERNEL_PRIORITIES: u32 = 8;
const ERROR_PRIORITY: u32 = 3;
/// A kernel's own faults, and the clean-up after them. They do nothing to other processes.
const PROGRAM_XIDS: [u32; 4] = [13, 31, 43, 45];

#[derive(Default)]
pub struct GpuLog(pub(super) Vec<Entry>);

#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    /// Since boot.
    pub time: Duration,
    pub pci_address: Arc<str>,
    pub xid: Option<u32>,
    pub pid: Option<u32>,
    pub is_of_one_process: bool,
    pub text: Arc<str>,
}

impl GpuLog {
    /// Reading takes nothing out of the log.
    pub fn read() -> std::io::Result<Self> {
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/kmsg")?;
        let lines = BufReader::with_capacity(BUFFER_BYTES, file)
            .lines()
            .take(MAX_LINES);
        // That error only says that some records were overwritten meanwhile.
        let lines = lines.filter(|line| {
            !line
                .as_ref()
                .is_err_and(|it| it.kind() == ErrorKind::BrokenPipe)
        });
        Ok(Self(
            lines
                .map_while(Result::ok)
                .filter_map(|line| parse(&line))
                .collect(),
        ))
    }
}

/// A record is `PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;TEXT`.
fn parse(record: &str) -> Option<Entry> {
    let (head, text) = record.split_once(';')?;
    let mut fields = head.split(',');
    let priority = fields
        .next()?
        .parse()
        .ok()
        .filter(|&it: &u32| it < KERNEL_PRIORITIES)?;
    let time = Duration::from_micros(fields.nth(1)?.parse().ok()?);
    let number_after = |mark| -> Option<u32> {
        let rest = text.split_once(mark)?.1;
        rest.split(|it: char| !it.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    };
    let (address, xid, pid, is_of_one_process) = match text.strip_prefix("NVRM: Xid (") {
        Some(rest) => {
            let (address, xid) = (rest.split_once(')')?.0, number_after("): ")?);
            let address = address.strip_prefix("PCI:").unwrap_or(address);
            (
                address,
                Some(xid),
                number_after(", pid="),
                PROGRAM_XIDS.contains(&xid),
            )
        }
        None => {
            let (address, message) = text.strip_prefix("amdgpu ")?.split_once(": ")?;
            let (pid, is_reset) = (number_after(" pid "), message.contains("GPU reset"));
            // A page fault takes a dozen lines, of which one names the process.
            let is_grave = is_reset
                || priority <= ERROR_PRIORITY
                    && ["timeout", "RAS", "ECC", "hang"]
                        .iter()
                        .any(|it| message.contains(it));
            (is_grave || pid.is_some()).then_some((address, None, pid, !is_grave))?
        }
    };
    Some(Entry {
        time,
        pci_address: address.into(),
        xid,
        pid,
        is_of_one_process,
        text: text
            .chars()
            .take(MAX_TEXT_CHARACTERS)
            .collect::<String>()
            .into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(priority: u32, text: &str) -> Option<(String, Option<u32>, Option<u32>, bool)> {
        let entry = parse(&format!("{priority},812,5000000,-;{text}"))?;
        assert_eq!((entry.time.as_secs(), &*entry.text), (5, text));
        Some((
            entry.pci_address.to_string(),
            entry.xid,
            entry.pid,
            entry.is_of_one_process,
        ))
    }

    #[test]
    fn errors_of_both_drivers_are_read() {
        let nvidia = |xid, pid, own| Some(("0000:1b:00".to_owned(), Some(xid), pid, own));
        let amd = |pid, own| Some(("0000:c1:00.0".to_owned(), None, pid, own));
        for (priority, text, expected) in [
            (
                4,
                "NVRM: Xid (PCI:0000:1b:00): 31, pid=7062, name=python, MMU Fault",
                nvidia(31, Some(7062), true),
            ),
            (
                4,
                "NVRM: Xid (PCI:0000:1b:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.",
                nvidia(79, None, false),
            ),
            (
                4,
                "NVRM: Xid (0000:1b:00): 48, An uncorrectable double bit error",
                nvidia(48, None, false),
            ),
            (
                3,
                "amdgpu 0000:c1:00.0: amdgpu:  for process python pid 77 thread python pid 77)",
                amd(Some(77), true),
            ),
            (
                3,
                "amdgpu 0000:c1:00.0: amdgpu: qcm fence wait loop timeout expired",
                amd(None, false),
            ),
            (
                6,
                "amdgpu 0000:c1:00.0: amdgpu: GPU reset begin!",
                amd(None, false),
            ),
            (
                6,
                "amdgpu 0000:c1:00.0: amdgpu: RAS INFO: ras initialized successfully",
                None,
            ),
            (
                12,
                "NVRM: Xid (PCI:0000:1b:00): 79, written from user space",
                None,
            ),
            (4, "NVRM: loading NVIDIA UNIX Open Kernel Module", None),
        ] {
            assert_eq!(read(priority, text), expected, "{text}");
        }
    }
}
