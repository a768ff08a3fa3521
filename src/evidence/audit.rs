//! Checking records against their seals, and seals against each other, one block at a time.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt::Display,
    path::Path,
};

use anyhow::{Result, ensure};

use super::{
    archive::{self, Archive},
    block::{Block, Logged, records_under, stored_certificates},
    seal::{Certificates, HINT_BYTES, RECORDS_MAX, Seal, Statement, without_signers},
};
use crate::{
    model::{ChannelId, NodeId, Outline, Sequence, Span, Timestamp, merkle::leaf},
    signing::Digest,
    stamping,
    store::{Db, StoredRecord},
    tls::Certificate,
    xroad::ClientId,
};

const FAULTS_MAX: usize = 100;

#[derive(Default)]
pub struct Findings {
    /// The first hundred, each naming its place.
    pub faults: Vec<String>,
    pub records: u64,
    pub seals: u64,
    pub stamped: u64,
    pub unsealed: u64,
    pub erased: u64,
    /// Runs of seals that were archived, but whose files are not here.
    pub absent: Vec<(u64, u64)>,
    /// Each key that signed a seal, with its certificate's subject.
    pub signers: BTreeMap<String, String>,
}

pub struct Audit<'a> {
    /// With these, each seal needs the signature of one of them.
    signers: Option<&'a [Certificate]>,
    /// Without these, tokens are left unchecked.
    authorities: Option<&'a [Certificate]>,
    /// A seal that was kept elsewhere, until the chain has been seen to hold it.
    pub kept: Option<Vec<u8>>,
    pub progress: &'a dyn Fn(u64, u64),
    findings: Findings,
    total: u64,
    revoked: HashMap<String, Timestamp>,
    newest: Option<(u64, Digest)>,
    streams: HashMap<NodeId, u64>,
    archived_through: u64,
    erasures: HashSet<(ClientId, Sequence)>,
    /// Records without their erasable part, which an erasure must account for.
    emptied: Vec<(NodeId, u64, Option<ClientId>, Vec<Span>)>,
}

impl<'a> Audit<'a> {
    pub fn new(signers: Option<&'a [Certificate]>, authorities: Option<&'a [Certificate]>) -> Self {
        Self {
            signers,
            authorities,
            kept: None,
            progress: &|_, _| (),
            findings: Findings::default(),
            total: 0,
            revoked: HashMap::new(),
            newest: None,
            streams: HashMap::new(),
            archived_through: 0,
            erasures: HashSet::new(),
            emptied: Vec::new(),
        }
    }

    /// Checks a file's blocks up to seal `last`.
    pub fn archive(&mut self, path: &Path, last: u64) {
        let result = Archive::open(path).and_then(|mut archive| {
            let certificates = std::mem::take(&mut archive.certificates);
            for (_, block) in archive.seals.clone().take_while(|number| *number <= last).zip(archive) {
                self.block(&block?, &certificates, &[]);
            }
            Ok(())
        });
        result.unwrap_or_else(|error| self.fault(path.display(), format!("{error:#}")));
    }

    /// An archive alone cannot tell whether an erasure was logged, since that record comes later.
    pub fn finish_archive(self) -> Findings {
        Findings { erased: self.emptied.len() as u64, absent: Vec::new(), ..self.findings }
    }

    /// Checks the archives in `folder`, then the database.
    pub fn log(mut self, db: &mut Db<'_>, folder: &Path) -> Result<Findings> {
        let (certificates, lowest, streams) = (stored_certificates(db)?, db.lowest_records()?, db.streams()?);
        let rooms: HashMap<_, _> = db.all_channels()?.into_iter().map(|channel| (channel.id, channel.name)).collect();
        self.total = streams.iter().map(|stream| stream.last.max(stream.sealed)).sum();
        for key_id in certificates.keys() {
            self.revoked.extend(db.key(key_id)?.and_then(|key| key.revoked_from).map(|from| (key_id.clone(), from)));
        }

        // The seal that was archived last stays in the database, without its records.
        let mut next = db.seal_after(0)?;
        let mut anchor = None;
        if let Some(oldest) = &next
            && records_under(db, oldest)?.is_empty()
        {
            let after = db.seal_after(oldest.number)?;
            anchor = std::mem::replace(&mut next, after);
        }
        let purged = anchor
            .as_ref()
            .map(|seal| seal.number)
            .or(next.as_ref().map(|seal| seal.number.saturating_sub(1)))
            .unwrap_or(0);
        archive::list(folder)?.iter().for_each(|path| self.archive(path, purged));
        if let Some(anchor) = anchor {
            match self.newest.filter(|(number, _)| *number == anchor.number) {
                Some((_, digest)) if digest != Digest::of(&anchor.bytes) => {
                    self.fault(format!("seal {purged}"), "it differs from the archived one")
                }
                Some(_) => {}
                None => {
                    self.skip_to(anchor.number + 1);
                    self.kept.take_if(|kept| *kept == anchor.bytes);
                    self.newest = Some((anchor.number, Digest::of(&anchor.bytes)));
                }
            }
        }

        let mut starts = HashMap::new();
        while let Some(seal) = next {
            let records = records_under(db, &seal)?;
            starts.entry(seal.node).or_insert(seal.first);
            let said = Seal::parse(&seal.bytes)
                .map(|Seal { statement: said, .. }| (said.number, said.node, said.first, said.last, said.at));
            if said.is_ok_and(|said| said != (seal.number, seal.node, seal.first, seal.last, seal.at)) {
                self.fault(format!("seal {}", seal.number), "it was moved, or the columns that find it were changed");
            }
            let filings: Vec<_> = records.iter().map(|record| Filing::of(record, &rooms)).collect();
            next = db.seal_after(seal.number)?;
            self.block(&Block::new(seal, records), &certificates, &filings);
        }

        for stream in &streams {
            let sealed = self.streams.get(&stream.node).copied().unwrap_or(if self.findings.absent.is_empty() {
                0
            } else {
                stream.sealed
            });
            if sealed != stream.sealed {
                self.fault(
                    format!("node {}", stream.node.0),
                    format!("it was sealed up to record {}, but its seals end at {sealed}", stream.sealed),
                );
            }
            starts.entry(stream.node).or_insert(sealed + 1);
            self.tail(db, stream.node, sealed, stream.last)?;
        }
        for (node, lowest) in lowest {
            if starts.get(&node).is_none_or(|start| lowest < *start as i64) {
                self.fault(place(node, lowest), "it was inserted: no seal covers its place");
            }
        }
        Ok(self.finish_log(purged))
    }

    fn finish_log(mut self, purged: u64) -> Findings {
        if purged > self.archived_through {
            self.fault(
                format!("seals {} to {purged}", self.archived_through + 1),
                "their records were deleted, not archived",
            );
        }
        for (node, n, room, spans) in std::mem::take(&mut self.emptied) {
            let mut sequences = spans.iter().flat_map(|span| span.first..=span.last.min(span.first + RECORDS_MAX));
            if room.is_some_and(|room| sequences.any(|sequence| self.erasures.contains(&(room.clone(), sequence)))) {
                self.findings.erased += 1;
            } else if self.findings.absent.is_empty() || self.findings.absent.iter().all(|(first, _)| *first == 1) {
                self.fault(place(node, n), "its erasable part was deleted, and no erasure was logged");
            }
        }
        if let Some(kept) = self.kept.take() {
            let number = Seal::parse(&kept).map_or(0, |seal| seal.statement.number);
            self.fault(
                format!("seal {number}"),
                "the copy that was kept elsewhere is not in the chain: the log was cut off or rewritten",
            );
        }
        self.findings
    }

    /// Records that no seal covers yet prove nothing, but may account for an archive or an erasure.
    fn tail(&mut self, db: &mut Db<'_>, node: NodeId, sealed: u64, last: u64) -> Result<()> {
        let mut after = sealed;
        while after < last {
            let records = db.records(node, after, after + 1000)?;
            let Some(read) =
                records.last().map(|record| record.key.n).filter(|read| *read == after + records.len() as u64)
            else {
                self.fault(format!("node {}", node.0), format!("a record after {after} was removed or inserted"));
                break;
            };
            self.findings.unsealed += records.len() as u64;
            records.into_iter().for_each(|record| drop(self.record(node, &record.into())));
            after = read;
        }
        Ok(())
    }

    fn skip_to(&mut self, number: u64) {
        self.findings.absent.push((self.newest.map_or(0, |(newest, _)| newest) + 1, number - 1));
        self.streams.clear();
    }

    /// `filings` has one for each record that came from the database.
    fn block(&mut self, block: &Block, certificates: &Certificates, filings: &[Filing]) {
        let expected = self.newest.map_or(1, |(number, _)| number + 1);
        let statement = match Seal::parse(&block.seal) {
            Ok(seal) => {
                self.seal(&seal, block, certificates).unwrap_or_else(|error| {
                    self.fault(format!("seal {}", seal.statement.number), format!("{error:#}"))
                });
                seal.statement
            }
            Err(error) => {
                self.newest = Some((expected, Digest::of(&block.seal)));
                return self.fault(format!("seal {expected}"), format!("{error:#}"));
            }
        };
        let Statement { number, node, first, last, .. } = statement;
        let name = format!("seal {number}");
        if number > expected && (filings.is_empty() || self.newest.is_none()) {
            self.skip_to(number);
        } else if number != expected || statement.previous != self.newest.map(|(_, digest)| digest) {
            self.fault(
                &name,
                format!("it does not follow seal {}: one was changed, removed or inserted", expected - 1),
            );
        }
        let sealed = self.streams.insert(node, last).or(self.findings.absent.is_empty().then_some(0));
        if sealed.is_some_and(|sealed| sealed + 1 != first) {
            self.fault(&name, format!("the records of node {} before {first} are not all sealed", node.0));
        }
        self.kept.take_if(|kept| *kept == block.seal);
        self.newest = Some((number, Digest::of(&block.seal)));

        if block.records.len() as u64 != statement.count() || block.tree().root() != statement.root {
            self.name_changes(&statement, block);
        }
        for (index, record) in block.records.iter().enumerate() {
            if let Some(outline) = self.record(node, record)
                && filings.get(index).is_some_and(|filing| !filing.fits(&outline))
            {
                self.fault(place(node, record.n), "the columns that find it were changed");
            }
        }
        self.findings.seals += 1;
        self.findings.records += block.records.len() as u64;
        (self.progress)(self.findings.records, self.total);
    }

    fn seal(&mut self, seal: &Seal, block: &Block, certificates: &Certificates) -> Result<()> {
        ensure!(Digest::of(&block.hints) == seal.statement.hints, "its hints were changed");
        let mut signers = seal.signers(certificates)?;
        // Only a time-stamp shows that a signature is older than the theft of its key.
        let mut time = seal.statement.at;
        if let Some((token, authorities)) = block.token.as_ref().zip(self.authorities) {
            time = stamping::verify(token, Digest::of(&block.seal), &without_signers(authorities, certificates))
                .map_err(|error| anyhow::anyhow!("its time-stamp fails: {error}"))?
                .time
                .into();
            self.findings.stamped += 1;
        }
        signers.retain(|signer| self.revoked.get(&signer.fingerprint().to_string()).is_none_or(|from| time < *from));
        ensure!(!signers.is_empty(), "its key had been revoked by then");
        let is_trusted =
            |signer: &&Certificate| self.signers.is_none_or(|all| all.iter().any(|one| one.der() == signer.der()));
        ensure!(signers.iter().any(is_trusted), "it is signed by no certificate that was given with --trust");
        self.findings
            .signers
            .extend(signers.iter().map(|signer| (signer.fingerprint().to_string(), signer.subject().to_owned())));
        Ok(())
    }

    fn name_changes(&mut self, statement: &Statement, block: &Block) {
        let (before, mut records) = (self.findings.faults.len(), block.records.iter().peekable());
        for (n, hint) in (statement.first..=statement.last).zip(block.hints.chunks(HINT_BYTES)) {
            match records.next_if(|record| record.n == n) {
                None => self.fault(place(statement.node, n), "it was removed"),
                Some(record) if !leaf(&record.bytes).as_bytes().starts_with(hint) => {
                    self.fault(place(statement.node, n), "it was changed, or another is in its place")
                }
                Some(_) => {}
            }
        }
        if self.findings.faults.len() == before {
            self.fault(
                format!("seal {}", statement.number),
                format!("one of records {} to {} was changed", statement.first, statement.last),
            );
        }
    }

    fn record(&mut self, node: NodeId, record: &Logged) -> Option<Outline> {
        let outline = serde_json::from_slice::<Outline>(&record.bytes)
            .ok()
            .filter(|said| (said.node, said.n) == (node, record.n));
        let Some(outline) = outline else {
            self.fault(place(node, record.n), "it is damaged, or was moved here");
            return None;
        };
        match (record.erasable.as_deref().map(Digest::of), outline.erasable_hash) {
            (None, Some(_)) => self.emptied.push((node, record.n, outline.room.clone(), outline.sequences.clone())),
            (found, bound) if found != bound => self.fault(place(node, record.n), "its erasable part was changed"),
            _ => {}
        }
        self.archived_through = self.archived_through.max(outline.last_seal.unwrap_or(0));
        if outline.kind == "erase" {
            self.erasures.extend(outline.room.clone().zip(outline.sequences.first().map(|span| span.first)));
        }
        Some(outline)
    }

    fn fault(&mut self, place: impl Display, what: impl Display) {
        if self.findings.faults.len() < FAULTS_MAX {
            self.findings.faults.push(format!("{place}: {what}"));
        }
    }
}

fn place(node: NodeId, n: impl Display) -> String {
    format!("record {n} of node {}", node.0)
}

/// The columns by which searches find a record. Changing them would hide it as well as deleting it does.
struct Filing {
    at: Timestamp,
    room: Option<Option<ClientId>>,
    range: (Option<Sequence>, Option<Sequence>),
    published: Option<uuid::Uuid>,
}

impl Filing {
    fn of(record: &StoredRecord, rooms: &HashMap<ChannelId, ClientId>) -> Self {
        Self {
            at: record.key.at,
            room: record.channel.map(|channel| rooms.get(&channel).cloned()),
            range: record.range,
            published: record.published,
        }
    }

    fn fits(&self, said: &Outline) -> bool {
        self.at == said.at
            && self.room.as_ref().map(Option::as_ref) == said.room.as_ref().map(Some)
            && self.range
                == (said.sequences.first().map(|span| span.first), said.sequences.last().map(|span| span.last))
            && self.published == said.message_id.filter(|_| said.kind == "publish")
    }
}
