//! `release`, `confirm-clock` and `confirm-retention`: the operator's word that the server may go on.

use anyhow::Result;
use clap::Args;

use super::{Call, Consent, Received, Remote, api::Empty};
use crate::{
    admin::wire::{self, ConfirmedClock, ReleaseWarning, Released, ShortenedRoom},
    protocol::xroad::ClientId,
};

#[derive(Args)]
#[command(after_long_help = "Erasures, withdrawals and revocations after the backup are copied from the database \
that the restore replaced. This command says what may come back all the same, and asks first. That is when the \
database cannot be read, or a new message has the key of one that came after the backup and was removed.")]
pub struct Release {
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    remote: Remote,
}

impl Release {
    pub async fn run(self) -> Result<()> {
        let admin = self.remote.open()?;
        let call = Call::to("release");
        let ReleaseWarning { warning } = admin.get(&call).await?;
        if let Some(warning) = &warning {
            self.consent.ask(&format!("Take care: {warning}. Release all the same?"))?;
        }
        let answer: Received<Released> = admin.post(&call, &wire::Release { confirmed: warning.is_some() }).await?;
        match answer.released {
            0 => self.remote.print(&answer, "Nothing was held."),
            _ => self.remote.print(&answer, "Deliveries go on."),
        }
    }
}

#[derive(Args)]
#[command(after_long_help = "Queued calls whose deadline has passed by this clock then fail. Retention does not \
change: it counts only the time for which a server has been running.")]
pub struct ConfirmClock {
    #[command(flatten)]
    remote: Remote,
}

impl ConfirmClock {
    pub async fn run(self) -> Result<()> {
        let answer: Received<ConfirmedClock> = self.remote.open()?.post(&Call::to("confirm-clock"), &Empty {}).await?;
        self.remote.print(&answer, &format!("The server now trusts its clock, which shows {}.", answer.time))
    }
}

#[derive(Args)]
#[command(after_long_help = "Until you confirm, the earlier retention applies to each message that a subscriber or a \
bridge still waits for.")]
pub struct ConfirmRetention {
    /// The room, or the sender of queued calls
    #[arg(value_parser = ClientId::from_typed)]
    room: ClientId,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    remote: Remote,
}

impl ConfirmRetention {
    pub async fn run(self) -> Result<()> {
        let Self { room, consent, remote } = self;
        let admin = remote.open()?;
        consent.ask(&format!(
            "Messages of {room} that are older than its retention will be removed, even if undelivered. Continue?"
        ))?;
        let answer: Received<ShortenedRoom> =
            admin.post(&Call::to("confirm-retention"), &ShortenedRoom { room }).await?;
        remote.print(&answer, &format!("The retention of {} now holds for every message.", answer.room))
    }
}
