{{- $series := printf "{%s}" (include "apexq.series" .) }}
{{- with .Values.monitoring }}
{{- if .serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "apexq.metadata" (list $ "metrics") | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "apexq.selector" (list $ "dashboard") | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics}
{{- end }}
{{- if .alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "apexq.metadata" (list $ "alerts") | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: apexq
      rules:
        - alert: ApexqNoBeat
          expr: >-
            time() - apexq_beat_last_tick_timestamp_seconds{{ $series }} > 120
            or absent(apexq_beat_last_tick_timestamp_seconds{{ $series }})
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No beat is ticking, or Redis or the dashboard is down. Nothing may be firing.
        - alert: ApexqStaleTrigger
          # Its last fire has had no success for that long, or its next one is that overdue.
          expr: >-
            apexq_trigger_last_fire_timestamp_seconds{{ $series }}
            > apexq_trigger_last_success_timestamp_seconds{{ $series }}
            or apexq_trigger_next_fire_timestamp_seconds{{ $series }} < time() - 120
          for: {{ int .staleTriggerSeconds }}s
          labels: {severity: warning}
          annotations:
            summary: The trigger {{ "{{ $labels.trigger }}" }} has not had a successful run.
        - alert: ApexqOldBacklog
          expr: apexq_queue_oldest_seconds{{ $series }} > {{ int .oldBacklogSeconds }}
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
{{- end }}
{{- end }}
