//! Managing users and their rights, with the requests of RocketMQ 5's `mqadmin`.
//!
//! ```no_run
//! # use apogee_client::users::{Rule, UserSettings};
//! # async fn example(client: apogee_client::Client) -> Result<(), apogee_client::Error> {
//! let users = client.users();
//! users.create(UserSettings::new("billing").secret("a long random text")).await?;
//! users.put_rules("billing", [Rule::allow(["Pub"], "Topic:charges")]).await?;
//! # Ok(()) }
//! ```

mod rule;

use std::fmt;

use apogee_protocol::Command;
use apogee_protocol::access::{AclInfo, SUBJECT_PREFIX, UserInfo, code};
pub use rule::Rule;
use serde::de::DeserializeOwned;

use crate::{Client, Error, ErrorKind};

/// Made by [`Client::users`]. Each broker has users of its own, so a change goes to one after the
/// other, stops at the first failure, and returns the names of the brokers that it was made on.
#[derive(Clone, Debug)]
pub struct Users {
    client: Client,
    cluster: Option<String>,
}

impl Client {
    /// Manages users and their rights, which takes a superuser's credentials.
    pub fn users(&self) -> Users {
        Users { client: self.clone(), cluster: None }
    }
}

/// A new user, or the changes to one.
#[derive(Clone)]
#[must_use]
pub struct UserSettings(UserInfo);

impl UserSettings {
    /// Settings that change nothing. A new user also needs a [`secret`](Self::secret).
    pub fn new(name: impl Into<String>) -> Self {
        Self(UserInfo { username: name.into(), ..UserInfo::default() })
    }

    /// What the user signs with. It travels as it is, so use TLS.
    pub fn secret(self, secret: impl Into<String>) -> Self {
        Self(UserInfo { password: Some(secret.into()), ..self.0 })
    }

    /// Whether the user may do anything, and manage users.
    pub fn superuser(self, is_superuser: bool) -> Self {
        Self(UserInfo {
            user_type: Some(if is_superuser { "Super" } else { "Normal" }.into()),
            ..self.0
        })
    }

    /// Whether the user's requests are served.
    pub fn enabled(self, is_enabled: bool) -> Self {
        Self(UserInfo {
            user_status: Some(if is_enabled { "enable" } else { "disable" }.into()),
            ..self.0
        })
    }

    fn request(&self, code: i32) -> Command {
        with_field(Command::new(code), "username", &self.0.username).with_json(&self.0)
    }
}

impl fmt::Debug for UserSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("UserSettings")
            .field("name", &self.0.username)
            .finish_non_exhaustive()
    }
}

/// A user as one broker knows it.
#[derive(Clone, Debug)]
pub struct User {
    name: String,
    broker: String,
    is_superuser: bool,
    is_enabled: bool,
    rules: Vec<Rule>,
}

impl User {
    /// The user's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The broker's name.
    pub fn broker(&self) -> &str {
        &self.broker
    }

    /// Whether the user may do anything, and manage users.
    pub fn is_superuser(&self) -> bool {
        self.is_superuser
    }

    /// Whether the user's requests are served.
    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    /// Its rules, in the order of their resources.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }
}

impl Users {
    /// Deals only with the brokers of this cluster.
    #[must_use]
    pub fn cluster(self, cluster: impl Into<String>) -> Self {
        Self { cluster: Some(cluster.into()), ..self }
    }

    /// Every user, once for each broker that knows it.
    pub async fn list(&self) -> Result<Vec<User>, Error> {
        let mut users = Vec::new();
        for broker in self.brokers().await? {
            let infos: Vec<UserInfo> = self.read(&broker, Command::new(code::LIST_USERS)).await?;
            let acls: Vec<AclInfo> = self.read(&broker, Command::new(code::LIST_ACLS)).await?;
            users.extend(infos.into_iter().map(|info| {
                let acl = acls
                    .iter()
                    .find(|acl| acl.subject.strip_prefix(SUBJECT_PREFIX) == Some(&info.username));
                User {
                    broker: broker.clone(),
                    is_superuser: info.user_type.as_deref() == Some("Super"),
                    is_enabled: info.user_status.as_deref() != Some("disable"),
                    rules: acl.map(Rule::all_of).unwrap_or_default(),
                    name: info.username,
                }
            }));
        }
        Ok(users)
    }

    /// Creates a user on the brokers that lack it. It is an error if none does.
    pub async fn create(&self, user: UserSettings) -> Result<Vec<String>, Error> {
        let mut lacking = Vec::new();
        for broker in self.brokers().await? {
            let ask = with_field(Command::new(code::GET_USER), "username", &user.0.username);
            if self.read::<Option<UserInfo>>(&broker, ask).await?.is_none() {
                lacking.push(broker);
            }
        }
        if lacking.is_empty() {
            return Err(Error::new(
                ErrorKind::Refused,
                format!("user {:?} exists already", user.0.username),
            ));
        }
        self.change(lacking, user.request(code::CREATE_USER)).await
    }

    /// Changes what the settings name, and leaves the rest.
    pub async fn update(&self, user: UserSettings) -> Result<Vec<String>, Error> {
        self.change(self.brokers().await?, user.request(code::UPDATE_USER)).await
    }

    /// Deletes a user and its rules.
    pub async fn delete(&self, name: &str) -> Result<Vec<String>, Error> {
        let request = with_field(Command::new(code::DELETE_USER), "username", name);
        self.change(self.brokers().await?, request).await
    }

    /// Gives a user rules. Each takes the place of the user's earlier rule for its resource.
    pub async fn put_rules(
        &self,
        name: &str,
        rules: impl IntoIterator<Item = Rule>,
    ) -> Result<Vec<String>, Error> {
        let acl =
            AclInfo { subject: format!("{SUBJECT_PREFIX}{name}"), policies: Rule::policies(rules) };
        let request = with_field(Command::new(code::UPDATE_ACL), "subject", &acl.subject);
        self.change(self.brokers().await?, request.with_json(&acl)).await
    }

    /// Removes a user's rule for a resource, and any default rule for it.
    pub async fn delete_rule(&self, name: &str, resource: &str) -> Result<Vec<String>, Error> {
        // To a broker, no resource means all of them.
        if resource.trim().is_empty() {
            return Err(Error::invalid("the resource is empty"));
        }
        let request = with_field(
            Command::new(code::DELETE_ACL),
            "subject",
            &format!("{SUBJECT_PREFIX}{name}"),
        );
        let request = with_field(request, "resource", resource);
        let brokers = self
            .change(self.brokers().await?, with_field(request.clone(), "policyType", "Default"))
            .await?;
        self.change(brokers, with_field(request, "policyType", "Custom")).await
    }

    async fn brokers(&self) -> Result<Vec<String>, Error> {
        self.client.shared.check_open()?;
        let known =
            self.client.shared.routes.fetch_cluster().await?.broker_addr_table.into_values();
        let wanted =
            known.filter(|broker| self.cluster.as_ref().is_none_or(|name| *name == broker.cluster));
        let brokers: Vec<_> = wanted.map(|broker| broker.broker_name).collect();
        if brokers.is_empty() {
            return Err(Error::unavailable("the name servers know no such broker"));
        }
        Ok(brokers)
    }

    /// A broker that has nothing to tell may send no body.
    async fn read<T: DeserializeOwned + Default>(
        &self,
        broker: &str,
        request: Command,
    ) -> Result<T, Error> {
        let shared = &self.client.shared;
        let response =
            shared.routes.master(broker)?.link().call(request).within(shared.request_timeout).await;
        let decode = |response: Command| {
            Ok(if response.body.is_empty() { T::default() } else { response.json()? })
        };
        response.and_then(decode).map_err(|failure| Error::of_read(failure).context(broker))
    }

    async fn change(&self, brokers: Vec<String>, request: Command) -> Result<Vec<String>, Error> {
        let shared = &self.client.shared;
        for broker in &brokers {
            let call = shared.routes.master(broker)?.link().call(request.clone());
            call.within(shared.request_timeout)
                .await
                .map_err(|failure| Error::of_write(failure).context(broker))?;
        }
        Ok(brokers)
    }
}

fn with_field(mut request: Command, name: &str, value: &str) -> Command {
    request.fields.push(name, value);
    request
}
