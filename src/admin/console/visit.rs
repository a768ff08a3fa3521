//! What a page's handler is given: proof of a session and, for a form, of where it came from and of the role.

use std::{ops::Deref, sync::Arc, time::Instant};

use askama::Template;
use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    response::{IntoResponse, Redirect, Response},
};
use http::{HeaderMap, Method, StatusCode, Uri, header::COOKIE, request::Parts};

use super::{Halt, ROWS, page, sessions::Notice};
use crate::{
    admin::{Admin, Fields, guard::is_from_our_page},
    model::{PageQuery, Refusal},
    net::inbound::{Problem, read_body},
    protocol::Digest,
    store::{self, Holder, Operator, Role},
};

const FORM_BYTES_MAX: u64 = 16 << 10;

/// A request in a live session.
pub struct Visit {
    pub holder: Holder,
    pub csrf: String,
    pub notice: Option<Notice>,
    /// Of the page that is shown; for a form, of the page that it was on.
    pub path: String,
    pub query: Fields,
    pub cookie: String,
}

impl FromRequestParts<Arc<Admin>> for Visit {
    type Rejection = Halt;

    async fn from_request_parts(head: &mut Parts, admin: &Arc<Admin>) -> Result<Self, Halt> {
        let to_sign_in = || {
            let next = Some(head.uri.to_string()).filter(|next| head.method == Method::GET && next != "/");
            let query = Fields::default().with("next", next.unwrap_or_default());
            Halt(Box::new(Redirect::to(&address("/sign-in", &query)).into_response()))
        };
        let mut cookies = cookies(&head.headers, admin).into_iter();
        let found = cookies.find_map(|cookie| Some((admin.sessions.resume(&cookie, Instant::now())?, cookie)));
        let (session, cookie) = found.ok_or_else(to_sign_in)?;
        let holder = match admin.tokens.holder_of(session.token).await {
            Err(problem) if problem.status == StatusCode::UNAUTHORIZED => {
                admin.sessions.end(&cookie);
                return Err(to_sign_in());
            }
            holder => holder?,
        };
        let path = head.uri.path().to_owned();
        let query = Fields::of(&head.uri);
        Ok(Self { holder, csrf: session.csrf, notice: session.notice, path, query, cookie })
    }
}

/// Browsers share cookies between the ports of a host, so the name tells two servers apart.
pub fn cookie_name(admin: &Admin) -> String {
    format!("messageroom-{}", admin.address.port())
}

pub fn cookies(headers: &HeaderMap, admin: &Admin) -> Vec<String> {
    let name = cookie_name(admin);
    let pairs = headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let pairs = pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
    pairs.filter(|(known, _)| *known == name).map(|(_, value)| value.to_owned()).collect()
}

pub fn address(path: &str, query: &Fields) -> String {
    if query.0.is_empty() { path.to_owned() } else { format!("{path}?{}", query.encode()) }
}

/// `text` if it is a page of ours, and otherwise the overview.
pub fn local(text: &str) -> Uri {
    let is_local = text.starts_with('/') && !text.starts_with("//") && text.is_ascii() && !text.contains('\\');
    text.parse().ok().filter(|_| is_local).unwrap_or_default()
}

impl Visit {
    pub fn is_admin(&self) -> bool {
        self.holder.role == Role::Admin
    }

    /// A room's page belongs to the overview.
    pub fn is_under(&self, section: &str) -> bool {
        if section == "/" { matches!(&*self.path, "/" | "/room") } else { self.path.starts_with(section) }
    }

    pub fn here(&self) -> String {
        address(&self.path, &self.query)
    }

    /// This page with one field changed, and from its first row unless that field says otherwise.
    pub fn with(&self, name: &str, value: impl ToString) -> String {
        address(&self.path, &self.query.with("after", "").with(name, value))
    }

    /// Another path with this page's query.
    pub fn at(&self, path: &str) -> String {
        address(path, &self.query.with("after", ""))
    }

    pub fn page<K: serde::de::DeserializeOwned>(&self) -> Result<PageQuery<K>, Refusal> {
        self.query.with("limit", ROWS).parse()
    }
}

pub async fn read_form(request: Request) -> Result<Fields, Problem> {
    if !is_from_our_page(request.headers()) {
        return Err(Refusal::Forbidden("this form was sent from another site, so nothing was done").into());
    }
    Ok(Fields::read(&read_body(request.into_body(), FORM_BYTES_MAX).await?))
}

/// A form that was sent from one of this session's pages.
pub struct Form {
    pub visit: Visit,
    pub fields: Fields,
    action: String,
}

impl FromRequest<Arc<Admin>> for Form {
    type Rejection = Halt;

    async fn from_request(request: Request, admin: &Arc<Admin>) -> Result<Self, Halt> {
        let (mut head, body) = request.into_parts();
        let visit = Visit::from_request_parts(&mut head, admin).await?;
        let fields = read_form(Request::from_parts(head, body)).await?;
        if Digest::of(fields.get("csrf").as_bytes()) != Digest::of(visit.csrf.as_bytes()) {
            return Err(Refusal::Forbidden("this form is not from this session; reload its page and try again").into());
        }
        let back = local(fields.get("back"));
        let action = visit.path.clone();
        let visit = Visit { path: back.path().to_owned(), query: Fields::of(&back), ..visit };
        Ok(Self { visit, fields: fields.with("csrf", "").with("back", ""), action })
    }
}

/// An admin's form.
pub struct Act {
    pub operator: Operator,
    form: Form,
    admin: Arc<Admin>,
}

impl FromRequest<Arc<Admin>> for Act {
    type Rejection = Halt;

    async fn from_request(request: Request, admin: &Arc<Admin>) -> Result<Self, Halt> {
        let form = Form::from_request(request, admin).await?;
        tracing::info!(token = &*form.visit.holder.name, "console: POST {}", form.action);
        Ok(Self { operator: form.visit.holder.as_operator()?, form, admin: admin.clone() })
    }
}

impl Deref for Act {
    type Target = Form;

    fn deref(&self) -> &Form {
        &self.form
    }
}

impl Act {
    /// Halts with the question, until the form comes again with a yes.
    pub fn confirm(&self, question: &str, consequence: &str, button: &str) -> Result<(), Halt> {
        #[derive(Template)]
        #[template(path = "confirm.html")]
        struct Confirm<'a> {
            visit: &'a Visit,
            form: &'a Form,
            question: &'a str,
            consequence: &'a str,
            button: &'a str,
        }
        if self.fields.get("confirmed") == "yes" {
            return Ok(());
        }
        Err(Halt(Box::new(page(&Confirm { visit: &self.visit, form: self, question, consequence, button })?)))
    }

    /// Goes back to the form's page, which then tells how it went.
    pub fn finish(&self, outcome: store::Result<String>) -> Response {
        let failure =
            |error| Notice { text: format!("That did not work: {}.", Problem::from(error).message), is_failure: true };
        let notice = outcome.map_or_else(failure, |text| Notice { text, is_failure: false });
        self.admin.sessions.tell(&self.visit.cookie, notice);
        Redirect::to(&self.visit.here()).into_response()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_our_own_pages_are_gone_back_to() {
        assert_eq!(super::local("/log?kind=ack"), "/log?kind=ack");
        for elsewhere in ["//example.org", "/\\example.org", "https://example.org/", "/\t/example.org", "/a\r\nb", ""] {
            assert_eq!(super::local(elsewhere), "/", "{elsewhere:?}");
        }
    }
}
