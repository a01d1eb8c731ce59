{{/* Short enough for any suffix, such as -worker-<queue>, to fit in 63 characters. */}}
{{- define "apexq.name" -}}
{{- $name := ternary .Release.Name (printf "%s-apexq" .Release.Name) (contains "apexq" .Release.Name) -}}
{{- if gt (len $name) 30 -}}
{{- printf "%s-%s" ($name | trunc 23 | trimSuffix "-") ($name | sha256sum | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end }}

{{- define "apexq.workerComponent" -}}
worker-{{ regexReplaceAll "[^a-z0-9]+" (lower .) "-" | trunc 25 | trimAll "-" }}
{{- end }}

{{/* The next two take (list $ component). */}}
{{- define "apexq.selector" -}}
app.kubernetes.io/name: apexq
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "apexq.metadata" -}}
{{- $root := first . -}}
name: {{ include "apexq.name" $root }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "apexq.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  helm.sh/chart: {{ $root.Chart.Name }}-{{ $root.Chart.Version }}
{{- end }}

{{- define "apexq.redisSecret" -}}
{{ .Values.redis.existingSecret | default (printf "%s-redis" (include "apexq.name" .)) }}
{{- end }}

{{- define "apexq.dashboardSecret" -}}
{{ .Values.dashboard.existingSecret | default (printf "%s-dashboard" (include "apexq.name" .)) }}
{{- end }}

{{/* Selects this release's series in Prometheus. */}}
{{- define "apexq.series" -}}
namespace="{{ .Release.Namespace }}",service="{{ include "apexq.name" . }}-dashboard"
{{- end }}
