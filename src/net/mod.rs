//! TLS, HTTP in and HTTP out, each with its bounds.

pub mod inbound;
pub mod outbound;
pub mod tls;
