//! Writing SOAP answers and faults.

use roxmltree::Node;

use super::xml::{ENVELOPE, XROAD, elements};

/// A request's header, ready to be sent back. A gateway refuses an answer whose header differs.
pub struct Echo(String);

impl Echo {
    /// Copies each element as it was written, under the same prefixes, which values may use too.
    pub(super) fn of(header: Node<'_, '_>) -> Self {
        let name = header.lookup_prefix(ENVELOPE).map_or("Header".into(), |prefix| format!("{prefix}:Header"));
        let mut xml = format!("<{name}");
        for namespace in header.namespaces() {
            let attribute = namespace.name().map_or("xmlns".into(), |prefix| format!("xmlns:{prefix}"));
            xml.extend([" ", &attribute, "=\"", &escape(namespace.uri()), "\""]);
        }
        xml.push('>');
        // The gateway adds its own hash.
        let echoed = elements(header).filter(|element| !element.has_tag_name((XROAD, "requestHash")));
        xml.extend(echoed.filter_map(|element| header.document().input_text().get(element.range())));
        xml.extend(["</", &name, ">"]);
        Self(xml)
    }

    /// An answer whose wrapper is `{operation}Response`, with an unqualified child for each field.
    pub fn answer(&self, namespace: &'static str, operation: &'static str, fields: &[(&'static str, &str)]) -> String {
        let fields: String = fields.iter().map(|(name, text)| element(name, text)).collect();
        envelope(&self.0, &format!(r#"<m:{operation}Response xmlns:m="{namespace}">{fields}</m:{operation}Response>"#))
    }
}

/// A fault in the form of a gateway's own. `code` starts with `Client.` or `Server.`.
pub fn soap_fault(code: &str, message: &str, detail: &str) -> String {
    let code = element("faultcode", &format!("SOAP-ENV:{code}"));
    let message = element("faultstring", message);
    let detail = element("faultDetail", detail);
    envelope("", &format!("<SOAP-ENV:Fault>{code}{message}<detail>{detail}</detail></SOAP-ENV:Fault>"))
}

fn envelope(header: &str, body: &str) -> String {
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<SOAP-ENV:Envelope xmlns:SOAP-ENV=\"{ENVELOPE}\">\
         {header}<SOAP-ENV:Body>{body}</SOAP-ENV:Body></SOAP-ENV:Envelope>"
    )
}

fn element(name: &str, text: &str) -> String {
    // XML 1.0 cannot hold these, even escaped.
    let is_illegal = |c| matches!(c, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}');
    format!("<{name}>{}</{name}>", escape(&text.replace(is_illegal, "\u{fffd}")))
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            '\'' => escaped.push_str("&apos;"),
            '"' => escaped.push_str("&quot;"),
            // A parser would turn it into a line feed.
            '\r' => escaped.push_str("&#13;"),
            other => escaped.push(other),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_message_stays_text() {
        let fault = super::soap_fault("Client.X", "</faultstring>&]]>\0\u{ffff}\r", "d");
        let document = roxmltree::Document::parse(&fault).unwrap();
        let message = document.descendants().find(|node| node.has_tag_name("faultstring")).unwrap();
        assert_eq!(message.text(), Some("</faultstring>&]]>\u{fffd}\u{fffd}\r"));
    }
}
