//! The settings that name certificates and keys.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use chrono::{DateTime, Utc};

use super::{reader::Section, watched::expiry_warning};
use crate::{
    model::first_line,
    net::tls::{Identity, PrivateKey, Trust},
    protocol::certificate::{Certificate, Subject},
};

/// When a key of ours is in use.
#[derive(Clone, Copy)]
pub struct Term {
    pub from: DateTime<Utc>,
    /// When another takes over.
    pub until: Option<DateTime<Utc>>,
}

impl Section<'_> {
    /// `key`, `certificate` and `password-file`: a key of our own.
    pub fn identity(&self) -> Option<Identity> {
        self.identity_for(Term { from: DateTime::<Utc>::MIN_UTC, until: None })
    }

    pub fn identity_for(&self, term: Term) -> Option<Identity> {
        let password = match self.optional::<PathBuf>("password-file") {
            Some(path) => self.file("password-file", &path, first_line),
            None => Some(String::new()),
        };
        let key_path = self.required::<PathBuf>("key", "name the private key's file");
        let key = key_path
            .as_ref()
            .zip(password)
            .and_then(|(path, password)| self.file("key", path, |file| PrivateKey::read(file, &password)));
        let (name, path, chain) =
            match key.as_ref().filter(|key| !key.certificates.is_empty() && !self.has("certificate")) {
                Some(key) => ("key", key_path.clone()?, key.certificates.clone()),
                None if key.is_none() && key_path.is_some() && !self.has("certificate") => return None,
                None => {
                    let path = self.required::<PathBuf>("certificate", "name the certificate's file")?;
                    ("certificate", path.clone(), self.file("certificate", &path, Certificate::all_in)?)
                }
            };
        let identity = key.zip(key_path).and_then(|(key, key_path)| {
            self.mind_permissions("key", &key_path);
            let key_path = self.resolve(&key_path);
            let path = self.resolve(&path);
            let identity = Identity::new(chain.clone(), &key);
            self.check(
                "key",
                identity.map_err(|error| format!("{} and {}: {error}", key_path.display(), path.display())),
            )
        });
        let leaf = identity.as_ref().map(Identity::certificate).or(chain.first())?;
        self.mind_term(name, &path, leaf, term);
        identity
    }

    /// The certificates in the files that `key` lists. An expired one is only a warning, as in X-Road:
    /// one member's oversight must not keep the server from starting.
    pub fn pins(&self, key: &'static str) -> Trust {
        let mut pinned = Vec::new();
        for path in self.optional::<Vec<PathBuf>>(key).unwrap_or_default() {
            let leaves = self.file(key, &path, Certificate::leaves_in).unwrap_or_default();
            leaves.iter().for_each(|leaf| self.mind_expiry(key, &path, leaf, None));
            pinned.extend(leaves);
        }
        Trust::pinning(&pinned)
    }

    /// Whether `key` is absent, or an empty list.
    pub fn lists_nothing(&self, key: &'static str) -> bool {
        self.value(key).is_none_or(|value| value.as_array().is_some_and(|items| items.is_empty()))
    }

    /// `certificates`, or `ca` with `subject`, or both.
    pub fn client_trust(&self) -> Trust {
        let mut trust = self.pins("certificates");
        if self.has("ca") | self.has("subject") {
            let subject = self.required::<Subject>("subject", "say which of the CA's certificates is this client's");
            let path = self.required::<PathBuf>("ca", "name the certificate of the CA that vouches for the subject");
            let authorities = path.and_then(|path| {
                let authorities = self.file("ca", &path, Certificate::all_in)?;
                authorities.iter().for_each(|authority| self.mind_expiry("ca", &path, authority, None));
                Some(authorities)
            });
            subject
                .zip(authorities)
                .and_then(|(subject, authorities)| self.check("ca", trust.add_issued(subject, &authorities)));
        } else if self.lists_nothing("certificates") {
            self.fault("certificates", "is missing; list the client's TLS certificate, or set `ca` and `subject`");
        }
        trust
    }

    pub fn mind_term(&self, key: &str, path: &Path, certificate: &Certificate, term: Term) {
        let now = Utc::now();
        let not_before = certificate.not_before();
        let not_after = certificate.not_after();
        if term.from > now && !(not_before..=not_after).contains(&term.from) {
            self.fault(
                "from",
                format!("the certificate is valid from {not_before} to {not_after}; choose a time in between"),
            );
        }
        // Its end does not matter if it has been superseded, or will be in time.
        if term.until.is_none_or(|until| until > not_after.max(now)) {
            self.mind_expiry(key, path, certificate, Some(term));
        }
    }

    /// Only a key of our own has a `term`.
    fn mind_expiry(&self, key: &str, path: &Path, certificate: &Certificate, term: Option<Term>) {
        let path = self.resolve(path);
        let now = Utc::now();
        let not_after = certificate.not_after();
        match expiry_warning(not_after, now).map(|warning| format!("{}: {warning}", path.display())) {
            Some(expired) if term.is_some() && not_after < now => self.fault(key, expired),
            Some(warning) => self.warn(key, warning),
            None if certificate.not_before() > term.map_or(now, |term| term.from.max(now)) => {
                self.warn(
                    key,
                    format!("{}: it is not valid before {}; check the clock", path.display(), certificate.not_before()),
                );
            }
            None => {}
        }
        self.reader.notes.borrow_mut().watched.add_certificate(path, certificate, term.is_some());
    }

    pub fn mind_permissions(&self, key: &str, secret: &Path) {
        let path = self.resolve(secret);
        if path.metadata().is_ok_and(|file| file.permissions().mode() & 0o004 != 0) {
            self.warn(key, format!("{}: everyone may read it; run `chmod o-r` on it", path.display()));
        }
    }
}
