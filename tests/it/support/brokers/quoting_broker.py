"""Usage: HOST:PORT. An AMQP broker that ends the link on each message, and quotes the message as its reason."""

import sys

from proton import Condition
from proton.handlers import MessagingHandler
from proton.reactor import Container


class Quoting(MessagingHandler):
    def on_start(self, event):
        event.container.listen(sys.argv[1])

    def on_link_opening(self, event):
        event.link.target.address = event.link.remote_target.address

    def on_message(self, event):
        body = bytes(event.message.body).decode()
        event.link.condition = Condition("amqp:internal-error", f"cannot store {body}")
        event.link.close()


Container(Quoting(auto_accept=False)).run()
