{{/* What the schema cannot say. This file renders nothing. */}}
{{- $_ := required "app is required: your App's module, such as crm.jobs" .Values.app }}
{{- $_ := required "image.repository is required: an image with apexq and your code" .Values.image.repository }}
{{- $_ := required "image.tag is required" .Values.image.tag }}

{{- with .Values.redis }}
{{- if and .enabled .urlSecret }}
{{- fail "redis.urlSecret names your own Redis, but redis.enabled is true: set that to false" }}
{{- else if not (or .enabled .urlSecret) }}
{{- fail "redis.enabled is false, so redis.urlSecret must name a Secret with the key url" }}
{{- else if and .existingSecret (not .enabled) }}
{{- fail "redis.existingSecret is for the chart's own Redis, but redis.enabled is false" }}
{{- end }}
{{- end }}

{{- $needDashboard := dict "dashboard.ingress.enabled" .Values.dashboard.ingress.enabled "monitoring.serviceMonitor" .Values.monitoring.serviceMonitor "monitoring.alerts" .Values.monitoring.alerts }}
{{- range $name, $isOn := $needDashboard }}
{{- if and $isOn (not $.Values.dashboard.enabled) }}
{{- fail (printf "%s needs dashboard.enabled" $name) }}
{{- end }}
{{- end }}
{{- if and .Values.networkPolicy.enabled (or .Values.dashboard.ingress.enabled .Values.monitoring.serviceMonitor) (not .Values.networkPolicy.dashboardFrom) }}
{{- fail "networkPolicy.dashboardFrom must name your ingress controller and Prometheus, or they cannot reach the dashboard" }}
{{- end }}

{{- range $name, $schedule := .Values.schedules }}
{{- $timings := pick $schedule "cron" "fixed_rate" "fixed_delay" "every_minutes" "hourly" "hour_of_day" | keys | sortAlpha }}
{{- if gt (len $timings) 1 }}
{{- fail (printf "schedules.%s has %s: expected one timing" $name (join " and " $timings)) }}
{{- end }}
{{- end }}

{{- range .Values.env }}
{{- if has .name (list "APEXQ_APP" "APEXQ_CONFIG" "APEXQ_HEARTBEAT_FILE" "APEXQ_REDIS_URL" "FLOWER_BASIC_AUTH") }}
{{- fail (printf "env sets %s, which the chart sets from its other values" .name) }}
{{- end }}
{{- end }}
