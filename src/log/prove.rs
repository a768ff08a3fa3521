//! Checking exported evidence with nothing but trusted certificates, and telling what it proves.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::{Method, StatusCode, Uri};

use super::{
    Bundle,
    bundle::Exhibit,
    seal::{Seal, Statement, without_signers},
    text_form,
};
use crate::{
    log::stamping,
    model::{
        ChannelKind, Entry, Envelope, Erasable, Event, Kind, Message, Record, Timestamp, Verdict, batch, codec,
        signed::{Carrier, Content, Signed},
    },
    protocol::{
        Digest,
        batch::Head,
        certificate::Certificate,
        merkle::{Tree, climb, leaf},
        signature::{PublicKey, Start},
        xroad::ClientId,
    },
};

struct Proven {
    entry: Entry,
    erasable: Option<Erasable>,
}

/// Returns what the evidence proves, in sentences. Any fault in it is an error.
pub fn prove(bundle: &Bundle, trusted: &[Certificate]) -> Result<Vec<String>> {
    let mut statements = BTreeMap::new();
    let mut closing = Vec::new();
    ensure!(bundle.tokens.keys().all(|number| bundle.seals.contains_key(number)), "a time-stamp has no seal");
    for (number, bytes) in &bundle.seals {
        let (statement, sentence) =
            prove_seal(bundle, *number, bytes, trusted).with_context(|| format!("seal {number}"))?;
        statements.insert(*number, statement);
        closing.push(sentence);
    }
    let records = bundle.exhibits.iter().zip(1..).map(|(exhibit, index)| {
        prove_record(exhibit, &statements).with_context(|| format!("item {index} of evidence.json"))
    });
    let mut records = records.collect::<Result<Vec<_>>>()?;
    records.sort_by_key(|Proven { entry, .. }| (entry.at, entry.node, entry.n));
    records.dedup_by_key(|Proven { entry, .. }| (entry.node, entry.n));

    let is_publish = |proven: &&Proven| matches!(proven.entry.record.event, Event::Publish { .. });
    let publish = records.iter().find(is_publish).context("it has no publish record")?;
    let Record { event: Event::Publish { size, published, .. }, client: Some(publisher), .. } = &publish.entry.record
    else {
        bail!("its publish record is incomplete")
    };
    let (id, (channel, sequence)) = publish.entry.record.published().context("its publish record is incomplete")?;
    let is_about_it = |Proven { entry: Entry { record, .. }, .. }: &Proven| {
        record.channel_name().as_ref() == Some(&channel) && record.is_about(id, sequence)
    };
    ensure!(records.iter().all(is_about_it), "it has a record about another message");

    let (room, kind) = &channel;
    let mut story = vec![match kind {
        ChannelKind::Proxy(service) | ChannelKind::Queue(service) => {
            format!("{publisher} made call {id} to {service} at {published}.")
        }
        ChannelKind::Replies(_) => {
            format!("Reply {id} to a call that {room} made to {publisher} was stored at {published}.")
        }
        _ => format!("{publisher} published message {id} to the room {room} at {published}, as number {sequence}."),
    }];
    let envelope = match publish.erasable.clone() {
        Some(Erasable::Envelope(envelope)) => Some(envelope),
        Some(_) => bail!("its publish record has no envelope"),
        None => None,
    };
    story.push(prove_body(bundle, envelope.as_ref(), *size)?);
    let message =
        envelope.map(|envelope| Message { sequence, id, published: *published, envelope, body: Default::default() });
    story.extend(prove_events(bundle, &records, room, message.as_ref(), trusted)?);
    story.extend(closing);
    Ok(story)
}

fn prove_body(bundle: &Bundle, envelope: Option<&Envelope>, size: usize) -> Result<String> {
    let published = envelope.and_then(|envelope| Some((envelope.digest?, envelope.content_type.as_deref())));
    Ok(match (&bundle.body, published) {
        (Some(body), Some((digest, media_type))) if Digest::of(body) == digest => {
            let media_type = media_type.unwrap_or("no stated type");
            format!("The file `body` is exactly what was published: {size} bytes of {media_type}.")
        }
        (Some(_), _) => bail!("the file `body` is not what was published"),
        (None, Some((digest, _))) => format!("Its {size} bytes are not included. Their digest is {digest}."),
        (None, None) => format!("Its {size} bytes and their digest are not included."),
    })
}

/// What became of the message, in order of time.
fn prove_events(
    bundle: &Bundle,
    records: &[Proven],
    room: &ClientId,
    message: Option<&Message>,
    trusted: &[Certificate],
) -> Result<Vec<String>> {
    // What each attempt is known to have held; an outcome or an acknowledgement speaks of that.
    let mut attempts = Vec::new();
    for proven @ Proven { entry, .. } in records {
        let Event::Attempt { sent, run, .. } = entry.record.event else { continue };
        let held = prove_attempt(bundle, proven, room, message, trusted)
            .with_context(|| format!("the attempt at {}", entry.at))?;
        let what = match (held, sent) {
            (Some(Kind::Tombstone), _) => "its tombstone",
            (Some(_), _) => "it",
            (None, Kind::Message | Kind::Call | Kind::Reply) => "it (by the log alone)",
            (None, Kind::Tombstone) => "its tombstone (by the log alone)",
            (None, _) => "a batch with it or its tombstone (by the log alone)",
        };
        attempts.push((entry, run, what));
    }
    let attempts_by_place: HashMap<_, _> =
        attempts.iter().map(|(made, _, what)| ((made.node, made.n), *what)).collect();
    let held_by = |node, n| attempts_by_place.get(&(node, n)).context("an outcome has no attempt");
    let mut story = Vec::new();
    for proven @ Proven { entry: Entry { at, node, n, record, .. }, .. } in records {
        let target = record.target.as_ref().map_or(String::new(), |target| format!(" ({})", target.as_str()));
        let whom = format!("{}{target}", record.client.as_ref().map_or("", ClientId::as_str));
        match &record.event {
            Event::Attempt { .. } => story.push(format!("At {at} the room signed {} for {whom}.", held_by(*node, *n)?)),
            Event::Outcome { attempt, result, request_id, .. } => {
                let what = held_by(*node, *attempt)?;
                let through = request_id.as_ref().map_or(String::new(), |id| format!(" X-Road's request id was {id}."));
                story.push(match result {
                    Verdict::Delivered => format!("At {at} {whom} accepted {what}.{through}"),
                    Verdict::Dead => format!("At {at} it became a dead letter for {whom}.{through}"),
                    Verdict::Failed | Verdict::Suspended => {
                        format!("At {at} that attempt failed, though it may have arrived.{through}")
                    }
                });
            }
            // An older acknowledgement names a range, which may have messages that were never served.
            Event::Ack { run } => {
                let served = attempts
                    .iter()
                    .rfind(|(made, its_run, _)| made.record.subscription == record.subscription && its_run == run);
                story.extend(served.map(|(.., what)| format!("At {at} {whom} accepted {what} by acknowledging.")));
            }
            Event::DeadLetter { .. } => story.push(format!("At {at} a dead letter for {whom} covered it.")),
            Event::Origin => story.extend(prove_origin(proven, message, trusted).context("its origin")?),
            Event::Withdraw => story.push(format!("At {at} it was withdrawn.")),
            Event::Erase { .. } => story.push(format!("At {at} the operator erased it.")),
            _ => {}
        }
    }
    Ok(story)
}

/// `None` once it is erased.
fn prove_origin(record: &Proven, message: Option<&Message>, trusted: &[Certificate]) -> Result<Option<String>> {
    let Some((part, message)) = record.erasable.clone().zip(message) else { return Ok(None) };
    let Erasable::Origin(origin) = part else { bail!("its record is incomplete") };
    let (signer, Head { id, publisher, published, digest, .. }) = origin.verify()?;
    Ok(Some(format!(
        "{} message {id}, which {publisher} published at another site at {published}. That was signed by {:?} (SHA-256 {}){}.",
        if digest == message.envelope.digest { "It has the bytes of" } else { "A bridge made it from" },
        signer.subject(),
        signer.fingerprint(),
        if is_trusted(&signer, trusted) { "" } else { ", which was not given with --trust" },
    )))
}

fn is_trusted(certificate: &Certificate, trusted: &[Certificate]) -> bool {
    trusted.iter().any(|one| one.der() == certificate.der())
}

fn prove_seal(bundle: &Bundle, number: u64, bytes: &[u8], trusted: &[Certificate]) -> Result<(Statement, String)> {
    let seal = Seal::parse(bytes)?;
    ensure!(seal.statement.number == number, "it has another number");
    let signers = seal.signers(&bundle.certificates)?;
    let signer = signers.iter().find(|signer| is_trusted(signer, trusted)).with_context(|| {
        let names: Vec<_> =
            signers.iter().map(|signer| format!("{:?} (SHA-256 {})", signer.subject(), signer.fingerprint())).collect();
        format!("it is signed by {}, which was not given with --trust", names.join(" and "))
    })?;
    let authorities = without_signers(trusted, &bundle.certificates);
    let stamp = match bundle.tokens.get(&number).map(|token| stamping::verify(token, Digest::of(bytes), &authorities)) {
        Some(Ok(stamp)) => format!("{:?} attests that it existed at {}.", stamp.authority, Timestamp::from(stamp.time)),
        Some(Err(error @ stamping::Error::Untrusted(_))) => {
            bail!("{error}; give the time-stamping authority's certificate with --trust too")
        }
        Some(Err(error)) => bail!("its time-stamp fails: {error}"),
        None => "It has no time-stamp, so its times rest on the signer's word.".into(),
    };
    Ok((seal.statement, format!("Seal {number} over these records is signed by {:?}. {stamp}", signer.subject())))
}

fn prove_record(exhibit: &Exhibit, statements: &BTreeMap<u64, Statement>) -> Result<Proven> {
    let bytes = text_form::from_text(&exhibit.record)?;
    let entry = codec::decode(&bytes)?;
    let seal = statements.get(&exhibit.seal).context("its seal is missing")?;
    let index = entry.n.checked_sub(seal.first).filter(|_| entry.node == seal.node);
    let root = index.and_then(|index| climb(leaf(&bytes), index, seal.count(), &exhibit.path));
    ensure!(root == Some(seal.root), "the record is not the one that was sealed");
    let part = exhibit.erasable.as_deref().map(text_form::from_text).transpose()?;
    let is_bound = |part: &Vec<u8>| Some(Digest::of(part)) == entry.erasable_hash;
    ensure!(part.as_ref().is_none_or(is_bound), "the record's erasable part was changed");
    let erasable = part.as_deref().map(codec::Salted::decode).transpose()?.map(|salted| salted.part);
    Ok(Proven { entry, erasable })
}

/// Rebuilds what was signed, and returns whether it held the message or its tombstone. `None` if
/// the parts that this needs have been erased.
fn prove_attempt(
    bundle: &Bundle,
    record: &Proven,
    room: &ClientId,
    message: Option<&Message>,
    trusted: &[Certificate],
) -> Result<Option<Kind>> {
    let (Some(message), Some(part)) = (message, record.erasable.clone()) else { return Ok(None) };
    let Erasable::Signature { signature, digest, leaves, nonce } = part else { bail!("its record has no signature") };
    let Record { event, client: Some(owner), target: Some(target), sequences, .. } = &record.entry.record else {
        bail!("its record is incomplete")
    };
    let Event::Attempt { sent, pulled, run, created, ref key_id, xroad_id, .. } = *event else {
        bail!("it is no attempt")
    };
    let starts_span = sequences.iter().find(|span| span.first == message.sequence);
    let previous =
        starts_span.map_or(Some(message.sequence - 1), |span| span.previous).context("its record is incomplete")?;
    let tombstone = Message { envelope: message.envelope.clone().emptied(), ..message.clone() };
    let [whole, tombstone] =
        [message.clone(), tombstone].map(|message| batch::BatchEntry { message: Arc::new(message), previous });

    let (held, content) = match (sent, digest.zip(leaves)) {
        (Kind::Message | Kind::Call | Kind::Reply, _) => (&whole, Content::Message(&whole)),
        (Kind::Tombstone, _) => (&tombstone, Content::Message(&tombstone)),
        (Kind::Batch, Some((digest, leaves))) => {
            let leaves = Digest::split(&STANDARD.decode(leaves)?);
            let held =
                [&whole, &tombstone].into_iter().find(|entry| entry.leaf().is_ok_and(|leaf| leaves.contains(&leaf)));
            (
                held.context("the batch did not hold this message")?,
                Content::Json { digest, entries: Some(Tree::new(leaves).root()), spans: sequences },
            )
        }
        _ => bail!("it did not carry a message"),
    };
    let request = message.envelope.request().filter(|_| sent == Kind::Call);
    let method = request.map_or(Method::POST, |(method, _)| method);
    let uri = Uri::default();
    let (carrier, start) = match pulled {
        true => (Carrier::Answer { nonce: nonce.as_deref() }, Start::Answer(StatusCode::OK)),
        false => (Carrier::Request { xroad_id }, Start::Request(&method, &uri)),
    };
    let headers = Signed { room, owner, target, run, kind: sent, content, carrier }.headers()?;
    let certificate = bundle.certificates.get(&**key_id).context("its certificate is missing")?;
    ensure!(
        is_trusted(certificate, trusted),
        "it is signed by {:?} (SHA-256 {key_id}), which was not given with --trust",
        certificate.subject()
    );
    PublicKey::of(certificate)?.verify_headers(start, &headers, created, key_id, &STANDARD.decode(signature)?)?;
    Ok(Some(held.message.kind()))
}
