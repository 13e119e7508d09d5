#[derive(clap::Args)]
pub struct Watch {}

impl Watch {
    pub fn run(self) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("this command is not built yet")
    }
}
