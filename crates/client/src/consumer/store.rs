//! Loads and saves offsets, wherever they are kept.

use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use apogee_protocol::Command;
use apogee_protocol::code::{request, response};
use apogee_protocol::header::{QueryConsumerOffsetRequest, UpdateConsumerOffsetRequest};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Group;
use super::settings::Settings;
use crate::client::Shared;
use crate::offsets::FileStore;
use crate::offsets::erased::ErasedStore;
use crate::{Error, ErrorKind, Queue};

pub(super) enum Offsets {
    OnBroker,
    Local(Arc<dyn ErasedStore>),
}

impl Offsets {
    pub fn choose(settings: &Settings, client: &Shared, group: &str) -> Result<Self, Error> {
        if let Some(store) = &settings.store {
            return Ok(Self::Local(store.clone()));
        }
        if !settings.broadcast {
            return Ok(Self::OnBroker);
        }
        let homeless = || Error::invalid("there is no home directory; set an offset store");
        let instance = client.registry.instance_name.as_deref().unwrap_or("default");
        let home = std::env::home_dir().ok_or_else(homeless)?;
        let store = FileStore::open(home.join(format!(".apogee/offsets/{instance}/{group}.json")));
        let store = store.map_err(|error| {
            Error::new(ErrorKind::Storage, format!("{error}; set an instance name or offset store"))
        })?;
        Ok(Self::Local(Arc::new(store)))
    }

    pub async fn load(&self, group: &Group, queue: &Queue) -> Result<Option<u64>, Error> {
        let client = group.client();
        if let Self::Local(store) = self {
            return supervise(client, store.load(queue)).await;
        }
        let header = QueryConsumerOffsetRequest {
            group: &group.wire_name,
            topic: &client.namespace.wrap(queue.topic()),
            queue_id: queue.wire_id(),
            // Or a young topic would be read from its start, whatever the consumer asks for.
            zero_if_not_found: Some(false),
        };
        let request = Command::new(request::QUERY_CONSUMER_OFFSET).with_header(&header);
        match client.reader_of(queue, 0).await?.offset(request).within(client.request_timeout).await
        {
            Err(failure) if failure.code() == Some(response::QUERY_NOT_FOUND) => Ok(None),
            result => result.map(Some).map_err(Error::of_read),
        }
    }

    pub async fn save(&self, group: &Group, queue: &Queue, offset: u64) -> Result<(), Error> {
        let client = group.client();
        if let Self::Local(store) = self {
            return supervise(client, store.save(queue, offset)).await;
        }
        let header = UpdateConsumerOffsetRequest {
            group: &group.wire_name,
            topic: &client.namespace.wrap(queue.topic()),
            queue_id: queue.wire_id(),
            offset: offset.cast_signed(),
        };
        let request = Command::new(request::UPDATE_CONSUMER_OFFSET).with_header(&header);
        let call = client.reader_of(queue, 0).await?.call(request);
        call.within(client.request_timeout).await.map(drop).map_err(Error::of_write)
    }
}

async fn supervise<T>(client: &Shared, call: BoxFuture<'_, io::Result<T>>) -> Result<T, Error> {
    let call = AssertUnwindSafe(call).catch_unwind();
    let problem = match tokio::time::timeout(client.request_timeout, call).await {
        Ok(Ok(Ok(value))) => return Ok(value),
        Ok(Ok(Err(error))) => format!("failed: {error}"),
        Ok(Err(_)) => "panicked".to_owned(),
        Err(_) => "did not answer in time".to_owned(),
    };
    Err(Error::new(ErrorKind::Storage, format!("the offset store {problem}")))
}
