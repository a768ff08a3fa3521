//! The three checks that a path and query meet on 7.8.0: Jetty's, Java's URI class, and the access check.

use http::Uri;
use percent_encoding::percent_decode_str;

use super::Fault;
use super::ids::{self, Id};

/// Why Jetty 12 answers 400 before X-Road sees the request, if it does.
pub fn jetty_objection(path: &str) -> Option<&'static str> {
    if !ids::is_well_formed(path, b"/") {
        return Some("Illegal Path Character");
    }
    if path.contains("//") {
        return Some("Ambiguous URI empty segment");
    }
    path.split('/').find_map(|segment| {
        let Ok(decoded) = percent_decode_str(segment).decode_utf8() else { return Some("Bad UTF-8 encoding") };
        let name = segment.split(';').next().unwrap_or_default();
        let is_dots = [".", ".."].contains(&&*percent_decode_str(name).decode_utf8_lossy());
        if decoded.contains('%') {
            Some("Ambiguous URI path encoding")
        } else if decoded.contains(|letter: char| letter == '\\' || letter.is_ascii_control()) {
            Some("Suspicious Path Character")
        } else if is_dots && name != segment {
            Some("Ambiguous URI path parameter")
        } else if is_dots && name.contains('%') {
            Some("Ambiguous URI path segment")
        } else {
            None
        }
    })
}

/// Java's URI class is stricter than the HTTP parser in front of it.
pub fn check_query(uri: &Uri) -> Result<(), Fault> {
    let query = uri.query().unwrap_or_default();
    let start = uri.path().len() + 1;
    let is_illegal = |letter: char| letter != '%' && !ids::is_well_formed(&letter.to_string(), b"/?[]");
    if let Some(index) = query.find(is_illegal) {
        let message = format!("Illegal character in query at index {}: {uri}", start + index);
        return Err(Fault::server_proxy("ServiceFailed.InternalError", &message));
    }
    if !ids::is_well_formed(query, b"/?[]") {
        let index = start + query.find('%').unwrap_or_default();
        return Err(Fault::server_proxy("InternalError", &format!("Malformed escape pair at index {index}: {uri}")));
    }
    Ok(())
}

/// The access check decodes the rest of the path, parses that as a URI, and resolves its dot segments.
pub fn check_access(service: &Id, rest: &str) -> Result<(), Fault> {
    let decoded = percent_decode_str(rest).decode_utf8_lossy();
    if let Some((component, index)) = illegal_character(&decoded) {
        let message = format!("Illegal character in {component} at index {index}: {decoded}");
        return Err(Fault::server_proxy("InternalError", &message));
    }
    let mut resolved = Vec::new();
    for segment in decoded.split(['?', '#']).next().unwrap_or_default().split('/') {
        match segment {
            "" | "." => {}
            ".." if resolved.last().is_some_and(|last| *last != "..") => {
                resolved.pop();
            }
            _ => resolved.push(segment),
        }
    }
    if resolved.iter().any(|segment| segment.contains("..")) {
        return Err(Fault::server_proxy("AccessDenied", &format!("Request is not allowed: {}", service.labelled())));
    }
    Ok(())
}

/// The component and index of the first character that Java's URI class refuses.
fn illegal_character(uri: &str) -> Option<(&'static str, usize)> {
    let mut component = "path";
    for (index, letter) in uri.chars().enumerate() {
        let is_legal = match letter {
            '?' if component == "path" => {
                component = "query";
                true
            }
            '#' if component != "fragment" => {
                component = "fragment";
                true
            }
            '[' | ']' => component != "path",
            _ if letter.is_ascii() => ids::is_well_formed(&letter.to_string(), b"/?"),
            _ => !letter.is_control() && !letter.is_whitespace(),
        };
        if !is_legal {
            return Some((component, index));
        }
    }
    None
}
