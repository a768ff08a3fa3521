//! A seal with its records: the unit in which the log is read, from the database or from an archive.

use anyhow::{Context, Result};

use super::seal::{Certificates, by_key_id};
use crate::{
    protocol::{
        certificate::Certificate,
        merkle::{Tree, leaf},
    },
    store::{Db, StoredRecord, StoredSeal},
};

pub struct RawRecord {
    pub n: u64,
    pub bytes: Vec<u8>,
    pub erasable: Option<Vec<u8>>,
}

impl From<StoredRecord> for RawRecord {
    fn from(record: StoredRecord) -> Self {
        Self { n: record.key.n, bytes: record.bytes, erasable: record.erasable }
    }
}

pub struct Block {
    pub seal: Vec<u8>,
    pub hints: Vec<u8>,
    pub token: Option<Vec<u8>>,
    pub records: Vec<RawRecord>,
}

impl Block {
    pub fn load(db: &mut Db<'_>, seal: StoredSeal) -> crate::store::Result<Self> {
        let records = records_under(db, &seal)?;
        Ok(Self::new(seal, records))
    }

    pub fn new(seal: StoredSeal, records: Vec<StoredRecord>) -> Self {
        Self {
            seal: seal.bytes,
            hints: seal.hints,
            token: seal.token,
            records: records.into_iter().map(RawRecord::from).collect(),
        }
    }

    pub fn tree(&self) -> Tree {
        Tree::new(self.records.iter().map(|record| leaf(&record.bytes)).collect())
    }
}

pub fn records_under(db: &mut Db<'_>, seal: &StoredSeal) -> crate::store::Result<Vec<StoredRecord>> {
    let after = seal.first.saturating_sub(1);
    db.records(seal.node, after, seal.last.min(after + super::seal::RECORDS_MAX))
}

/// Of every key that has ever signed here.
pub fn stored_certificates(db: &mut Db<'_>) -> Result<Certificates> {
    let all = db.certificates()?.iter().map(|der| Certificate::from_der(der)).collect::<Result<Vec<_>, _>>();
    Ok(by_key_id(all.context("a certificate in the database is damaged")?))
}
