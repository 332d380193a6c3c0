//! The names of all topics. Name servers can only send the whole list, so a long one is kept for a
//! moment, and paging through it costs them nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::call::Call;
use crate::failure::Failure;

/// A shorter list is always fetched anew.
const KEPT_NAMES_MIN: usize = 5000;
const LIFETIME: Duration = Duration::from_secs(15);

type Kept = Option<(Instant, Arc<[String]>)>;

/// Without and with the internal topics. Name servers give every user the same lists.
#[derive(Default)]
pub struct Catalogue(Mutex<[Kept; 2]>);

impl Catalogue {
    /// For after a topic was created or deleted here.
    pub fn forget(&self) {
        *self.0.lock() = Default::default();
    }
}

impl Call {
    /// Sorted.
    pub async fn topic_names(&self, with_internal: bool) -> Result<Arc<[String]>, Failure> {
        let (lists, index) = (&self.site.catalogue.0, usize::from(with_internal));
        let kept = lists.lock()[index].clone();
        if let Some((_, names)) = kept.filter(|(fetched, _)| fetched.elapsed() < LIFETIME) {
            return Ok(names);
        }
        let admin = self.admin().await?;
        let names = if with_internal { admin.all_topics().await? } else { admin.topics().await? };
        let names: Arc<[_]> = names.into();
        lists.lock()[index] =
            (names.len() >= KEPT_NAMES_MIN).then(|| (Instant::now(), names.clone()));
        Ok(names)
    }
}
