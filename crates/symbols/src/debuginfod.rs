//! debuginfod, through elfutils' client and the cache that it shares with gdb.

use std::env::var_os;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use crate::bytes::hex;

/// Where a debug file would be if a client had fetched it before.
pub(crate) fn cached(build_id: &[u8]) -> impl Iterator<Item = PathBuf> {
    let variable = |name| {
        var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let caches = match variable("DEBUGINFOD_CACHE_PATH") {
        Some(cache) => [Some(cache), None],
        None => {
            let home = variable("HOME");
            let general =
                variable("XDG_CACHE_HOME").or_else(|| Some(home.as_ref()?.join(".cache")));
            [
                general.map(|path| path.join("debuginfod_client")),
                home.map(|home| home.join(".debuginfod_client_cache")),
            ]
        }
    };
    caches
        .into_iter()
        .flatten()
        .map(|cache| cache.join(hex(build_id)).join("debuginfo"))
}

/// `None` where no server has the file.
pub(crate) fn download(build_id: &[u8]) -> Result<Option<PathBuf>, String> {
    if var_os("DEBUGINFOD_URLS").is_none_or(|urls| urls.is_empty()) {
        return Err("--debuginfod needs the servers' addresses in DEBUGINFOD_URLS".to_owned());
    }
    let output = Command::new("debuginfod-find")
        .args(["debuginfo", &hex(build_id)])
        .env("LC_ALL", "C")
        .output();
    let output = output
        .map_err(|error| format!("--debuginfod needs debuginfod-find, from elfutils ({error})"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    if output.status.success() {
        Ok(Some(
            OsStr::from_bytes(output.stdout.trim_ascii_end()).into(),
        ))
    } else if complaint.contains("No such file") {
        Ok(None)
    } else {
        Err(format!(
            "debuginfod-find: {}",
            complaint.lines().last().unwrap_or("failed")
        ))
    }
}
