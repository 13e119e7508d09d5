//! Host lists as Slurm and pdsh write them: `n[01-64],login1`.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use regex::Regex;

const MAX_HOSTS: usize = 16_384;

/// Nothing here means anything to a shell, and no name can be taken for an option.
static HOST: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("^[A-Za-z0-9_][A-Za-z0-9_.:@/-]{0,252}$").unwrap());
static ITEM: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?:\[[^\]]*\]|[^,\s])+").unwrap());
/// The parser expands whatever it is given, so the size of its numbers is checked first.
static RANGES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\[[0-9]{1,6}(?:[-,] *[0-9]{1,6})*\]").unwrap());

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadHosts {
    #[error("the list names no host")]
    Empty,
    #[error(
        "{0:?} is not a host name, which starts with a letter or digit and goes on with those or . _ - : @ /"
    )]
    Name(String),
    #[error("the brackets in {0:?} do not hold ranges such as [01-16,20], of at most six digits")]
    Range(String),
    #[error("the list has more than {MAX_HOSTS} hosts")]
    TooMany,
}

/// Each host once, in the order given. White space separates as a comma does, so a node file can be pasted in.
pub fn parse_hosts(list: &str) -> Result<Vec<Arc<str>>, BadHosts> {
    let (mut hosts, mut seen) = (Vec::new(), HashSet::new());
    for item in ITEM.find_iter(list) {
        for host in expand(item.as_str())? {
            if !HOST.is_match(&host) {
                return Err(BadHosts::Name(host));
            }
            if seen.insert(host.clone()) {
                hosts.push(host.into());
            }
        }
        if hosts.len() > MAX_HOSTS {
            return Err(BadHosts::TooMany);
        }
    }
    if hosts.is_empty() {
        Err(BadHosts::Empty)
    } else {
        Ok(hosts)
    }
}

/// The parser sees only the brackets, since it refuses names such as `user@gpu_1`.
fn expand(item: &str) -> Result<Vec<String>, BadHosts> {
    let bad_range = || BadHosts::Range(item.to_owned());
    let (mut hosts, mut rest) = (vec![String::new()], item);
    while let Some(open) = rest.find('[') {
        let (text, tail) = rest.split_at(open);
        let ranges = RANGES.find(tail).ok_or_else(bad_range)?.as_str();
        let numbers = hostlist_parser::parse(ranges).map_err(|_| bad_range())?;
        if hosts.len() * numbers.len() > MAX_HOSTS {
            return Err(BadHosts::TooMany);
        }
        hosts = hosts
            .iter()
            .flat_map(|host| {
                numbers
                    .iter()
                    .map(move |number| format!("{host}{text}{number}"))
            })
            .collect();
        rest = &tail[ranges.len()..];
    }
    Ok(hosts.into_iter().map(|host| host + rest).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_in_order_without_repeats() {
        for (list, hosts) in [
            ("n[08-10],login", "n08 n09 n10 login"),
            (
                "me@gpu_[1,3-4].site",
                "me@gpu_1.site me@gpu_3.site me@gpu_4.site",
            ),
            ("r[1-2]n[0-1]", "r1n0 r1n1 r2n0 r2n1"),
            ("n1\r\nn1\r\nn2, 10.0.0.3\n", "n1 n2 10.0.0.3"),
            ("[0-2]", "0 1 2"),
        ] {
            assert_eq!(parse_hosts(list).unwrap().join(" "), hosts);
        }
    }

    #[test]
    fn options_and_shell_code_are_no_hosts() {
        for list in [
            "-oProxyCommand=x",
            "n1,-F",
            "n1;id",
            "$(id)",
            "`id`",
            "n'1",
            "n1]",
            "n*",
        ] {
            assert!(
                matches!(parse_hosts(list), Err(BadHosts::Name(_))),
                "{list}"
            );
        }
    }

    #[test]
    fn bad_and_huge_ranges_are_refused() {
        for list in ["n[1-", "n[]", "n[a-z]", "n[1-99999999999]"] {
            assert_eq!(parse_hosts(list), Err(BadHosts::Range(list.to_owned())));
        }
        assert_eq!(parse_hosts("r[1-999]n[1-999]"), Err(BadHosts::TooMany));
        assert_eq!(parse_hosts(" , "), Err(BadHosts::Empty));
    }
}
