//! Reading a room at another site, as its subscriber.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{HeaderMap, Method};
use serde_json::{Value, json};
use tokio::time::sleep;
use uuid::Uuid;

use super::Site;
use crate::{
    bridges::{
        Start,
        source::{Arrival, Content, Marks, Reader, Source},
    },
    client::{Client, Follower, Keys, Puller, Verified},
    delivery::Unavailable,
    model::{BATCH_MAX, Sequence},
    protocol::{
        verify::{Message, Verifier},
        xroad::ClientId,
    },
    rooms::relay::Relayed,
    stream::{Ended, Link, Mark},
};

const LONG_POLL: Duration = Duration::from_secs(45);
/// Until it is acknowledged a pull gives the same again, so while an aggregate fills it is rare.
const PULL_AGAIN: std::ops::Range<Duration> = Duration::from_secs(1)..Duration::from_mins(1);

pub struct SiteSource {
    pub site: Site,
    pub ours: ClientId,
    /// The bridge's, and so also its subscription's.
    pub name: String,
}

impl SiteSource {
    async fn subscribe(&self, client: &Client) -> Result<Uuid> {
        let Site { room, start, event_types, .. } = &self.site;
        let wish = json!({ "name": self.name, "from": if *start == Start::Earliest { "earliest" } else { "now" } });
        let view: Value = client.post(&format!("/r1/{room}/subscribe"), &wish).await?;
        ensure!(
            view["state"] != "pending",
            Unavailable(format!("the operator of {room} has yet to approve {}", self.ours))
        );
        let id: Uuid = serde_json::from_value(view["id"].clone()).context("its answer names no subscription")?;
        // With tombstones, any gap is a loss.
        let options = json!({ "event_types": event_types, "tombstones": true });
        if ["event_types", "tombstones"].iter().any(|option| view[option] != options[option]) {
            let path = format!("/r1/{room}/room/subscriptions/{id}");
            client.send(Method::PATCH, &path, HeaderMap::new(), options.to_string().into()).await?;
        }
        Ok(id)
    }

    async fn connect(&self, marks: &Marks) -> Result<Box<dyn Reader>, Unavailable> {
        let room = self.site.room.clone();
        let client = self.site.client(&self.ours)?;
        let subscription = self.subscribe(&client).await?;
        let verifier = Verifier::new(room.as_str(), self.ours.as_str()).map_err(anyhow::Error::from)?;
        let way = match &self.site.stream {
            None => Way::Calls(subscription),
            Some(address) => {
                let link = self.site.link(&self.ours, address).await?;
                Way::Stream(Follower::start(&link, &room, &self.name, None), link)
            }
        };
        let reached = marks.get(room.as_str()).and_then(|mark| serde_json::from_str(mark).ok());
        let far = Arc::new(Far { keys: Keys::fetched(verifier, client.clone(), &room), room, client, way });
        if let Way::Calls(subscription) = far.way {
            // A pull that fails only after a long while would pass for a quiet room.
            far.puller(subscription).fetch(1, Duration::ZERO).await?;
        }
        Ok(Box::new(SiteReader { far, fetch: None, unacknowledged: VecDeque::new(), reached, pause: Duration::ZERO }))
    }
}

impl Source for SiteSource {
    fn place(&self) -> &str {
        self.site.room.as_str()
    }

    fn open<'a>(&'a self, marks: &'a Marks) -> BoxFuture<'a, Result<Box<dyn Reader>, Unavailable>> {
        self.connect(marks).boxed()
    }
}

enum Way {
    Calls(Uuid),
    Stream(Follower, Arc<Link>),
}

struct Far {
    room: ClientId,
    client: Client,
    keys: Keys,
    way: Way,
}

impl Far {
    fn puller(&self, subscription: Uuid) -> Puller<'_> {
        Puller::new(&self.client, &self.keys, &self.room, subscription)
    }

    async fn fetch(self: Arc<Self>, pause: Duration) -> Result<Verified> {
        match &self.way {
            Way::Calls(subscription) => {
                sleep(pause).await;
                self.puller(*subscription).fetch(BATCH_MAX, LONG_POLL).await
            }
            Way::Stream(follower, link) => follower.next(link, &self.keys).await?.ok_or_else(|| Ended::Finished.into()),
        }
    }
}

/// A stream cannot go back to what was not acknowledged, so the next reader needs a new one.
impl Drop for Far {
    fn drop(&mut self) {
        if let Way::Stream(_, link) = &self.way {
            link.end(Ended::Finished);
        }
    }
}

struct SiteReader {
    far: Arc<Far>,
    /// Kept here, so that being cancelled loses nothing.
    fetch: Option<BoxFuture<'static, Result<Verified>>>,
    /// One for each arrival; a gap has no message to acknowledge.
    unacknowledged: VecDeque<Option<Mark>>,
    /// The furthest message of the subscription's run.
    reached: Option<Mark>,
    pause: Duration,
}

impl SiteReader {
    async fn next(&mut self) -> Result<Vec<Arrival>> {
        let fetched = self.fetch.get_or_insert_with(|| self.far.clone().fetch(self.pause).boxed()).await;
        self.fetch = None;
        let Verified { messages, signer, answer } = fetched?;
        let taken: HashSet<_> = self.unacknowledged.iter().flatten().copied().collect();
        let mut arrivals = Vec::new();
        for relayed in Relayed::all(&self.far.room, messages, &signer, answer.headers(), answer.body())? {
            let mark = Mark::of(&relayed.message)?;
            if taken.contains(&mark) && matches!(self.far.way, Way::Calls(_)) {
                continue;
            }
            if let Some(lost) = self.pass(mark, &relayed.message) {
                arrivals.push(lost.into());
                self.unacknowledged.push_back(None);
            }
            let reached = self.reached.map(|reached| serde_json::to_string(&reached)).transpose()?;
            let id = Some(relayed.message.id.clone());
            let mark_here = reached.map(|reached| (self.far.room.to_string(), reached));
            let (content, records) = relayed.into_draft().map_or((Content::Nothing, Vec::new()), |(draft, origin)| {
                (Content::Message(Box::new(draft)), vec![origin])
            });
            arrivals.push(Arrival { id, mark: mark_here, records, ..content.into() });
            self.unacknowledged.push_back(Some(mark));
        }
        if !self.unacknowledged.is_empty() {
            self.pause = (self.pause * 2).clamp(PULL_AGAIN.start, PULL_AGAIN.end);
        }
        Ok(arrivals)
    }

    /// Notes how far the run has come, and tells of what was due before this message but never came.
    fn pass(&mut self, mark: Mark, Message { previous, .. }: &Message) -> Option<Content> {
        let last: Option<Sequence> =
            self.reached.filter(|reached| reached.run == mark.run).map(|reached| reached.sequence);
        let is_first = self.reached.is_none();
        // A replay is a run of one, with no previous message.
        if last.map_or(*previous > 0 || is_first, |last| mark.sequence > last) {
            self.reached = Some(mark);
        }
        if is_first && *previous > 0 {
            let reason = format!(
                "the first messages, up to {previous}, never came: they expired or were skipped at the other site"
            );
            return Some(Content::Lost { reason, count: 1 });
        }
        let last = last.filter(|last| *previous > last.0)?;
        let reason = format!(
            "messages after {last}, up to {previous}, never came: they expired or were skipped at the other site"
        );
        Some(Content::Lost { reason, count: previous - last.0 })
    }

    async fn settle(&mut self, count: usize) -> Result<()> {
        let marks: Vec<_> = self.unacknowledged.drain(..count.min(self.unacknowledged.len())).flatten().collect();
        for run in marks.chunk_by(|a, b| a.run == b.run) {
            let Some(last) = run.last() else { continue };
            match &self.far.way {
                Way::Stream(follower, link) => follower.acknowledge(link, *last, run.len()),
                Way::Calls(subscription) => {
                    // A pull under way may hold what is acknowledged here.
                    self.fetch = None;
                    self.pause = Duration::ZERO;
                    self.far.puller(*subscription).ack(*last).await?;
                }
            }
        }
        Ok(())
    }
}

impl Reader for SiteReader {
    fn receive(&mut self) -> BoxFuture<'_, Result<Vec<Arrival>, Unavailable>> {
        self.next().err_into().boxed()
    }

    fn acknowledge(&mut self, count: usize) -> BoxFuture<'_, Result<(), Unavailable>> {
        self.settle(count).err_into().boxed()
    }
}
