# For promtool. Each series is well for ten minutes, and then not.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="freshet",instance="a"}', values: 1+0x10 0+0x20 }
      - { series: 'freshet_state{entry="a",state="waiting"}', values: 0+0x10 1+0x20 }
      - { series: 'freshet_lag_seconds{entry="a"}', values: 3+0x10 400+0x20 }
      - { series: 'freshet_open_exceptions{entry="a"}', values: 0+0x10 2+0x20 }
      - { series: 'freshet_source_held_bytes{entry="a"}', values: 1000+0x10 20000000000+0x20 }
      - { series: 'freshet_rules_error{entry="a"}', values: 0+0x10 1+0x20 }
    alert_rule_test:
      - { alertname: FreshetDown, eval_time: 10m }
      - alertname: FreshetDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, job: freshet, instance: a }
            exp_annotations: { summary: "a does not answer. `freshet status` says why it has stopped" }
      - { alertname: FreshetStuck, eval_time: 10m }
      - alertname: FreshetStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, entry: a }
            exp_annotations: { summary: "a is not running. `freshet status` says why" }
      - { alertname: FreshetLagging, eval_time: 10m }
      - alertname: FreshetLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, entry: a }
            exp_annotations: { summary: "a is more than five minutes behind its source" }
      - { alertname: FreshetExceptionsOpen, eval_time: 10m }
      - alertname: FreshetExceptionsOpen
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, entry: a }
            exp_annotations: { summary: "a has open exceptions. See `freshet exceptions list`" }
      - { alertname: FreshetSourceLogHeld, eval_time: 10m }
      - alertname: FreshetSourceLogHeld
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, entry: a }
            exp_annotations: { summary: "The source keeps more than 10 GiB for a" }
      - { alertname: FreshetRulesNotLoaded, eval_time: 10m }
      - alertname: FreshetRulesNotLoaded
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, entry: a }
            exp_annotations: { summary: "The rule file of a is broken, and the stage would not start with it" }
