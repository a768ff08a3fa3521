//! `tail`.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result};
use clap::Args;
use tokio::time::{sleep, timeout};

use super::{connection::Connection, member::start_at, receive::Handling};
use crate::{
    client::{Declined, Follower, Inbox, Keys, Verified},
    model::printable,
    outbound::Unreachable,
    server,
    stream::{Ended, Link, Mark, Role},
    verify,
};

const RECONNECT: Duration = Duration::from_secs(1);
const GOODBYE: Duration = Duration::from_secs(2);

#[derive(Args)]
#[command(after_long_help = "It prints one line of JSON for each message, and goes on after the last one that it
acknowledged, also after a break or in a later run. The stream needs a TLS key of yours, of any origin.

Example:
  messageroom tail --room DEV/GOV/1001/births --from earliest \\
    --url http://127.0.0.1:8080 --client DEV/COM/2002/benefits --tls-key benefits.pem")]
pub struct Tail {
    /// The pull subscription that keeps your position; it is made if it is missing
    #[arg(long, default_value = "tail")]
    name: String,
    /// Start here: now, earliest, a sequence number or an RFC 3339 time
    #[arg(long)]
    from: Option<String>,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    #[arg(skip)]
    has_verified: bool,
    #[command(flatten)]
    handling: Handling,
    #[command(flatten)]
    connection: Connection,
}

impl Tail {
    pub async fn run(mut self) -> Result<()> {
        let (client, inbox, room) = (self.connection.open()?, self.handling.inbox()?, self.handling.room.clone());
        let keys = self.handling.keys(self.connection.client.as_str(), Some(&client))?;
        let identity = self.connection.tls.identity()?.context("a stream is mutual TLS; add --tls-key")?;
        let mut from = self.from.as_deref().map(start_at);
        let mut stopped = pin!(server::stop_signal()?);

        // Only the first try fails for good, since that shows a wrong flag and not an outage.
        let mut link = client.stream(&room, &identity, false, None).await?;
        loop {
            let follower = Follower::start(&link, &room, &self.name, from.clone());
            let ended = tokio::select! {
                ended = self.follow(&link, &follower, &keys, &inbox) => ended,
                () = &mut stopped => break,
            };
            // From then on the position is the server's to keep.
            from.take_if(|_| link.with(|machine| machine.is_open(&room)));
            match ended {
                Ok(()) if self.count == Some(0) => break,
                Ok(()) => {}
                Err(error) if will_pass(&error, self.has_verified) => warn(&error),
                Err(error) => return Err(error),
            }
            drop(link);
            let reconnect = async {
                loop {
                    sleep(RECONNECT).await;
                    match client.stream(&room, &identity, false, None).await {
                        Ok(link) => return link,
                        Err(error) => warn(&error),
                    }
                }
            };
            link = tokio::select! { link = reconnect => link, () = &mut stopped => return Ok(()) };
        }

        // The answer to `done` shows that the acknowledgements before it have arrived.
        link.with(|machine| machine.finish(Role::Receiver));
        let drained = link.until(|machine| {
            while machine.take_parcel().is_some() {}
            machine.is_drained().then_some(())
        });
        timeout(GOODBYE, drained).await.ok();
        Ok(())
    }

    async fn follow(&mut self, link: &Link, follower: &Follower, keys: &Keys, inbox: &Inbox) -> Result<()> {
        while self.count != Some(0)
            && let Some(Verified { mut messages, .. }) = follower.next(link, keys).await?
        {
            self.has_verified = true;
            let accepted = inbox.accept_up_to(&messages, self.count.unwrap_or(usize::MAX)).await?;
            messages.truncate(accepted.read);
            follower.acknowledge(link, Mark::of(messages.last().context("a batch is empty")?)?, messages.len());
            self.count = self.count.map(|count| count - accepted.handed_on);
        }
        Ok(())
    }
}

/// Once the clocks are known to agree, a stale batch has only waited too long behind a slow `--forward-to`.
fn will_pass(error: &anyhow::Error, has_verified: bool) -> bool {
    matches!(error.downcast_ref(), Some(Ended::Broken(_) | Ended::Unable(_)))
        || (has_verified && error.downcast_ref() == Some(&verify::Error::Stale))
        || error.downcast_ref().is_some_and(|Declined(status)| !status.is_client_error())
        || error.is::<Unreachable>()
}

fn warn(error: &anyhow::Error) {
    tracing::warn!("{}; trying again", printable(&format!("{error:#}")));
}
