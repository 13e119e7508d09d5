//! The ways to get a shell on a node.
//!
//! Each only has to run `sh` there and connect its standard input and output. All else goes through those, so no
//! launcher and no login shell ever parses a pattern or a path.

use std::collections::BTreeSet;
use std::process::Command;
use std::str::FromStr;
use std::sync::Arc;

use crate::SlurmJob;

const SHELL: &str = "/bin/sh";

/// One step for all nodes would be lost with any of them, and one for each would burden Slurm's controller.
const NODES_PER_STEP: usize = 32;

#[derive(Clone, Debug)]
pub enum Launcher {
    Ssh,
    Slurm(SlurmJob),
    Template(Template),
}

/// The words of a command, in which `{host}` and `{command}` stand for what hangprobe fills in.
#[derive(Clone, Debug)]
pub struct Template(Vec<String>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadTemplate {
    #[error("a quote is not closed")]
    Quoting,
    #[error("it must say where the host goes, as in 'kubectl exec -i {{host}} --'")]
    NoHost,
}

impl FromStr for Template {
    type Err = BadTemplate;

    fn from_str(text: &str) -> Result<Self, BadTemplate> {
        let mut words = shlex::split(text).ok_or(BadTemplate::Quoting)?;
        let has = |placeholder| words.iter().any(|word| word.contains(placeholder));
        if !has("{host}") {
            return Err(BadTemplate::NoHost);
        }
        if !has("{command}") {
            words.push("{command}".to_owned());
        }
        Ok(Self(words))
    }
}

impl Launcher {
    /// The hosts that one command each can reach together.
    pub(crate) fn batches(&self, hosts: &[Arc<str>]) -> Vec<Vec<Arc<str>>> {
        let Self::Slurm(job) = self else {
            return Vec::new();
        };
        let wanted: BTreeSet<_> = hosts.iter().collect();
        let mut batches = Vec::new();
        for mut nodes in job.nodes_by_component() {
            nodes.retain(|node| wanted.contains(node));
            batches.extend(nodes.chunks(NODES_PER_STEP).map(<[_]>::to_vec));
        }
        batches.retain(|batch| batch.len() > 1);
        batches
    }

    pub(crate) fn command(&self, hosts: &[Arc<str>]) -> Command {
        match self {
            Self::Ssh => {
                let mut ssh = Command::new("ssh");
                ssh.args([
                    "-T",
                    "-x",
                    "-o",
                    "BatchMode=yes",
                    "-o",
                    "ClearAllForwardings=yes",
                    "--",
                    &hosts[0],
                    SHELL,
                ]);
                ssh
            }
            Self::Slurm(job) => {
                let mut srun = job.srun(hosts);
                srun.arg(SHELL);
                srun
            }
            Self::Template(Template(words)) => {
                let fill = |word: &String| {
                    word.replace("{host}", &hosts[0])
                        .replace("{command}", SHELL)
                };
                let mut command = Command::new(fill(&words[0]));
                command.args(words[1..].iter().map(fill));
                command
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(template: &str) -> Result<String, BadTemplate> {
        let command = Launcher::Template(template.parse()?).command(&["n1".into()]);
        Ok(format!("{command:?}"))
    }

    #[test]
    fn a_template_is_split_once_and_then_filled() {
        assert_eq!(
            words("kubectl exec -i pod/{host} --").unwrap(),
            r#""kubectl" "exec" "-i" "pod/n1" "--" "/bin/sh""#
        );
        assert_eq!(
            words("rsh {host} 'nice {command}'").unwrap(),
            r#""rsh" "n1" "nice /bin/sh""#
        );
        assert_eq!(words("rsh 'n1"), Err(BadTemplate::Quoting));
        assert_eq!(words("rsh n1"), Err(BadTemplate::NoHost));
    }
}
