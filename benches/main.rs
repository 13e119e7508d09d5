//! Measures hangprobe beside other tools. `scripts/bench` installs what a row needs and runs this.

mod analysis;
mod cores;
mod disturbance;
mod dumps;
mod jobs;
mod libtorch;
mod measure;
mod native_variables;
mod node;
mod outputs;
mod pytorch;
mod sheet;
mod snapshot;
#[allow(dead_code)]
#[path = "../tests/software/job.rs"]
mod software;
#[path = "../tests/support/mod.rs"]
mod support;
mod variables;
mod watchdog;
mod workload;

use std::fs;
use std::thread::available_parallelism;

use clap::Parser;

use sheet::Sheet;

const GROUPS: &[&[Row]] = &[
    // One line for each file of rows.
    snapshot::ROWS,
    native_variables::ROWS,
    outputs::ROWS,
    analysis::ROWS,
    pytorch::ROWS,
    variables::ROWS,
    libtorch::ROWS,
    dumps::ROWS,
    cores::ROWS,
    jobs::ROWS,
    node::ROWS,
    watchdog::ROWS,
    disturbance::ROWS,
];

/// One workload and the figures taken on it.
pub struct Row {
    name: &'static str,
    /// Names in `scripts/needs.txt`.
    needs: &'static [&'static str],
    run: fn(&Sheet),
}

#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
struct Flags {
    /// Run only the rows that have one of these in their name
    filters: Vec<String>,
    /// Print each row's name and needs
    #[arg(long)]
    list: bool,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> anyhow::Result<()> {
    let Flags { filters, list, .. } = Flags::parse();
    let is_chosen =
        |row: &&Row| filters.is_empty() || filters.iter().any(|filter| row.name.contains(filter));
    let rows: Vec<_> = GROUPS.iter().copied().flatten().filter(is_chosen).collect();
    anyhow::ensure!(
        !rows.is_empty(),
        "no row has any of {filters:?} in its name"
    );
    if list {
        rows.iter()
            .for_each(|row| println!("{} {}", row.name, row.needs.join(" ")));
        return Ok(());
    }
    println!("{}\n", machine()?);
    Sheet::print_heading();
    rows.iter().for_each(|row| (row.run)(&Sheet::new(row.name)));
    Ok(())
}

fn machine() -> anyhow::Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors
        .lines()
        .find_map(|line| line.strip_prefix("model name\t: "));
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let load = fs::read_to_string("/proc/loadavg")?;
    Ok(format!(
        "{} cores of {}, Linux {}, load {} at the start",
        available_parallelism()?,
        model.unwrap_or(std::env::consts::ARCH),
        kernel.trim(),
        load.split(' ').next().unwrap_or_default(),
    ))
}
