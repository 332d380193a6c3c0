//! `apogee doctor`

use std::fmt;
use std::process::ExitCode;

use apogee_client::admin::{Finding, Severity};
use serde_json::json;

use crate::output::{Format, Report};
use crate::session::Globals;

pub const EXIT_CODES: &str = "Exits with 0 if nothing is wrong, 3 if there are warnings, 4 if \
anything is critical, and 1 if the cluster could not be examined.";

/// The doctor has found something.
#[derive(Debug)]
pub struct Unwell {
    critical: usize,
    warnings: usize,
}

impl Unwell {
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(if self.critical > 0 { 4 } else { 3 })
    }
}

impl fmt::Display for Unwell {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "findings: {} critical, {} to look at", self.critical, self.warnings)
    }
}

impl std::error::Error for Unwell {}

pub fn run(globals: &Globals) -> anyhow::Result<()> {
    globals.with_admin(async |admin, output| {
        let findings = admin.findings().await?;
        // A monitor that reads only the first line must still get the exit code.
        let _ = match output {
            Format::Text if findings.is_empty() => {
                Report::default().lines(["Nothing is wrong."]).print()
            }
            Format::Text => findings.iter().fold(Report::default(), explain).print(),
            Format::Json => findings.iter().try_for_each(|it| output.print("", || json!(it))),
        };
        let critical = findings.iter().filter(|it| it.severity == Severity::Critical).count();
        match findings.len() {
            0 => Ok(()),
            all => Err(Unwell { critical, warnings: all - critical }.into()),
        }
    })
}

fn explain(report: Report, finding: &Finding) -> Report {
    let severity = if finding.severity == Severity::Critical { "CRITICAL" } else { "WARNING" };
    let place = finding.broker.as_ref().map(|broker| format!(" on {broker}")).unwrap_or_default();
    report.lines([
        format!("{severity} {}{place}", finding.kind),
        format!("  {}", finding.problem),
        format!("  Remedy: {}", finding.remedy),
    ])
}
