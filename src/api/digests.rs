//! The digests that a request declares for its body.

use std::cell::OnceCell;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use http::{HeaderMap, HeaderName, header::CONTENT_RANGE};
use ring::digest::{SHA512, digest};

use crate::{
    model::Refusal,
    protocol::{Digest, xroad::header::CONTENT_DIGEST},
};

/// These are of the whole representation (RFC 9530, RFC 3230), which is the body unless that is a range.
const OF_REPRESENTATION: [HeaderName; 2] = [HeaderName::from_static("repr-digest"), HeaderName::from_static("digest")];

/// Every SHA-256 and SHA-512 that is declared must match, and a `Content-Digest` must have one of them.
pub fn check(headers: &HeaderMap, body: &[u8], sha256: &Digest) -> Result<(), Refusal> {
    let sha512 = OnceCell::new();
    let others = OF_REPRESENTATION.into_iter().filter(|_| !headers.contains_key(CONTENT_RANGE));
    for name in others.chain([CONTENT_DIGEST]) {
        let refuse = |rule| Err(Refusal::InvalidHeader(name.to_string(), rule));
        let lines: Vec<_> =
            headers.get_all(&name).iter().map(|line| String::from_utf8_lossy(line.as_bytes())).collect();
        let members = lines.iter().flat_map(|line| line.split(',')).map(str::trim).filter(|member| !member.is_empty());
        let mut is_checked = false;
        for member in members.clone() {
            let (algorithm, value) = member.split_once('=').unwrap_or((member, ""));
            let actual = match algorithm.trim().to_ascii_lowercase().as_str() {
                "sha-256" => sha256.as_bytes(),
                "sha-512" => sha512.get_or_init(|| digest(&SHA512, body)).as_ref(),
                _ => continue,
            };
            // RFC 9530 puts colons around the value, and RFC 3230 does not.
            let value = value.split(';').next().unwrap_or_default().trim().trim_matches(':').trim_end_matches('=');
            match STANDARD_NO_PAD.decode(value) {
                Ok(declared) if declared == actual => is_checked = true,
                Ok(declared) if declared.len() == actual.len() => {
                    return refuse("does not match the body; send the message again");
                }
                _ => return refuse("must hold the digest in base64, like sha-256=:BASE64:"),
            }
        }
        if name == CONTENT_DIGEST && !is_checked && members.count() > 0 {
            return refuse("has neither sha-256 nor sha-512, so it cannot be checked; send one of those");
        }
    }
    Ok(())
}
