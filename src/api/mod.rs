//! The interface for publishers and subscribers: parse, authenticate, call the core, answer.

mod accounting;
mod bulk;
pub mod call_headers;
mod caller;
mod calls;
mod data_tracker;
mod digests;
mod disclosures;
mod event_schemas;
mod headers;
mod key_lists;
mod messages;
mod openapi;
mod room;
pub mod route;
mod snapshots;
mod soap;
mod store_errors;
mod subscriptions;
mod topic;
mod topic_reads;
pub mod waiting;

use std::{pin::pin, sync::Arc};

use arc_swap::ArcSwap;
use axum::{
    Extension, Router,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use caller::Caller;
pub use caller::Settings;
use http::HeaderMap;
pub use openapi::descriptions_digest;
use route::{Call, Route, ServicePath, SnapshotCall};

use crate::{
    calls::{Proxy, Queues, Replies},
    delivery::Delivery,
    log::Evidence,
    model::Refusal,
    net::{
        inbound::{Problem, check_query, note_room, note_route},
        tls::Peer,
    },
    protocol::xroad::{ClientId, header},
    rooms::{KeyLists, Publishing, Room, Rooms, Snapshots, Subscriptions},
    store::{Admission, Store},
    stream::Streams,
};

/// No room takes a larger message.
pub const BODY_BYTES_MAX: u32 = 64 << 20;

const NOT_LISTED: Refusal = Refusal::Forbidden("this TLS certificate is no longer listed; have it listed");

type Answer = Result<Response, Problem>;

pub struct Api {
    settings: ArcSwap<Settings>,
    rooms: Rooms,
    admission: Admission,
    publishing: Publishing,
    subscriptions: Subscriptions,
    key_lists: KeyLists,
    snapshots: Snapshots,
    queues: Queues,
    replies: Replies,
    delivery: Arc<Delivery>,
    evidence: Arc<Evidence>,
    streams: Option<Arc<Streams>>,
    proxy: Proxy,
    store: Store,
    topic_reads: topic_reads::Reads,
}

impl Api {
    pub fn new(
        settings: Settings,
        store: &Store,
        rooms: Rooms,
        admission: Admission,
        delivery: Arc<Delivery>,
        evidence: Arc<Evidence>,
        streams: Option<Arc<Streams>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            settings: ArcSwap::from_pointee(settings),
            publishing: Publishing::new(store.clone(), admission.clone()),
            subscriptions: Subscriptions::new(store.clone(), rooms.clone()),
            key_lists: KeyLists::new(store.clone()),
            snapshots: Snapshots::new(store.clone()),
            queues: Queues::new(store.clone()),
            replies: Replies::new(store.clone()),
            rooms,
            admission,
            proxy: Proxy::new(&delivery),
            delivery,
            evidence,
            streams,
            store: store.clone(),
            topic_reads: Default::default(),
        })
    }

    pub fn configure(&self, settings: Settings) {
        self.settings.store(Arc::new(settings));
    }

    /// Routes by hand, since ids must be cut from the raw path before they are decoded.
    pub fn router(self: &Arc<Self>) -> Router {
        Router::new().fallback(handle).with_state(self.clone())
    }

    /// The room that this request is for.
    fn room(&self, id: &ClientId) -> Result<Arc<Room>, Refusal> {
        self.rooms.room(id).inspect(|room| note_room(&room.id))
    }

    /// A room's own services never fall through to the proxy. Those of a room elsewhere do, for whoever may call them.
    fn is_proxied(&self, path: &ServicePath<'_>, peer: &Peer, headers: &HeaderMap) -> bool {
        let may_call = || {
            let caller = Caller::authenticate(&self.settings.load(), peer, headers).ok();
            caller
                .and_then(|caller| self.rooms.sender(caller.id()))
                .is_some_and(|it| it.may_call.contains(&path.service))
        };
        if path.is_data_tracker() {
            // A subsystem may have a Data Tracker of its own beside its room.
            return !self.rooms.room(&path.service.owner()).is_ok_and(|room| room.data_tracker.is_some()) && may_call();
        }
        !path.has_room_code() || (self.rooms.room(&path.service.owner()).is_err() && may_call())
    }

    async fn answer(&self, peer: &Peer, request: Request) -> Answer {
        let authenticate = |headers| Caller::authenticate(&self.settings.load(), peer, headers);
        if let Some(path) = ServicePath::parse(request.uri().path())?
            && self.is_proxied(&path, peer, request.headers())
        {
            note_route("call");
            let caller = authenticate(request.headers())?;
            let rest = path.rest.to_owned();
            return self.call(&caller, path.service, &rest, request).await;
        }
        // A proxied call may have left, so only the others can be broken off. Unpinned, it would be held twice.
        self.store.unless_stalled(pin!(self.answer_own(peer, request))).await
    }

    async fn answer_own(&self, peer: &Peer, request: Request) -> Answer {
        let authenticate = |headers| Caller::authenticate(&self.settings.load(), peer, headers);
        let route = Route::parse(request.method(), request.uri().path())?;
        note_route(route.kind());
        let (room, call) = match route {
            Route::Room(room, call) => (room, call),
            Route::Publish => return self.publish_as_room(&authenticate(request.headers())?, request).await,
            Route::PublishBulk => return self.publish_bulk_as_room(&authenticate(request.headers())?, request).await,
            Route::FanOut(path) => return self.fan_out(&authenticate(request.headers())?, &path, request).await,
            Route::FanOutStatus(id) => {
                let caller = authenticate(request.headers())?;
                check_query(request.uri(), &[])?;
                return self.fan_out_status(&caller, id).await;
            }
            Route::Reply(id) => return self.reply(&authenticate(request.headers())?, id, request.uri()).await,
            Route::CallStatus(id) => {
                return self.call_status(&authenticate(request.headers())?, id, request.uri()).await;
            }
            Route::Topic(room, path) => return self.topic(&room, &path, peer, request).await,
            Route::Soap => return self.soap(peer, request).await,
            Route::RoomOpenApi(room) => return self.room_openapi(&room, peer, request.headers()),
            Route::OpenApi | Route::Wsdl if !self.settings.load().is_listed(peer) => {
                return Err(NOT_LISTED.into());
            }
            Route::OpenApi => return openapi::whole(),
            Route::Wsdl => return soap::wsdl(request.headers()),
        };
        let caller = authenticate(request.headers())?;
        let room = self.room(&room)?;
        if !matches!(call, Call::DataTracker(_)) {
            check_query(request.uri(), call.parameters())?;
        }
        // Publishes are bounded by their bytes, and gain from being many at once.
        let turn =
            if matches!(call, Call::Publish | Call::PublishBulk | Call::Relay | Call::Snapshot(SnapshotCall::Add(_))) {
                None
            } else {
                Some(self.account(&caller).turn().await?)
            };
        match call {
            Call::Describe => self.describe(&room, &caller, request.uri()).await,
            Call::FollowedKeys => self.followed_keys(&room, &caller, request.uri()).await,
            Call::FollowKeys => self.follow_keys(&room, &caller, request).await,
            Call::RestrictKeys(name) => self.restrict_keys(&room, &caller, name, request).await,
            Call::Snapshot(call) => self.snapshot(&room, &caller, call, request).await,
            Call::Disclosures => self.disclosures(&room, &caller, request).await,
            Call::DataTracker(call) => self.data_tracker(&room, &caller, call, request).await,
            Call::Keys => self.keys(&room, &caller).await,
            Call::Publish => self.publish_as_guest(&room, &caller, request).await,
            Call::PublishBulk => self.publish_bulk(&room, &caller, request).await,
            Call::Relay => self.relay(&room, &caller, request).await,
            Call::Stream => self.offer_stream(&room, &caller, peer, request).await,
            Call::DeliveryStatus(id) => self.delivery_status(&room, &caller, id, request.uri()).await,
            Call::Evidence(id) => self.evidence(&room, &caller, id).await,
            Call::Withdraw(id) => self.withdraw(&room, &caller, id).await,
            Call::Subscribe => self.subscribe(&room, &caller, request).await,
            Call::Unsubscribe => self.unsubscribe(&room, &caller, request).await,
            Call::List => self.list(&room, &caller, request.uri()).await,
            Call::Subscription(id, action) => self.act(room, &caller, id, action, request, turn).await,
        }
    }
}

async fn handle(State(api): State<Arc<Api>>, Extension(peer): Extension<Arc<Peer>>, request: Request) -> Response {
    api.answer_within_share(&peer, request).await.unwrap_or_else(|problem| {
        let mut response = problem.into_response();
        // Passed on by a gateway, the header would tell the consumer that a Security Server had failed.
        if api.settings.load().is_gateway(&peer) {
            response.headers_mut().remove(header::ERROR);
        }
        response
    })
}
