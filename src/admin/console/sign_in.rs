//! Trading a token for a session, and ending that.

use std::time::{Duration, Instant};

use askama::Template;
use axum::{
    extract::Request,
    response::{IntoResponse, Redirect},
};
use http::{
    Uri,
    header::{ORIGIN, SET_COOKIE},
};
use tokio::time::timeout;

use super::{
    Page,
    show::Text,
    visit::{Form, cookie_name, cookies, local, read_form},
};
use crate::{
    admin::{Admin, Fields, Shared},
    protocol::Digest,
    store::Holder,
};

const LOG_WAIT: Duration = Duration::from_secs(2);

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    next: &'a str,
    error: Option<&'a str>,
}

pub async fn page(uri: Uri) -> Page {
    super::page(&SignIn { next: Fields::of(&uri).get("next"), error: None })
}

pub async fn sign_in(admin: Shared, request: Request) -> Page {
    // The origin tells of a proxy that speaks TLS for us.
    let is_secure =
        admin.tls.is_some() || request.headers().get(ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https:"));
    let earlier = cookies(request.headers(), &admin);
    let form = read_form(request).await?;
    let token = Digest::of(form.get("token").as_bytes());
    let next = form.get("next");
    let holder = match admin.tokens.holder_of(token).await {
        Ok(holder) => holder,
        Err(problem) => {
            return Ok((problem.status, super::page(&SignIn { next, error: Some(&problem.message) })?).into_response());
        }
    };
    earlier.iter().for_each(|cookie| admin.sessions.end(cookie));
    log(&admin, &holder, "sign_in").await;
    let name = cookie_name(&admin);
    let value = admin.sessions.start(token, Instant::now())?;
    let cookie =
        format!("{name}={value}; Path=/; HttpOnly; SameSite=Strict{}", if is_secure { "; Secure" } else { "" });
    Ok(([(SET_COOKIE, cookie)], Redirect::to(&local(next).to_string())).into_response())
}

pub async fn sign_out(admin: Shared, Form { visit, .. }: Form) -> Page {
    admin.sessions.end(&visit.cookie);
    log(&admin, &visit.holder, "sign_out").await;
    let cookie = format!("{}=; Path=/; HttpOnly; SameSite=Strict; Max-Age=0", cookie_name(&admin));
    Ok(([(SET_COOKIE, cookie)], Redirect::to("/sign-in")).into_response())
}

/// An operator must get in to see why the database takes no writes. Nothing can be changed or revealed meanwhile.
async fn log(admin: &Admin, holder: &Holder, act: &'static str) {
    tracing::info!(token = &*holder.name, "console: {act}");
    if !matches!(timeout(LOG_WAIT, admin.store.log_act(holder, act, None)).await, Ok(Ok(()))) {
        tracing::warn!(token = &*holder.name, "this {act} may be missing from the message log");
    }
}
