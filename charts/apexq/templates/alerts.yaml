{{/*
Takes (list $ metric label). It looks back and drops the pod's labels, so that an alert which is
pending outlasts a replacement of the dashboard's pod.
*/}}
{{- define "apexq.steady" -}}
max by (namespace, service, {{ last . }}) (max_over_time({{ index . 1 }}{ {{- include "apexq.series" (first .) -}} }[10m]))
{{- end }}

{{- if .Values.monitoring.alerts }}
{{- $series := printf "{%s}" (include "apexq.series" .) }}
{{- $failures := printf "apexq_jobs_ended_total{%s,outcome=~\"failed|errors\"}[15m]" (include "apexq.series" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "apexq.metadata" (list $ "alerts") | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: apexq
      rules:
        - alert: ApexqStoreUnreachable
          expr: apexq_store_up{{ $series }} == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: Redis does not answer, so nothing fires, runs or is accepted.
        - alert: ApexqNoBeat
          expr: >-
            time() - apexq_beat_last_tick_timestamp_seconds{{ $series }} > 120
            or absent(apexq_store_up{{ $series }})
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No beat is ticking, or the dashboard is down. Nothing may be firing.
        - alert: ApexqNoWorker
          expr: apexq_queue_workers{{ $series }} == 0 and apexq_queue_startable{{ $series }} > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: Steps wait in the queue {{ "{{ $labels.queue }}" }}, and no worker reads it.
        - alert: ApexqStaleTrigger
          # Its last fire has had no success for that long, or its next one is that overdue.
          expr: >-
            {{ include "apexq.steady" (list $ "apexq_trigger_last_fire_timestamp_seconds" "trigger") }}
            > {{ include "apexq.steady" (list $ "apexq_trigger_last_success_timestamp_seconds" "trigger") }}
            or {{ include "apexq.steady" (list $ "apexq_trigger_next_fire_timestamp_seconds" "trigger") }} < time() - 120
          for: {{ int .Values.monitoring.staleTriggerSeconds }}s
          labels: {severity: warning}
          annotations:
            summary: The trigger {{ "{{ $labels.trigger }}" }} has not had a successful run.
        - alert: ApexqScheduleOverdue
          expr: apexq_trigger_overdue{{ $series }} == 1
          labels: {severity: critical}
          annotations:
            summary: The trigger {{ "{{ $labels.trigger }}" }} had no ok run within its finish_within.
        - alert: ApexqJobsFailing
          # Not increase(), which would miss what failed between two pods of the dashboard.
          expr: >-
            sum by (namespace, service, name) (
            max by (namespace, service, name, outcome) (max_over_time({{ $failures }}))
            - min by (namespace, service, name, outcome) (min_over_time({{ $failures }}))
            ) > {{ int .Values.monitoring.toleratedFailures }}
          labels: {severity: warning}
          annotations:
            summary: "{{ "{{ $value }} of the job {{ $labels.name }}" }} failed in the last 15 minutes."
        - alert: ApexqOldBacklog
          expr: apexq_queue_oldest_seconds{{ $series }} > {{ int .Values.monitoring.oldBacklogSeconds }}
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: Steps are waiting too long in the queue {{ "{{ $labels.queue }}" }}.
        - alert: ApexqQuotaNearlyUsed
          expr: apexq_quota_used{{ $series }} >= 0.8 * apexq_quota_limit{{ $series }}
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: 80% of the daily quota is used.
        - alert: ApexqRedisFilling
          # Up to 70% it may be full of ok records, which give way.
          expr: apexq_redis_memory_used_bytes{{ $series }} > 0.75 * apexq_redis_memory_limit_bytes{{ $series }}
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: Redis is over 75% of maxmemory. At 80% it refuses new work.
{{- end }}
