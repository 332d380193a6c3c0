use std::path::{Path, PathBuf};

use apogee_broker::Refusal;
use apogee_store::tools::ToolError;
use apogee_store::{ReadError, StoreError};

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("cannot read {path}: {cause}")]
    Io { path: PathBuf, cause: std::io::Error },
    #[error(
        "{0} is not an Apache RocketMQ store: it has no config/topics.json; \
         name the broker's storePathRootDir"
    )]
    NoStore(PathBuf),
    #[error("a broker is running on {0}; stop it first")]
    Running(PathBuf),
    #[error("cannot import {layout} ({evidence}); move this broker by live migration instead")]
    Unsupported { layout: &'static str, evidence: String },
    #[error(
        "{path} lacks the commit log from offset {position}; a log that is kept elsewhere or in \
         several directories (storePathCommitLog) must have all of its files linked into this one"
    )]
    MissingLog { path: PathBuf, position: u64 },
    #[error("Apache's commit log is damaged at offset {position}, in {path}: {reason}")]
    Damaged { path: PathBuf, position: u64, reason: String },
    #[error("{path} is damaged, and has no sound .bak: {reason}")]
    DamagedConfig { path: PathBuf, reason: String },
    #[error("the store does not tell its broker's name; pass --broker-name with its brokerName")]
    NoName,
    #[error("{0} lies within Apache's store, which is never written to; choose another --data")]
    WithinSource(PathBuf),
    #[error("the import needs {needed} bytes, and the disk has {free} free")]
    NoRoom { needed: u64, free: u64 },
    #[error("interrupted; nothing was imported")]
    Interrupted,
    #[error("cannot import topic {topic:?}: {cause}")]
    Topic { topic: String, cause: Refusal },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Destination(#[from] ToolError),
}

impl From<ReadError> for ImportError {
    fn from(error: ReadError) -> Self {
        error.into_store_error().into()
    }
}

pub(crate) fn io(path: &Path) -> impl FnOnce(std::io::Error) -> ImportError {
    move |cause| ImportError::Io { path: path.into(), cause }
}
