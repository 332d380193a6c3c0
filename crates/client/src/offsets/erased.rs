use std::io;

use futures_util::future::BoxFuture;

use super::OffsetStore;
use crate::Queue;

/// [`OffsetStore`] in a form that can be boxed.
pub(crate) trait ErasedStore: Send + Sync {
    fn load<'a>(&'a self, queue: &'a Queue) -> BoxFuture<'a, io::Result<Option<u64>>>;
    fn save<'a>(&'a self, queue: &'a Queue, offset: u64) -> BoxFuture<'a, io::Result<()>>;
}

impl<S: OffsetStore> ErasedStore for S {
    fn load<'a>(&'a self, queue: &'a Queue) -> BoxFuture<'a, io::Result<Option<u64>>> {
        Box::pin(async move { OffsetStore::load(self, queue).await })
    }

    fn save<'a>(&'a self, queue: &'a Queue, offset: u64) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move { OffsetStore::save(self, queue, offset).await })
    }
}
