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
    - port: http
      path: /metrics
      authorization:
        type: Bearer
        credentials: {{ include "apexq.metricsToken" $ }}
{{- end }}
{{- end }}
