#[derive(clap::Args)]
pub struct Manual {}

impl Manual {
    pub fn run(self) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("this command is not built yet")
    }
}
