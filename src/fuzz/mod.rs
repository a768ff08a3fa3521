//! The entry points of the fuzz targets in `fuzz/`, one for each kind of bytes from outside.
//!
//! Each must return for any input, with `Some` if it was accepted, and asserts what callers rely on.
//! Only a build for fuzzing or for tests has this module.

mod files;
mod network;

pub use files::*;
use http::{HeaderName, HeaderValue, Request};
pub use network::*;

pub use crate::bridges::fuzz::*;

/// A method and a target, header lines, an empty line and a body: HTTP, less what hyper would refuse.
fn http_message(bytes: &[u8]) -> Option<Request<&[u8]>> {
    let end = bytes.windows(2).position(|pair| pair == b"\n\n")?;
    let mut lines = bytes[..end].split(|byte| *byte == b'\n');
    let (method, target) = str::from_utf8(lines.next()?).ok()?.split_once(' ')?;
    let mut request = Request::builder().method(method).uri(target).body(&bytes[end + 2..]).ok()?;
    request.headers_mut().extend(lines.take(100).filter_map(|line| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?))
    }));
    Some(request)
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    macro_rules! targets {
        ($($(#[$only:meta])? $name:ident,)*) => {
            [$($(#[$only])? (stringify!($name), super::$name as fn(&[u8]) -> Option<()>),)*]
        };
    }

    /// Seeds that nothing accepts would leave the fuzzer at the parser's door.
    #[test]
    fn each_target_survives_its_seeds_and_accepts_some() {
        let targets = targets![
            #[cfg(feature = "amqp")]
            amqp,
            answer,
            archive,
            certificate,
            config,
            delivery,
            export,
            frames,
            json,
            record,
            request,
            soap,
            text,
            timestamp,
            transform,
        ];
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz");
        let left_out = usize::from(cfg!(not(feature = "amqp")));
        assert_eq!(folder.join("targets").read_dir().unwrap().count(), targets.len() + left_out);
        for (name, target) in targets {
            let seeds = folder.join("seeds").join(name).read_dir().unwrap();
            let accepted = seeds.filter_map(|seed| target(&fs::read(seed.unwrap().path()).unwrap()));
            assert!(accepted.count() > 0, "{name} accepts none of its seeds");
        }
    }
}
