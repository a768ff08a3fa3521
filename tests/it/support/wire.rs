//! Reading HTTP/1.1 messages, from a connection or a recording.

use std::io::{self, ErrorKind};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

pub struct Head {
    /// The request line or status line.
    pub line: String,
    pub headers: HeaderMap,
}

impl Head {
    /// `None` for a request.
    pub fn status(&self) -> Option<u16> {
        self.line.strip_prefix("HTTP/")?.split(' ').nth(1)?.parse().ok()
    }
}

/// Reads the next head, passing over any `100 Continue`.
pub async fn read_head(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Head> {
    loop {
        let line = String::from_utf8_lossy(&read_line(input).await?).into_owned();
        let head = Head { line, headers: read_headers(input).await? };
        if head.status() != Some(100) {
            return Ok(head);
        }
    }
}

/// Reads the body that follows `head`. One over `limit` fails with `FileTooLarge`.
pub async fn read_body(input: &mut (impl AsyncBufRead + Unpin), head: &Head, limit: u64) -> io::Result<Bytes> {
    let mut body = Vec::new();
    if matches!(head.status(), Some(101 | 204 | 304)) {
        return Ok(Bytes::new());
    } else if head.headers.contains_key("transfer-encoding") {
        while let size @ 1.. = number(&read_line(input).await?, 16)? {
            append(input, &mut body, size, limit).await?;
            read_line(input).await?;
        }
        read_headers(input).await?;
    } else if let Some(length) = head.headers.get("content-length") {
        append(input, &mut body, number(length.as_bytes(), 10)?, limit).await?;
    } else if head.status().is_some() {
        let length = input.take(limit.saturating_add(1)).read_to_end(&mut body).await?;
        if length as u64 > limit {
            return Err(ErrorKind::FileTooLarge.into());
        }
    }
    Ok(body.into())
}

/// The value of a header that may appear once at most.
#[track_caller]
pub fn single<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    assert!(headers.get_all(name).iter().count() < 2, "{name} is repeated in {headers:#?}");
    headers.get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap())
}

#[track_caller]
pub fn json(body: &[u8]) -> serde_json::Value {
    match serde_json::from_slice(body) {
        Ok(value) => value,
        Err(error) => panic!("not JSON ({error}): {}", excerpt(body)),
    }
}

/// As much of a body as is useful in a failure message.
pub fn excerpt(body: &[u8]) -> String {
    String::from_utf8_lossy(&body[..body.len().min(2048)]).into_owned()
}

async fn read_headers(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    loop {
        let line = read_line(input).await?;
        if line.is_empty() {
            return Ok(headers);
        }
        let colon = line.iter().position(|&byte| byte == b':').ok_or(ErrorKind::InvalidData)?;
        let name = HeaderName::from_bytes(&line[..colon]).map_err(io::Error::other)?;
        let value = HeaderValue::from_bytes(line[colon + 1..].trim_ascii());
        headers.append(name, value.map_err(io::Error::other)?);
    }
}

async fn read_line(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    input.read_until(b'\n', &mut line).await?;
    let length = line.strip_suffix(b"\r\n").ok_or(ErrorKind::UnexpectedEof)?.len();
    line.truncate(length);
    Ok(line)
}

async fn append(input: &mut (impl AsyncBufRead + Unpin), body: &mut Vec<u8>, size: u64, limit: u64) -> io::Result<()> {
    if size > limit - body.len() as u64 {
        return Err(ErrorKind::FileTooLarge.into());
    }
    let read = input.take(size).read_to_end(body).await?;
    if read as u64 == size { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

fn number(digits: &[u8], radix: u32) -> io::Result<u64> {
    u64::from_str_radix(&String::from_utf8_lossy(digits), radix).map_err(io::Error::other)
}

pub fn json_lines(text: &str) -> Vec<serde_json::Value> {
    text.lines().map(|line| json(line.as_bytes())).collect()
}
