//! Compiles and launches jobs with each MPI library.

use std::path::PathBuf;
use std::process::Command;

use super::{Network, Scratch, Target, conda, wrap};

/// Version 4 of each comes from Debian, and version 5 from conda-forge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mpi {
    OpenMpi4,
    OpenMpi5,
    Mpich4,
    Mpich5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    SharedMemory,
    Tcp,
    Ucx,
    Libfabric,
}

/// A job in a network namespace of its own, since MPI libraries listen on every address.
pub struct MpiJob {
    pub launcher: Target,
    pub network: Network,
    ranks: usize,
    /// Takes the shared memory and session files, which a killed job leaves behind.
    pub files: Scratch,
}

impl Mpi {
    fn tool(self, name: &str) -> PathBuf {
        match self {
            Self::OpenMpi4 => format!("{name}.openmpi").into(),
            Self::Mpich4 => format!("{name}.mpich").into(),
            Self::OpenMpi5 => conda("openmpi5").join("bin").join(name),
            Self::Mpich5 => conda("mpich5").join("bin").join(name),
        }
    }

    /// The library's wrapper around one of the system's compilers.
    pub(super) fn compiler(self, plain: &str) -> Command {
        let (wrapper, variable) = match plain {
            "g++" => ("mpicxx", "CXX"),
            "gfortran" => ("mpifort", "FC"),
            _ => ("mpicc", "CC"),
        };
        let mut command = Command::new(self.tool(wrapper));
        command
            .env(format!("OMPI_{variable}"), plain)
            .env(format!("MPICH_{variable}"), plain);
        if self == Self::Mpich5 {
            command.env("LD_RUN_PATH", conda("mpich5").join("lib"));
        }
        command
    }

    pub fn launch(self, transport: Transport, ranks: usize, program: &Command) -> MpiJob {
        let (network, files) = (Network::default(), Scratch::default());
        let mut launcher = Command::new(self.tool("mpiexec"));
        launcher
            .args(["-n", &ranks.to_string()])
            .envs([("UCX_TLS", "self,sm"), ("FI_TCP_IFACE", "lo")]);
        launcher.env("TMPDIR", files.path());
        match self {
            Self::OpenMpi4 | Self::OpenMpi5 => {
                let shared_memory = if self == Self::OpenMpi4 {
                    "vader"
                } else {
                    "sm"
                };
                launcher.args([
                    "--allow-run-as-root",
                    "--oversubscribe",
                    "--bind-to",
                    "none",
                ]);
                launcher.env("OMPI_MCA_oob_tcp_if_include", "lo");
                launcher.env(
                    format!("OMPI_MCA_btl_{shared_memory}_backing_directory"),
                    files.path(),
                );
                for (name, value) in open_mpi_settings(transport, &format!("self,{shared_memory}"))
                {
                    launcher.args(["--mca", name, value]);
                }
            }
            Self::Mpich4 | Self::Mpich5 => {
                assert!(
                    self == Self::Mpich5 || transport == Transport::SharedMemory,
                    "Debian's MPICH leaves all to UCX"
                );
                launcher.envs(mpich_settings(transport).iter().copied());
                launcher.args(["-launcher", "fork", "-iface", "lo"]);
            }
        }
        let launcher = Target::spawn(&mut network.enter(&wrap(launcher, program)));
        MpiJob {
            launcher,
            network,
            ranks,
            files,
        }
    }
}

/// Ranks that are told that they are on different nodes talk through the network's library.
fn mpich_settings(transport: Transport) -> &'static [(&'static str, &'static str)] {
    const APART: (&str, &str) = ("MPIR_CVAR_NOLOCAL", "1");
    match transport {
        Transport::SharedMemory => &[],
        Transport::Ucx => &[APART, ("MPIR_CVAR_CH4_NETMOD", "ucx")],
        Transport::Libfabric | Transport::Tcp => &[
            APART,
            ("MPIR_CVAR_CH4_NETMOD", "ofi"),
            ("FI_PROVIDER", "tcp"),
        ],
    }
}

fn open_mpi_settings(transport: Transport, shared_memory_btls: &str) -> Vec<(&str, &str)> {
    match transport {
        Transport::SharedMemory => vec![("pml", "ob1"), ("btl", shared_memory_btls)],
        Transport::Tcp => vec![
            ("pml", "ob1"),
            ("btl", "self,tcp"),
            ("btl_tcp_if_include", "lo"),
        ],
        Transport::Ucx => vec![
            ("pml", "ucx"),
            ("btl", "self"),
            ("pml_ucx_tls", "any"),
            ("pml_ucx_devices", "any"),
        ],
        Transport::Libfabric => {
            vec![
                ("pml", "cm"),
                ("btl", "self"),
                ("mtl", "ofi"),
                ("mtl_ofi_provider_include", "tcp;ofi_rxm"),
            ]
        }
    }
}

impl MpiJob {
    /// Waits until every rank has printed `ready RANK PID`, and gives the pids by rank.
    #[track_caller]
    pub fn wait_ranks(&self) -> Vec<u32> {
        let mut pids = vec![0; self.ranks];
        for _ in 0..self.ranks {
            let line = self.launcher.wait_line("ready");
            let numbers: Vec<u32> = line
                .split_whitespace()
                .map(|word| word.parse().unwrap())
                .collect();
            pids[numbers[0] as usize] = numbers[1];
        }
        pids
    }
}
