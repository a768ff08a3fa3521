use super::*;
use crate::model::grants::{Basis, GrantSource, Labels, Terms};
use crate::model::{
    Actor, Change, ChannelKind, Cut, Envelope, Erasable, Failure, Kind, Member, MessageId, Options, Origin, Original,
    Run, State, Target, Verdict,
};

struct Random(fastrand::Rng);

impl Random {
    /// Small numbers and the extremes are the likeliest.
    fn number(&mut self) -> u64 {
        self.0.u64(..) >> self.0.choice([0, 1, 32, 56, 63]).unwrap()
    }

    fn time(&mut self) -> Timestamp {
        Timestamp(self.0.i64(0..4_000_000_000_000))
    }

    fn id(&mut self) -> uuid::Uuid {
        uuid::Uuid::from_u128(self.0.u128(..))
    }

    fn text(&mut self) -> String {
        (0..self.0.usize(..40)).map(|_| if self.0.bool() { self.0.alphanumeric() } else { self.0.char(..) }).collect()
    }

    fn base64(&mut self) -> String {
        use base64::Engine;
        base64::engine::general_purpose::STANDARD
            .encode((0..self.0.usize(..70)).map(|_| self.0.u8(..)).collect::<Vec<_>>())
    }

    fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.0.bool().then(|| make(self))
    }

    fn some<T>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.usize(..4)).map(|_| make(self)).collect()
    }

    /// One of each kind.
    fn events(&mut self) -> [Event; Event::KINDS.len()] {
        let by = self.0.choice([Actor::Owner, Actor::Operator, Actor::Configuration]).unwrap();
        let options =
            Options { rate: self.maybe(|it| it.0.f64()), batch: self.maybe(|it| it.0.u32(..)), ..Options::default() };
        let failure = Failure::Answered { status: self.0.u16(..) };
        [
            Event::Publish { size: self.number() as usize, published: self.time(), event_type: self.maybe(Self::text) },
            Event::Attempt {
                sent: self.0.choice([Kind::Message, Kind::Batch, Kind::Call]).unwrap(),
                pulled: self.0.bool(),
                run: Run(self.id()),
                created: self.number() as i64,
                key_id: self.text().into(),
                algorithm: self.0.choice(["ecdsa-p256-sha256", "ed25519"]).unwrap().into(),
                xroad_id: self.maybe(Self::id),
                bases: self.some(|it| Basis {
                    grant: it.maybe(Self::text),
                    view: it.maybe(Self::text),
                    ..Basis::default()
                }),
                basis_of: self.some(|it| it.0.usize(..4)),
                view_sizes: self.some(|it| it.maybe(Self::number)),
            },
            Event::Outcome {
                attempt: self.number(),
                result: self.0.choice([Verdict::Delivered, Verdict::Failed, Verdict::Dead]).unwrap(),
                status: self.maybe(|it| it.0.u16(..)),
                error: self.maybe(Self::text),
                failure: self.maybe(|_| failure.clone()),
                request_id: self.maybe(|it| match it.0.u8(..3) {
                    0 => it.text(),
                    1 => it.id().to_string(),
                    _ => it.id().to_string().to_uppercase(),
                }),
                request_hash: self.maybe(|it| if it.0.bool() { it.text() } else { it.base64() }),
            },
            Event::Ack { run: Run(self.id()) },
            failure.dead_letters(self.number()),
            Event::Hold,
            Event::Subscription {
                change: Change::Seek,
                by,
                state: State::Paused,
                run: Run(self.id()),
                position: Sequence(self.number()),
                options,
                count: self.maybe(Self::number),
            },
            Event::Grant {
                source: GrantSource::Listed,
                readable_after: self.maybe(|it| Sequence(it.number())),
                terms: self.maybe(|_| terms().into()),
            },
            Event::Keys { restriction: self.maybe(Self::text), added: self.number(), removed: self.number(), by },
            Event::Snapshot {
                state: crate::model::SnapshotState::Committed,
                as_of: Sequence(self.number()),
                entries: self.number(),
                by,
            },
            Event::Stream { fingerprint: self.text(), sends: self.0.bool() },
            Event::Origin,
            Event::Withdraw,
            Event::Expire,
            Event::Erase { by },
            Event::Admin { act: self.text().into(), about: self.maybe(Self::text) },
            Event::Configure { reload: self.0.bool(), version: self.text().into(), configuration: Digest::of(b"") },
            Event::RevokeKey { key_id: self.text(), from: self.time() },
            Event::Archive { first_seal: self.number(), last_seal: self.number() },
            Event::Restore { backup: self.text(), previous_node: self.maybe(|it| NodeId(it.number() as i64)) },
            Event::Release { by },
        ]
    }

    fn original(&mut self) -> Original {
        let cuts = self.some(|it| Cut { whole: MessageId(it.id()), way: Digest::of(it.text().as_bytes()) });
        Original { id: MessageId(self.id()), cuts }
    }

    fn envelope(&mut self) -> Envelope {
        Envelope {
            publisher: "DEV/GOV/1001/births".parse().unwrap(),
            event_type: self.maybe(Self::text),
            key: self.maybe(Self::text),
            related_keys: self.some(Self::text),
            content_type: self.maybe(Self::text),
            headers: self.some(|it| (it.text(), it.text())).into_iter().collect(),
            digest: self.maybe(|it| Digest::of(it.text().as_bytes())),
            unsigned: self.some(|it| (it.text(), it.text())),
            members: self.some(|it| Member {
                source: it.maybe(|it| MessageId(it.id())),
                original: it.maybe(Self::original),
                keys: it.some(Self::text),
                members: it.some(|_| Member::default()),
                is_bare: it.maybe(|_| ()).is_some(),
            }),
            labels: Labels { restrictions: self.some(Self::text).into_iter().collect(), ..Labels::default() },
            view: self.maybe(Self::text),
            original: self.maybe(Self::original),
        }
    }

    fn erasable(&mut self) -> Erasable {
        let digest = Digest::of(self.text().as_bytes());
        match self.0.u8(..6) {
            0 => Erasable::Envelope(self.envelope()),
            1 => Erasable::Signature {
                signature: self.base64(),
                digest: None,
                leaves: None,
                nonce: None,
                views: None,
                added: None,
            },
            2 => Erasable::Signature {
                signature: self.base64(),
                digest: Some(digest),
                leaves: self.maybe(Self::base64),
                nonce: self.maybe(Self::text),
                views: self.maybe(|it| it.some(|it| it.maybe(|_| digest))),
                added: self.maybe(|it| it.some(|it| (it.text(), it.text())).into_iter().collect()),
            },
            3 => Erasable::Reply { reply: self.text() },
            4 => Erasable::Answer { digest, size: self.number() as usize },
            _ => Erasable::Origin(Origin {
                headers: self.some(|it| (it.text(), it.text())).into_iter().collect(),
                certificate: self.base64(),
                entry: self.text(),
                index: self.number(),
                count: self.number(),
                path: vec![digest],
            }),
        }
    }

    fn record(&mut self, event: Event) -> Record {
        let is_attempt = matches!(event, Event::Attempt { .. });
        let mut sequences = self.some(|it| Span {
            first: Sequence(it.number()),
            last: Sequence(it.number()),
            previous: it.maybe(|it| Sequence(it.number())).filter(|_| is_attempt),
        });
        if let Event::Publish { .. } = event {
            sequences.truncate(1);
        }
        Record {
            room: self.maybe(|_| "DEV/GOV/1001/births".parse().unwrap()),
            channel_kind: self.maybe(|it| ChannelKind::Bridge(it.text())).unwrap_or_default(),
            client: self.maybe(|_| "DEV/COM/2002".parse().unwrap()),
            subscription: self.maybe(Self::id),
            target: self.maybe(|it| Target::from(it.text())),
            message_id: self.maybe(|it| MessageId(it.id())),
            sequences,
            token: self.maybe(|it| it.text().into()),
            erasable: self.maybe(Self::erasable),
            ..Record::of_server(event)
        }
    }
}

fn json(value: &impl serde::Serialize) -> serde_json::Value {
    serde_json::to_value(value).unwrap()
}

/// As deeply nested as terms get.
fn terms() -> Terms {
    serde_json::from_str(
        r#"{"where":{"a":["b"]},"view":{"name":"v","fields":["/a/*"],"key":true},"until":"2030-01-01T00:00:00Z"}"#,
    )
    .unwrap()
}

#[test]
fn every_entry_is_read_back_as_it_was_written() {
    for seed in 0..300 {
        let mut random = Random(fastrand::Rng::with_seed(seed));
        let events = random.events();
        assert_eq!(events.each_ref().map(Event::kind), Event::KINDS);
        for event in events {
            let record = random.record(event);
            let header = Header::of(&record, NodeId(random.number() as i64), random.number(), random.time());
            let Parts { context, rest, erasable, .. } = encode(&record, header).unwrap();
            let bytes = assemble(header, &context.encode().unwrap(), &rest, erasable.as_deref()).unwrap();

            let entry = decode(&bytes).unwrap_or_else(|error| panic!("seed {seed}: {error}: {record:?}"));
            assert_eq!((entry.node, entry.n, entry.at), (header.node, header.n, header.at));
            assert_eq!(json(&entry.record), json(&record), "seed {seed}");
            assert_eq!(json(&entry.record)["kind"], record.event.kind());
            assert_eq!(entry.erasable_hash, erasable.as_deref().map(Digest::of));
            let part = erasable.map(|bytes| Salted::decode(&bytes).unwrap().part);
            assert_eq!(json(&part), json(&record.erasable), "seed {seed}");

            let as_version_1 = serde_json::to_vec(&entry).unwrap();
            assert_eq!(json(&decode(&as_version_1).unwrap().record)["sequences"], json(&record)["sequences"]);
            for _ in 0..4 {
                let mut damaged = bytes.clone();
                damaged[random.0.usize(..bytes.len())] = random.0.u8(..);
                // Whatever it makes of damage, it must not panic.
                drop(decode(&damaged));
            }
            assert!(decode(&bytes[..random.0.usize(..bytes.len())]).is_err());
        }
    }
}

#[test]
fn only_a_signature_that_is_random_itself_goes_without_a_salt() {
    let mut random = Random(fastrand::Rng::with_seed(1));
    let Event::Attempt { sent, pulled, run, created, key_id, xroad_id, .. } = random.events()[1].clone() else {
        panic!()
    };
    for (algorithm, is_salted) in [("ecdsa-p256-sha256", false), ("ed25519", true), ("rsa-v1_5-sha256", true)] {
        let event = Event::Attempt {
            sent,
            pulled,
            run,
            created,
            key_id: key_id.clone(),
            algorithm: algorithm.into(),
            xroad_id,
            bases: Vec::new(),
            basis_of: Vec::new(),
            view_sizes: Vec::new(),
        };
        let part = Erasable::Signature {
            signature: "AAAA".into(),
            digest: None,
            leaves: None,
            nonce: None,
            views: None,
            added: None,
        };
        assert_eq!(Salted::decode(&erasable::encode(&part, &event).unwrap()).unwrap().salt.is_some(), is_salted);
    }
}

#[test]
fn deep_nesting_is_refused_and_does_not_overflow_the_stack() {
    let header = Header { node: NodeId(1), n: 1, at: Timestamp(1), range: None };
    let context = [b"\xa1\x61x".as_slice(), &[0x81; 1_000_000]].concat();
    assert!(decode(&assemble(header, &context, &[], None).unwrap()).is_err());
}
