//! Exchanges recorded around X-Road's own proxies. They are kept outside the repository.

use std::path::{Path, PathBuf};
use std::{env, fs};

use bytes::Bytes;
use futures_util::FutureExt;
use http::HeaderMap;

use super::wire;

/// The folder of shared data: `$MESSAGEROOM_SHARED`, or else `shared` beside the crate.
pub fn shared() -> PathBuf {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared");
    let folder = env::var_os("MESSAGEROOM_SHARED").map_or_else(beside, PathBuf::from);
    assert!(folder.is_dir(), "{} is missing: set MESSAGEROOM_SHARED", folder.display());
    folder
}

pub struct Case {
    /// Like `rest/01-json-post`.
    pub name: String,
    folder: PathBuf,
}

impl Case {
    pub fn named(name: &str) -> Self {
        let folder = shared().join("xroad/captures").join(name);
        assert!(folder.is_dir(), "{} is missing", folder.display());
        Self { name: name.into(), folder }
    }

    /// The cases of a group such as `rest`, in order.
    pub fn all(group: &str) -> Vec<Self> {
        let entries = fs::read_dir(Self::named(group).folder).unwrap().map(Result::unwrap);
        let mut cases: Vec<_> = entries
            .filter(|entry| entry.path().is_dir())
            .map(|entry| Self::named(&format!("{group}/{}", entry.file_name().display())))
            .collect();
        assert!(!cases.is_empty(), "no captures in {group}");
        cases.sort_by(|a, b| a.name.cmp(&b.name));
        cases
    }

    pub fn consumer_sent(&self) -> Recording {
        Recording::read(&self.folder.join("1-consumer-sent.http"))
    }

    pub fn provider_got(&self) -> Option<Recording> {
        self.optional("2-provider-got.http")
    }

    pub fn provider_sent(&self) -> Option<Recording> {
        self.optional("3-provider-sent.http")
    }

    pub fn consumer_got(&self) -> Recording {
        Recording::read(&self.folder.join("4-consumer-got.http"))
    }

    /// For a case that was recorded at one end only.
    pub fn request(&self) -> Recording {
        Recording::read(&self.folder.join("1-request.http"))
    }

    pub fn response(&self) -> Recording {
        Recording::read(&self.folder.join("2-response.http"))
    }

    fn optional(&self, file: &str) -> Option<Recording> {
        let path = self.folder.join(file);
        path.exists().then(|| Recording::read(&path))
    }
}

/// One `.http` file: a request or a response.
pub struct Recording {
    pub raw: Bytes,
    /// The request line or status line.
    pub line: String,
    pub headers: HeaderMap,
    /// Without chunking.
    pub body: Bytes,
}

impl Recording {
    pub fn read(path: &Path) -> Self {
        let parse = async {
            let raw = Bytes::from(fs::read(path)?);
            let mut input = &raw[..];
            let head = wire::read_head(&mut input).await?;
            let body = wire::read_body(&mut input, &head, u64::MAX).await?;
            std::io::Result::Ok(Self { raw, line: head.line, headers: head.headers, body })
        };
        let parsed = parse.now_or_never().expect("reading from memory never waits");
        parsed.unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
    }

    pub fn method(&self) -> &str {
        self.line.split(' ').next().unwrap()
    }

    /// With the query.
    pub fn path(&self) -> &str {
        self.line.split(' ').nth(1).unwrap()
    }

    pub fn status(&self) -> u16 {
        self.line.split(' ').nth(1).unwrap().parse().unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        wire::single(&self.headers, name)
    }
}
