//! The signature base: the exact text that is signed (RFC 9421, section 2.5).

use http::{HeaderMap, Method, StatusCode, Uri, header::HOST};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::error::Invalid;

/// The first line of the signed message, from which derived components come.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    Request(&'a Method, &'a Uri),
    Answer(StatusCode),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Component<'a> {
    pub name: &'a str,
    /// The `name` parameter of `@query-param`.
    pub argument: Option<&'a str>,
}

pub(super) fn base(
    start: Start<'_>,
    headers: &HeaderMap,
    components: &[Component<'_>],
    parameters: &str,
) -> Result<String, Invalid> {
    let mut base = String::with_capacity(1024 + parameters.len());
    for component in components {
        base.extend(["\"", component.name, "\""]);
        if let Some(argument) = component.argument {
            base.extend([";name=\"", argument, "\""]);
        }
        base.push_str(": ");
        push_value(&mut base, start, headers, *component).ok_or_else(|| Invalid::Missing(component.name.to_owned()))?;
        base.push('\n');
    }
    base.extend(["\"@signature-params\": ", parameters]);
    Ok(base)
}

fn push_value(base: &mut String, start: Start<'_>, headers: &HeaderMap, component: Component<'_>) -> Option<()> {
    match (component.name, component.argument, start) {
        ("@status", None, Start::Answer(status)) => base.push_str(status.as_str()),
        ("@method", None, Start::Request(method, _)) => base.push_str(method.as_str()),
        ("@path", None, Start::Request(_, uri)) => base.push_str(uri.path()),
        ("@query", None, Start::Request(_, uri)) => base.extend(["?", uri.query().unwrap_or_default()]),
        ("@query-param", Some(name), Start::Request(_, uri)) => base.push_str(&query_parameter(uri.query()?, name)?),
        ("@authority", None, Start::Request(..)) => base.push_str(&headers.get(HOST)?.to_str().ok()?.to_lowercase()),
        (name, None, _) => {
            let mut values = headers.get_all(name).iter();
            base.push_str(values.next()?.to_str().ok()?.trim());
            for value in values {
                base.extend([", ", value.to_str().ok()?.trim()]);
            }
        }
        _ => return None,
    }
    Some(())
}

/// RFC 9421, section 2.2.8: decoded, then encoded afresh; a repeated parameter cannot be signed.
fn query_parameter(query: &str, name: &str) -> Option<String> {
    const FORM: &AsciiSet = &NON_ALPHANUMERIC.remove(b'*').remove(b'-').remove(b'.').remove(b'_');
    let encode = |text: &str| utf8_percent_encode(text, FORM).to_string();
    let pairs: Vec<(String, String)> = serde_urlencoded::from_str(query).ok()?;
    let mut values = pairs.iter().filter(|(key, _)| encode(key) == name).map(|(_, value)| encode(value));
    values.next().filter(|_| values.next().is_none())
}
