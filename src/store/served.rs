//! The messages that pulls have shown, so that an acknowledgement is logged for those alone.

use super::{Db, Result, Tx};
use crate::model::{CursorId, Run, Sequence, Span};

impl Db<'_> {
    /// `None` if nothing is known to have been shown in this run.
    pub fn served_spans(&mut self, cursor: CursorId, run: Run) -> Result<Option<Vec<Span>>> {
        self.one("SELECT spans_json FROM served WHERE cursor = $1 AND run = $2", &[&cursor, &run], |row| {
            row.take_json()
        })
    }
}

impl Tx<'_> {
    /// Adds `spans`, and forgets what is settled: everything up to `position`.
    pub(super) fn add_served(&mut self, cursor: CursorId, run: Run, position: Sequence, spans: &[Span]) -> Result<()> {
        let earlier = self.served_spans(cursor, run)?.unwrap_or_default();
        let spans =
            Span::union(earlier.iter().chain(spans).filter_map(|span| span.within(position + 1..=Sequence::MAX)));
        self.execute(
            "INSERT INTO served (cursor, run, spans_json) VALUES ($1, $2, $3)
             ON CONFLICT (cursor) DO UPDATE SET run = excluded.run, spans_json = excluded.spans_json",
            &[&cursor, &run, &serde_json::to_string(&spans)?],
        )
        .map(drop)
    }
}
