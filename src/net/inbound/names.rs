//! Refusing fields and parameters that a call does not have. Ignored, a misspelt filter would mean "everything".

use http::Uri;

use crate::model::Refusal;

/// `what` is the word for one of them, such as "field".
pub fn check_names<'a>(what: &str, names: impl IntoIterator<Item = &'a str>, known: &[&str]) -> Result<(), Refusal> {
    let Some(name) = names.into_iter().find(|name| !known.contains(name)) else { return Ok(()) };
    let name: String = name.chars().take(64).collect();
    let remedy = if known.is_empty() {
        "this call takes none".to_owned()
    } else {
        format!("choose from: `{}`", known.join("`, `"))
    };
    Err(Refusal::Invalid(format!("unknown {what} `{name}`; {remedy}")))
}

pub fn query_names(uri: &Uri) -> Result<Vec<String>, Refusal> {
    let parameters: Vec<(String, String)> = super::parse_query(uri)?;
    Ok(parameters.into_iter().map(|(name, _)| name).collect())
}

pub fn check_query(uri: &Uri, known: &[&str]) -> Result<(), Refusal> {
    check_names("query parameter", query_names(uri)?.iter().map(String::as_str), known)
}
