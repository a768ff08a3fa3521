//! Who is signed in. Sessions live in this node's memory, and end with it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{admin::token::new_secret, model::Refusal, protocol::Digest};

const IDLE_MAX: Duration = Duration::from_mins(30);
const AGE_MAX: Duration = Duration::from_hours(12);
/// With the bound on tokens, this bounds the table, and no token can crowd out another's sessions.
const PER_TOKEN_MAX: usize = 16;

#[derive(Clone)]
pub struct Session {
    /// Checked again on every request, so that revoking a token ends its sessions.
    pub token: Digest,
    pub csrf: String,
    /// To be shown once, on the next page.
    pub notice: Option<Notice>,
    started: Instant,
    seen: Instant,
}

#[derive(Clone)]
pub struct Notice {
    pub text: String,
    pub is_failure: bool,
}

impl Session {
    fn is_over(&self, now: Instant) -> bool {
        now - self.seen > IDLE_MAX || now - self.started > AGE_MAX
    }
}

/// By the hash of the cookie, so that the time a look-up takes says nothing about any cookie.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Vec<u8>, Session>>);

fn key(cookie: &str) -> Vec<u8> {
    Digest::of(cookie.as_bytes()).as_bytes().to_vec()
}

impl Sessions {
    /// Returns the cookie.
    pub fn start(&self, token: Digest, now: Instant) -> Result<String, Refusal> {
        let cookie = new_secret()?;
        let csrf = new_secret()?;
        let mut sessions = self.0.lock();
        sessions.retain(|_, session| !session.is_over(now));
        let own = || sessions.iter().filter(|(_, session)| session.token == token);
        let idlest = own().min_by_key(|(_, session)| session.seen).map(|(key, _)| key.clone());
        if let Some(idlest) = idlest.filter(|_| own().count() >= PER_TOKEN_MAX) {
            sessions.remove(&idlest);
        }
        sessions.insert(key(&cookie), Session { token, csrf, notice: None, started: now, seen: now });
        Ok(cookie)
    }

    /// Takes the notice with it.
    pub fn resume(&self, cookie: &str, now: Instant) -> Option<Session> {
        let mut sessions = self.0.lock();
        let session = sessions.get_mut(&key(cookie)).filter(|session| !session.is_over(now))?;
        session.seen = now;
        Some(Session { notice: session.notice.take(), ..session.clone() })
    }

    pub fn tell(&self, cookie: &str, notice: Notice) {
        if let Some(session) = self.0.lock().get_mut(&key(cookie)) {
            session.notice = Some(notice);
        }
    }

    pub fn end(&self, cookie: &str) {
        self.0.lock().remove(&key(cookie));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_when_idle_and_in_any_case_when_old() {
        let sessions = Sessions::default();
        let start = Instant::now();
        let minute = Duration::from_mins(1);
        let [idle, busy] = [(); 2].map(|()| sessions.start(Digest::of(b"t"), start).unwrap());
        assert!(sessions.resume(&idle, start + minute * 31).is_none());
        let lasted = (1..100).take_while(|n| sessions.resume(&busy, start + minute * 20 * *n).is_some()).count();
        assert_eq!(lasted, 36);
    }

    #[test]
    fn a_token_crowds_out_only_its_own_sessions() {
        let sessions = Sessions::default();
        let now = Instant::now();
        let other = sessions.start(Digest::of(b"other"), now).unwrap();
        (0..100).for_each(|_| drop(sessions.start(Digest::of(b"busy"), now).unwrap()));
        assert!(sessions.resume(&other, now).is_some());
        assert_eq!(sessions.0.lock().len(), PER_TOKEN_MAX + 1);
    }
}
