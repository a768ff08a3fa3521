//! A subscriber's endpoint.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use axum::{
    Router,
    extract::{Request, State},
};
use http::StatusCode;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{ANSWER_BYTES_MAX, Client, Inbox, Keys, Puller, inbox::Declined};
use crate::{
    inbound::{self, Problem, Tls, read_body},
    model::{Refusal, printable},
    stream::Mark,
    verify::Delivery,
    xroad::ClientId,
};

const PULL_LIMIT: u32 = 100;
const PULL_RETRY: Duration = Duration::from_secs(5);
/// A room sends one at a time; the rest is for retries that overlap, and tests.
const BODIES_MAX: usize = 8;

pub struct Receiver {
    room: ClientId,
    keys: Keys,
    inbox: Inbox,
    /// Needed to pull after a notice.
    client: Option<Client>,
    /// The subscription that was last said to have messages.
    noticed: watch::Sender<Uuid>,
    bodies: Semaphore,
}

impl Receiver {
    pub fn new(room: ClientId, keys: Keys, inbox: Inbox, client: Option<Client>) -> Arc<Self> {
        Arc::new(Self {
            room,
            keys,
            inbox,
            client,
            noticed: watch::Sender::default(),
            bodies: Semaphore::new(BODIES_MAX),
        })
    }

    /// Takes deliveries at any path, since a gateway chooses that.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, tls: Option<Tls>, stop: CancellationToken) {
        let notices = stop.run_until_cancelled(self.follow_notices(self.noticed.subscribe()));
        let router = Router::new().fallback(receive).with_state(self.clone());
        tokio::join!(notices, inbound::serve(listener, tls, router, stop.clone()));
    }

    async fn follow_notices(&self, mut noticed: watch::Receiver<Uuid>) {
        let Some(client) = &self.client else { return };
        while noticed.changed().await.is_ok() {
            let puller = Puller::new(client, &self.keys, &self.room, *noticed.borrow_and_update());
            if let Err(error) = self.drain(&puller).await {
                tracing::warn!("cannot pull, and will try again: {}", printable(&format!("{error:#}")));
                sleep(PULL_RETRY).await;
                noticed.mark_changed();
            }
        }
    }

    async fn drain(&self, puller: &Puller<'_>) -> Result<()> {
        loop {
            let messages = puller.fetch(PULL_LIMIT, Duration::ZERO).await?.messages;
            let Some(last) = messages.last() else { return Ok(()) };
            self.inbox.accept(&messages).await?;
            puller.ack(Mark::of(last)?).await?;
        }
    }
}

/// What fails here gets a status that the room retries: a wrong clock or key must not make dead letters.
async fn receive(State(receiver): State<Arc<Receiver>>, request: Request) -> Result<StatusCode, Problem> {
    let _body = receiver.bodies.try_acquire().map_err(|_| Refusal::Unavailable("too many deliveries are arriving"))?;
    let (head, body) = request.into_parts();
    let body = read_body(body, ANSWER_BYTES_MAX as u64)
        .await
        .map_err(|refusal| failure(StatusCode::REQUEST_TIMEOUT, &refusal))?;
    let request = Request::from_parts(head, body);
    let verified = receiver.keys.verify(|verifier| verifier.verify(&request, SystemTime::now())).await;
    match verified.map_err(|error| failure(StatusCode::FORBIDDEN, &error))? {
        Delivery::Messages(messages) => receiver.inbox.accept(&messages).await.map_err(|error| {
            // The application's own refusal goes back as it is, so that it can make a dead letter.
            let declined = error.downcast_ref().map(|Declined(status)| *status).filter(StatusCode::is_client_error);
            failure(declined.unwrap_or(StatusCode::BAD_GATEWAY), &format_args!("{error:#}"))
        })?,
        Delivery::Notice { subscription } => match subscription.parse().ok().filter(|_| receiver.client.is_some()) {
            Some(subscription) => drop(receiver.noticed.send_replace(subscription)),
            None => {
                return Err(failure(
                    StatusCode::NOT_IMPLEMENTED,
                    &"to pull after a notice, start `receive` with --url",
                ));
            }
        },
        Delivery::Test => tracing::info!("verified a test delivery"),
    }
    Ok(StatusCode::OK)
}

fn failure(status: StatusCode, reason: &dyn std::fmt::Display) -> Problem {
    let reason = printable(&reason.to_string());
    tracing::warn!("refused a delivery: {reason}");
    Problem::new(status, "Subscriber.NotAccepted", &reason)
}
