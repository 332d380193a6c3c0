//! `apogee store`, run as an operator would on a copy of the committed data directory.
#![cfg(test)]

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use apogee_store::disk::LocalDisk;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../node/tests/format-1");

/// Returns the exit status, standard output and standard error.
fn store(data: &Path, arguments: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_apogee"));
    let output = command.arg("store").args(arguments).arg("--data").arg(data).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn damage_is_found_and_repaired_only_with_consent() {
    let scratch = tempfile::tempdir().unwrap();
    let data = scratch.path().join("copy");
    assert_eq!(store(Path::new(FIXTURE), &["backup", data.to_str().unwrap()]).0, 0);
    let (status, summary, _) = store(&data, &["inspect"]);
    assert!(status == 0 && summary.contains("0123456789abcdef"), "{summary}");

    let segment = data.join("log/00000000000000000000.segment");
    let mut bytes = fs::read(&segment).unwrap();
    let offset = bytes.windows(5).position(|window| window == b"first").unwrap();
    bytes[offset] ^= 1;
    fs::write(&segment, &bytes).unwrap();
    let (status, report, _) = store(&data, &["verify", "-o", "json"]);
    let losses = &serde_json::from_str::<Value>(&report).unwrap()["losses"];
    let offsets = json!({ "start": 1, "end": 2 });
    let expected = json!([{ "kind": "messages", "topic": "t", "queue": 0, "offsets": offsets }]);
    assert_eq!((status, losses), (1, &expected));
    assert!(store(&data, &["repair", "--dry-run"]).1.contains("topic t, queue 0, offsets 1"));
    assert_eq!(fs::read_dir(&data).unwrap().count(), 2, "reading created something");

    assert!(store(&data, &["repair"]).2.contains("--yes"));
    let running = LocalDisk::open(&data).unwrap();
    assert!(store(&data, &["repair", "--yes"]).2.contains("in use"));
    drop(running);
    assert!(fs::read(&segment).unwrap() == bytes);
    assert_eq!(store(&data, &["repair", "--yes"]).0, 0);
    assert_eq!(fs::read_dir(data.join("damaged")).unwrap().count(), 1);
    assert_eq!(store(&data, &["verify"]).0, 0);

    let other = scratch.path().join("other");
    fs::create_dir_all(other.join("log")).unwrap();
    for command in ["inspect", "verify", "repair"] {
        let (status, _, error) = store(&other, &[command]);
        assert!(status == 1 && error.contains("not an Apogee data directory"), "{error}");
    }
    assert_eq!(fs::read_dir(other).unwrap().count(), 1);
}

#[test]
fn an_import_counts_what_it_took_and_leaves_nothing_after_a_signal() {
    const TOPICS: &str = r#"{"topicConfigTable":{"t":{"perm":6},"a.b":{"perm":6}}}"#;
    let scratch = tempfile::tempdir().unwrap();
    let (source, data) = (scratch.path().join("store"), scratch.path().join("data"));
    let arguments = ["import", source.to_str().unwrap(), "--broker-name", "east-1"];
    let topics = source.join("config/topics.json");
    fs::create_dir_all(source.join("config")).unwrap();
    // A pipe holds the import up until the signal is sent.
    assert!(Command::new("mkfifo").arg(&topics).status().unwrap().success());
    for signal in [Signal::INT, Signal::TERM] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_apogee"));
        command.arg("store").args(arguments).arg("--data").arg(&data).stderr(Stdio::piped());
        let import = command.spawn().unwrap();
        let mut pipe = fs::File::options().write(true).open(&topics).unwrap();
        kill_process(Pid::from_child(&import), signal).unwrap();
        pipe.write_all(TOPICS.as_bytes()).unwrap();
        drop(pipe);
        let output = import.wait_with_output().unwrap();
        assert_eq!(output.stderr, b"apogee: interrupted; nothing was imported\n");
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    }

    fs::remove_file(&topics).unwrap();
    fs::write(&topics, TOPICS).unwrap();
    let (status, report, _) = store(&data, &arguments);
    let has_row = |row: [&str; 2]| report.lines().any(|it| it.split_whitespace().take(2).eq(row));
    assert!(status == 0 && has_row(["topics", "1"]) && has_row(["topic", "a.b:"]), "{report}");
    assert_eq!(store(&data, &["verify"]).0, 0);
}
