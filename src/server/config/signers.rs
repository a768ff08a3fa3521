//! `[[signer]]` and `[[revoked-key]]`.

use std::{collections::BTreeMap, path::PathBuf};

use chrono::{DateTime, Utc};

use super::{credentials::Term, reader::Section};
use crate::{
    keys::{Keyring, Signer, TokenAccess, TokenKey},
    model::{Timestamp, first_line},
    protocol::{certificate::Certificate, xroad::ClientId},
};

const TOKEN_SETTINGS: [&str; 4] = ["pkcs11-module", "token-label", "key-label", "pin-file"];

/// By member. A faulty key has been reported, and is left out of its keyring.
pub fn keyrings(root: &Section<'_>, revoked: &BTreeMap<String, Timestamp>) -> BTreeMap<ClientId, Keyring> {
    let sections = root.sections("signer");
    let start = |section: &Section<'_>| {
        (member(section), section.optional::<Timestamp>("from").map_or(DateTime::<Utc>::MIN_UTC, Into::into))
    };
    let starts: Vec<_> = sections.iter().map(start).collect();

    let mut signers = BTreeMap::<_, Vec<_>>::new();
    for (index, (section, (member, from))) in sections.iter().zip(&starts).enumerate() {
        let later = starts.iter().filter(|(other, start)| other == member && start > from);
        let signer = signer(section, Term { from: *from, until: later.map(|(_, start)| *start).min() });
        let Some(member) = member else { continue };
        if starts[..index].contains(&starts[index]) {
            section
                .fault("member", format!("{member} has two signers for the same time; give the newer a later `from`"));
        }
        signers.entry(member.clone()).or_default().extend(signer.map(|signer| (*from, signer)));
    }
    let keyrings: BTreeMap<_, _> = signers.into_iter().map(|(member, all)| (member, Keyring::new(all))).collect();
    for (key_id, from) in revoked {
        keyrings.values().for_each(|keyring| keyring.revoke(key_id, (*from).into()));
    }
    keyrings
}

/// From when each key id is revoked.
pub fn revoked_keys(root: &Section<'_>) -> BTreeMap<String, Timestamp> {
    const REMEDY: &str = "give the certificate's SHA-256 as 64 hex digits, as `/room/keys` lists it";
    let mut revoked = BTreeMap::new();
    for section in root.sections("revoked-key") {
        let from = section.required("from", "say from when the key may have been in other hands");
        let Some(typed) = section.required::<String>("key-id", REMEDY) else { continue };
        // openssl prints a fingerprint in capitals, with colons.
        let key_id = typed.replace(':', "").to_ascii_lowercase();
        if !hex::decode(&key_id).is_ok_and(|bytes| bytes.len() == 32) {
            section.fault("key-id", format!("is not a key id; {REMEDY}"));
        } else if from.is_some_and(|from| revoked.insert(key_id, from).is_some()) {
            section.fault("key-id", "is listed twice; keep one");
        }
    }
    revoked
}

fn member(section: &Section<'_>) -> Option<ClientId> {
    let id = section.required::<ClientId>("member", "give the member whose key this is")?;
    if id.is_subsystem() {
        section.fault("member", format!("a key belongs to a member, not a subsystem; write \"{}\"", id.member()));
    }
    Some(id.member())
}

fn signer(section: &Section<'_>, term: Term) -> Option<Signer> {
    // Counted, since only a key that was asked for is known to the section.
    if TOKEN_SETTINGS.into_iter().filter(|key| section.has(key)).count() == 0 {
        return section.identity_for(term).map(Signer::new);
    }
    for key in ["key", "password-file"].into_iter().filter(|key| section.has(key)) {
        section.fault(key, "is for a key in a file, but this signer names a token; keep one of the two");
    }
    token_key(section, term).map(Signer::in_token)
}

fn token_key(section: &Section<'_>, term: Term) -> Option<TokenKey> {
    let module = section.required::<PathBuf>("pkcs11-module", "name the token's PKCS#11 library").and_then(|path| {
        let path = section.resolve(&path);
        let missing = |error| format!("{}: cannot find it ({error}); install it, or correct the path", path.display());
        section.check("pkcs11-module", path.canonicalize().map_err(missing))
    });
    let token_label = section.required("token-label", "give the label of the token");
    let key_label = section.required("key-label", "give the label of the private key in the token");
    let pin = section.required::<PathBuf>("pin-file", "name a file that holds the token's user PIN").and_then(|path| {
        section.mind_permissions("pin-file", &path);
        section.file("pin-file", &path, |file| {
            first_line(file).ok().filter(|pin| !pin.is_empty()).ok_or("it holds no PIN; write that on its first line")
        })
    });
    let path = section.required::<PathBuf>("certificate", "name the certificate's file")?;
    let leaves = section.file("certificate", &path, Certificate::leaves_in)?;
    let only = <[_; 1]>::try_from(leaves).map_err(|_| "holds certificates of several keys; keep this key's");
    let [certificate] = section.check("certificate", only)?;
    section.mind_term("certificate", &path, &certificate, term);
    let access = TokenAccess { module: &module?, token_label: token_label?, key_label: key_label?, pin: pin? };
    section.check("certificate", TokenKey::new(access, certificate))
}
