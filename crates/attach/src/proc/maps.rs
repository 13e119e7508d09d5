//! `/proc/PID/maps`, read as bytes because a path need not be UTF-8.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use hangprobe_model::{FileIdentity, Mapping, Maps};

pub(crate) fn parse_maps(bytes: &[u8]) -> Maps {
    let mut last_name = None;
    let lines = bytes.split(|&byte| byte == b'\n');
    let mut mappings: Vec<_> = lines
        .filter_map(|line| parse_line(line, &mut last_name))
        .collect();
    name_vdso(&mut mappings);
    Maps::new(mappings)
}

/// gVisor gives it no name, but puts it right after its data.
fn name_vdso(mappings: &mut [Mapping]) {
    let is_data = |mapping: &Mapping| mapping.name.as_deref() == Some(Path::new("[vvar]"));
    if let Some(index) = mappings.iter().position(is_data)
        && let [data, code, ..] = &mut mappings[index..]
        && code.start == data.end
        && code.executable
        && !code.writable
    {
        code.name.get_or_insert_with(|| Path::new("[vdso]").into());
    }
}

fn parse_line(line: &[u8], last_name: &mut Option<Arc<Path>>) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = next()?.split_once('-')?;
    let (permissions, file_offset) = (next()?, hex(next()?)?);
    let (major, minor) = next()?.split_once(':')?;
    let inode: u64 = next()?.parse().ok()?;

    let label = fields.next().unwrap_or_default().trim_ascii_start();
    let undeleted = label.strip_suffix(b" (deleted)");
    let name = with_newlines(undeleted.unwrap_or(label));
    let name = Path::new(OsStr::from_bytes(&name));
    if last_name.as_deref() != Some(name) {
        *last_name = (!label.is_empty()).then(|| name.into());
    }
    let device = nix::sys::stat::makedev(hex(major)?, hex(minor)?);
    Some(Mapping {
        start: hex(start)?,
        end: hex(end)?,
        readable: permissions.contains('r'),
        writable: permissions.contains('w'),
        executable: permissions.contains('x'),
        shared: permissions.contains('s'),
        file_offset,
        file: (inode != 0).then_some(FileIdentity { device, inode }),
        name: last_name.clone(),
        deleted: undeleted.is_some(),
    })
}

/// A newline is the one byte that the kernel escapes here.
fn with_newlines(mut escaped: &[u8]) -> Cow<'_, [u8]> {
    if !escaped.contains(&b'\\') {
        return escaped.into();
    }
    let next = || {
        let byte = if escaped.starts_with(b"\\012") {
            (b'\n', 4)
        } else {
            (*escaped.first()?, 1)
        };
        escaped = &escaped[byte.1..];
        Some(byte.0)
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_spaces_and_bytes() {
        let maps = parse_maps(
            b"1000-2000 r-xp 00003000 fe:01 77     /opt/my lib\xff.so (deleted)\n\
              2000-3000 rw-p 00000000 00:00 0 \n\
              4000-5000 r-xp 00000000 00:00 0      [vdso]\n",
        );
        let [library, anonymous, vdso] = maps.all() else {
            panic!("{maps:?}")
        };
        assert_eq!(
            library.name.as_deref().unwrap().as_os_str().as_bytes(),
            b"/opt/my lib\xff.so"
        );
        assert!(library.deleted && library.executable && !library.writable);
        assert_eq!(
            (library.file_offset, library.file.unwrap().inode),
            (0x3000, 77)
        );
        assert_eq!((&anonymous.name, anonymous.file), (&None, None));
        assert_eq!(vdso.name.as_deref(), Some(Path::new("[vdso]")));
    }
}
