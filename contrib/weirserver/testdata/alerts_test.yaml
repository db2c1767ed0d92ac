# For promtool test rules. All is well for 19 minutes, and then everything goes wrong.
rule_files: [../../../docs/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="weirserver"}', values: 1x19 0x20}
      - {series: 'weirserver_store_state{state="down"}', values: 0x19 1x20}
      - {series: 'weirserver_store_state{state="up"}', values: 1x19 0x20}
      - {series: 'weirserver_store_state{state="evicting"}', values: 0x19 1x20}
      - {series: 'weirserver_store_owed_units', values: 0x19 7x20}
      - {series: 'weir_denials_by_reason_total{reason="full"}', values: 0x19 1+1x20}
      - {series: 'weir_denials_by_reason_total{reason="limited"}', values: 0+9x40}
      - {series: 'weirserver_decision_seconds_bucket{le="0.01"}', values: 0+100x19 1900x20}
      - {series: 'weirserver_decision_seconds_bucket{le="0.1"}', values: 0+100x40}
      - {series: 'weirserver_decision_seconds_bucket{le="+Inf"}', values: 0+100x40}
      - {series: 'weirserver_global_limit_used{limit="all"}', values: 90x19 91x20}
      - {series: 'weirserver_global_limit_quota{limit="all"}', values: 100x40}
      - {series: 'weirserver_policy_stale', values: 0x19 1x20}
      - {series: 'weirserver_policy_info{instance="1",hash="a"}', values: 1x40}
      - {series: 'weirserver_policy_info{instance="2",hash="a"}', values: 1x19 stale}
      - {series: 'weirserver_policy_info{instance="2",hash="b"}', values: _x20 1x20}
      - {series: 'weirserver_webhook_pending', values: 1x40}
      - {series: 'weirserver_webhook_failures_total', values: 0x19 1+1x20}
      - {series: 'weirserver_webhook_dropped_total', values: 0x19 1+1x20}
      - {series: 'weirserver_unheld_grants_total', values: 0x19 1+1x20}
    alert_rule_test:
      - {eval_time: 19m, alertname: WeirDown}
      - eval_time: 39m
        alertname: WeirDown
        exp_alerts:
          - exp_labels: {severity: critical, job: weirserver}
            exp_annotations: {summary: The server does not answer its scrapes.}
      - {eval_time: 19m, alertname: WeirStoreFailing}
      - eval_time: 39m
        alertname: WeirStoreFailing
        exp_alerts:
          - exp_labels: {severity: critical, state: down}
            exp_annotations: {summary: Redis cannot be used. The fallback decides.}
      - {eval_time: 19m, alertname: WeirStoreEvicting}
      - eval_time: 39m
        alertname: WeirStoreEvicting
        exp_alerts:
          - exp_labels: {severity: warning, state: evicting}
            exp_annotations: {summary: Redis may evict keys and forget usage.}
      - {eval_time: 19m, alertname: WeirUsageOwed}
      - eval_time: 39m
        alertname: WeirUsageOwed
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Some usage is not in Redis yet. A crash would lose it.}
      - {eval_time: 19m, alertname: WeirTableFull}
      - eval_time: 39m
        alertname: WeirTableFull
        exp_alerts:
          - exp_labels: {severity: critical, reason: full}
            exp_annotations: {summary: Requests are denied for lack of room for new keys.}
      - {eval_time: 19m, alertname: WeirSlowDecisions}
      - eval_time: 39m
        alertname: WeirSlowDecisions
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: One decision in a hundred takes over 25 ms.}
      - {eval_time: 19m, alertname: WeirGlobalLimitNearlyUsed}
      - eval_time: 39m
        alertname: WeirGlobalLimitNearlyUsed
        exp_alerts:
          - exp_labels: {severity: warning, limit: all}
            exp_annotations: {summary: A global limit is over 90% used.}
      - {eval_time: 19m, alertname: WeirPolicyRefused}
      - eval_time: 39m
        alertname: WeirPolicyRefused
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The latest policy was refused. The old one stands.}
      - {eval_time: 19m, alertname: WeirPoliciesDiffer}
      - eval_time: 39m
        alertname: WeirPoliciesDiffer
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Replicas enforce different policies.}
      - {eval_time: 19m, alertname: WeirWebhookFailing}
      - eval_time: 39m
        alertname: WeirWebhookFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The webhook does not accept usage alerts.}
      - {eval_time: 19m, alertname: WeirAlertsDropped}
      - eval_time: 39m
        alertname: WeirAlertsDropped
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Some usage alerts are only in the log.}
      - {eval_time: 19m, alertname: WeirInFlightLimitNotHeld}
      - eval_time: 39m
        alertname: WeirInFlightLimitNotHeld
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: An in-flight limit applies to a proxy's calls and cannot hold for them.}
