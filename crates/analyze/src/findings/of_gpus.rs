//! Findings from the kernel's log of GPU errors.

use hangprobe_model::{Basis, Finding, FindingKind, GpuError, ProcessId};

use crate::analysis::Analysis;

/// The JSON has them all.
const MAX_FINDINGS: usize = 3;

/// One for each device that has an error which bears on a process of the job. Those that name a process, and the others.
pub(super) fn findings(analysis: &Analysis) -> (Vec<Finding>, Vec<Finding>) {
    let error_of = |process: ProcessId| -> Option<(ProcessId, &GpuError)> {
        let record = &analysis.recording[process];
        let main = analysis.main_thread(process)?;
        let is_news = analysis.role(main).is_needed() && !analysis.works(main);
        Some((
            process,
            record.gpu.as_deref()?.telling_error().filter(|_| is_news)?,
        ))
    };
    let mut errors: Vec<_> = analysis.processes().filter_map(error_of).collect();
    let device = |&(process, error): &(ProcessId, &GpuError)| {
        (
            analysis.recording[process].info.host.clone(),
            error.pci_address.clone(),
        )
    };
    errors.sort_by_cached_key(|found| (device(found), !found.1.names_process));
    errors.dedup_by_key(|found| device(found));
    errors.sort_by_key(|(_, error)| !error.names_process);
    let finding = |(process, _): (ProcessId, _)| Finding {
        kind: FindingKind::GpuError,
        basis: Basis::Observed,
        threads: Vec::from_iter(analysis.main_thread(process)),
        subjects: 1,
        chain: Vec::from_iter(analysis.main_thread(process)),
        is_cause: true,
        observed: None,
        ranks: None,
    };
    errors.truncate(MAX_FINDINGS);
    let named = errors.partition_point(|(_, error)| error.names_process);
    let mut own: Vec<_> = errors.into_iter().map(finding).collect();
    let others = own.split_off(named);
    (own, others)
}
