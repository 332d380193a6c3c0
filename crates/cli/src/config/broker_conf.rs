//! RocketMQ's `broker.conf`, read as Apogee's settings.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use java_properties::{LineContent, PropertiesIter};

use super::broker_keys::{self, Form, REFUSED, RENAMED};
use super::closest;
use super::entry::{Entry, Origin, keys};

struct Line {
    number: usize,
    /// The file, the line and the key.
    place: String,
    value: String,
}

/// The lines that are yet to be accounted for, and the settings that the others gave.
struct Translation<'a> {
    path: &'a Path,
    lines: BTreeMap<String, Line>,
    stronger: &'a [Entry],
    entries: Vec<Entry>,
}

/// `stronger` is what flags and the environment have set.
pub fn read(
    path: &Path,
    bytes: &[u8],
    stronger: &[Entry],
    warnings: &mut Vec<String>,
) -> anyhow::Result<Vec<Entry>> {
    let mut translation =
        Translation { path, lines: lines(path, bytes)?, stronger, entries: Vec::new() };
    translation.refuse_the_unsafe()?;
    translation.rename()?;
    translation.network(warnings);
    translation.polling()?;
    translation.security()?;
    translation.report_the_rest(warnings)?;
    Ok(translation.entries)
}

/// As in Java, the last line for a key counts. An empty value leaves the default.
fn lines(path: &Path, bytes: &[u8]) -> anyhow::Result<BTreeMap<String, Line>> {
    let mut lines = BTreeMap::new();
    for line in PropertiesIter::new_with_encoding(bytes, encoding_rs::UTF_8) {
        let line = line.map_err(|error| anyhow!("{}: {error}", path.display()))?;
        let number = line.line_number();
        if let LineContent::KVPair(key, value) = line.consume_content() {
            let place = format!("{}:{number} ({key})", path.display());
            lines.insert(key, Line { number, place, value: value.trim().into() });
        }
    }
    lines.retain(|_, line| !line.value.is_empty());
    Ok(lines)
}

impl Line {
    fn as_form(&self, form: Form) -> anyhow::Result<String> {
        form.convert(&self.value)
            .map_err(|wanted| anyhow!("{}: {:?} is not {wanted}", self.place, self.value))
    }
}

impl Translation<'_> {
    fn overridden(&self, key: &str) -> Option<&str> {
        self.stronger.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
    }

    /// The first line to give a setting counts.
    fn set(&mut self, key: &'static str, value: impl Into<String>, line: &Line) {
        if !self.entries.iter().any(|entry| entry.key == key) {
            self.entries.push(Entry {
                key,
                value: value.into(),
                origin: Origin::File(line.place.clone()),
            });
        }
    }

    /// The line of a switch, if it has this position.
    fn take_switch(&mut self, key: &str, position: bool) -> anyhow::Result<Option<Line>> {
        let Some(line) = self.lines.remove(key) else { return Ok(None) };
        Ok((line.as_form(Form::Switch)? == position.to_string()).then_some(line))
    }

    fn refuse_the_unsafe(&mut self) -> anyhow::Result<()> {
        for refused in REFUSED {
            let is_waived = refused.unless.is_some_and(|key| self.overridden(key).is_some());
            let Some(line) = self.lines.get(refused.key).filter(|_| !is_waived) else { continue };
            if !(refused.is_harmless)(&line.as_form(refused.form)?) {
                bail!("{}: cannot honour {:?}: {}", line.place, line.value, refused.reason);
            }
            self.lines.remove(refused.key);
        }
        let root = self.lines.get("storePathRootDir").map(|line| Path::new(&line.value));
        if let Some(line) = self.lines.get("storePathCommitLog")
            && self.overridden("data").is_none()
            && !root.is_some_and(|root| {
                line.value.split(',').all(|path| Path::new(path).starts_with(root))
            })
        {
            bail!(
                "{}: all data goes in one directory, and this is outside storePathRootDir; choose with --data",
                line.place
            );
        }
        Ok(())
    }

    fn rename(&mut self) -> anyhow::Result<()> {
        // A name server's file has the same key for its port.
        let is_name_server = self.overridden("role") == Some("namesrv");
        for &(name, key, form) in RENAMED {
            if let Some(line) = self.lines.remove(name) {
                let key = if is_name_server && key == "broker-port" { "namesrv-port" } else { key };
                self.set(key, line.as_form(form)?, &line);
            }
        }
        Ok(())
    }

    /// Apache listens everywhere. Apogee does so only for an address that calls for it.
    fn network(&mut self, warnings: &mut Vec<String>) {
        if let Some(line) = self.lines.remove("brokerIP1") {
            self.set("advertise", &line.value, &line);
            let ip = line.value.parse::<IpAddr>();
            if line.value != "localhost" && !ip.as_ref().is_ok_and(IpAddr::is_loopback) {
                self.set(
                    "bind",
                    if ip.is_ok_and(|ip| ip.is_ipv6()) { "::" } else { "0.0.0.0" },
                    &line,
                );
            }
        } else if !self.entries.iter().chain(self.stronger).any(|entry| entry.key == "bind") {
            warnings.push("without brokerIP1 or --bind, only this machine can connect".into());
        }
    }

    fn polling(&mut self) -> anyhow::Result<()> {
        if let Some(switch) = self.take_switch("longPollingEnable", false)? {
            match self.lines.remove("shortPollingTimeMills") {
                Some(line) => self.set("max-poll-time", line.as_form(Form::Number("ms"))?, &line),
                None => self.set("max-poll-time", "1s", &switch),
            }
        }
        Ok(())
    }

    fn security(&mut self) -> anyhow::Result<()> {
        for key in [
            "aclEnable",
            "authenticationEnabled",
            "authorizationEnabled",
            "migrateAuthFromV1Enabled",
        ] {
            let Some(line) = self.take_switch(key, true)? else { continue };
            if key != "migrateAuthFromV1Enabled" {
                self.set("auth", "enforce", &line);
            }
            if !key.starts_with("auth") {
                let home = self.lines.remove("rocketmqHome").map(|home| home.value);
                let home = home.or(std::env::var("ROCKETMQ_HOME").ok()).map(PathBuf::from);
                let beside = || self.path.with_file_name("plain_acl.yml");
                let file = home.map_or_else(beside, |home| home.join("conf/plain_acl.yml"));
                self.set("acl-file", file.to_string_lossy(), &line);
            }
        }
        if !self.entries.iter().chain(self.stronger).any(|entry| entry.key == "auth") {
            return Ok(());
        }
        // A node has one identity, which is both its first user and what it signs with.
        for (key, user, secret) in [
            ("initAuthenticationUser", "username", "password"),
            ("innerClientAuthenticationCredentials", "accessKey", "secretKey"),
        ] {
            let Some(line) = self.lines.remove(key) else { continue };
            let object: serde_json::Value = serde_json::from_str(&line.value).unwrap_or_default();
            let malformed = || format!("{}: this is not JSON with {user} and {secret}", line.place);
            let (user, secret) =
                object[user].as_str().zip(object[secret].as_str()).with_context(malformed)?;
            self.set("admin-user", user, &line);
            self.set("admin-secret", secret, &line);
            break;
        }
        Ok(())
    }

    /// Apache passes over a key that it does not know, so a mistyped one must not stop a start.
    fn report_the_rest(&self, warnings: &mut Vec<String>) -> anyhow::Result<()> {
        let mut rest: Vec<_> = self.lines.iter().collect();
        rest.sort_by_key(|(_, line)| line.number);
        let mut unused = Vec::new();
        for (key, Line { number, place, .. }) in rest {
            if keys().any(|own| own == key) {
                bail!(
                    "{place}: this is a setting of Apogee's own, which goes in a flag, the environment or a .toml file"
                );
            }
            match closest(key, broker_keys::meaningful())
                .filter(|meant| meant != key && key != "brokerIP2")
            {
                Some(meant) => {
                    warnings.push(format!("{place}: this key has no effect; did you mean {meant}?"))
                }
                None => unused.push(format!("{key} (line {number})")),
            }
        }
        if !unused.is_empty() {
            warnings.push(format!(
                "{}: these keys have no effect: {}",
                self.path.display(),
                unused.join(", ")
            ));
        }
        Ok(())
    }
}
