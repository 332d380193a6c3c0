//! Signatures, and the requests that manage users and their rights.

mod signature;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
pub use signature::{
    Credentials, GrpcSignature, RELAYED_FIELD, SigningKey, VOUCHER_FIELD, is_signed_with,
    secret_proof, signer,
};

pub mod code {
    // RocketMQ 4.9 keeps a user and its rights in one account.
    pub const PUT_ACCOUNT: i32 = 50;
    pub const DELETE_ACCOUNT: i32 = 51;

    pub const CREATE_USER: i32 = 3001;
    pub const UPDATE_USER: i32 = 3002;
    pub const DELETE_USER: i32 = 3003;
    pub const GET_USER: i32 = 3004;
    pub const LIST_USERS: i32 = 3005;
    pub const CREATE_ACL: i32 = 3006;
    pub const UPDATE_ACL: i32 = 3007;
    pub const DELETE_ACL: i32 = 3008;
    pub const GET_ACL: i32 = 3009;
    pub const LIST_ACLS: i32 = 3010;
    /// Apogee's own. Has a `username` and an [`Amendment`](super::Amendment).
    pub const AMEND_USER: i32 = 9161;
    /// Apogee's own. Has a map from users to [proofs](super::secret_proof), which may be empty.
    /// Answered with a list of [`UserDetails`](super::UserDetails).
    pub const USER_DETAILS: i32 = 9162;
}

/// The changes to a user for which RocketMQ has no request.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Amendment {
    /// By name. `None` lifts one.
    pub quotas: BTreeMap<String, Option<u64>>,
    /// These replace all rules.
    pub policies: Option<Vec<Policy>>,
    /// A new secret, beside which the present one stays good.
    pub rotate_to: Option<String>,
    pub drop_old_secret: bool,
    /// Seals the secrets with the present data key.
    pub seal: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UserDetails {
    pub name: String,
    /// It comes from the node's settings or its ACL file.
    pub is_fixed: bool,
    pub quotas: BTreeMap<String, u64>,
    pub has_old_secret: bool,
    /// Who has lately signed with that.
    pub old_secret_addresses: Vec<String>,
    /// Whether the request's proof was made with the user's present secret.
    pub is_proven: bool,
}

/// What an update leaves out stays as it is. A broker never sends the password.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UserInfo {
    pub username: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
    /// `Super` or `Normal`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_type: Option<String>,
    /// `enable` or `disable`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_status: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AclInfo {
    /// `User:name`.
    pub subject: String,
    pub policies: Vec<Policy>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Policy {
    /// `Custom` or `Default`. The default entries count only where no custom one matches.
    pub policy_type: Option<String>,
    pub entries: Vec<PolicyEntry>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyEntry {
    pub resource: String,
    pub actions: Vec<String>,
    pub source_ips: Option<Vec<String>>,
    /// `Allow` or `Deny`.
    pub decision: String,
}

pub const SUBJECT_PREFIX: &str = "User:";

/// An account of RocketMQ 4.9, from a `plain_acl.yml` or a request.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Account {
    pub access_key: String,
    pub secret_key: Option<String>,
    pub white_remote_address: Option<String>,
    pub admin: Option<bool>,
    pub default_topic_perm: Option<String>,
    pub default_group_perm: Option<String>,
    /// Each is like `orders=PUB|SUB`.
    pub topic_perms: Option<Vec<String>>,
    pub group_perms: Option<Vec<String>>,
}

impl Account {
    pub fn read(fields: &crate::Fields) -> Self {
        let text = |name| fields.get(name).map(String::from);
        let list = |name| {
            let items = fields.get(name)?.split(',').filter(|item| !item.is_empty());
            Some(items.map(String::from).collect())
        };
        Self {
            access_key: text("accessKey").unwrap_or_default(),
            secret_key: text("secretKey"),
            white_remote_address: text("whiteRemoteAddress"),
            admin: fields.get("admin").map(|admin| admin == "true"),
            default_topic_perm: text("defaultTopicPerm"),
            default_group_perm: text("defaultGroupPerm"),
            topic_perms: list("topicPerms"),
            group_perms: list("groupPerms"),
        }
    }
}
