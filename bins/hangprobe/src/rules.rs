//! The `--rules` flag.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hangprobe_analyze::Rules;

/// A hundred times the built-in table.
const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct RuleFiles {
    /// Add a site's own rules for idle helpers and waits (may be repeated)
    #[arg(long = "rules", value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    files: Vec<PathBuf>,
}

impl RuleFiles {
    /// For nodes, which may not have the files.
    pub fn texts(&self) -> Result<Vec<String>> {
        self.files.iter().map(|path| read(path)).collect()
    }

    pub fn load(&self) -> Result<Arc<Rules>> {
        let mut rules = Rules::builtin();
        for path in &self.files {
            let text = read(path).with_context(|| format!("cannot read the rules in {}", path.display()))?;
            rules.add(&path.display().to_string(), &text)?;
        }
        Ok(Arc::new(rules))
    }
}

fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_BYTES, "the file is larger than {} MiB", MAX_BYTES >> 20);
    Ok(text)
}
