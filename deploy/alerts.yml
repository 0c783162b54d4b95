# Example Prometheus rules. docs/monitoring.md describes the metrics.
#
# The dashboard and the sidecar with the active keeper both report the tasks, hence each `max by`.
groups:
  - name: fencepost
    rules:
      - alert: FencepostNoWorker
        expr: max by (fencepost_namespace, subject) (fencepost_alarms{kind="no_worker"}) > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "No worker serves {{ $labels.subject }}, which has queued tasks."
          action: Start a worker, or check the subject's spelling.
      - alert: FencepostStalled
        expr: max by (fencepost_namespace, subject) (fencepost_alarms{kind="stalled"}) > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "On {{ $labels.subject }}, a dead worker's tasks are not being taken over."
          action: Start or add workers.
      - alert: FencepostLongWait
        expr: max by (fencepost_namespace, subject) (fencepost_oldest_wait_seconds) > 600
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "A task on {{ $labels.subject }} has waited {{ $value | humanizeDuration }}."
          action: Run `fencepost status`, and `fencepost task explain` on a queued task.
      - alert: FencepostFailing
        expr: |
          max by (fencepost_namespace, subject) (
            sum without (state) (rate(fencepost_tasks_ended_total{state=~"failed|expired"}[10m]))
            / sum without (state) (rate(fencepost_tasks_ended_total[10m]))
          ) > 0.1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tasks on {{ $labels.subject }} fail or expire."
          action: See why with `fencepost task list --state failed`.
      - alert: FencepostQuestionsOpen
        expr: max by (fencepost_namespace) (fencepost_tasks{subject="_run.question", state="waiting"}) > 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: For an hour there have been open questions or escalations.
          action: Answer them in the dashboard, or from `fencepost inbox`.
      - alert: FencepostBrokerDown
        expr: fencepost_sidecar_broker_up == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot reach the brokers."
          action: Run `fencepost doctor`.
      - alert: FencepostOverloaded
        expr: sum by (instance) (rate(fencepost_sidecar_requests_total{status="429"}[5m])) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} is turning requests away."
          action: Add sidecars, or raise --max-requests.
      - alert: FencepostUnmonitored
        expr: absent(fencepost_monitor_up == 1)
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Nothing reports on the tasks, so no other alert about them can fire.
          action: Check that a dashboard or every sidecar is scraped, with a token that may read.
