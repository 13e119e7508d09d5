//! A snapshot of a PyTorch process with its variables, beside pystack's.

use std::process::Command;

use crate::Row;
use crate::measure::race;
use crate::pytorch::start_ranks;
use crate::sheet::Sheet;
use crate::support::{Network, Scratch, pip};
use crate::workload::attach;

pub const ROWS: &[Row] = &[Row {
    name: "pytorch-locals",
    needs: &["pytorch", "pystack", "netns"],
    run: pytorch,
}];

fn pytorch(sheet: &Sheet) {
    let (network, scratch) = (Network::default(), Scratch::default());
    let (_ranks, pid) = start_ranks(&network, &scratch);
    let mut pystack = Command::new(pip("pystack"));
    pystack
        .args(["remote", "--locals", "--native-all", &pid.to_string()])
        .env_remove("DEBUGINFOD_URLS");
    let [ours, pystack] = race([
        &attach(pid, &["--samples", "1", "--all", "--locals"]),
        &pystack,
    ]);
    for cost in [&ours, &pystack] {
        let names = ["gradients", "async_op"];
        assert!(
            names.iter().all(|name| cost.stdout.contains(name)),
            "{}",
            cost.stdout
        );
    }
    sheet.cost("hangprobe", &ours);
    sheet.against("pystack remote --locals --native-all", &pystack, &ours, 3.0);
}
