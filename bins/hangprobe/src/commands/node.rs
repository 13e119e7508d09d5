#[derive(clap::Args)]
pub struct Node {}

impl Node {
    pub fn run(self) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("this command is not built yet")
    }
}
