//! The operator's calls that have yet to move to [`Access`] and [`Recovery`].
#![allow(dead_code)]

use uuid::Uuid;

use super::{Access, Decision, Recovery, Room, Rooms, access::Applicant};
use crate::{
    model::{Page, PageQuery},
    protocol::xroad::ClientId,
    store::{Operator, Result},
};

impl Rooms {
    pub fn check_space(&self, size: u64) -> Result<()> {
        self.store.check_space(size)
    }

    pub async fn decide(&self, operator: &Operator, room: &Room, client: ClientId, decision: Decision) -> Result<()> {
        Access::new(self.store.clone()).decide(operator, room, client, decision).await
    }

    pub async fn requests(&self, room: &Room, page: PageQuery<String>) -> Result<Page<Applicant>> {
        Access::new(self.store.clone()).requests(room, page).await
    }

    pub async fn approvals(&self, room: &Room, page: PageQuery<String>) -> Result<Page<Applicant>> {
        Access::new(self.store.clone()).approvals(room, page).await
    }

    pub async fn revocation_alarms(&self) -> Result<Vec<(Uuid, String)>> {
        Access::new(self.store.clone()).revocation_alarms().await
    }

    pub async fn release_warning(&self) -> Result<Option<String>> {
        Recovery::new(self.store.clone()).release_warning().await
    }

    pub async fn release(&self, operator: &Operator, is_confirmed: bool) -> Result<usize> {
        Recovery::new(self.store.clone()).release(operator, is_confirmed).await
    }
}
