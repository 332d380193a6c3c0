//! Prints a report as tables, or as one JSON object.

use std::io::{self, Write};
use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use apogee_store::tools::{FileSummary, Loss, Report, Severity};
use bytesize::ByteSize;
use comfy_table::Table;
use comfy_table::presets::NOTHING;
use serde_json::json;

use crate::output::{Format, escape};

/// The last moment of the year 9999, after which a time cannot be printed.
const TIME_MAX: i64 = 253_402_300_799_999;

/// What the directory holds.
pub fn contents(format: Format, report: &Report) -> io::Result<()> {
    if format == Format::Json {
        return format.print("", || json!(report));
    }
    let times = report.times.map(|(first, last)| format!("{} to {}", time(first), time(last)));
    let row = [report.format_version.to_string(), report.log_id.clone(), times.unwrap_or_default()];
    table(["FORMAT", "LOG ID", "STORE TIMES"], [row])?;
    for (title, files) in [
        ("SEGMENT", &report.segments),
        ("CHECKPOINT", &report.checkpoints),
        ("INDEX FILE", &report.index_files),
    ] {
        let rows = files.iter().map(|file| {
            [file.name.clone(), ByteSize(file.bytes).to_string(), span(&file.positions)]
        });
        let total = (files.len() > 1).then(|| ["all".into(), size_of_all(files), String::new()]);
        table([title, "SIZE", "POSITIONS"], rows.chain(total))?;
    }
    let queues = report.topics.iter().flat_map(|topic| {
        let used = topic.queues.iter().enumerate().filter(|(_, offsets)| offsets.end > 0);
        let rows =
            used.map(|(queue, offsets)| [topic.name.clone(), queue.to_string(), span(offsets)]);
        let is_unused = topic.queues.iter().all(|offsets| offsets.end == 0);
        rows.chain(is_unused.then(|| [topic.name.clone(), "all".into(), "none".into()]))
    });
    table(["TOPIC", "QUEUE", "OFFSETS"], queues)?;
    findings(report)
}

/// What is damaged and what is gone, or else the good news.
pub fn verdict(format: Format, report: &Report, if_sound: &str) -> io::Result<()> {
    if format == Format::Json {
        return format.print("", || json!(report));
    }
    findings(report)?;
    losses(&report.losses)?;
    if !report.is_damaged() {
        let (count, size) = (report.segments.len(), size_of_all(&report.segments));
        format.print(format!("{if_sound} (segments: {count}, {size})"), || json!(null))?;
    }
    Ok(())
}

fn findings(report: &Report) -> io::Result<()> {
    let rows = report.findings.iter().map(|finding| {
        let kind = match finding.severity {
            Severity::TornTail => "torn tail (harmless)",
            Severity::Derived => "damage (no message in it)",
            Severity::Damage => "damage",
        };
        let bytes = finding.bytes.as_ref().map(|bytes| match bytes.is_empty() {
            true => format!("at {}", bytes.start),
            false => span(bytes),
        });
        let path = finding.path.display().to_string();
        [kind.into(), path, bytes.unwrap_or_default(), finding.reason.clone()]
    });
    table(["FOUND", "FILE", "BYTES", "REASON"], rows)
}

fn losses(losses: &[Loss]) -> io::Result<()> {
    let (mut rows, mut skips) = (Vec::new(), Vec::new());
    for loss in losses {
        let (what, detail) = match loss {
            Loss::Skipped { offsets, .. } => {
                skips.push(offsets.end - offsets.start);
                continue;
            }
            Loss::Messages { topic, queue, offsets } => {
                ("messages", format!("topic {topic}, queue {queue}, offsets {}", span(offsets)))
            }
            Loss::TopicSettings { topic } => {
                ("topic settings", format!("messages kept in {topic}"))
            }
            Loss::GroupSettings { group } => ("group settings", format!("{group}, offsets kept")),
            Loss::Transaction { topic, group, position } => {
                ("half message", format!("topic {topic}, group {group}, position {position}"))
            }
            Loss::Timers { count } => ("pending timers", count.to_string()),
        };
        rows.push([what.into(), detail]);
    }
    rows.extend(skips.iter().max().map(|most| {
        let detail =
            format!("{} queues skip up to {most} offsets; -o json lists them", skips.len());
        ["maybe a queue's last messages".into(), detail]
    }));
    table(["GONE", "WHICH"], rows)
}

/// Prints nothing if there are no rows.
fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| escape(cell.as_bytes()))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    if table.is_empty() { Ok(()) } else { writeln!(io::stdout(), "{}\n", table.trim_fmt()) }
}

/// With its last number included.
fn span(range: &Range<u64>) -> String {
    match range.end.saturating_sub(range.start) {
        0 => "none".into(),
        1 => range.start.to_string(),
        _ => format!("{}-{}", range.start, range.end - 1),
    }
}

fn size_of_all(files: &[FileSummary]) -> String {
    ByteSize(files.iter().map(|file| file.bytes).sum()).to_string()
}

fn time(millis: i64) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(millis.clamp(0, TIME_MAX) as u64);
    humantime::format_rfc3339_seconds(time).to_string()
}
