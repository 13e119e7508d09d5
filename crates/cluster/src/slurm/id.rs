//! A job's id as the user gives it.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use super::SlurmError;

/// `4711`, an array's task `4711_3` or a component `4711+1` of a heterogeneous job, perhaps with a step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlurmId {
    pub(super) job: String,
    pub(super) step: Option<String>,
}

impl FromStr for SlurmId {
    type Err = SlurmError;

    fn from_str(text: &str) -> Result<Self, SlurmError> {
        static ID: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^([0-9]+(?:[_+][0-9]+)?)(?:\.([0-9]+))?$").unwrap());
        let parts = ID.captures(text.trim()).ok_or(SlurmError::BadId)?;
        Ok(Self {
            job: parts[1].to_owned(),
            step: parts.get(2).map(|step| step.as_str().to_owned()),
        })
    }
}

impl fmt::Display for SlurmId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.job)?;
        self.step
            .iter()
            .try_for_each(|step| write!(formatter, ".{step}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_job_and_step_ids_parse() {
        for id in ["4711", "4711.0", "4711_3", "4711_3.2", "4711+1"] {
            assert_eq!(id.parse::<SlurmId>().unwrap().to_string(), id);
        }
        for id in ["", "--help", "4711,4712", "4711.", "4711;id"] {
            assert!(id.parse::<SlurmId>().is_err(), "{id}");
        }
    }
}
