//! What keeps other web sites away from the listener, though the operator's browser can reach both.

use std::net::IpAddr;

use axum::{
    extract::Request,
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{HOST, ORIGIN},
    uri::Authority,
};

use super::Shared;
use crate::net::inbound::Problem;

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn harden(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().entry(HeaderName::from_static(name)).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// A site that points its own name at our address must not be served as if it were us.
pub async fn check_host(admin: Shared, request: Request, next: Next) -> Response {
    let host = request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if host.is_some_and(|host| is_ours(host.host(), admin.address.ip(), &admin.hosts.load())) {
        return next.run(request).await;
    }
    let message = "this server does not answer to that Host; use its address, or add the name to `hosts` under [admin]";
    Problem::new(StatusCode::FORBIDDEN, "Client.UnknownHost", message).into_response()
}

fn is_ours(host: &str, listener: IpAddr, names: &[String]) -> bool {
    let is_our_address = |address: IpAddr| address.is_loopback() || address == listener || listener.is_unspecified();
    host.trim_matches(['[', ']']).parse().is_ok_and(is_our_address)
        || host.eq_ignore_ascii_case("localhost")
        || names.iter().any(|name| host.eq_ignore_ascii_case(name))
}

/// A browser says where a form came from, and no page can make it lie. Other clients say nothing.
pub fn is_from_our_page(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_our_origin =
        |origin: &str| origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(HOST.as_str()));
    text("sec-fetch-site").is_none_or(|site| matches!(site, "same-origin" | "none"))
        && text(ORIGIN.as_str()).is_none_or(is_our_origin)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_host_is_judged_whole() {
        let is_ours = |host| super::is_ours(host, [192, 0, 2, 1].into(), &["rooms.example".into()]);
        assert!(["localhost", "127.0.0.1", "[::1]", "192.0.2.1", "Rooms.Example"].into_iter().all(is_ours));
        assert!(
            !["localhost.example", "127.0.0.1.example", "192.0.2.2", "x.rooms.example", ""].into_iter().any(is_ours)
        );
    }
}
