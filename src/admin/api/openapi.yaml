# Served as /api/v1/openapi.json.
openapi: 3.0.3
info:
  title: messageroom admin API
  version: set when served
  license: { name: MIT }
  description: >-
    For operators. Any token may call what is tagged `viewer`. What is tagged `admin` changes something or shows
    personal data, needs a token with that role, and is logged with the token's name. A list's `next` is the `after`
    of its next page. A query parameter that is blank counts as absent. A query parameter, a field or a value that is
    not described here gets 400.
servers:
  - url: /api/v1
security:
  - token: []
tags:
  - { name: viewer, description: Open to any token. }
  - { name: admin, description: Needs the role admin. }

components:
  securitySchemes:
    token: { type: http, scheme: bearer }
  parameters:
    id: { name: id, in: path, required: true, schema: { $ref: "#/components/schemas/Id" } }
    decision: { name: decision, in: path, required: true, schema: { type: string, enum: [approve, reject, revoke] } }
    after: { name: after, in: query, schema: { type: string } }
    limit: { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 1000, default: 100 } }
    inRoom: { name: room, in: query, required: true, schema: { $ref: "#/components/schemas/ClientId" } }
    room: { name: room, in: query, schema: { $ref: "#/components/schemas/ClientId" } }
    subscription: { name: subscription, in: query, schema: { $ref: "#/components/schemas/Id" } }
    search: { name: search, in: query, description: "Any part of a subscriber's id, in any case.", schema: { type: string } }
  responses:
    Problem:
      description: An error. 401 for a bad token, 403 for a viewer's, 404, 409, 400, or 503 if the database fails.
      content:
        application/json:
          schema:
            type: object
            required: [type, message, detail]
            properties: { type: { type: string }, message: { type: string }, detail: { type: string } }
    Subscription:
      description: The subscription as it now stands.
      content: { application/json: { schema: { $ref: "#/components/schemas/Subscription" } } }
    Table:
      description: Every match, as CSV in UTF-8. A cell that a spreadsheet would run starts with an apostrophe.
      content: { text/csv: { schema: { type: string } } }
  schemas:
    Id: &id { type: string, format: uuid }
    ClientId: &client { type: string, example: DEV/GOV/1001/births }
    Count: &count { type: integer, minimum: 0 }
    Time: &time { type: string, format: date-time }
    OptionalTime: &optional-time { type: string, format: date-time, nullable: true }
    OptionalText: &optional-text { type: string, nullable: true }
    Condition:
      description: A subscription's state, health and lag in one word.
      type: string
      enum: &conditions [failing, suspended, held, paused, pending, behind, current, rejected, revoked]
    Fate: { type: string, enum: [dead, pending, skipped, delivered, not_due] }
    Role: { type: string, enum: [admin, viewer] }
    Explanation: &explanation
      description: An error in plain words, if it is one that we know.
      type: object
      nullable: true
      required: [meaning, who, remedy]
      properties:
        meaning: { type: string }
        who: { type: string, enum: [subscriber, their_gateway, our_gateway, operator, publisher, nobody] }
        remedy: { type: string }
    Room:
      type: object
      required: [id, access, head, messages, bytes, held, subscriptions, backlog, dead_letters]
      properties:
        id: *client
        access: { type: string, enum: [public, private] }
        requests: { type: boolean }
        held: { type: boolean }
        head: { <<: *count, description: The newest sequence. }
        messages: *count
        bytes: *count
        subscriptions: *count
        failing: *count
        suspended: *count
        paused: *count
        pending: *count
        backlog: { <<: *count, description: "Deliveries still to make, over all subscriptions." }
        oldest_waiting: *optional-time
        dead_letters: *count
        description: { <<: *optional-text, description: Only in `/rooms`. }
        retention: { <<: *optional-text, description: Only in `/rooms`. }
    Message: &message
      type: object
      required: [id, sequence, published, publisher, size, withdrawn]
      properties:
        id: *id
        sequence: *count
        published: *time
        publisher: *client
        event_type: *optional-text
        size: *count
        withdrawn: { type: boolean }
    Whose:
      type: object
      required: [kind, room, client, target]
      properties:
        kind: { type: string, enum: [room, queue, replies, bridge] }
        room: { <<: *client, description: "The room, or the sender of the calls." }
        label: { <<: *optional-text, description: "A queue's service, or a bridge's name." }
        client: *client
        target: { type: string, description: "The service, or a pull subscription's name." }
    Subscription:
      allOf:
        - $ref: "#/components/schemas/Whose"
        - type: object
          description: It also has the options that its owner set, under the names that the owner uses.
          required: [id, state, condition, created, mode, position, head, lag, dead_letters, attempts]
          properties:
            id: *id
            state: { type: string, enum: [active, paused, suspended, pending, rejected, revoked] }
            condition: { $ref: "#/components/schemas/Condition" }
            created: *time
            mode: { type: string, enum: [push, notify, pull] }
            position: *count
            head: *count
            lag: *count
            next_message: { <<: *message, nullable: true }
            dead_letters: *count
            attempts: { <<: *count, description: Failures in a row. }
            failing_since: *optional-time
            next_attempt: *optional-time
            last_error: *optional-text
            explanation: *explanation
            revoked_backlog:
              description: What a revocation has set aside. `expired` counts the messages that retention has removed since.
              type: object
              nullable: true
              required: [messages, dead_letters, expired]
              properties: { messages: *count, dead_letters: *count, expired: *count }
            notice: { type: string, description: "After a seek: where it landed and why, if not where it was sent." }
    DeadLetter:
      allOf:
        - $ref: "#/components/schemas/Whose"
        - type: object
          required: [subscription, first, last, count, state, reason, at]
          properties:
            subscription: *id
            first: *count
            last: { <<: *count, description: Only an expired one covers more than one message. }
            count: *count
            message_id: { <<: *id, nullable: true }
            state: { type: string, enum: [dead, replaying, expired] }
            reason: { type: string }
            at: *time
            explanation: *explanation
    Selection:
      description: The dead letters that match every field. With none of the first three, `all` must be true.
      type: object
      additionalProperties: false
      properties:
        room: *client
        subscription: *id
        search: { type: string }
        sequence: { <<: *count, description: Needs `room` or `subscription`. }
        as_of: { <<: *time, description: Spares those made later. A list gives the value that selects just what it counted. }
        all: { type: boolean }
    Delivery:
      type: object
      required: [subscription, subscriber, target, state, attempts, timeline, steps_omitted]
      properties:
        subscription: *id
        subscriber: *client
        target: { type: string }
        state: { $ref: "#/components/schemas/Fate" }
        attempts: *count
        delivered: *optional-time
        why: { <<: *optional-text, description: Why it has not arrived. }
        error: *optional-text
        explanation: *explanation
        condition: { <<: *optional-text, description: "The subscription's, unless it has ended." }
        steps_omitted: { <<: *count, description: Left out after the timeline's second step. }
        timeline:
          type: array
          items:
            type: object
            required: [at, what]
            properties:
              at: *time
              what:
                type: string
                enum: [sent, delivered, acknowledged, failed, dead, suspended, replay, discard, seek, revoke, reinstate, unsubscribe, change]
              status: { type: integer, nullable: true }
              error: *optional-text
              token: *optional-text
    Alarms: &alarms
      description: This node's.
      type: array
      items:
        type: object
        required: [subject, message, since]
        properties: { subject: { type: string }, message: { type: string }, since: *time }
    Nodes: &nodes
      description: Empty unless the database is shared.
      type: array
      items:
        type: object
        required: [id, name, started, subscriptions]
        properties: { id: { type: integer }, name: { type: string }, started: *time, subscriptions: *count }
    Applicants: &applicants
      type: array
      items: { type: object, required: [client, since], properties: { client: *client, since: *time } }
    Subscriptions: &subscriptions { type: array, items: { $ref: "#/components/schemas/Subscription" } }
    Token:
      type: object
      required: [name, role, created, created_by]
      properties:
        name: { type: string }
        role: { $ref: "#/components/schemas/Role" }
        created: *time
        created_by: { type: string }
        token: { type: string, description: Only when it is made. }

paths:
  /openapi.json:
    get:
      operationId: getOpenApi
      tags: [viewer]
      summary: This document
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200": { description: OpenAPI 3.0., content: { application/json: { schema: { type: object } } } }
  /status:
    get:
      operationId: getStatus
      tags: [viewer]
      summary: Everything at a glance
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: The state of the installation.
          content:
            application/json:
              schema:
                type: object
                required: [version, rooms, queues, bridges, troubled, troubled_total, nodes, alarms, seals]
                properties:
                  version: { type: string }
                  rooms: { type: array, items: { $ref: "#/components/schemas/Room" } }
                  queues: { <<: *subscriptions, description: The 100 most in need. }
                  bridges: *subscriptions
                  troubled: { <<: *subscriptions, description: "The worst of those that fail, are suspended or have dead letters." }
                  troubled_total: *count
                  nodes: *nodes
                  alarms: *alarms
                  seals:
                    type: object
                    properties:
                      number: { type: integer, nullable: true }
                      sealed: *optional-time
                      unsealed_since: *optional-time
                      unstamped_since: *optional-time
  /alarms:
    get:
      operationId: listAlarms
      tags: [viewer]
      summary: The alarms that stand
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: The widest in effect first.
          content:
            application/json:
              schema:
                type: object
                required: [alarms]
                properties:
                  alarms: *alarms
  /certificates:
    get:
      operationId: listCertificates
      tags: [viewer]
      summary: The configured certificates and their expiry
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: Of each file, the one that expires first.
          content:
            application/json:
              schema:
                type: object
                required: [certificates]
                properties:
                  certificates:
                    type: array
                    items:
                      type: object
                      required: [file, subject, fingerprint, ours, expires]
                      properties:
                        file: { type: string }
                        subject: { type: string }
                        fingerprint: { type: string }
                        ours: { type: boolean, description: Whether we hold its key. }
                        expires: *time
  /nodes:
    get:
      operationId: listNodes
      tags: [viewer]
      summary: The nodes of the cluster
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: Those that are alive.
          content:
            application/json:
              schema:
                type: object
                required: [nodes]
                properties:
                  nodes: *nodes
  /rooms:
    get:
      operationId: listRooms
      tags: [viewer]
      summary: The rooms
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: Those that are configured, or still have a backlog.
          content:
            application/json:
              schema:
                type: object
                required: [rooms]
                properties:
                  rooms: { type: array, items: { $ref: "#/components/schemas/Room" } }
  /rooms/history:
    get:
      operationId: getHistory
      tags: [viewer]
      summary: A room's throughput and backlog over time
      parameters:
        - $ref: "#/components/parameters/inRoom"
        - { name: span, in: query, schema: { type: string, enum: [15m, 1h, 24h], default: 1h } }
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: Oldest first, since this node started. `delivered` and `failed` are its own share.
          content:
            application/json:
              schema:
                type: object
                required: [points]
                properties:
                  points:
                    type: array
                    items:
                      type: object
                      properties: { from: *time, to: *time, published: *count, delivered: *count, failed: *count, backlog: *count }
  /confirm-clock:
    post:
      operationId: confirmClock
      tags: [admin]
      summary: Say that the clock is right, which ends the clock alarm
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: The time that is now trusted.
          content:
            application/json:
              schema:
                type: object
                required: [time]
                properties:
                  time: { type: string, format: date-time }
  /release:
    get:
      operationId: releaseWarning
      tags: [admin]
      summary: Tell what a release may bring back
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: The warning is null if everything was carried over from the replaced database.
          content:
            application/json:
              schema:
                type: object
                required: [warning]
                properties:
                  warning: { type: string, nullable: true }
    post:
      operationId: release
      tags: [admin]
      summary: End the hold after a restore
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                confirmed: { type: boolean, description: "Release in spite of a warning. Without it, a warning gives 409." }
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: How many rooms were held.
          content:
            application/json:
              schema:
                type: object
                required: [released]
                properties:
                  released: *count
  /tokens:
    get:
      operationId: listTokens
      tags: [admin]
      summary: The named tokens
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: By name.
          content:
            application/json:
              schema:
                type: object
                required: [tokens]
                properties:
                  tokens: { type: array, items: { $ref: "#/components/schemas/Token" } }
    post:
      operationId: createToken
      tags: [admin]
      summary: Make a token
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name, role]
              properties:
                name: { type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$" }
                role: { $ref: "#/components/schemas/Role" }
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: The only time that the token is told.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Token" }
  /tokens/{name}:
    delete:
      operationId: revokeToken
      tags: [admin]
      summary: Revoke a token, and end its sessions
      parameters:
        - { name: name, in: path, required: true, schema: { type: string } }
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: It is revoked.
          content:
            application/json:
              schema:
                type: object
                required: [name, revoked]
                properties:
                  name: { type: string }
                  revoked: { type: boolean }
  /subscriptions:
    get:
      operationId: listSubscriptions
      tags: [viewer]
      summary: Subscriptions, queues and bridges
      parameters:
        - $ref: "#/components/parameters/room"
        - $ref: "#/components/parameters/search"
        - { name: kind, in: query, schema: { type: string, enum: [room, queue, replies, bridge] } }
        - { name: condition, in: query, schema: { type: string, enum: *conditions } }
        - { name: troubled, in: query, description: "Only those that fail, are suspended or have dead letters.", schema: { type: boolean } }
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: The most urgent first.
          content:
            application/json:
              schema:
                type: object
                required: [subscriptions, next, total]
                properties:
                  subscriptions: *subscriptions
                  next: *optional-text
                  total: *count
  /subscriptions/{id}:
    get:
      operationId: getSubscription
      tags: [viewer]
      summary: One subscription
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200": { $ref: "#/components/responses/Subscription" }
  /subscriptions/{id}/pause:
    post:
      operationId: pause
      tags: [admin]
      summary: Stop sending; its messages wait
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200": { $ref: "#/components/responses/Subscription" }
  /subscriptions/{id}/resume:
    post:
      operationId: resume
      tags: [admin]
      summary: Go on after a pause or a 410, or end a back-off
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200": { $ref: "#/components/responses/Subscription" }
  /subscriptions/{id}/seek:
    post:
      operationId: seek
      tags: [admin]
      summary: Start a new run from another message
      parameters:
        - $ref: "#/components/parameters/id"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [from]
              properties:
                from: { description: "`now`, `earliest`, a sequence or an RFC 3339 time that is not in the future.", oneOf: [{ type: string }, *count] }
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200": { $ref: "#/components/responses/Subscription" }
  /subscriptions/{id}/skip:
    post:
      operationId: skip
      tags: [admin]
      summary: Make a dead letter of its next message
      parameters:
        - $ref: "#/components/parameters/id"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                sequence: { <<: *count, description: Only if this is the next message. }
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200": { $ref: "#/components/responses/Subscription" }
  /subscriptions/{id}/reinstate:
    post:
      operationId: reinstate
      tags: [admin]
      summary: Give back the backlog and dead letters that a revocation set aside, once its owner is let in again
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200": { $ref: "#/components/responses/Subscription" }
  /subscriptions/{id}/dismiss:
    post:
      operationId: dismiss
      tags: [admin]
      summary: Give up what a revocation set aside, and end its alarm
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200": { $ref: "#/components/responses/Subscription" }
  /subscriptions/{id}/{decision}:
    post:
      operationId: decideBySubscription
      tags: [admin]
      summary: Approve, reject or revoke its owner in its room
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/decision"
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200": { $ref: "#/components/responses/Subscription" }
  /requests:
    get:
      operationId: listRequests
      tags: [viewer]
      summary: The clients that ask to be let in
      parameters:
        - $ref: "#/components/parameters/inRoom"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: By id.
          content:
            application/json:
              schema:
                type: object
                required: [requests, next]
                properties:
                  requests: *applicants
                  next: *optional-text
  /requests/{decision}:
    post:
      operationId: decide
      tags: [admin]
      summary: Approve, reject or revoke a client
      parameters:
        - $ref: "#/components/parameters/decision"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [room, client]
              properties:
                room: *client
                client: *client
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: It is done.
          content:
            application/json:
              schema:
                type: object
                required: [room, client, decision]
                properties:
                  room: *client
                  client: *client
                  decision: { type: string }
  /approvals:
    get:
      operationId: listApprovals
      tags: [viewer]
      summary: The clients that were let in on request
      parameters:
        - $ref: "#/components/parameters/inRoom"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: By id.
          content:
            application/json:
              schema:
                type: object
                required: [approvals, next]
                properties:
                  approvals: *applicants
                  next: *optional-text
  /dead-letters:
    get:
      operationId: listDeadLetters
      tags: [viewer]
      summary: Dead letters
      parameters:
        - $ref: "#/components/parameters/room"
        - $ref: "#/components/parameters/subscription"
        - $ref: "#/components/parameters/search"
        - { name: sequence, in: query, schema: *count }
        - { name: as_of, in: query, description: Leaves out those made later., schema: *time }
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: By subscription, then oldest first.
          content:
            application/json:
              schema:
                type: object
                required: [dead_letters, next, total, as_of]
                properties:
                  dead_letters: { type: array, items: { $ref: "#/components/schemas/DeadLetter" } }
                  next: *optional-text
                  total: *count
                  as_of: *time
  /dead-letters.csv:
    get:
      operationId: downloadDeadLetters
      tags: [viewer]
      summary: Dead letters as a table
      parameters:
        - $ref: "#/components/parameters/room"
        - $ref: "#/components/parameters/subscription"
        - $ref: "#/components/parameters/search"
        - { name: sequence, in: query, schema: *count }
        - { name: as_of, in: query, description: Leaves out those made later., schema: *time }
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200": { $ref: "#/components/responses/Table" }
  /dead-letters/replay:
    post:
      operationId: replay
      tags: [admin]
      summary: Send dead letters again
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Selection" }
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: How many. Those that have expired or are on their way are left.
          content:
            application/json:
              schema:
                type: object
                required: [replayed]
                properties:
                  replayed: *count
  /dead-letters/discard:
    post:
      operationId: discard
      tags: [admin]
      summary: Give dead letters up for good
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Selection" }
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: How many.
          content:
            application/json:
              schema:
                type: object
                required: [discarded]
                properties:
                  discarded: *count
  /messages:
    get:
      operationId: listMessages
      tags: [viewer]
      summary: A room's messages, without their content
      parameters:
        - $ref: "#/components/parameters/inRoom"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: Newest first.
          content:
            application/json:
              schema:
                type: object
                required: [messages, next]
                properties:
                  messages: { type: array, items: { $ref: "#/components/schemas/Message" } }
                  next: *optional-text
  /messages/{id}:
    get:
      operationId: getMessage
      tags: [viewer]
      summary: One message across all subscribers
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/search"
        - $ref: "#/components/parameters/subscription"
        - { name: state, in: query, schema: { $ref: "#/components/schemas/Fate" } }
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: What needs attention comes first. It also has the fields of `Message`.
          content:
            application/json:
              schema:
                type: object
                required: [id, sequence, kind, room, expired, totals, deliveries, next]
                properties:
                  id: *id
                  sequence: *count
                  kind: { type: string }
                  room: *client
                  expired: { type: boolean, description: Only the log still tells of it. }
                  missing: { type: array, items: { type: string }, description: The archived periods whose files are not in the archive folder. }
                  totals: { type: object, additionalProperties: *count }
                  deliveries: { type: array, items: { $ref: "#/components/schemas/Delivery" } }
                  next: *optional-text
  /messages/{id}/content:
    get:
      operationId: getContent
      tags: [admin]
      summary: A message's key and headers, and subscribers' replies
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/subscription"
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: What is still kept.
          content:
            application/json:
              schema:
                type: object
                required: [headers, replies]
                properties:
                  key: *optional-text
                  content_type: *optional-text
                  headers: { type: object, additionalProperties: { type: string } }
                  replies:
                    description: To the latest 20 attempts that failed.
                    type: array
                    items:
                      type: object
                      properties:
                        at: *time
                        subscription: *id
                        target: { type: string }
                        status: { type: integer, nullable: true }
                        reply: { type: string }
  /messages/{id}/body:
    get:
      operationId: getBody
      tags: [admin]
      summary: A message's body
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: The publisher's bytes.
          content: { application/octet-stream: { schema: { type: string, format: binary } } }
  /messages/{id}/evidence:
    get:
      operationId: getEvidence
      tags: [admin]
      summary: The evidence for a message
      parameters:
        - $ref: "#/components/parameters/id"
        - { name: recipient, in: query, schema: *client }
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: For `messageroom verify`. Its records are sealed first.
          content: { application/zip: { schema: { type: string, format: binary } } }
  /log:
    get:
      operationId: searchLog
      tags: [viewer]
      summary: Search the message log
      parameters:
        - $ref: "#/components/parameters/room"
        - $ref: "#/components/parameters/subscription"
        - { name: message, in: query, schema: *id }
        - { name: client, in: query, description: "A member's id takes in its subsystems.", schema: *client }
        - { name: kind, in: query, description: "A kind of record, in any case.", schema: { type: string } }
        - { name: text, in: query, description: "Anywhere in the record; case counts.", schema: { type: string } }
        - { name: acts, in: query, description: "Only what was done with a token.", schema: { type: boolean } }
        - { name: since, in: query, description: "RFC 3339, a date, or an age such as 2h.", schema: { type: string } }
        - { name: until, in: query, schema: { type: string } }
        - { name: personal, in: query, description: "With each record's erasable part. Needs the role admin.", schema: { type: boolean } }
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: Newest first. A call searches for a bounded time, so a page may be empty and yet have a `next`.
          content:
            application/json:
              schema:
                type: object
                required: [records, next, searched_to]
                properties:
                  records: { type: array, items: { type: object, required: [node, "n", at, kind] } }
                  next: *optional-text
                  searched_to: *optional-time
                  archived_until: { <<: *optional-time, description: "Records up to this time are in archive files, which this call does not search." }
  /log.csv:
    get:
      operationId: downloadLog
      tags: [viewer]
      summary: The same search, as a table
      parameters:
        - $ref: "#/components/parameters/room"
        - $ref: "#/components/parameters/subscription"
        - { name: message, in: query, schema: *id }
        - { name: client, in: query, description: "A member's id takes in its subsystems.", schema: *client }
        - { name: kind, in: query, description: "A kind of record, in any case.", schema: { type: string } }
        - { name: text, in: query, description: "Anywhere in the record; case counts.", schema: { type: string } }
        - { name: acts, in: query, description: "Only what was done with a token.", schema: { type: boolean } }
        - { name: since, in: query, description: "RFC 3339, a date, or an age such as 2h.", schema: { type: string } }
        - { name: until, in: query, schema: { type: string } }
        - { name: personal, in: query, description: "With each record's erasable part. Needs the role admin.", schema: { type: boolean } }
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200": { $ref: "#/components/responses/Table" }
  /seal:
    post:
      operationId: seal
      tags: [admin]
      summary: Seal and time-stamp the log now
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: It is sealed.
          content:
            application/json:
              schema:
                type: object
                required: [stamping_error]
                properties:
                  stamping_error: *optional-text
  /erase:
    post:
      operationId: erase
      tags: [admin]
      summary: Erase a message, or every message with a key
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                message: *id
                key: { type: string }
                room: *client
                dry_run: { type: boolean, description: "Tell what would be erased, and erase nothing." }
      responses:
        default: { $ref: "#/components/responses/Problem" }
        "200":
          description: What was erased.
          content:
            application/json:
              schema:
                type: object
                required: [messages, beyond_reach]
                properties:
                  messages: { type: array, items: { type: object, required: [id, room, sequence, recipients] } }
                  beyond_reach: { type: array, items: { type: string } }
