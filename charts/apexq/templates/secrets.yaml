{{/* Takes (list $ component key prefix). An upgrade keeps the password that the cluster has. */}}
{{- define "apexq.generatedSecret" -}}
{{- $root := index . 0 -}}
{{- $key := index . 2 -}}
{{- $stored := lookup "v1" "Secret" $root.Release.Namespace (printf "%s-%s" (include "apexq.name" $root) (index . 1)) -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "apexq.metadata" (slice . 0 2) | nindent 2 }}
data:
  {{ $key }}: {{ dig "data" $key (print (index . 3) (randAlphaNum 32) | b64enc) $stored | quote }}
{{- end }}

{{- if and .Values.redis.enabled (not .Values.redis.existingSecret) }}
---
{{ include "apexq.generatedSecret" (list $ "redis" "password" "") }}
{{- end }}
{{- if and .Values.dashboard.enabled (not .Values.dashboard.existingSecret) }}
---
{{ include "apexq.generatedSecret" (list $ "dashboard" "basic-auth" "admin:") }}
{{- end }}
