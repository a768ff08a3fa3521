//! What reading and writing SOAP have in common.

use roxmltree::Node;

pub const ENVELOPE: &str = "http://schemas.xmlsoap.org/soap/envelope/";
pub const XROAD: &str = "http://x-road.eu/xsd/xroad.xsd";

pub const DEPTH_MAX: usize = 32;

pub fn elements<'a, 'i>(parent: Node<'a, 'i>) -> impl Iterator<Item = Node<'a, 'i>> {
    parent.children().filter(Node::is_element)
}
