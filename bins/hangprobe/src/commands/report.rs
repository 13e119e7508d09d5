#[derive(clap::Args)]
pub struct Report {}

impl Report {
    pub fn run(self) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("this command is not built yet")
    }
}
