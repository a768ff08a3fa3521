# Prometheus alert rules for messageroom. Name this file under `rule_files`, and scrape the admin listener of every
# node in a job called `messageroom`. operations.md says what to do about each.
#
# What is read from the database is the same on every node of a cluster, so those rules drop `instance`.
groups:
  - name: messageroom
    rules:
      - alert: MessageroomDown
        expr: up{job="messageroom"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Nothing is published or delivered there. See `journalctl -u messageroom`.

      - alert: MessageroomDatabaseDown
        expr: messageroom_database_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read its database"
          description: Its backlog and seal metrics are absent, so the alerts on those are silent.

      - alert: MessageroomStopped
        expr: messageroom_alarms{alarm=~"store|disk|gateway|key|restore"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The alarm {{ $labels.alarm }} stops publishing or delivery
          description: Run `messageroom status` for its cause.

      # Certificates and subscribers have rules of their own below.
      - alert: MessageroomAlarm
        expr: messageroom_alarms{alarm!~"store|disk|gateway|key|restore|certificate|subscription"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The alarm {{ $labels.alarm }} is active
          description: Run `messageroom status` for its cause.

      - alert: MessageroomSubscriberFailing
        expr: sum without (state) (max without (instance) (messageroom_subscriptions{state=~"failing|suspended"})) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} subscription(s) to {{ $labels.room }} take nothing"
          description: The console's overview tells who must fix each, and how.

      # Raise this for a room whose subscribers pull only now and then.
      - alert: MessageroomBacklogOld
        expr: max without (instance) (messageroom_backlog_age_seconds) > 6 * 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A message in {{ $labels.room }} has waited {{ $value | humanizeDuration }}
          description: It is lost to that subscriber when the retention ends. See `messageroom subscriptions`.

      - alert: MessageroomDeadLetters
        expr: max without (instance) (messageroom_dead_letters) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.room }} has {{ $value }} dead letter(s)"
          description: Replay or discard them in the console, or with `messageroom dead-letters`.

      - alert: MessageroomSlowCommits
        expr: histogram_quantile(0.99, rate(messageroom_commit_duration_seconds_bucket[10m])) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Commits on {{ $labels.instance }} take {{ $value | humanizeDuration }}
          description: Every publish and delivery waits for one. Look at the disk, or the way to PostgreSQL.

      # Keep this well above `seal-interval`.
      - alert: MessageroomLogNotSealed
        expr: max without (instance) (messageroom_unsealed_age_seconds) > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Log records have had no seal for {{ $value | humanizeDuration }}
          description: Until they have one, they cannot be proved. See the alarms `seal` and `key`.

      - alert: MessageroomCertificateExpiring
        expr: messageroom_certificate_expiry_timestamp_seconds - time() < 30 * 86400 >= 7 * 86400
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.file }} expires in {{ $value | humanizeDuration }}"
          description: Replace the file. It is loaded with no restart.

      - alert: MessageroomCertificateExpiringSoon
        expr: messageroom_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.file }} expires within a week, or has"
          description: Replace the file. It is loaded with no restart.
