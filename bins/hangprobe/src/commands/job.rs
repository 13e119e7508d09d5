#[derive(clap::Args)]
pub struct Job {}

impl Job {
    pub fn run(self) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("this command is not built yet")
    }
}
