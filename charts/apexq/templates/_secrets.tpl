{{/* Each takes (list $ component), where that is redis or dashboard. */}}

{{- define "apexq.ownSecretName" -}}
{{ include "apexq.name" (first .) }}-{{ last . }}
{{- end }}

{{- define "apexq.secretName" -}}
{{- $values := get (first .).Values (last .) -}}
{{ $values.urlSecret | default $values.existingSecret | default (include "apexq.ownSecretName" .) }}
{{- end }}

{{- define "apexq.secretKey" -}}
{{ eq (last .) "dashboard" | ternary "basic-auth" ((first .).Values.redis.enabled | ternary "password" "url") }}
{{- end }}

{{- define "apexq.secretRef" -}}
valueFrom: {secretKeyRef: {name: {{ include "apexq.secretName" . | quote }}, key: {{ include "apexq.secretKey" . }}}}
{{- end }}

{{/* Takes $. Where the dashboard and Prometheus both find the token for /metrics. */}}
{{- define "apexq.metricsToken" -}}
{{- with (.Values.monitoring).tokenSecret -}}
{name: {{ . | quote }}, key: token}
{{- else -}}
{name: {{ include "apexq.secretName" (list . "dashboard") | quote }}, key: basic-auth}
{{- end -}}
{{- end }}

{{/* In base64: what the cluster has or else, if it is ours to make, the same new one each time. */}}
{{- define "apexq.secret" -}}
{{- $root := first . -}}
{{- $values := get $root.Values (last .) -}}
{{- if not (hasKey $values "_secret") -}}
{{- $new := print (eq (last .) "dashboard" | ternary "admin:" "") (randAlphaNum 32) | b64enc -}}
{{- $stored := lookup "v1" "Secret" $root.Release.Namespace (include "apexq.secretName" .) -}}
{{- $isOurs := not (or $values.urlSecret $values.existingSecret) -}}
{{- $_ := set $values "_secret" (dig "data" (include "apexq.secretKey" .) (ternary $new "" $isOurs) $stored) -}}
{{- end -}}
{{- $values._secret -}}
{{- end }}
