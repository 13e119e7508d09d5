//! Rank identity, and sampling across nodes through Slurm, ssh or a launcher.
