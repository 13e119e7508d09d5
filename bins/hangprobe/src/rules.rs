//! The `--rules` flag.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hangprobe_analyze::Rules;

use crate::output::Output;

/// A hundred times the built-in table.
const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct RuleFiles {
    /// Add a site's own rules for idle helpers and waits (may be repeated)
    #[arg(long = "rules", value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    files: Vec<PathBuf>,
}

impl RuleFiles {
    pub fn load(&self, output: &Output) -> Result<Arc<Rules>> {
        Ok(self.load_with_texts(output)?.0)
    }

    /// The texts are for nodes, which may not have the files. A pipe can be read only once.
    pub fn load_with_texts(&self, output: &Output) -> Result<(Arc<Rules>, Vec<String>)> {
        let (mut rules, mut texts) = (Rules::builtin(), Vec::new());
        for path in &self.files {
            output.spare(path)?;
            let text = read(path)
                .with_context(|| format!("cannot read the rules in {}", path.display()))?;
            rules.add(&path.display().to_string(), &text)?;
            texts.push(text);
        }
        Ok((Arc::new(rules), texts))
    }
}

fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)?
        .take(MAX_BYTES + 1)
        .read_to_string(&mut text)?;
    ensure!(
        text.len() as u64 <= MAX_BYTES,
        "the file is larger than {} MiB",
        MAX_BYTES >> 20
    );
    Ok(text)
}
