//! Where the job's Python scripts are, so that a report can shorten the paths below them.

use std::collections::BTreeSet;
use std::sync::Arc;

use hangprobe_model::{FrameId, FrameKind, ThreadGroup};

use crate::analysis::Analysis;

const MAX_SCRIPT_FOLDERS: usize = 8;

/// The folders of the outermost Python files that are the user's.
pub(crate) fn find(analysis: &Analysis, groups: &[ThreadGroup]) -> Vec<Arc<str>> {
    let catalog = &analysis.recording.catalog;
    let folder = |group: &ThreadGroup| {
        let is_script = |&&id: &&FrameId| {
            catalog[id].kind == FrameKind::Python
                && catalog[id].function.as_deref() == Some("<module>")
                && analysis.reader.is_own(id)
        };
        let script = &catalog[*catalog[group.stack].frames.iter().rfind(is_script)?];
        let path = script.file.as_deref()?;
        Some(&path[..=path.rfind('/')?])
    };
    let folders: BTreeSet<_> = groups.iter().filter_map(folder).collect();
    folders
        .into_iter()
        .take(MAX_SCRIPT_FOLDERS)
        .map(Arc::from)
        .collect()
}
