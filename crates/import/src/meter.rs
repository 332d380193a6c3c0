//! Shows how far an import has come, and stops it when asked to.

use std::sync::atomic::{AtomicBool, Ordering};

use apogee_store::tools::Progress;

use crate::ImportError;

#[derive(Clone, Copy)]
pub struct Meter<'a> {
    pub progress: &'a dyn Progress,
    pub interrupted: &'a AtomicBool,
}

impl Meter<'_> {
    pub fn begin(self, stage: &'static str, total_bytes: u64) {
        self.progress.begin(stage, total_bytes);
    }

    pub fn advance(self, bytes: u64) -> Result<(), ImportError> {
        self.progress.advance(bytes);
        self.check()
    }

    pub fn check(self) -> Result<(), ImportError> {
        match self.interrupted.load(Ordering::Relaxed) {
            true => Err(ImportError::Interrupted),
            false => Ok(()),
        }
    }
}
