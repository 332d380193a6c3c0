//! RocketMQ 4's `plain_acl.yml`.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use apogee_broker::access::{Source, User};
use apogee_protocol::access::Account;
use apogee_remoting::{file_error, read_small_file};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Spanned;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Document {
    global_white_remote_addresses: Option<Vec<Spanned<Option<String>>>>,
    accounts: Option<Vec<Spanned<Account>>>,
    /// Apache's broker adds this when it rewrites the file.
    #[serde(rename = "dataVersion")]
    _data_version: Option<IgnoredAny>,
}

#[derive(Default)]
pub struct AclFile {
    pub users: BTreeMap<String, Arc<User>>,
    /// Whoever comes from here may do anything.
    pub trusted: Vec<Source>,
}

impl AclFile {
    pub fn read(path: &Path) -> io::Result<Self> {
        // A snippet of the file could show a secret.
        let options = serde_saphyr::options! { with_snippet: false };
        let document: Document =
            serde_saphyr::from_slice_with_options(&read_small_file(path)?, options)
                .map_err(|cause| file_error(path, cause))?;
        let at = |line: u64, cause: &dyn std::fmt::Display| {
            file_error(path, format!("line {line}: {cause}"))
        };
        let mut file = Self::default();
        for Spanned { value, defined, .. } in
            document.global_white_remote_addresses.unwrap_or_default()
        {
            let source = value.filter(|text| !text.is_empty()).map(|text| text.parse()).transpose();
            file.trusted.extend(source.map_err(|cause| at(defined.line(), &cause))?);
        }
        for Spanned { value, defined, .. } in document.accounts.unwrap_or_default() {
            let user = User::from_account(value).map_err(|cause| at(defined.line(), &cause))?;
            if let Some(first) = file.users.insert(user.name.clone(), Arc::new(user)) {
                return Err(at(defined.line(), &format!("user {:?} has two accounts", first.name)));
            }
        }
        Ok(file)
    }
}
