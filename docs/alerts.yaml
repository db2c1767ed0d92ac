# Prometheus alert rules for weirserver. Name this file under rule_files.
# The first rule expects the scrape job to be named weirserver.
groups:
  - name: weirserver
    rules:
      - alert: WeirDown
        expr: up{job="weirserver"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: The server does not answer its scrapes.}
      - alert: WeirStoreFailing
        expr: weirserver_store_state{state=~"down|misconfigured"} == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: Redis cannot be used. The fallback decides.}
      - alert: WeirStoreEvicting
        expr: weirserver_store_state{state="evicting"} == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: Redis may evict keys and forget usage.}
      - alert: WeirUsageOwed
        expr: weirserver_store_owed_units > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: Some usage is not in Redis yet. A crash would lose it.}
      - alert: WeirTableFull
        expr: increase(weir_denials_by_reason_total{reason="full"}[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: Requests are denied for lack of room for new keys.}
      - alert: WeirSlowDecisions
        expr: histogram_quantile(0.99, rate(weirserver_decision_seconds_bucket[5m])) > 0.025
        for: 5m
        labels: {severity: warning}
        annotations: {summary: One decision in a hundred takes over 25 ms.}
      - alert: WeirGlobalLimitNearlyUsed
        expr: weirserver_global_limit_used / weirserver_global_limit_quota > 0.9
        for: 5m
        labels: {severity: warning}
        annotations: {summary: A global limit is over 90% used.}
      - alert: WeirPolicyRefused
        expr: weirserver_policy_stale == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: The latest policy was refused. The old one stands.}
      - alert: WeirPoliciesDiffer
        expr: count by (job) (count by (job, hash) (weirserver_policy_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Replicas enforce different policies.}
      - alert: WeirWebhookFailing
        expr: weirserver_webhook_pending > 0 and increase(weirserver_webhook_failures_total[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: The webhook does not accept usage alerts.}
      - alert: WeirAlertsDropped
        expr: increase(weirserver_webhook_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: Some usage alerts are only in the log.}
      - alert: WeirInFlightLimitNotHeld
        expr: increase(weirserver_unheld_grants_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: An in-flight limit applies to a proxy's calls and cannot hold for them.}
