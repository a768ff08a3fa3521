//! The `grants` table.

use super::{Db, Result, Tx, sql::Row};
use crate::{
    model::{Channel, ChannelId, Event, Grant, GrantSource, Record, Sequence},
    protocol::xroad::ClientId,
};

/// `floor` is `readable_after`.
const SELECT: &str = "SELECT grantee, source, floor, since FROM grants WHERE channel = $1";

fn grant(row: &mut Row<'_>) -> Result<Grant> {
    Ok(Grant { grantee: row.take()?, source: row.take()?, readable_after: row.take()?, since: row.take()? })
}

impl Db<'_> {
    pub fn grants(&mut self, channel: ChannelId) -> Result<Vec<Grant>> {
        self.all(&format!("{SELECT} ORDER BY grantee"), &[&channel], grant)
    }

    /// The last message that `client` may not read, or `None` if it may read none.
    pub fn readable_after(&mut self, channel: &Channel, client: &ClientId) -> Result<Option<Sequence>> {
        // Only the configuration lets a whole member in. What a member's own id asked for is its alone.
        let applies = |grant: &&Grant| grant.source == GrantSource::Listed || grant.grantee == *client;
        let readable_after =
            self.grants_covering(channel.id, client)?.iter().filter(applies).map(|grant| grant.readable_after).min();
        Ok(readable_after.map(|readable_after| if channel.rules.history { Sequence::ZERO } else { readable_after }))
    }

    /// Those to `client` itself and to its member.
    pub fn grants_covering(&mut self, channel: ChannelId, client: &ClientId) -> Result<Vec<Grant>> {
        self.all(&format!("{SELECT} AND grantee IN ($2, $3)"), &[&channel, client, &client.member()], grant)
    }
}

impl Tx<'_> {
    /// Lets `grantee` read what comes after `readable_after`. One that it already has from `source` is kept.
    pub fn grant(
        &mut self,
        channel: &Channel,
        grantee: &ClientId,
        source: GrantSource,
        readable_after: Sequence,
    ) -> Result<()> {
        let added = self.execute(
            "INSERT INTO grants (channel, grantee, source, floor, since) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT DO NOTHING",
            &[&channel.id, grantee, &source, &readable_after, &self.now()],
        )?;
        // The subscription's own record tells of a grant that anyone can have.
        if added > 0 && source != GrantSource::Public {
            self.log_grant(channel, grantee, source, Some(readable_after))?;
        }
        Ok(())
    }

    pub fn lower_readable_after(
        &mut self,
        channel: &Channel,
        grantee: &ClientId,
        readable_after: Sequence,
    ) -> Result<()> {
        let sql = "UPDATE grants SET floor = $3 WHERE channel = $1 AND grantee = $2 AND floor > $3";
        self.execute(sql, &[&channel.id, grantee, &readable_after]).map(drop)
    }

    /// Like [`Tx::grant`], but one that exists is lowered to `readable_after`.
    pub fn widen_grant(
        &mut self,
        channel: &Channel,
        grantee: &ClientId,
        source: GrantSource,
        readable_after: Sequence,
    ) -> Result<()> {
        self.grant(channel, grantee, source, readable_after)?;
        let sql = "UPDATE grants SET floor = $4 WHERE channel = $1 AND grantee = $2 AND source = $3 AND floor > $4";
        if self.execute(sql, &[&channel.id, grantee, &source, &readable_after])? > 0 && source != GrantSource::Public {
            self.log_grant(channel, grantee, source, Some(readable_after))?;
        }
        Ok(())
    }

    pub fn end_grant(&mut self, channel: &Channel, grant: &Grant) -> Result<()> {
        let sql = "DELETE FROM grants WHERE channel = $1 AND grantee = $2 AND source = $3";
        self.execute(sql, &[&channel.id, &grant.grantee, &grant.source])?;
        self.log_grant(channel, &grant.grantee, grant.source, None)
    }

    fn log_grant(
        &mut self,
        channel: &Channel,
        grantee: &ClientId,
        source: GrantSource,
        readable_after: Option<Sequence>,
    ) -> Result<()> {
        self.log(&Record::of_channel(channel, Event::Grant { source, readable_after }).of_client(grantee)).map(drop)
    }
}
