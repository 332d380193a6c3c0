//! Apogee's own file of settings.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{anyhow, bail};
use toml::{Spanned, Value};

use super::closest;
use super::entry::{Entry, Origin, keys};

pub fn read(path: &Path, bytes: &[u8]) -> anyhow::Result<Vec<Entry>> {
    let place = |offset: usize| {
        let line = bytes.iter().take(offset).filter(|byte| **byte == b'\n').count() + 1;
        format!("{}:{line}", path.display())
    };
    let text = str::from_utf8(bytes)
        .map_err(|error| anyhow!("{}: TOML must be saved as UTF-8", place(error.valid_up_to())))?;
    // The parser's own text quotes the line, which may hold a secret.
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        anyhow!("{}: {}", place(error.span().map_or(0, |span| span.start)), error.message())
    })?;
    let mut pairs: Vec<_> = table.into_iter().collect();
    pairs.sort_by_key(|(name, _)| name.span().start);
    let mut entries = Vec::new();
    for (name, value) in pairs {
        let (place, name) = (place(name.span().start), name.into_inner());
        if value.is_table() {
            bail!("{place}: settings go at the top level, not in a table such as [{name}]");
        }
        let Some(key) = keys().find(|key| *key == name.replace('_', "-")) else {
            let hint = closest(&name, keys())
                .map_or("`apogee serve --help` lists them".into(), |key| {
                    format!("did you mean {key}?")
                });
            bail!("{place}: {name:?} is no setting; {hint}");
        };
        let separator = match key {
            "namesrv" => ";",
            "peers" => ",",
            "delay-levels" => " ",
            _ if value.is_array() => bail!("{place}: {key} takes one value, not a list"),
            _ => "",
        };
        let items = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        let items: Vec<_> = items
            .iter()
            .map(|item| item.as_str().map_or_else(|| item.to_string(), Into::into))
            .collect();
        entries.push(Entry { key, value: items.join(separator), origin: Origin::File(place) });
    }
    Ok(entries)
}

/// A value as it would stand in a file.
pub fn spell(value: &str) -> String {
    let is_bare = value.parse::<bool>().is_ok()
        || value.parse::<u32>().is_ok_and(|number| number.to_string() == value);
    if is_bare { value.into() } else { Value::from(value).to_string() }
}
