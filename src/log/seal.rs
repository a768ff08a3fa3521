//! A seal: a signed Merkle root over consecutive records of one node, chained to the seal before it.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use crate::{
    model::{NodeId, Timestamp},
    protocol::{Digest, certificate::Certificate, signature::PublicKey},
};

/// No HTTP signature base starts like this, so neither can pose as the other.
const PREFIX: &str = "messageroom seal v1\n";
pub const RECORDS_MAX: u64 = 20_000;
pub const HINT_BYTES: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Statement {
    /// In the one chain over all nodes, from 1.
    pub number: u64,
    pub previous: Option<Digest>,
    pub at: Timestamp,
    pub node: NodeId,
    pub first: u64,
    pub last: u64,
    pub root: Digest,
    /// Of the first bytes of each leaf. They prove nothing, but say which record has changed.
    pub hints: Digest,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    pub key_id: String,
    pub signature: String,
}

/// The next seal and the time-stamp cover all of this, signatures included.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seal {
    pub statement: Statement,
    pub signatures: Vec<Signature>,
}

/// By key id.
pub type Certificates = HashMap<String, Certificate>;

impl Statement {
    pub fn signed_text(&self) -> serde_json::Result<String> {
        Ok(format!("{PREFIX}{}", serde_json::to_string(self)?))
    }

    pub fn count(&self) -> u64 {
        self.last - self.first + 1
    }
}

impl Seal {
    /// Takes only the one spelling that we write, so that no byte can change unnoticed.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let seal: Self = serde_json::from_slice(bytes).context("it is not a seal")?;
        let Statement { number, first, last, .. } = seal.statement;
        let is_sound = number > 0 && first > 0 && last.checked_sub(first).is_some_and(|more| more < RECORDS_MAX);
        ensure!(
            is_sound && last < i64::MAX as u64 && serde_json::to_vec(&seal)? == bytes,
            "it is not as a seal is written"
        );
        Ok(seal)
    }

    /// Every signature must hold. Returns who signed.
    pub fn signers<'a>(&self, certificates: &'a Certificates) -> Result<Vec<&'a Certificate>> {
        ensure!(!self.signatures.is_empty(), "it is not signed");
        let text = self.statement.signed_text()?;
        let check = |Signature { key_id, signature }: &Signature| {
            let certificate =
                certificates.get(key_id).with_context(|| format!("the certificate of key {key_id:.64} is missing"))?;
            let holds =
                PublicKey::of(certificate)?.verifies(text.as_bytes(), &STANDARD.decode(signature).unwrap_or_default());
            holds.then_some(certificate).context("its signature does not match")
        };
        self.signatures.iter().map(check).collect()
    }
}

pub fn hints(leaves: &[Digest]) -> Vec<u8> {
    leaves.iter().flat_map(|leaf| &leaf.as_bytes()[..HINT_BYTES]).copied().collect()
}

pub fn by_key_id(certificates: impl IntoIterator<Item = Certificate>) -> Certificates {
    certificates.into_iter().map(|certificate| (certificate.fingerprint().to_string(), certificate)).collect()
}

/// A signer's certificate may claim to be a CA, and must not vouch for a time-stamp on its own seal.
pub fn without_signers(trusted: &[Certificate], signers: &Certificates) -> Vec<Certificate> {
    trusted.iter().filter(|one| !signers.contains_key(&one.fingerprint().to_string())).cloned().collect()
}
