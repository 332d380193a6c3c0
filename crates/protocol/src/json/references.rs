//! Replaces each `{"$ref":"$.path[0]"}` with the value that it names.

use serde_json::Value;

use crate::DecodeError;

/// Links can repeat a large value many times, so the copies have a budget of memory.
const COPIED_BYTES_MAX: usize = 32 << 20;
/// A map allocates room for this many members at once, so `{"":0}` is far larger than its text.
const MEMBERS_PER_NODE: usize = 11;

pub fn resolve(original: Value) -> Result<Value, DecodeError> {
    let mut resolved = original.clone();
    let mut budget = COPIED_BYTES_MAX;
    replace(&mut resolved, &original, &mut budget).ok_or(DecodeError::Malformed("JSON `$ref`"))?;
    Ok(resolved)
}

fn replace(value: &mut Value, root: &Value, budget: &mut usize) -> Option<()> {
    if let Some(path) = value.get("$ref").and_then(Value::as_str) {
        let target = follow(root, path)?;
        *budget = budget.checked_sub(heap_bytes(target))?;
        *value = target.clone();
        return Some(());
    }
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(|item| replace(item, root, budget)),
        Value::Object(items) => items.values_mut().try_for_each(|item| replace(item, root, budget)),
        _ => Some(()),
    }
}

/// An estimate of what a copy allocates.
fn heap_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| size_of::<Value>() + heap_bytes(item)).sum(),
        Value::Object(members) => {
            let room = members.len().next_multiple_of(MEMBERS_PER_NODE);
            let content = members.iter().map(|(name, member)| name.len() + heap_bytes(member));
            room * size_of::<(String, Value)>() + content.sum::<usize>()
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
    }
}

fn follow<'a>(root: &'a Value, path: &str) -> Option<&'a Value> {
    // Java escapes punctuation in names, and no name in this protocol has a dot or a bracket.
    let path = path.strip_prefix('$')?.replace(['\\', ']', '\''], "");
    path.split(['.', '[']).filter(|step| !step.is_empty()).try_fold(root, |value, step| match value
    {
        Value::Array(items) => items.get(step.parse::<usize>().ok()?),
        _ => value.get(step),
    })
}
