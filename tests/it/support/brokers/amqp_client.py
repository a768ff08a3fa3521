"""Usage: BROKER ADDRESS COMMAND. Messages are JSON objects of Proton's attributes.

The commands are `send FILE`, `drain` and `take`, and for RabbitMQ `declare ARGUMENTS` and `delete`.
"""

import json
import sys

from proton import Delivery, Message, symbol
from proton.reactor import LinkOption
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
            if "annotations" in attributes:
                attributes["annotations"] = {
                    symbol(name): value
                    for name, value in attributes["annotations"].items()
                }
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


def take(connection, address):
    connection.create_receiver(address, credit=1).receive()


class Paired(LinkOption):
    """One of the two links over which RabbitMQ takes management requests."""

    def apply(self, link):
        link.source.address = link.target.address = "/management"
        link.snd_settle_mode = link.SND_SETTLED
        link.properties = {symbol("paired"): True}


def manage(connection, method, address, body):
    sender = connection.create_sender("/management", name="pair", options=Paired())
    receiver = connection.create_receiver(
        "/management", name="pair", credit=1, options=Paired()
    )
    request = Message(
        id="1", address=address, subject=method, reply_to="$me", body=body
    )
    # Proton leaves a null body out, and RabbitMQ needs it.
    null = bytes.fromhex("00537740") if body is None else b""
    delivery = sender.link.delivery("request")
    sender.link.stream(request.encode() + null)
    delivery.settle()
    reply = receiver.receive()
    assert reply.subject in ("200", "201"), reply


def declare(connection, address, arguments):
    body = {"durable": True, "arguments": json.loads(arguments)}
    manage(connection, "PUT", address, body)


def delete(connection, address):
    manage(connection, "DELETE", address, None)


broker, address, verb, *rest = sys.argv[1:]
connection = BlockingConnection(broker, timeout=60, allowed_mechs="ANONYMOUS")
commands = {it.__name__: it for it in (send, drain, take, declare, delete)}
commands[verb](connection, address, *rest)
connection.close()
