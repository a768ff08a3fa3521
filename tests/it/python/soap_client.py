"""Calls each operation with only the WSDL to go by, and prints the id that is left."""

import sys

import requests
import zeep

wsdl, gateway, room, member = sys.argv[1:]


def transport(stem):
    session = requests.Session()
    # The throwaway certificates name no address, so nothing here can verify them.
    session.trust_env, session.verify = False, False
    session.cert = (f"as-{stem}.crt", f"as-{stem}.key")
    return zeep.Transport(session=session, timeout=20, operation_timeout=20)


def call(port, operation, **fields):
    names = ["xRoadInstance", "memberClass", "memberCode", "subsystemCode"]
    caller = dict(zip(names, member.split("/"), strict=True))
    provider = dict(zip(names, room.split("/"), strict=True))
    header = {
        "client": {"objectType": "SUBSYSTEM", **caller},
        "service": {"objectType": "SERVICE", "serviceCode": operation, **provider},
        "id": "call-1",
        "userId": "Jüri <&>",
        "protocolVersion": "4.0",
    }
    answer = port[operation](_soapheaders=header, **fields)
    assert answer.header.userId == header["userId"], answer
    return answer.body


# As the gateway, at the WSDL's own address.
client = zeep.Client(wsdl, transport=transport("gateway"))
inbox = f"{member}/inbox"
made = call(client.service, "subscribeRoom", service=inbox)
assert made.state == "active", made

# As the member, through the gateway.
client.transport = transport("member")
port = client.create_service("{urn:messageroom:soap:1}RoomBinding", gateway)
ended = call(port, "unsubscribeRoom", service=inbox)
assert (ended.id, ended.state) == (made.id, "deleted"), ended
try:
    call(port, "unsubscribeRoom", service=inbox)
except zeep.exceptions.Fault as fault:
    assert fault.code.endswith(":Client.UnknownSubscription"), fault.code
else:
    sys.exit("a second unsubscribeRoom gave no fault")
options = {"from": "earliest", "eventType": ["a", "<b&>"], "batch": 7}
print(call(port, "subscribeRoom", service=inbox, **options).id)
