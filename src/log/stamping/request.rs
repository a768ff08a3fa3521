//! A request for a time-stamp, and the authority's answer to it.

use der::{
    Decode, Encode,
    asn1::{AnyRef, OctetStringRef},
};
use uuid::Uuid;

use super::{
    Error, Stamp,
    algorithm::SHA256,
    asn1::{Algorithm, MessageImprint, StatusInfo, TimeStampReq, TimeStampResp},
    require,
    token::{self, Token},
};
use crate::protocol::{Digest, certificate::Certificate};

/// A token, and room for the status before it.
const RESPONSE_SIZE_MAX: usize = token::SIZE_MAX + 4096;
/// How many characters of an authority's own words are repeated.
const TEXT_MAX: usize = 300;

/// `PKIFailureInfo` by bit (RFC 3161, 2.4.2).
const FAILURES: [(usize, &str); 8] = [
    (0, "it does not support the algorithm"),
    (2, "it does not allow the request"),
    (5, "the request has the wrong format"),
    (14, "its time source is not available"),
    (15, "it does not support the policy"),
    (16, "it does not support an extension"),
    (17, "the additional information is not available"),
    (25, "its system has failed"),
];

#[derive(Debug)]
pub struct Request {
    digest: Digest,
    nonce: u128,
}

impl Request {
    pub fn new(digest: Digest) -> Self {
        Self { digest, nonce: Uuid::new_v4().as_u128() }
    }

    /// The body to send as `application/timestamp-query`.
    pub fn to_der(&self) -> Result<Vec<u8>, Error> {
        let algorithm = Algorithm { id: SHA256, parameters: Some(AnyRef::NULL) };
        let imprint = MessageImprint { algorithm, digest: OctetStringRef::new(self.digest.as_bytes())? };
        Ok(TimeStampReq { version: 1, imprint, nonce: self.nonce, cert_req: true }.to_der()?)
    }

    /// Verifies the answer to this request, and gives the token in it as DER.
    pub fn accept(&self, response: &[u8], trusted: &[Certificate]) -> Result<(Vec<u8>, Stamp), Error> {
        require(response.len() <= RESPONSE_SIZE_MAX, Error::TooLarge)?;
        let response = TimeStampResp::from_der(response)?;
        // RFC 3161, 2.4.2: 0 is "granted" and 1 "granted with modifications".
        if response.status.status > 1 {
            return Err(Error::Refused(explain(&response.status)));
        }
        let der = response.token.ok_or(Error::Invalid("it is granted, but there is no token"))?.to_der()?;
        let token = Token::parse(&der)?;
        // RFC 3161, 2.4.2: the nonce must come back.
        let nonce = token.info.nonce.map(|nonce| nonce.to_der()).transpose()?;
        require(nonce == Some(self.nonce.to_der()?), Error::OtherNonce)?;
        let stamp = token.verify(self.digest, trusted)?;
        Ok((der, stamp))
    }
}

fn explain(info: &StatusInfo<'_>) -> String {
    let name = match info.status {
        2 => "rejection",
        3 => "waiting",
        4 => "revocation warning",
        5 => "revocation notification",
        _ => "unknown",
    };
    let mut parts = vec![format!("status {} ({name})", info.status)];
    let failed = |bit| info.failures.is_some_and(|failures| failures.bits().nth(bit) == Some(true));
    parts.extend(FAILURES.iter().filter(|(bit, _)| failed(*bit)).map(|(_, meaning)| meaning.to_string()));
    if let Some(lines) = &info.text {
        // Quoted and escaped, because it is not signed and ends up in logs.
        let text = lines.iter().map(|line| line.as_str()).collect::<Vec<_>>().join(" ");
        parts.push(format!("it says {:?}", text.chars().take(TEXT_MAX).collect::<String>()));
    }
    parts.join("; ")
}
