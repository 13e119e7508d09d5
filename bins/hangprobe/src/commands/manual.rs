use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;

/// Where each shell looks under a prefix's `share`.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/hangprobe"),
    (Shell::Zsh, "zsh/site-functions/_hangprobe"),
    (Shell::Fish, "fish/vendor_completions.d/hangprobe.fish"),
];

/// Writes the man pages and the shell completions.
#[derive(clap::Args)]
pub struct Manual {
    /// A directory such as ~/.local/share
    share: PathBuf,
}

impl Manual {
    pub fn run(self) -> Result<ExitCode> {
        self.write().with_context(|| {
            format!("could not write the manual under {}", self.share.display())
        })?;
        Ok(ExitCode::SUCCESS)
    }

    fn write(&self) -> std::io::Result<()> {
        let pages = self.share.join("man/man1");
        fs::create_dir_all(&pages)?;
        clap_mangen::generate_to(Cli::command(), pages)?;
        for (shell, path) in COMPLETIONS {
            let (path, mut script) = (self.share.join(path), Vec::new());
            clap_complete::generate(shell, &mut public_commands(), "hangprobe", &mut script);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, script)?;
        }
        Ok(())
    }
}

/// The completion generators would offer hidden commands too.
fn public_commands() -> clap::Command {
    let all = Cli::command();
    let public = all
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .cloned();
    clap::Command::new("hangprobe")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(public)
}
