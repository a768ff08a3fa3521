//! Hearing of what other nodes commit.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_postgres::AsyncMessage;

use super::{Settings, connection::CHANNEL};
use crate::{
    model::CursorId,
    store::{Result, Store, backend::Hint},
};

/// What a lost notification costs at most.
const LOOK_EVERY: Duration = Duration::from_secs(1);

impl Store {
    /// Keeps this node's signals up with the others' commits. It ends only if the database has gone
    /// back in time, since all that this process remembers may then be wrong.
    pub async fn follow_peers(self) {
        let Some(settings) = &self.shared.postgres else { return std::future::pending().await };
        let appended = Notify::new();
        let listen = async {
            loop {
                if let Err(error) = self.listen(settings, &appended).await {
                    tracing::debug!("not listening for other nodes: {error}");
                }
                sleep(LOOK_EVERY).await;
            }
        };
        let look = async {
            loop {
                timeout(LOOK_EVERY, appended.notified()).await.ok();
                let heads =
                    self.read(|db| db.all("SELECT id, head FROM channels", &[], |row| Ok((row.take()?, row.take()?))));
                heads.await.into_iter().flatten().for_each(|(channel, head)| self.signals().advance(channel, head));
            }
        };
        self.shared.superseded.run_until_cancelled(async { tokio::join!(listen, look) }).await;
        tracing::error!("the database has a new timeline, which counts as a restore; this node must start again");
    }

    async fn listen(&self, settings: &Settings, appended: &Notify) -> Result<()> {
        let (client, mut connection) = settings.connect("messageroom listener").await?;
        let hear = async {
            let mut messages = stream::poll_fn(|context| connection.poll_message(context));
            while let Some(message) = messages.next().await.transpose()? {
                if let AsyncMessage::Notification(notification) = message
                    && let Ok(hint) = serde_json::from_str(notification.payload())
                {
                    self.heed(hint, appended);
                }
            }
            Ok(())
        };
        Ok(tokio::try_join!(hear, async { client.batch_execute(&format!("LISTEN {CHANNEL}")).await }).map(drop)?)
    }

    fn heed(&self, hint: Hint, appended: &Notify) {
        if hint.from == self.node() {
            return;
        }
        if hint.appended {
            appended.notify_one();
        }
        if hint.withdrawn {
            self.shared.cache.clear();
        }
        if hint.nodes {
            self.signals().nodes.notify_one();
        }
        hint.cursors.into_iter().for_each(|cursor| self.signals().touch(CursorId(cursor)));
    }
}
