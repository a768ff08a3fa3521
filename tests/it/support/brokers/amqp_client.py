"""Usage: BROKER ADDRESS send FILE | BROKER ADDRESS drain. Messages are JSON objects of Proton's attributes."""

import json
import sys

from proton import Delivery, Message
from proton.utils import BlockingConnection

SHOWN = ["id", "subject", "content_type", "content_encoding", "durable", "properties"]


def send(connection, address, path):
    link = connection.create_sender(address).link
    deliveries = []
    with open(path, encoding="utf-8") as file:
        for attributes in json.load(file):
            if "encoded" in attributes:
                deliveries.append(link.delivery(f"encoded {len(deliveries)}"))
                link.stream(bytes.fromhex(attributes["encoded"]))
                link.advance()
                continue
            if isinstance(attributes.get("body"), str):
                attributes |= {"body": attributes["body"].encode(), "inferred": True}
            if "text" in attributes:
                attributes["body"] = attributes.pop("text")
            deliveries.append(link.send(Message(durable=True, **attributes)))
    connection.wait(lambda: all(delivery.settled for delivery in deliveries))
    assert all(delivery.remote_state == Delivery.ACCEPTED for delivery in deliveries)


def drain(connection, address):
    receiver = connection.create_receiver(address, credit=0)
    receiver.link.drain(1_000_000)
    connection.wait(lambda: not receiver.link.draining() and not receiver.link.queued)
    messages = []
    while receiver.fetcher.has_message:
        message = receiver.fetcher.pop()
        receiver.accept()
        messages.append(
            {name: getattr(message, name) for name in SHOWN}
            | {"body": bytes(message.body).decode()}
        )
    receiver.close()
    print(json.dumps(messages))


broker, address, verb, *rest = sys.argv[1:]
connection = BlockingConnection(broker, timeout=60, allowed_mechs="ANONYMOUS")
{"send": send, "drain": drain}[verb](connection, address, *rest)
connection.close()
