#[derive(clap::Args)]
pub struct Doctor {}

impl Doctor {
    pub fn run(self) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("this command is not built yet")
    }
}
