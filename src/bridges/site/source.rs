//! Reading a room at another site, as its subscriber.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{HeaderMap, Method, StatusCode};
use serde_json::{Map, Value, json};
use tokio::time::sleep;
use uuid::Uuid;

use super::{FarAccess, Site, description::Description};
use crate::{
    bridges::{
        Start,
        source::{Arrival, Content, Marks, Reader, Source},
    },
    client::{Client, Follower, Keys, Puller, Unsuccessful, Verified},
    delivery::Unavailable,
    model::{BATCH_MAX, Filter, Sequence},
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
    /// With a dead letter, if a new filter leaves out messages that were waiting there.
    async fn subscribe(&self, client: &Client, is_relay: bool) -> Result<(Uuid, Option<Content>)> {
        let Site { room, event_types, .. } = &self.site;
        let grounds = if is_relay { self.grounds() } else { Map::new() };
        let view = match self.ask_to_join(client, grounds.clone()).await {
            // It exists already, on other grounds.
            Err(error) if matches!(error.downcast_ref(), Some(Unsuccessful { status: StatusCode::CONFLICT, .. })) => {
                self.ask_to_join(client, Map::new()).await?
            }
            view => view?,
        };
        ensure!(
            view["state"] != "pending",
            Unavailable(format!("the operator of {room} has yet to approve {}", self.ours))
        );
        let id: Uuid = serde_json::from_value(view["id"].clone()).context("its answer names no subscription")?;
        // With tombstones, any gap is a loss.
        let mut options =
            Map::from_iter([("event_types".into(), json!(event_types)), ("tombstones".into(), true.into())]);
        options.extend(grounds);
        options.extend(is_relay.then(|| ("relay".into(), true.into())));
        if options.iter().all(|(name, value)| view[name] == *value) {
            return Ok((id, None));
        }
        let path = format!("/r1/{room}/room/subscriptions/{id}");
        client.send(Method::PATCH, &path, HeaderMap::new(), Value::from(options).to_string().into()).await?;
        Ok((id, left_out(&view, event_types)))
    }

    fn grounds(&self) -> Map<String, Value> {
        let texts = [("purpose", &self.site.purpose), ("legal_basis", &self.site.legal_basis)];
        texts.into_iter().filter_map(|(name, text)| Some((name.to_owned(), text.clone()?.into()))).collect()
    }

    async fn ask_to_join(&self, client: &Client, mut wish: Map<String, Value>) -> Result<Value> {
        wish.insert("name".into(), self.name.clone().into());
        wish.insert("from".into(), if self.site.start == Start::Earliest { "earliest" } else { "now" }.into());
        client.post(&format!("/r1/{}/subscribe", self.site.room), &wish.into()).await
    }

    async fn connect(&self, marks: &Marks) -> Result<Box<dyn Reader>, Unavailable> {
        let room = self.site.room.clone();
        let client = self.site.client(&self.ours)?;
        let is_relay = Description::fetch(&client, &room).await?.knows_grants();
        let (subscription, left_out) = self.subscribe(&client, is_relay).await?;
        let must_be = self.site.must_be;
        must_be.check(&client, &room).await?;
        let verifier = Verifier::new(room.as_str(), self.ours.as_str()).map_err(anyhow::Error::from)?;
        let way = match &self.site.stream {
            None => Way::Calls(subscription),
            Some(address) => {
                let link = self.site.link(&self.ours, address).await?;
                Way::Stream(Follower::start(&link, &room, &self.name, None), link)
            }
        };
        let reached = marks.get(room.as_str()).and_then(|mark| serde_json::from_str(mark).ok());
        let far = Arc::new(Far {
            keys: Keys::fetched(verifier, client.clone(), &room),
            room,
            must_be,
            is_relay,
            client,
            way,
        });
        if let Way::Calls(subscription) = far.way {
            // A pull that fails only after a long while would pass for a quiet room.
            far.puller(subscription).fetch(1, Duration::ZERO).await?;
        }
        Ok(Box::new(SiteReader {
            bridge: self.name.clone(),
            far,
            fetch: None,
            unacknowledged: VecDeque::new(),
            reached,
            left_out,
            pause: Duration::ZERO,
        }))
    }
}

/// `before` is the subscription as it was. Only this bridge sets `tombstones`, so without them it is new.
fn left_out(before: &Value, Filter(new): &Filter) -> Option<Content> {
    let Filter(old) = serde_json::from_value(before["event_types"].clone()).ok()?;
    let is_narrowed = before["tombstones"] == true && !new.is_empty() && (old.is_empty() || !old.is_subset(new));
    let count = before["lag"].as_u64().filter(|lag| is_narrowed && *lag > 0)?;
    let reason = format!(
        "the bridge's `event-types` were changed while {count} message(s) waited at the other site, and those of other \
         types are left out. To get them, put the types back, and have that site seek the subscription to message {}",
        before["position"].as_u64()?.saturating_add(1)
    );
    Some(Content::Lost { reason, count })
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
    must_be: FarAccess,
    /// Whether the subscription has that option, which an earlier release does not know.
    is_relay: bool,
    client: Client,
    keys: Keys,
    way: Way,
}

impl Far {
    fn puller(&self, subscription: Uuid) -> Puller<'_> {
        Puller::new(&self.client, &self.keys, &self.room, subscription)
    }

    async fn fetch(self: Arc<Self>, pause: Duration) -> Result<Fetched> {
        let mut lag = 0;
        let batch = match &self.way {
            Way::Calls(subscription) => {
                sleep(pause).await;
                if self.is_relay && !pause.is_zero() {
                    let path = format!("/r1/{}/room/subscriptions/{subscription}", self.room);
                    lag = self.client.get::<Value>(&path).await?["lag"].as_u64().unwrap_or(0);
                }
                self.puller(*subscription).fetch(BATCH_MAX, LONG_POLL).await?
            }
            Way::Stream(follower, link) => follower.next(link, &self.keys).await?.ok_or(Ended::Finished)?,
        };
        if !batch.messages.is_empty() {
            self.must_be.check(&self.client, &self.room).await?;
            // Since its upgrade, it may have sent a restricted message without saying so.
            let is_upgraded = !self.is_relay && Description::fetch(&self.client, &self.room).await?.knows_grants();
            ensure!(!is_upgraded, Unavailable("the other site was upgraded, so the bridge subscribes anew".into()));
        }
        Ok(Fetched { is_cut_short: lag > batch.messages.len() as u64, batch })
    }
}

struct Fetched {
    batch: Verified,
    /// More is due, but comes only once this is acknowledged: a restricted message travels alone.
    is_cut_short: bool,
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
    bridge: String,
    far: Arc<Far>,
    /// Kept here, so that being cancelled loses nothing.
    fetch: Option<BoxFuture<'static, Result<Fetched>>>,
    /// One for each arrival; a gap has no message to acknowledge.
    unacknowledged: VecDeque<Option<Mark>>,
    /// The furthest message of the subscription's run.
    reached: Option<Mark>,
    /// To be told first.
    left_out: Option<Content>,
    pause: Duration,
}

impl SiteReader {
    async fn next(&mut self) -> Result<Vec<Arrival>> {
        if let Some(left_out) = self.left_out.take() {
            self.unacknowledged.push_back(None);
            return Ok(vec![left_out.into()]);
        }
        let fetched = self.fetch.get_or_insert_with(|| self.far.clone().fetch(self.pause).boxed()).await;
        self.fetch = None;
        let Fetched { batch: Verified { messages, signer, answer }, is_cut_short } = fetched?;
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
            let origin = Some(format!("{} {} {}", self.bridge, self.far.room, relayed.message.id));
            let mark_here = reached.map(|reached| (self.far.room.to_string(), reached));
            let (content, records) = relayed.into_draft().map_or((Content::Nothing, Vec::new()), |(draft, origin)| {
                (Content::Message(Box::new(draft)), vec![origin])
            });
            arrivals.push(Arrival { id, origin, mark: mark_here, records, ..content.into() });
            self.unacknowledged.push_back(Some(mark));
        }
        if is_cut_short {
            arrivals.push(Arrival { is_urgent: true, ..Content::Nothing.into() });
            self.unacknowledged.push_back(None);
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
