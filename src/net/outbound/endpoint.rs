//! Bounded calls to one address, over pooled connections. Redirects are never followed.

use std::{error::Error, io, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{self, Client},
    rt::{TokioExecutor, TokioTimer},
};
use tokio::time::{Instant, timeout_at};

use super::{Url, connector::Connector, status_line::StatusLine};
use crate::{
    model::Interval,
    net::tls::{self, Identity, Trust},
};

/// A gateway drops a connection after 30 s of silence; we must not pick one that it is closing.
const IDLE_MAX: Duration = Duration::from_secs(20);
const HEAD_BYTES_MAX: usize = 64 << 10;
const HEADERS_MAX: usize = 1024;
const EXCERPT_BYTES: usize = 16 << 10;
const EXCERPT_TIME: Duration = Duration::from_secs(1);

/// Common firewall rules reject a request that has none.
pub const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("messageroom/", env!("CARGO_PKG_VERSION")));

#[derive(Clone)]
pub struct Endpoint {
    url: Arc<Url>,
    client: Arc<Client<Connector, Full<Bytes>>>,
}

#[derive(Clone)]
pub struct Call<'a> {
    pub method: Method,
    /// Added to the endpoint's URL.
    pub path: &'a str,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// For the whole call.
    pub timeout: Duration,
    pub reading: Reading,
}

/// How much of the answer's body is wanted.
#[derive(Clone, Copy)]
pub enum Reading {
    /// Whatever comes promptly. An endless or dribbling body does not spoil the answer.
    Excerpt,
    Whole {
        bytes_max: usize,
    },
    /// The same, but a body that is too long or breaks off still gives the status and headers.
    WholeIfAble {
        bytes_max: usize,
    },
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Why the body is missing, and perhaps the headers too.
    pub loss: Option<Unreachable>,
}

impl Answer {
    pub fn header(&self, name: HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    #[error("cannot connect: {0}")]
    Connect(ConnectError),
    #[error("the call broke off: {0}")]
    Broken(String),
    #[error("no answer within {}", Interval(*.0))]
    TimedOut(Duration),
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct ConnectError {
    cause: String,
    is_untrusted: bool,
}

impl Unreachable {
    pub(super) fn cannot_connect(cause: impl ToString) -> Self {
        Self::Connect(ConnectError { cause: cause.to_string(), is_untrusted: false })
    }

    /// Whether the server showed a certificate that is not trusted. Only then does the text quote the peer.
    pub fn is_untrusted(&self) -> bool {
        matches!(self, Self::Connect(ConnectError { is_untrusted: true, .. }))
    }
}

impl Endpoint {
    /// `identity` and `server` matter only if the URL is https.
    pub fn new(url: Url, identity: Option<&Identity>, server: Trust) -> Result<Self, rustls::Error> {
        let tls = url.is_tls().then(|| tls::client_config(identity, server)).transpose()?.map(Arc::new);
        let url = Arc::new(url);
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_MAX)
            .http1_max_buf_size(HEAD_BYTES_MAX)
            .http1_max_headers(HEADERS_MAX)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .build(Connector { url: url.clone(), tls });
        Ok(Self { url, client: Arc::new(client) })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub async fn call(&self, call: Call<'_>) -> Result<Answer, Unreachable> {
        let Call { method, path, mut headers, body, timeout, reading } = call;
        if matches!(method, Method::POST | Method::PUT | Method::PATCH) {
            // hyper leaves this out for an empty body, and some servers then answer 411.
            headers.insert(http::header::CONTENT_LENGTH, body.len().into());
        }
        headers.entry(http::header::USER_AGENT).or_insert(USER_AGENT);
        let mut request = Request::new(Full::new(body));
        *request.uri_mut() = self.url.join(path).map_err(Unreachable::cannot_connect)?;
        *request.method_mut() = method;
        *request.headers_mut() = headers;

        let deadline = Instant::now() + timeout;
        let timed_out = |_| Unreachable::TimedOut(timeout);
        let response = timeout_at(deadline, self.client.request(request)).await.map_err(timed_out)?;
        let (head, body) = match response {
            Ok(response) => response.into_parts(),
            Err(error) => return status_alone(&error, reading).ok_or_else(|| unreachable(&error)),
        };
        let body = match reading {
            Reading::Excerpt => Ok(excerpt(body, deadline.min(Instant::now() + EXCERPT_TIME)).await),
            Reading::Whole { bytes_max } | Reading::WholeIfAble { bytes_max } => {
                let whole = timeout_at(deadline, Limited::new(body, bytes_max).collect()).await.map_err(timed_out);
                let whole = whole.and_then(|whole| whole.map_err(|error| Unreachable::Broken(root_cause(&*error))));
                whole.map(|whole| whole.to_bytes())
            }
        };
        let (body, loss) = match (body, reading) {
            (Err(loss), Reading::WholeIfAble { .. }) => (Bytes::new(), Some(loss)),
            (body, _) => (body?, None),
        };
        Ok(Answer { status: head.status, headers: head.headers, body, loss })
    }
}

async fn excerpt(mut body: Incoming, deadline: Instant) -> Bytes {
    let mut kept = Vec::new();
    while kept.len() < EXCERPT_BYTES
        && let Ok(Some(Ok(frame))) = timeout_at(deadline, body.frame()).await
    {
        kept.extend_from_slice(&frame.into_data().unwrap_or_default());
    }
    kept.into()
}

/// A server that says 200 has taken the request, however malformed the rest of its answer is.
fn status_alone(error: &legacy::Error, reading: Reading) -> Option<Answer> {
    if matches!(reading, Reading::Whole { .. }) || !error.source()?.downcast_ref::<hyper::Error>()?.is_parse() {
        return None;
    }
    let mut extras = Extensions::new();
    error.connect_info()?.get_extras(&mut extras);
    let status = extras.get::<StatusLine>()?.status()?;
    Some(Answer { status, headers: HeaderMap::new(), body: Bytes::new(), loss: Some(unreachable(error)) })
}

fn unreachable(error: &legacy::Error) -> Unreachable {
    let cause = root_cause(error);
    if !error.is_connect() {
        return Unreachable::Broken(cause);
    }
    let inner = error.source().and_then(|source| source.downcast_ref::<io::Error>()?.get_ref());
    let tls = inner.and_then(|inner| inner.downcast_ref::<rustls::Error>());
    let is_untrusted = matches!(tls, Some(rustls::Error::InvalidCertificate(_)));
    Unreachable::Connect(ConnectError { cause, is_untrusted })
}

fn root_cause(mut error: &(dyn Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
