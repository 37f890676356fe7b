# Prometheus alert rules for `postern serve --metrics ADDR`, scraped as the job "postern".
groups:
  - name: postern
    rules:
      - alert: PosternDown
        expr: up{job="postern"} == 0 or absent(up{job="postern"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "postern {{ $labels.instance }} does not answer. If it has stopped, its clients have no way out."

      - alert: PosternNotReady
        expr: postern_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "postern {{ $labels.instance }} cannot write its log, rules or state. postern ctl status says which."

      - alert: PosternSessionQuarantined
        expr: postern_sessions_quarantined > 0
        labels: {severity: critical}
        annotations:
          summary: "postern {{ $labels.instance }} holds {{ $value }} in quarantine. postern console says why."

      - alert: PosternOnlyMonitors
        expr: postern_monitor == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "postern {{ $labels.instance }} lets through what lacks a rule. postern ctl status says for whom."

      - alert: PosternDegraded
        expr: postern_degraded == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "postern {{ $labels.instance }} cannot reach etcd, and does not hear of other nodes' kills."

      - alert: PosternRulesRestored
        expr: increase(postern_events_total{reason="rules_restored"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Something changed the firewall rules of postern {{ $labels.instance }}, which put them back."

      - alert: PosternAlertUndelivered
        expr: increase(postern_events_total{reason="alert_failed"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "postern {{ $labels.instance }} gave up on an alert. Its audit log names the receiver."

      - alert: PosternPolicyStale
        expr: postern_policy_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "postern {{ $labels.instance }} could not reload, and keeps its old policy. postern ctl status says why."

      - alert: PosternApprovalWaiting
        expr: postern_pending > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Flows wait for an operator at postern {{ $labels.instance }}. postern ctl pending lists them."

      # A port scan that the policy refuses passes this rate too: raise it where those are usual.
      - alert: PosternManyRefusals
        expr: sum by (instance) (rate(postern_decisions_total{verdict="deny"}[5m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "postern {{ $labels.instance }} has long refused more than 5 attempts a second."

      - alert: PosternFewDescriptorsLeft
        expr: postern_process_open_fds / postern_process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "postern {{ $labels.instance }} uses over 80% of its file descriptors."
