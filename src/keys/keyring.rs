//! One member's keys, and which of them signs when.

use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::{Signer, SigningFailed};

/// Each key signs from its own time until the next one's.
#[derive(Clone, Debug)]
pub struct Keyring(Arc<[(DateTime<Utc>, Signer)]>);

impl Keyring {
    pub fn new(mut signers: Vec<(DateTime<Utc>, Signer)>) -> Self {
        signers.sort_by_key(|(from, _)| *from);
        Self(signers.into())
    }

    /// Never falls back on an older key, which subscribers have been told is retired.
    pub fn signer_at(&self, now: DateTime<Utc>) -> Result<Signer, SigningFailed> {
        let signer = self.current(now).ok_or(SigningFailed::NotYet)?;
        signer.check_valid(now).map(|()| signer.clone())
    }

    /// The key whose turn it is, usable or not.
    pub fn current(&self, now: DateTime<Utc>) -> Option<&Signer> {
        self.0.iter().rfind(|(from, _)| *from <= now).map(|(_, signer)| signer)
    }

    pub fn upcoming(&self, now: DateTime<Utc>) -> impl Iterator<Item = &Signer> {
        self.0.iter().filter(move |(from, _)| *from > now).map(|(_, signer)| signer)
    }

    pub fn all(&self) -> impl Iterator<Item = &Signer> {
        self.0.iter().map(|(_, signer)| signer)
    }

    /// Takes effect in every clone.
    pub fn revoke(&self, key_id: &str, from: DateTime<Utc>) {
        self.all().filter(|signer| **signer.key_id() == *key_id).for_each(|signer| signer.revoke(from));
    }
}
