//! Reading a SOAP 1.1 request with X-Road's headers. Elements are matched by namespace, never by prefix.

use std::collections::HashSet;

use roxmltree::Node;

use super::{
    answer::Echo,
    error::InvalidSoap,
    text::parse,
    xml::{ENVELOPE, XROAD, elements},
};
use crate::protocol::xroad::id::{ClientId, InvalidId};

const IDENTIFIERS: &str = "http://x-road.eu/xsd/identifiers";
const REPRESENTATION: &str = "http://x-road.eu/xsd/representation.xsd";

/// A request whose `client` and `provider` are only as trustworthy as whoever passed it on.
pub struct SoapRequest {
    pub client: ClientId,
    pub provider: ClientId,
    pub service_code: String,
    /// The children of the body's wrapper, in order, then its attributes.
    pub fields: Vec<SoapField>,
    pub echo: Echo,
}

pub struct SoapField {
    /// Local if it is unqualified or in the wrapper's namespace, else `{namespace}name`. An attribute is `@name`.
    pub name: String,
    /// `None` if it holds elements.
    pub text: Option<String>,
}

impl SoapRequest {
    pub fn parse(text: &str) -> Result<Self, InvalidSoap> {
        let document = parse(text)?;
        let envelope = document.root_element();
        if !envelope.has_tag_name((ENVELOPE, "Envelope")) {
            return Err(InvalidSoap::NotEnvelope);
        }
        let header = required(envelope, ENVELOPE, "Header")?;
        let body = required(envelope, ENVELOPE, "Body")?;
        check_header(header)?;
        let client = required(header, XROAD, "client")?;
        let service = required(header, XROAD, "service")?;
        let client_id = client_id(client, "the `client` header")?;
        check_object_type(client, "client", if client_id.is_subsystem() { "SUBSYSTEM" } else { "MEMBER" })?;
        check_object_type(service, "service", "SERVICE")?;
        let service_code = text_of(required(service, IDENTIFIERS, "serviceCode")?)?;
        Ok(Self {
            client: client_id,
            provider: self::client_id(service, "the `service` header")?,
            fields: fields(body, &service_code)?,
            service_code,
            echo: Echo::of(header),
        })
    }
}

/// The parts of an id as SOAP has them. They are not percent-encoded, so a `%` must never be decoded.
pub fn unencoded<'a>(parts: impl IntoIterator<Item = &'a str>) -> Result<Vec<&'a str>, InvalidId> {
    parts.into_iter().map(|part| if part.contains('%') { Err(InvalidId::Forbidden('%')) } else { Ok(part) }).collect()
}

fn check_header(header: Node<'_, '_>) -> Result<(), InvalidSoap> {
    let mut seen = HashSet::new();
    for tag in elements(header).map(|element| element.tag_name()) {
        if matches!(tag.namespace(), Some(XROAD | REPRESENTATION)) && !seen.insert((tag.namespace(), tag.name())) {
            return Err(InvalidSoap::Repeated(tag.name().into()));
        }
    }
    required(header, XROAD, "id")?;
    let version = text_of(required(header, XROAD, "protocolVersion")?)?;
    if version.trim().starts_with("4.") { Ok(()) } else { Err(InvalidSoap::Version) }
}

fn check_object_type(id: Node<'_, '_>, name: &'static str, expected: &'static str) -> Result<(), InvalidSoap> {
    let fits = id.attribute((IDENTIFIERS, "objectType")) == Some(expected);
    if fits { Ok(()) } else { Err(InvalidSoap::ObjectType(name, expected)) }
}

fn client_id(id: Node<'_, '_>, what: &'static str) -> Result<ClientId, InvalidSoap> {
    let member = ["xRoadInstance", "memberClass", "memberCode"].map(|name| required(id, IDENTIFIERS, name));
    let mut parts = member.into_iter().map(|part| text_of(part?)).collect::<Result<Vec<_>, _>>()?;
    let subsystem = optional(id, IDENTIFIERS, "subsystemCode")?.map(text_of).transpose()?;
    parts.extend(subsystem.filter(|code| !code.is_empty()));
    unencoded(parts.iter().map(String::as_str))
        .and_then(ClientId::from_parts)
        .map_err(|error| InvalidSoap::Id(what, error))
}

fn fields(body: Node<'_, '_>, service_code: &str) -> Result<Vec<SoapField>, InvalidSoap> {
    // Gateways let through any name that starts with the code, such as one that ends in `Request`.
    let wrapper = match elements(body).collect::<Vec<_>>()[..] {
        [only] if only.tag_name().name().starts_with(service_code) => only,
        _ => return Err(InvalidSoap::Wrapper(service_code.into())),
    };
    let field = |element: Node<'_, '_>| {
        let tag = element.tag_name();
        let name = match tag.namespace().filter(|uri| !uri.is_empty() && Some(*uri) != wrapper.tag_name().namespace()) {
            Some(foreign) => format!("{{{foreign}}}{}", tag.name()),
            None => tag.name().into(),
        };
        SoapField { name, text: text_of(element).ok() }
    };
    // Those with a namespace, such as `xsi:type`, are the toolkit's own.
    let attributes = wrapper.attributes().filter(|attribute| attribute.namespace().is_none());
    let attributes = attributes.map(|it| SoapField { name: format!("@{}", it.name()), text: Some(it.value().into()) });
    Ok(elements(wrapper).map(field).chain(attributes).collect())
}

/// A repeat is refused, since the gateway may have checked the other one.
fn optional<'a, 'i>(parent: Node<'a, 'i>, namespace: &str, name: &str) -> Result<Option<Node<'a, 'i>>, InvalidSoap> {
    let mut found = elements(parent).filter(|element| element.has_tag_name((namespace, name)));
    match (found.next(), found.next()) {
        (only, None) => Ok(only),
        _ => Err(InvalidSoap::Repeated(name.into())),
    }
}

fn required<'a, 'i>(
    parent: Node<'a, 'i>,
    namespace: &'static str,
    name: &'static str,
) -> Result<Node<'a, 'i>, InvalidSoap> {
    optional(parent, namespace, name)?.ok_or(InvalidSoap::Missing(name, namespace))
}

/// All of it: were a comment to end the text, `a<!---->b` could act as `a`.
fn text_of(element: Node<'_, '_>) -> Result<String, InvalidSoap> {
    if elements(element).next().is_some() {
        return Err(InvalidSoap::NotText(element.tag_name().name().into()));
    }
    Ok(element.children().filter(Node::is_text).filter_map(|node| node.text()).collect())
}
