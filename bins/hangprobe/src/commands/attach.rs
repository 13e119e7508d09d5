#[derive(clap::Args)]
pub struct Attach {}

impl Attach {
    pub fn run(self) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("this command is not built yet")
    }
}
