//! Whose certificates we accept.

use std::collections::HashSet;

use rustls::pki_types::{CertificateDer, ServerName, TrustAnchor};
use webpki::EndEntityCert;

use super::{
    Certificate, Error, Fingerprint, Subject, certificate,
    chain::{self, Distrust},
};

/// The certificates that the other side of a connection presented.
#[derive(Debug)]
pub struct Peer {
    fingerprint: Fingerprint,
    leaf: CertificateDer<'static>,
    intermediates: Vec<CertificateDer<'static>>,
}

impl Peer {
    pub fn new(leaf: &CertificateDer<'_>, intermediates: &[CertificateDer<'_>]) -> Self {
        let intermediates = intermediates.iter().map(|link| link.clone().into_owned()).collect();
        Self { fingerprint: Fingerprint::of(leaf), leaf: leaf.clone().into_owned(), intermediates }
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    pub(super) fn leaf(&self) -> &CertificateDer<'static> {
        &self.leaf
    }

    pub(super) fn intermediates(&self) -> &[CertificateDer<'static>] {
        &self.intermediates
    }

    pub(super) fn chain(&self) -> impl Iterator<Item = &CertificateDer<'static>> {
        std::iter::once(&self.leaf).chain(&self.intermediates)
    }
}

/// The peer's side of the connection.
#[derive(Clone, Copy)]
pub enum Role {
    Client,
    Server,
}

/// Exact certificates, and subjects that a CA vouches for.
///
/// A pin is X-Road's own rule: no chain, name or date is checked. A stock gateway's certificate
/// would fail the first two, being its own CA and not naming the address that we dial.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trust {
    pins: HashSet<Fingerprint>,
    issued: Vec<(Subject, Vec<TrustAnchor<'static>>)>,
    /// CAs that vouch for a server's host name.
    hosts: Vec<TrustAnchor<'static>>,
    is_any_host: bool,
    is_open: bool,
}

impl Trust {
    pub fn pinning<'a>(certificates: impl IntoIterator<Item = &'a Certificate>) -> Self {
        Self { pins: certificates.into_iter().map(Certificate::fingerprint).collect(), ..Self::default() }
    }

    pub fn of_fingerprint(fingerprint: Fingerprint) -> Self {
        Self { pins: [fingerprint].into(), ..Self::default() }
    }

    /// The handshake then proves only that the peer holds its certificate's key.
    pub fn anyone() -> Self {
        Self { is_open: true, ..Self::default() }
    }

    /// The web's rule, for a server that is not X-Road's. A self-signed certificate serves as its own pin.
    pub fn hosts_of(authorities: &[Certificate]) -> Self {
        let anchors = authorities.iter().filter_map(|authority| webpki::anchor_from_trusted_cert(authority.der()).ok());
        Self { hosts: anchors.map(|anchor| anchor.to_owned()).collect(), ..Self::pinning(authorities) }
    }

    /// The same, whatever host the certificate names.
    pub fn any_host_of(authorities: &[Certificate]) -> Self {
        Self { is_any_host: true, ..Self::hosts_of(authorities) }
    }

    pub fn add_issued(&mut self, subject: Subject, authorities: &[Certificate]) -> Result<(), Error> {
        if !authorities.iter().any(Certificate::has_usable_key) {
            return Err(Error::UnusableAuthority);
        }
        let anchors = authorities.iter().map(|authority| {
            let anchor =
                webpki::anchor_from_trusted_cert(authority.der()).map_err(|_| certificate::Error::NoCertificate)?;
            Ok(anchor.to_owned())
        });
        self.issued.push((subject, anchors.collect::<Result<_, Error>>()?));
        Ok(())
    }

    pub fn add(&mut self, other: &Self) {
        self.pins.extend(&other.pins);
        self.issued.extend_from_slice(&other.issued);
    }

    pub fn shares_a_pin_with(&self, other: &Self) -> bool {
        !self.pins.is_disjoint(&other.pins)
    }

    pub fn accepts(&self, peer: &Peer, role: Role) -> bool {
        self.check(peer, role).is_ok()
    }

    /// For a handshake, whose failure should say all that an operator needs. `host` is the one that we dialled.
    pub(super) fn check_handshake(&self, peer: &Peer, host: Option<&ServerName<'_>>) -> Result<(), Distrust> {
        let role = if host.is_some() { Role::Server } else { Role::Client };
        match (self.check(peer, role), host) {
            (Err(Distrust::NotListed), Some(host)) if !self.hosts.is_empty() => self.check_host(peer, host),
            (Err(Distrust::NotListed), _) if self.has_issuer_of(peer, role) => Err(Distrust::OtherSubject),
            (result, _) => result,
        }
    }

    fn check(&self, peer: &Peer, role: Role) -> Result<(), Distrust> {
        if self.is_open || self.pins.contains(&peer.fingerprint) {
            return Ok(());
        }
        let anchors = self.anchors(|subject| subject.names(&peer.leaf));
        if anchors.is_empty() {
            return Err(Distrust::NotListed);
        }
        match chain::verify(&anchors, peer, role) {
            Err(Distrust::NotListed) => Err(Distrust::OtherIssuer),
            result => result,
        }
    }

    fn check_host(&self, peer: &Peer, host: &ServerName<'_>) -> Result<(), Distrust> {
        chain::verify(&self.hosts, peer, Role::Server)?;
        if self.is_any_host {
            return Ok(());
        }
        let named = EndEntityCert::try_from(&peer.leaf).and_then(|leaf| leaf.verify_is_valid_for_subject_name(host));
        named.map_err(|_| Distrust::OtherHost)
    }

    fn has_issuer_of(&self, peer: &Peer, role: Role) -> bool {
        chain::verify(&self.anchors(|_| true), peer, role).is_ok()
    }

    /// The CAs listed for these subjects, each once.
    fn anchors(&self, is_wanted: impl Fn(&Subject) -> bool) -> Vec<TrustAnchor<'static>> {
        let listed = self.issued.iter().filter(|(subject, _)| is_wanted(subject)).flat_map(|(_, anchors)| anchors);
        listed.collect::<HashSet<_>>().into_iter().cloned().collect()
    }
}
