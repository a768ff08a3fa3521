//! `release` and `confirm-clock`: the operator's word that the server may go on.

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::{Consent, Remote, text};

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
        let client = self.remote.open()?;
        let outlook: Value = client.get("/api/v1/release").await?;
        let warning = outlook["warning"].as_str();
        if let Some(warning) = warning {
            self.consent.ask(&format!("Take care: {warning}. Release all the same?"))?;
        }
        let answer: Value = client.post("/api/v1/release", &json!({ "confirmed": warning.is_some() })).await?;
        match answer["released"].as_u64() {
            None | Some(0) => self.remote.print(&answer, "Nothing was held."),
            Some(rooms) => self.remote.print(&answer, &format!("Deliveries go on in {rooms} room(s).")),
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
        let answer: Value = self.remote.open()?.post("/api/v1/confirm-clock", &json!({})).await?;
        self.remote.print(&answer, &format!("The server now trusts its clock, which shows {}.", text(&answer["time"])))
    }
}
