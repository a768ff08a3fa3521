//! Whose certificates we accept.

use std::collections::HashSet;

use rustls::pki_types::{CertificateDer, ServerName, TrustAnchor, UnixTime};
use webpki::{EndEntityCert, KeyUsage};

use super::{Certificate, Error, Fingerprint, Subject};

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
#[derive(Clone, Debug, Default)]
pub struct Trust {
    pins: HashSet<Fingerprint>,
    issued: Vec<(Subject, Vec<TrustAnchor<'static>>)>,
    /// CAs that vouch for a server's host name.
    hosts: Vec<TrustAnchor<'static>>,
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

    pub(super) fn accepts_host(&self, peer: &Peer, host: &ServerName<'_>) -> bool {
        chains_to(&self.hosts, peer, Role::Server)
            && EndEntityCert::try_from(&peer.leaf).is_ok_and(|leaf| leaf.verify_is_valid_for_subject_name(host).is_ok())
    }

    pub fn add_issued(&mut self, subject: Subject, authorities: &[Certificate]) -> Result<(), Error> {
        let anchors = authorities.iter().map(|authority| {
            let anchor = webpki::anchor_from_trusted_cert(authority.der()).map_err(|_| Error::NoCertificate)?;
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
        self.is_open
            || self.pins.contains(&peer.fingerprint)
            || self.issued.iter().any(|(subject, anchors)| subject.names(&peer.leaf) && chains_to(anchors, peer, role))
    }
}

fn chains_to(anchors: &[TrustAnchor<'_>], peer: &Peer, role: Role) -> bool {
    let usage = match role {
        Role::Client => KeyUsage::client_auth(),
        Role::Server => KeyUsage::server_auth(),
    };
    EndEntityCert::try_from(&peer.leaf).is_ok_and(|leaf| {
        let algorithms = webpki::ALL_VERIFICATION_ALGS;
        leaf.verify_for_usage(algorithms, anchors, &peer.intermediates, UnixTime::now(), usage, None, None).is_ok()
    })
}
