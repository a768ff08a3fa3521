//! `release` and `confirm-clock`: the operator's word that the server may go on.

use anyhow::Result;
use clap::Args;

use super::{Call, Consent, Received, Remote, api::Empty};
use crate::admin::wire::{self, ConfirmedClock, ReleaseWarning, Released};

#[derive(Args)]
#[command(
    after_long_help = "What was erased, withdrawn or revoked after the backup is carried over from the database \
that the restore replaced. If that cannot be read, this says what may come back, and asks first."
)]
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
            rooms => self.remote.print(&answer, &format!("Deliveries go on in {rooms} room(s).")),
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
