# Served as /openapi.json. Each room's document is cut from it. Gateways before 7.4 read only OpenAPI 3.0.
openapi: 3.0.3
info:
  title: messageroom
  version: set when served
  license: { name: MIT }
  description: >-
    Durable, signed publish/subscribe for X-Road. A room is an X-Road subsystem, and its services have the same paths
    here as on a Security Server. Every connection needs a listed TLS client certificate. Deliveries are POSTs to the
    subscribed service, signed as in RFC 9421; one of the kind `batch` has the schema `Batch`. One that has only the
    part of a message which a grant allows names that view in `X-Road-Room-View`.
servers:
  - url: /

components:
  parameters:
    instance: { name: instance, in: path, required: true, schema: { type: string }, example: DEV }
    class: { name: class, in: path, required: true, schema: { type: string }, example: GOV }
    member: { name: member, in: path, required: true, schema: { type: string }, example: "1001" }
    subsystem: { name: subsystem, in: path, required: true, schema: { type: string }, example: births }
    subscription:
      name: subscription
      in: path
      required: true
      description: The `id` of one of the caller's subscriptions. Another's is 404.
      schema: { type: string }
    message:
      name: message
      in: path
      required: true
      description: The `id` that publishing gave.
      schema: { type: string }
    snapshot:
      name: snapshot
      in: path
      required: true
      description: The `id` of one of the room's snapshots.
      schema: { type: string }
    first:
      name: first
      in: path
      required: true
      description: The `first` of a dead letter.
      schema: { $ref: "#/components/schemas/Sequence" }
    client:
      name: X-Road-Client
      in: header
      required: true
      description: Who calls. The TLS certificate must prove it.
      schema: { $ref: "#/components/schemas/ClientId" }
    after:
      name: after
      in: query
      description: The `next` of the page before.
      schema: { type: string }
    limit:
      name: limit
      in: query
      schema: { type: integer, minimum: 1, maximum: 1000, default: 100 }
    eventType:
      name: X-Road-Room-Event-Type
      in: header
      description: Without it, a CloudEvent's type counts.
      schema: { $ref: "#/components/schemas/EventType" }
    key:
      name: X-Road-Room-Key
      in: header
      description: Whom the message is about, in ASCII. A room with `require_key` refuses a message without one.
      schema: { type: string }
    relatedKeys:
      name: X-Road-Room-Related-Keys
      in: header
      description: 'Up to 16 other people in it, as an RFC 8941 list: `"38001010000", "48001010000"`. Not passed on.'
      schema: { type: string }
    attributes:
      name: X-Road-Room-Attributes
      in: header
      description: >-
        Values of the room's `attributes`, as an RFC 8941 dictionary: `municipality=("0784" "0793")`. Not passed on.
      schema: { type: string }
    restriction:
      name: X-Road-Room-Restriction
      in: header
      description: One or more of the room's `restrictions`, with commas between. Not passed on.
      schema: { type: string }
    idempotencyKey:
      name: Idempotency-Key
      in: header
      description: While the message is kept, a repeat gets the first answer, and a different message 409.
      schema: { type: string, minLength: 1, maxLength: 255 }
    acceptSignature:
      name: Accept-Signature
      in: header
      description: With any value, the receipt is signed, and also has `published` and the body's `digest`.
      schema: { type: string }

  requestBodies:
    Message:
      description: Any bytes of any media type, up to the room's `max_message_size`. Neither is ever altered.
      content:
        application/json: { schema: {} }
        application/octet-stream: { schema: { type: string, format: binary } }
        "*/*": { schema: { type: string, format: binary } }
    Bulk:
      required: true
      description: >-
        Up to 10,000 messages and 32 MiB. Each must meet the rules of a single publish. In a repeat, the string `omitted`
        keeps the place of an entry that was erased or withdrawn.
      content:
        application/json:
          schema:
            type: object
            required: [messages]
            additionalProperties: false
            properties:
              messages:
                type: array
                maxItems: 10000
                items: { oneOf: [{ $ref: "#/components/schemas/NewMessage" }, &omitted { type: string, enum: [omitted] }] }
          example: { messages: [{ json: { event: born }, key: "38001010000" }] }
        application/cloudevents-batch+json:
          schema:
            type: array
            maxItems: 10000
            items: { oneOf: [{ type: object }, *omitted] }
            description: Each event becomes a message.
    Subscribe:
      required: true
      content:
        application/json:
          schema: { $ref: "#/components/schemas/NewSubscription" }
          example: { x-road-service: DEV/COM/2002/benefits/inbox }

  responses:
    Invalid:
      description: The request is malformed.
      headers: &error-headers
        X-Road-Error:
          description: The error's `type`. Left out through a gateway, where it means that a Security Server failed.
          schema: { type: string }
      content: &error-content
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    Forbidden:
      description: The certificate does not prove the caller, or the caller may not do this.
      headers: *error-headers
      content: *error-content
    NotFound:
      description: There is no such room, or the caller has no such thing in it.
      headers: *error-headers
      content: *error-content
    Conflict:
      description: The request does not fit the present state.
      headers: *error-headers
      content: *error-content
    TooLarge:
      description: The body is over the limit, which is 32 MiB for a batch, 16 MiB for keys and 64 KiB for other JSON.
      headers: *error-headers
      content: *error-content
    TooMany:
      description: A quota, or a limit on subscriptions or waiting calls, is reached.
      headers: *error-headers
      content: *error-content
    Unavailable:
      description: The server cannot do this now. Try again.
      headers:
        <<: *error-headers
        Retry-After: { required: true, description: In seconds., schema: { type: integer } }
      content: *error-content
    Receipt:
      description: The message is synced to disk.
      content:
        application/json:
          schema:
            type: object
            required: [id, room, sequence]
            properties:
              id: { type: string }
              room: { $ref: "#/components/schemas/ClientId" }
              sequence: { $ref: "#/components/schemas/Sequence" }
    Receipts:
      description: All the messages are synced to disk. After an error, none is stored.
      headers:
        X-Road-Room-Repeats:
          required: true
          description: How many entries had come before under their idempotency key, and were not stored again.
          schema: { type: integer }
      content:
        application/json:
          schema:
            type: object
            required: [room, messages]
            properties:
              room: { $ref: "#/components/schemas/ClientId" }
              messages:
                type: array
                description: One for each entry, in order. It is null for an omitted one.
                items:
                  type: object
                  nullable: true
                  required: [id, sequence]
                  properties: { id: { type: string }, sequence: { $ref: "#/components/schemas/Sequence" } }
    Subscription:
      description: The subscription as it now stands.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Subscription" }
    Snapshot:
      description: The snapshot as it now stands.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Snapshot" }
    KeysChanged:
      description: The list is changed. The answer is alike for every key, whether it is unknown, known or restricted.
      content:
        application/json:
          schema:
            type: object
            required: [added, removed]
            properties:
              added: { type: integer, format: int64, description: Those that were not on the list before. }
              removed: { type: integer, format: int64 }
              total: { type: integer, format: int64, description: How many keys a client's list has now. }
    Ended:
      description: The subscription is gone. Only an attempt already under way may still arrive.
      content:
        application/json:
          schema:
            type: object
            required: [id, state]
            properties:
              id: { type: string }
              state: { type: string, enum: [deleted] }
    OpenApi:
      description: An OpenAPI 3.0 document.
      content:
        application/json:
          schema: { type: object }
    Xml:
      description: A WSDL, a SOAP answer or a SOAP fault.
      content:
        text/xml:
          schema: { type: string }

  schemas:
    Error:
      type: object
      required: [type, message, detail]
      properties:
        type: { type: string, description: A stable code., example: Client.UnknownRoom }
        message: { type: string, description: The cause and the remedy. }
        detail: { type: string, description: Finds this answer in the server's log. }
        entry: { type: integer, description: "If a batch is refused for one entry: its index, from 0." }
        entries:
          type: array
          items: { type: integer }
          description: If that entry was erased or withdrawn, its index and those of the others that were.
    ClientId:
      type: string
      description: A member or a subsystem, each part percent-encoded.
      pattern: "^[^/]+(/[^/]+){2,3}$"
      example: DEV/COM/2002/benefits
    ServiceId:
      type: string
      description: A REST service of the calling subsystem, each part percent-encoded.
      pattern: "^[^/]+(/[^/]+){4}$"
      example: DEV/COM/2002/benefits/inbox
    Name:
      type: string
      description: Tells one of the caller's pull subscriptions from another.
      pattern: "^[A-Za-z0-9._-]{1,64}$"
    Sequence:
      type: integer
      format: int64
      minimum: 0
      description: A message's number in its room. They count from 1; 0 is before the first.
    EventType: { type: string, minLength: 1, maxLength: 255 }
    Time: { type: string, format: date-time }
    Duration: { type: string, description: A number and its unit., example: 90s }
    Next: { type: string, nullable: true, description: "The `after` of the next page, or null on the last." }
    Access: { type: string, enum: [public, private] }
    From:
      description: >-
        The first message of a run, no earlier than the caller may read. `snapshot` gives the newest committed snapshot
        in a run of its own, and then the room's messages after its `as_of`.
      anyOf:
        - { type: string, enum: [now, earliest, snapshot] }
        - { $ref: "#/components/schemas/Sequence" }
        - { $ref: "#/components/schemas/Time" }
    Keys: { type: array, maxItems: 100000, items: { type: string, minLength: 1, maxLength: 4096 } }
    NewMessage:
      type: object
      description: Give `json` or `body`. The other fields mean what the headers of a single publish do.
      additionalProperties: false
      properties:
        json: { nullable: true, description: Any JSON value. It is kept exactly as written. }
        body: { type: string, format: byte }
        content_type: { type: string, description: "With `json`, it is `application/json` unless set." }
        event_type: { $ref: "#/components/schemas/EventType" }
        key: { type: string }
        related_keys: { type: array, maxItems: 16, items: { type: string, minLength: 1 } }
        attributes:
          type: object
          additionalProperties: &one-or-more
            anyOf: [{ type: string, minLength: 1 }, { type: array, items: { type: string, minLength: 1 } }]
        restriction: *one-or-more
        idempotency_key: { type: string, minLength: 1, maxLength: 255 }
    Conditions:
      type: object
      description: For each attribute, the values of which a message must have one.
      additionalProperties: { type: array, items: { type: string } }
    Grant:
      type: object
      description: Terms on which the caller receives messages. All of its conditions must hold.
      required:
        [name, to, event_types, where, keys, related, max_keys, view, fields, restrictions, purpose, legal_basis, until]
      properties:
        name: { type: string, nullable: true, description: An approval has none. }
        to: { $ref: "#/components/schemas/ClientId" }
        event_types: { type: array, items: { type: string }, description: Empty for every type. }
        where: { $ref: "#/components/schemas/Conditions" }
        keys:
          type: string
          enum: [all, followed, assigned]
          description: Every person, those on the caller's list, or those that the room's owner has put on it.
        related: { type: boolean, description: Whether a listed key also matches a message's related keys. }
        max_keys: { type: integer, format: int64, nullable: true }
        view: { type: string, description: "`full`, `key-only`, or the name of one of the room's views." }
        fields: { type: array, nullable: true, items: { type: string }, description: A named view's JSON pointers. }
        restrictions: { type: array, items: { type: string }, description: The restricted messages that it also allows. }
        purpose: { type: string, nullable: true }
        legal_basis: { type: string, nullable: true }
        until: { type: string, format: date-time, nullable: true }
        snapshot: { type: boolean }
        hidden: { type: boolean }
    NewSubscription:
      type: object
      description: Give `x-road-service`, or `name` for a pull subscription.
      additionalProperties: false
      properties:
        <<: &target
          x-road-service: { $ref: "#/components/schemas/ServiceId" }
          name: { $ref: "#/components/schemas/Name" }
        from: { $ref: "#/components/schemas/From" }
        mode: &mode { type: string, enum: [push, notify, pull] }
        event_types: &event-types
          type: array
          nullable: true
          maxItems: 64
          items: { $ref: "#/components/schemas/EventType" }
          description: Only these are delivered. With none, every message is.
        batch: &batch
          type: integer
          nullable: true
          minimum: 1
          maximum: 1000
          description: Deliver whatever waits, up to this many messages, as one batch.
        rate: &rate { type: number, nullable: true, minimum: 0.001, maximum: 10000, description: Calls a second. }
        retry: &retry
          type: object
          nullable: true
          description: The back-off, within the room's `retry`, and when a failing message becomes a dead letter.
          additionalProperties: false
          properties:
            first: { type: string, nullable: true, example: 2s }
            max: { type: string, nullable: true, example: 1m }
            give_up_after: { type: string, nullable: true, example: 3d }
        tombstones: &tombstones { type: boolean, nullable: true, description: Be told of withdrawn messages. }
        recalls: &recalls
          type: boolean
          nullable: true
          description: Be sent a `recall` when a message that the caller may have received is withdrawn.
        on_refusal: &on-refusal
          type: string
          nullable: true
          enum: [continue, hold, hold_key, null]
          description: What waits behind a refused message. Nothing, all later ones, or those that share a key with it.
        where: &where
          type: object
          nullable: true
          description: Only messages with one of these values, for attributes that the caller's grants filter on.
          additionalProperties:
            anyOf: [{ type: string }, { type: array, minItems: 1, items: { type: string } }]
        followed_only: &followed-only
          type: boolean
          nullable: true
          description: Only messages whose key is on the caller's list. All the caller's views must pass on the key.
        relay: &relay
          type: boolean
          nullable: true
          description: >-
            For another site's bridge, which pulls. A restricted message comes alone, with its restrictions and related
            keys in `headers`.
        purpose: &purpose
          { type: string, nullable: true, maxLength: 1000, description: For whoever decides on a request to join. }
        legal_basis: *purpose
    SubscriptionChange:
      type: object
      description: What is left out stays as it is, and null restores a default.
      additionalProperties: false
      properties:
        <<: *target
        state: { type: string, enum: [active, paused], description: "`active` also ends a back-off or a suspension." }
        mode: *mode
        event_types: *event-types
        batch: *batch
        rate: *rate
        retry: *retry
        tombstones: *tombstones
        recalls: *recalls
        on_refusal: *on-refusal
        where: *where
        followed_only: *followed-only
        relay: *relay
        purpose: *purpose
        legal_basis: *purpose
    Subscription:
      type: object
      description: The fields from `run` to `next_attempt` are left out unless the caller has been let in.
      required: [id, room, state, created, mode, event_types, batch, rate, retry, tombstones]
      properties:
        <<: *target
        id: { type: string }
        room: { $ref: "#/components/schemas/ClientId" }
        state: { type: string, enum: [active, paused, suspended, pending, rejected, revoked] }
        created: { $ref: "#/components/schemas/Time" }
        mode: *mode
        event_types: *event-types
        batch: *batch
        rate: *rate
        retry: *retry
        tombstones: *tombstones
        recalls: *recalls
        on_refusal: *on-refusal
        where: { $ref: "#/components/schemas/Conditions" }
        followed_only: *followed-only
        relay: *relay
        purpose: *purpose
        legal_basis: *purpose
        run: { type: string, description: One pass of the subscription over the room. }
        position: { $ref: "#/components/schemas/Sequence" }
        lag: { type: integer, format: int64, description: How many messages wait that the caller may see. }
        dead_letters: { type: integer, format: int64 }
        held: { type: integer, format: int64, description: "With `hold_key`: those of `lag` that wait behind a dead letter." }
        snapshot:
          type: object
          description: Only during a first load. `run` and `position` are then those of the load.
          required: [id, as_of]
          properties: { id: { type: string }, as_of: { $ref: "#/components/schemas/Sequence" } }
        attempts: { type: integer, description: Failed attempts in the present outage. }
        last_error: { type: string, nullable: true }
        next_attempt: { type: string, format: date-time, nullable: true }
        notice: { type: string, description: "After subscribing or seeking: where it starts and why, if not at `from`." }
    DeadLetter:
      type: object
      description: Messages that were due but not delivered. Only an expired one covers more than one.
      required: [first, last, count, message_id, state, reason, at]
      properties:
        first: { $ref: "#/components/schemas/Sequence" }
        last: { $ref: "#/components/schemas/Sequence" }
        count: { type: integer, format: int64 }
        message_id: { type: string, nullable: true }
        state: { type: string, enum: [dead, replaying, expired] }
        reason: { type: string }
        snapshot: { type: boolean, description: Only for an entry of a first load. }
        at: { $ref: "#/components/schemas/Time" }
    Batch:
      type: object
      required: [room, run, messages]
      properties:
        room: { $ref: "#/components/schemas/ClientId" }
        run: { type: string }
        messages: { type: array, items: { $ref: "#/components/schemas/Entry" } }
    Entry:
      type: object
      required: [id, kind, sequence, previous, published, publisher, event_type, key, content_type, headers, digest, body]
      properties:
        id: { type: string, description: "With `view` and the batch's `run`, it identifies a duplicate." }
        kind:
          type: string
          enum: [message, tombstone, snapshot, recall]
          description: A `tombstone` or a `recall` has the id of a message that was withdrawn, and an empty body.
        sequence: { $ref: "#/components/schemas/Sequence" }
        previous: { $ref: "#/components/schemas/Sequence" }
        published: { $ref: "#/components/schemas/Time" }
        publisher: { $ref: "#/components/schemas/ClientId" }
        event_type: { type: string, nullable: true }
        key: { type: string, nullable: true }
        content_type: { type: string, nullable: true }
        headers: { type: object, additionalProperties: { type: string } }
        digest: { type: string, nullable: true, description: "As in `Content-Digest`; null for a tombstone or a recall." }
        view:
          type: string
          description: >-
            Only if this is the part of the message that a grant allows. `body` and `digest` are then the view's, and
            the body of `key-only` is empty.
        body: { type: string, format: byte }
    TestResult:
      type: object
      required: [delivered, status, fault, error, remedy, reply, request_id]
      properties:
        delivered: { type: boolean }
        status: { type: integer, nullable: true }
        fault: { type: string, nullable: true, description: "The `X-Road-Error`, if a Security Server refused." }
        error: { type: string, nullable: true }
        remedy: { type: string, nullable: true }
        reply: { type: string, nullable: true, description: The start of the answer's body. }
        request_id: { type: string, nullable: true }
    Standing:
      type: object
      description: >-
        Only the room's owner gets `deliveries` and `next`. In a room with grants or restrictions, only it gets `totals`.
      required: [id, room, sequence, published, publisher, event_type, withdrawn]
      properties:
        id: { type: string }
        room: { $ref: "#/components/schemas/ClientId" }
        sequence: { $ref: "#/components/schemas/Sequence" }
        published: { $ref: "#/components/schemas/Time" }
        publisher: { $ref: "#/components/schemas/ClientId" }
        event_type: { type: string, nullable: true }
        withdrawn: { type: boolean }
        incomplete:
          type: boolean
          description: Only if some of its records are in an archive that was moved away, so deliveries may be left out.
        totals:
          type: object
          required: [delivered, pending, dead, skipped]
          properties:
            delivered: { type: integer }
            pending: { type: integer }
            dead: { type: integer }
            skipped: { type: integer }
        deliveries:
          type: array
          items:
            type: object
            required: [subscription, subscriber, target, state, attempts, delivered]
            properties:
              subscription: { type: string }
              subscriber: { $ref: "#/components/schemas/ClientId" }
              target: { type: string, description: "The service, or the name of a pull subscription." }
              state: { type: string, enum: [delivered, pending, dead, skipped] }
              attempts: { type: integer }
              delivered: { type: string, format: date-time, nullable: true }
        next: { $ref: "#/components/schemas/Next" }
    Room:
      type: object
      required:
        [id, description, access, requests, history, retention, max_message_size, max_subscriptions, max_batch, retry,
         event_types, attributes, restrictions, require_key, purpose, grants, rooms, next]
      properties:
        <<: &room-summary
          id: { $ref: "#/components/schemas/ClientId" }
          description: { type: string }
          access: { $ref: "#/components/schemas/Access" }
        requests: { type: boolean, description: Whether an unlisted caller may ask to be let in. }
        history: { type: boolean, description: Whether a subscriber may read what came before it. }
        retention: { $ref: "#/components/schemas/Duration" }
        max_message_size: { type: integer, format: int64, description: In bytes. }
        max_subscriptions: { type: integer, description: For each member. }
        max_batch: { type: integer }
        streams: { type: boolean, description: Whether the server offers streams. }
        retry:
          type: object
          description: The bounds of a subscription's `retry`.
          required: [first, max]
          properties:
            first: { $ref: "#/components/schemas/Duration" }
            max: { $ref: "#/components/schemas/Duration" }
        event_types:
          type: array
          description: Empty if any event type will do.
          items:
            type: object
            required: [name, description, schema]
            properties:
              name: { $ref: "#/components/schemas/EventType" }
              description: { type: string }
              schema: { nullable: true, description: "The JSON Schema that such a message meets, or null." }
        attributes: { type: array, items: { type: string }, description: Those that a message may have. }
        restrictions: { type: array, items: { type: string } }
        require_key: { type: boolean }
        purpose: { type: string, nullable: true, description: It is logged for recipients that have no grant. }
        grants:
          type: array
          description: The caller's own, in the order in which they decide.
          items: { $ref: "#/components/schemas/Grant" }
        rooms:
          type: array
          description: A page of the other rooms here that the caller may see.
          items: { type: object, required: [id, description, access], properties: *room-summary }
        next: { $ref: "#/components/schemas/Next" }
    Snapshot:
      type: object
      required: [id, as_of, state, entries, bytes, created_at, committed_at, readers]
      properties:
        id: { type: string }
        as_of: { $ref: "#/components/schemas/Sequence" }
        state: { type: string, enum: [uploading, committed], description: Only a committed one is served. }
        entries: { type: integer, format: int64 }
        bytes: { type: integer, format: int64, description: They count against the room's quota. }
        created_at: { $ref: "#/components/schemas/Time" }
        committed_at: { type: string, format: date-time, nullable: true }
        readers: { type: integer, description: The subscriptions that are still reading it. }
    Disclosure:
      type: object
      required:
        [message_id, room, sequence, event_type, recipient, target, at, state, view, grant, purpose, legal_basis, hidden]
      properties:
        message_id: { type: string }
        room: { $ref: "#/components/schemas/ClientId" }
        channel: { type: string, description: "Only for a snapshot's entry, a call or a bridge's message." }
        sequence: { $ref: "#/components/schemas/Sequence" }
        event_type: { type: string, nullable: true }
        recipient: { $ref: "#/components/schemas/ClientId" }
        target: { type: string, description: "The service, the name of a pull subscription, or a bridge." }
        at: { $ref: "#/components/schemas/Time" }
        state: { type: string, enum: [received, may_have_received] }
        view: { type: string }
        grant: { type: string, nullable: true }
        purpose: { type: string, nullable: true }
        legal_basis: { type: string, nullable: true }
        hidden: { type: boolean, description: Whether the Data Tracker leaves it out. }
    CallStatus:
      type: object
      required: [id, correlation_id, service, location, state, ahead, attempts, last_error, deadline, status]
      properties:
        id: { type: string }
        correlation_id: { type: string }
        service: { type: string }
        location: { type: string, description: Where its reply is kept. }
        state: { type: string, enum: [pending, delivered, dead, skipped, erased] }
        ahead: { type: integer, description: The calls before it in its queue. }
        attempts: { type: integer, description: "While it is pending, the queue's in the outage under way. After that, its own." }
        last_error: { type: string, nullable: true }
        deadline: { type: string, format: date-time, nullable: true }
        status: { type: integer, nullable: true, description: That of the reply. }
    FanOut:
      type: object
      required: [id, recipients]
      properties:
        id: { type: string }
        recipients: { type: array, items: { $ref: "#/components/schemas/CallStatus" } }
    Key:
      type: object
      required: [key_id, algorithm, certificate, status, since, until, revoked_from, not_before, not_after]
      properties:
        key_id: { type: string, description: "The certificate's SHA-256 in hex, which is a signature's `keyid`." }
        algorithm: { type: string, enum: [ecdsa-p256-sha256, ecdsa-p384-sha384, ed25519, rsa-v1_5-sha256] }
        certificate: { type: string, description: In PEM. }
        status:
          type: string
          enum: [next, active, retired, revoked]
          description: Accept deliveries signed with the first two only.
        since: { $ref: "#/components/schemas/Time" }
        until: { type: string, format: date-time, nullable: true, description: When it was taken out of use. }
        revoked_from:
          type: string
          format: date-time
          nullable: true
          description: Trust no signature that it made at or after this time, from which its status is `revoked`.
        not_before: { $ref: "#/components/schemas/Time" }
        not_after: { $ref: "#/components/schemas/Time" }

paths:
  /openapi.json:
    get:
      operationId: getOpenApi
      summary: This document
      responses:
        "200": { $ref: "#/components/responses/OpenApi" }
        <<: &errors
          "400": { $ref: "#/components/responses/Invalid" }
          "403": { $ref: "#/components/responses/Forbidden" }
          "404": { $ref: "#/components/responses/NotFound" }
          "503": { $ref: "#/components/responses/Unavailable" }

  /publish:
    post:
      operationId: publish
      summary: Publish to the room in X-Road-Client
      description: Closed to the gateway.
      parameters:
        - &client { $ref: "#/components/parameters/client" }
        - &event-type { $ref: "#/components/parameters/eventType" }
        - &key { $ref: "#/components/parameters/key" }
        - &related-keys { $ref: "#/components/parameters/relatedKeys" }
        - &attributes { $ref: "#/components/parameters/attributes" }
        - &restriction { $ref: "#/components/parameters/restriction" }
        - &idempotency-key { $ref: "#/components/parameters/idempotencyKey" }
        - &accept-signature { $ref: "#/components/parameters/acceptSignature" }
      requestBody: { $ref: "#/components/requestBodies/Message" }
      responses: &published
        <<: *errors
        "200": { $ref: "#/components/responses/Receipt" }
        "409": &conflict { $ref: "#/components/responses/Conflict" }
        "413": &too-large { $ref: "#/components/responses/TooLarge" }
        "429": &too-many { $ref: "#/components/responses/TooMany" }

  /publish/batch:
    post:
      operationId: publishBatch
      summary: Publish many messages, all or none, to the room in X-Road-Client
      description: Closed to the gateway. An `Idempotency-Key` covers the entries that have none of their own.
      parameters: [*client, *idempotency-key]
      requestBody: { $ref: "#/components/requestBodies/Bulk" }
      responses: &published-in-bulk
        <<: *published
        "200": { $ref: "#/components/responses/Receipts" }

  /fan-out:
    post:
      operationId: fanOut
      summary: Queue one call for each of several services
      description: >-
        For local clients, and the services in their `may-call`. A path and query after `/fan-out` are passed on. For one
        service, call `/r1/{service}` with any method; with `Prefer: respond-async`, that call is queued too.
      parameters:
        - *client
        - { name: X-Road-Room-To, in: header, required: true, description: "Service ids, with spaces between.", schema: { type: string } }
        - { name: X-Road-Room-Reply-To, in: header, description: A service of the caller's., schema: { type: string } }
        - { name: X-Road-Room-Deadline, in: header, description: A time or a length., schema: { type: string } }
        - *key
        - *idempotency-key
      requestBody: { $ref: "#/components/requestBodies/Message" }
      responses:
        <<: *errors
        "202": &fan-out
          description: How each recipient's call stands.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/FanOut" }
        "409": *conflict
        "413": *too-large
        "429": *too-many

  /fan-outs/{message}:
    parameters: &call [*client, { $ref: "#/components/parameters/message" }]
    get:
      operationId: getFanOut
      summary: How a fan-out stands
      responses:
        <<: *errors
        "200": *fan-out

  /calls/{message}:
    parameters: *call
    get:
      operationId: getReply
      summary: The reply to a queued call
      parameters:
        - &wait-for-reply { name: wait, in: query, description: "Seconds to wait, up to 50.", schema: { type: number, minimum: 0, maximum: 50 } }
      responses:
        default:
          description: >-
            With `X-Road-Room-Kind: reply`, the provider's own status, headers and body. Without it, 202 and a
            `CallStatus` while the call is pending, or an error.

  /calls/{message}/status:
    parameters: *call
    get:
      operationId: getCallStatus
      summary: How a queued call stands
      parameters: [*wait-for-reply]
      responses:
        <<: *errors
        "200":
          description: The call.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/CallStatus" }

  /soap:
    get:
      operationId: getWsdlByQuery
      summary: The WSDL, for tools that ask for /soap?wsdl
      responses: &wsdl
        <<: *errors
        "200": { $ref: "#/components/responses/Xml" }
    post:
      operationId: soap
      summary: subscribeRoom and unsubscribeRoom
      description: Open to the gateway's SOAP relay only.
      requestBody:
        required: true
        content:
          text/xml: { schema: { type: string } }
      responses:
        <<: *wsdl
        "500": { $ref: "#/components/responses/Xml" }

  /soap/wsdl:
    get:
      operationId: getWsdl
      summary: The WSDL
      responses: *wsdl

  /r1/{instance}/{class}/{member}/{subsystem}/subscribe:
    parameters: &room
      - &instance { $ref: "#/components/parameters/instance" }
      - &class { $ref: "#/components/parameters/class" }
      - &member { $ref: "#/components/parameters/member" }
      - &subsystem { $ref: "#/components/parameters/subsystem" }
      - *client
    post:
      operationId: subscribe
      summary: Subscribe
      description: A repeat returns the same subscription. Unknown fields are refused.
      requestBody: { $ref: "#/components/requestBodies/Subscribe" }
      responses: &subscribed
        <<: *errors
        "200": &subscription { $ref: "#/components/responses/Subscription" }
        "409": *conflict
        "413": *too-large
        "429": *too-many

  /r1/{instance}/{class}/{member}/{subsystem}/unsubscribe:
    parameters: *room
    post:
      operationId: unsubscribe
      summary: End the subscription of a service or a name
      requestBody:
        required: true
        content:
          application/json:
            schema: { type: object, properties: *target }
      responses:
        <<: *errors
        "200": { $ref: "#/components/responses/Ended" }
        "413": *too-large

  /r1/{instance}/{class}/{member}/{subsystem}/room:
    parameters: *room
    get:
      operationId: describeRoom
      summary: What the room is, and which other rooms are here
      parameters: &page
        - { $ref: "#/components/parameters/after" }
        - { $ref: "#/components/parameters/limit" }
      responses:
        <<: *errors
        "200":
          description: The room.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Room" }

  /r1/{instance}/{class}/{member}/{subsystem}/room/openapi.json:
    parameters: *room
    get:
      operationId: getRoomOpenApi
      summary: The document that a gateway registers as the service `room`
      description: >-
        It has a schema for each of the room's event types. The gateway itself needs no X-Road-Client, and is not told the
        event types of a private room that takes no requests.
      responses:
        <<: *errors
        "200": { $ref: "#/components/responses/OpenApi" }

  /r1/{instance}/{class}/{member}/{subsystem}/room/keys:
    parameters: *room
    get:
      operationId: listKeys
      summary: The keys that sign the room's deliveries
      responses:
        <<: *errors
        "200":
          description: The active key first.
          content:
            application/json:
              schema:
                type: object
                required: [keys]
                properties:
                  keys: { type: array, items: { $ref: "#/components/schemas/Key" } }

  /r1/{instance}/{class}/{member}/{subsystem}/room/followed-keys:
    parameters: *room
    get:
      operationId: listFollowedKeys
      summary: The keys that the caller follows
      parameters:
        - &whose
          name: client
          in: query
          description: For the room's owner only, and not through a gateway. The list is then this client's.
          schema: { $ref: "#/components/schemas/ClientId" }
        - { $ref: "#/components/parameters/after" }
        - { $ref: "#/components/parameters/limit" }
      responses:
        <<: *errors
        "200":
          description: A page of them, in no useful order.
          content:
            application/json:
              schema:
                type: object
                required: [keys, next]
                properties:
                  keys:
                    type: array
                    items:
                      type: object
                      required: [key, assigned, until]
                      properties:
                        key: { type: string }
                        assigned: { type: boolean, description: The room's owner or an operator put it there. }
                        until: { type: string, format: date-time, nullable: true }
                  next: { $ref: "#/components/schemas/Next" }
    post:
      operationId: changeFollowedKeys
      summary: Follow keys, or stop following them
      description: One call takes up to 100,000 keys. Past the grant's `max_keys` it is 409, and nothing is changed.
      parameters: [*whose]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                <<: &key-change
                  add: { $ref: "#/components/schemas/Keys" }
                  remove: { $ref: "#/components/schemas/Keys" }
                until: { type: string, format: date-time, nullable: true, description: When the added keys leave again. }
            example: { add: ["38001010000"] }
      responses: &keys-changed
        <<: *errors
        "200": { $ref: "#/components/responses/KeysChanged" }
        "409": *conflict
        "413": *too-large
        "429": *too-many

  /r1/{instance}/{class}/{member}/{subsystem}/room/restrictions/{restriction}/keys:
    parameters:
      - *instance
      - *class
      - *member
      - *subsystem
      - *client
      - { name: restriction, in: path, required: true, schema: { type: string }, example: protected }
    post:
      operationId: changeRestrictedKeys
      summary: Restrict every message with one of these keys, also those that are stored
      description: For the room's owner only, and not through a gateway. One call takes up to 100,000 keys.
      requestBody:
        required: true
        content:
          application/json:
            schema: { type: object, additionalProperties: false, properties: *key-change }
            example: { add: ["38001010000"] }
      responses: *keys-changed

  /r1/{instance}/{class}/{member}/{subsystem}/room/disclosures:
    parameters: *room
    post:
      operationId: findDisclosures
      summary: Who received, or may have received, each message about a person
      description: For the room's owner only, and not through a gateway. The look-up is logged, without the key.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [key]
              additionalProperties: false
              properties:
                key: { type: string, minLength: 1 }
            example: { key: "38001010000" }
      responses:
        <<: *errors
        "200":
          description: Oldest first.
          content:
            application/json:
              schema:
                type: object
                required: [disclosures, kept_since, incomplete]
                properties:
                  disclosures: { type: array, items: { $ref: "#/components/schemas/Disclosure" } }
                  kept_since: { $ref: "#/components/schemas/Time" }
                  incomplete: { type: array, items: { type: string }, description: The periods that could not be read. }
        "409": *conflict
        "413": *too-large
        "429": *too-many

  /r1/{instance}/{class}/{member}/{subsystem}/room/messages:
    parameters: *room
    post:
      operationId: publishAsGuest
      summary: Publish as one of the room's listed publishers
      parameters: [*event-type, *key, *related-keys, *attributes, *restriction, *idempotency-key, *accept-signature]
      requestBody: { $ref: "#/components/requestBodies/Message" }
      responses: *published

  /r1/{instance}/{class}/{member}/{subsystem}/room/messages/batch:
    parameters: *room
    post:
      operationId: publishBatchAsGuest
      summary: Publish many messages, all or none, as one of the room's listed publishers
      description: An `Idempotency-Key` covers the entries that have none of their own.
      parameters: [*idempotency-key]
      requestBody: { $ref: "#/components/requestBodies/Bulk" }
      responses: *published-in-bulk

  /r1/{instance}/{class}/{member}/{subsystem}/room/batches:
    parameters: *room
    post:
      operationId: relayBatch
      summary: Publish a signed batch, as a room that is one of this room's publishers
      description: It has the headers of a pushed batch for the service `{room}/room`. All of it is stored, or none.
      parameters:
        - { name: X-Road-Signer-Certificate, in: header, required: true, description: "DER, in base64.", schema: { type: string } }
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Batch" }
      responses:
        <<: *published
        "200":
          description: The messages as they are stored here, less tombstones and those that had been here before.
          content:
            application/json:
              schema:
                type: object
                required: [room, messages]
                properties:
                  room: { $ref: "#/components/schemas/ClientId" }
                  messages:
                    type: array
                    items: { type: object, properties: { id: { type: string }, sequence: { $ref: "#/components/schemas/Sequence" } } }

  /r1/{instance}/{class}/{member}/{subsystem}/room/snapshots:
    parameters: *room
    get:
      operationId: listSnapshots
      summary: The room's snapshots
      description: Every call on snapshots is for the room's owner only, and not through a gateway.
      responses:
        <<: *errors
        "200":
          description: Newest first.
          content:
            application/json:
              schema:
                type: object
                required: [snapshots]
                properties:
                  snapshots: { type: array, items: { $ref: "#/components/schemas/Snapshot" } }
    post:
      operationId: createSnapshot
      summary: Start uploading a first load
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [as_of]
              additionalProperties: false
              properties:
                as_of:
                  type: integer
                  format: int64
                  minimum: 0
                  description: The sequence of the room's last message whose change the snapshot holds.
      responses:
        <<: *errors
        "200": &snapshot { $ref: "#/components/responses/Snapshot" }
        "409": *conflict
        "413": *too-large
        "429": *too-many

  /r1/{instance}/{class}/{member}/{subsystem}/room/snapshots/{snapshot}:
    parameters: &one-snapshot
      [*instance, *class, *member, *subsystem, *client, { $ref: "#/components/parameters/snapshot" }]
    get:
      operationId: getSnapshot
      summary: One snapshot
      responses:
        <<: *errors
        "200": *snapshot
    delete:
      operationId: deleteSnapshot
      summary: Delete a snapshot
      parameters:
        - name: force
          in: query
          description: Also if it has `readers`. Each gets one dead letter for the rest. Without this, that is 409.
          schema: { type: boolean, default: false }
      responses:
        <<: *errors
        "200":
          description: It is gone.
          content:
            application/json:
              schema:
                type: object
                required: [id, state]
                properties: { id: { type: string }, state: { type: string, enum: [deleted] } }
        "409": *conflict

  /r1/{instance}/{class}/{member}/{subsystem}/room/snapshots/{snapshot}/messages:
    parameters: *one-snapshot
    post:
      operationId: addToSnapshot
      summary: Add entries, all or none, to a snapshot that is not yet committed
      description: An entry whose idempotency key the snapshot already has is not stored again.
      parameters: [*idempotency-key]
      requestBody: { $ref: "#/components/requestBodies/Bulk" }
      responses: &snapshot-changed
        <<: *published
        "200": *snapshot

  /r1/{instance}/{class}/{member}/{subsystem}/room/snapshots/{snapshot}/commit:
    parameters: *one-snapshot
    post:
      operationId: commitSnapshot
      summary: End the upload, so that new subscriptions from `snapshot` get this one
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                entries: { type: integer, format: int64, minimum: 0, description: Commit only if it has this many. }
      responses: *snapshot-changed

  /r1/{instance}/{class}/{member}/{subsystem}/room/streams:
    parameters: *room
    post:
      operationId: getTicket
      summary: Get a ticket for a stream
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [fingerprint]
              additionalProperties: false
              properties:
                fingerprint: { type: string, pattern: "^[0-9a-f]{64}$", description: The SHA-256 of your TLS certificate. }
                send: { type: boolean, description: Whether you will publish on the stream. }
      responses:
        <<: *errors
        "200":
          description: Where to connect, and how.
          content:
            application/json:
              schema:
                type: object
                required: [url, fingerprint, ticket, expires]
                properties:
                  url: { type: string }
                  fingerprint: { type: string, description: The SHA-256 of our TLS certificate. }
                  ticket: { type: string, description: "For `Authorization: Bearer`, once." }
                  expires: { $ref: "#/components/schemas/Time" }
        "413": *too-large
        "429": *too-many

  /r1/{instance}/{class}/{member}/{subsystem}/room/messages/{message}:
    parameters: [*instance, *class, *member, *subsystem, *client, { $ref: "#/components/parameters/message" }]
    get:
      operationId: getStanding
      summary: How a message stands, for its publisher or the room's owner
      parameters: *page
      responses:
        <<: *errors
        "200":
          description: The message, less its body.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Standing" }
    delete:
      operationId: withdraw
      summary: Withdraw the caller's own message, and the copies that local bridges made of it
      responses:
        <<: *errors
        "200":
          description: The body is removed, and what had not been sent will not be.
          content:
            application/json:
              schema:
                type: object
                required: [id, room, withdrawn]
                properties:
                  id: { type: string }
                  room: { $ref: "#/components/schemas/ClientId" }
                  withdrawn: { type: boolean }

  /r1/{instance}/{class}/{member}/{subsystem}/room/messages/{message}/evidence:
    parameters: [*instance, *class, *member, *subsystem, *client, { $ref: "#/components/parameters/message" }]
    get:
      operationId: getEvidence
      summary: The evidence of a message's deliveries to the caller
      description: >-
        It shows no more than the caller's view. It is 503 until the records are sealed. It is 404 if they are in an archive
        that was moved away, or if the caller is let in but may no longer see the message.
      responses:
        <<: *errors
        "200":
          description: A file for `messageroom verify`.
          content:
            application/zip:
              schema: { type: string, format: binary }

  /r1/{instance}/{class}/{member}/{subsystem}/room/subscriptions:
    parameters: *room
    get:
      operationId: listSubscriptions
      summary: The caller's own subscriptions
      parameters: *page
      responses:
        <<: *errors
        "200":
          description: A page of them.
          content:
            application/json:
              schema:
                type: object
                required: [subscriptions, next]
                properties:
                  subscriptions: { type: array, items: { $ref: "#/components/schemas/Subscription" } }
                  next: { $ref: "#/components/schemas/Next" }
    post:
      operationId: createSubscription
      summary: Subscribe
      description: A repeat returns the same subscription. Unknown fields are refused.
      requestBody: { $ref: "#/components/requestBodies/Subscribe" }
      responses: *subscribed

  /r1/{instance}/{class}/{member}/{subsystem}/room/subscriptions/{subscription}:
    parameters: &own
      [*instance, *class, *member, *subsystem, *client, &id { $ref: "#/components/parameters/subscription" }]
    get:
      operationId: getSubscription
      summary: A subscription, with its lag and last error
      responses: &shown
        <<: *errors
        "200": *subscription
    patch:
      operationId: updateSubscription
      summary: Change, pause or resume a subscription
      description: Changing `event_types`, `where` or `followed_only` starts a new run.
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/SubscriptionChange" }
      responses: &changed
        <<: *shown
        "409": *conflict
        "413": *too-large
    delete:
      operationId: deleteSubscription
      summary: End a subscription
      responses:
        <<: *errors
        "200": { $ref: "#/components/responses/Ended" }

  /r1/{instance}/{class}/{member}/{subsystem}/room/subscriptions/{subscription}/messages:
    parameters: *own
    get:
      operationId: pull
      summary: Pull what is due
      description: Nothing moves until it is acknowledged.
      parameters:
        - name: limit
          in: query
          description: By default the subscription's `batch`, or else 100.
          schema: { type: integer, minimum: 1, maximum: 1000 }
        - name: wait
          in: query
          description: How many seconds to wait if nothing is due.
          schema: { type: number, minimum: 0, maximum: 50, default: 0 }
        - name: X-Road-Room-Nonce
          in: header
          description: Echoed under the signature, so that an old answer cannot be replayed.
          schema: { type: string, maxLength: 255 }
      responses:
        <<: *errors
        "409": *conflict
        "429": *too-many
        "200":
          description: A signed batch, which may be empty.
          headers:
            Signature: { required: true, schema: { type: string } }
            Signature-Input: { required: true, schema: { type: string } }
            Content-Digest: { required: true, schema: { type: string } }
            X-Road-Room-Kind: { required: true, schema: { type: string, enum: [batch] } }
            X-Road-Room-Run: { required: true, schema: { type: string } }
            X-Road-Room-Recipient: { required: true, description: The caller., schema: { type: string } }
            X-Road-Room-Entries:
              required: true
              description: The Merkle root (RFC 9162) over the entries less their bodies, each in canonical JSON.
              schema: { type: string }
            X-Road-Room-Sequence: { description: That of the last entry., schema: { type: integer } }
            X-Road-Room-Previous: { description: That of the first entry., schema: { type: integer } }
            X-Road-Room-Nonce: { schema: { type: string } }
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Batch" }

  /r1/{instance}/{class}/{member}/{subsystem}/room/subscriptions/{subscription}/ack:
    parameters: *own
    post:
      operationId: acknowledge
      summary: Settle pulled messages up to a sequence
      description: An old run, or a message that has not been served, gets 409.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [run, sequence]
              additionalProperties: false
              properties:
                run: { type: string }
                sequence: { $ref: "#/components/schemas/Sequence" }
      responses: *changed

  /r1/{instance}/{class}/{member}/{subsystem}/room/subscriptions/{subscription}/seek:
    parameters: *own
    post:
      operationId: seek
      summary: Start a new run from another message
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [from]
              additionalProperties: false
              properties:
                from: { $ref: "#/components/schemas/From" }
      responses: *changed

  /r1/{instance}/{class}/{member}/{subsystem}/room/subscriptions/{subscription}/skip:
    parameters: *own
    post:
      operationId: skip
      summary: Make a dead letter of the next message
      description: With `sequence`, only that message is skipped, so that a retry cannot skip two.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                sequence: { $ref: "#/components/schemas/Sequence" }
      responses: *changed

  /r1/{instance}/{class}/{member}/{subsystem}/room/subscriptions/{subscription}/test:
    parameters: *own
    post:
      operationId: test
      summary: Send the subscribed service a signed test
      responses:
        <<: *errors
        "409": *conflict
        "429": *too-many
        "200":
          description: What came back, whether or not the test got through.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/TestResult" }

  /r1/{instance}/{class}/{member}/{subsystem}/room/subscriptions/{subscription}/dead-letters:
    parameters: *own
    get:
      operationId: listDeadLetters
      summary: What was due but not delivered
      parameters: *page
      responses:
        <<: *errors
        "200":
          description: A page of them, oldest first.
          content:
            application/json:
              schema:
                type: object
                required: [dead_letters, next]
                properties:
                  dead_letters: { type: array, items: { $ref: "#/components/schemas/DeadLetter" } }
                  next: { $ref: "#/components/schemas/Next" }

  /r1/{instance}/{class}/{member}/{subsystem}/room/subscriptions/{subscription}/dead-letters/replay:
    parameters: *own
    post:
      operationId: replayDeadLetters
      summary: Send the oldest thousand dead letters again
      responses: *shown

  /r1/{instance}/{class}/{member}/{subsystem}/room/subscriptions/{subscription}/dead-letters/{first}:
    parameters: &dead-letter
      [*instance, *class, *member, *subsystem, *client, *id, { $ref: "#/components/parameters/first" }]
    delete:
      operationId: discardDeadLetter
      summary: Discard a dead letter
      parameters: &which-dead-letter
        - name: snapshot
          in: query
          description: Tells an entry of the first load from a message, if both have a dead letter with this number.
          schema: { type: boolean }
      responses:
        <<: *shown
        "409": *conflict

  /r1/{instance}/{class}/{member}/{subsystem}/room/subscriptions/{subscription}/dead-letters/{first}/replay:
    parameters: *dead-letter
    post:
      operationId: replayDeadLetter
      summary: Send a dead letter again, in a run of its own
      parameters: *which-dead-letter
      responses:
        <<: *shown
        "409": *conflict
