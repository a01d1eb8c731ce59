{{/*
Merges a list of maps of values, as YAML. Lists add up, and of maps and of anything else the later
wins, unless it is empty text.
*/}}
{{- define "apexq.layered" -}}
{{- $all := dict -}}
{{- range $layer := . }}{{ range $key, $value := $layer }}
{{- if kindIs "slice" $value }}
{{- $value = concat (get $all $key | default list) $value }}
{{- else if and (kindIs "map" $value) (ne $key "disruptionBudget") }}
{{- $value = mergeOverwrite (get $all $key | default dict) (deepCopy $value) }}
{{- end }}
{{- if ne (toString $value) "" }}{{ $_ := set $all $key $value }}{{ end }}
{{- end }}{{ end -}}
{{ toYaml $all }}
{{- end }}

{{/* Takes (list defaults overrides). A null among the overrides removes its key. */}}
{{- define "apexq.overridden" -}}
{{- $all := first . -}}
{{- range $key, $value := last . }}
{{- if kindIs "invalid" $value }}{{ $_ := unset $all $key }}
{{- else if eq $key "capabilities" }}{{ $_ := merge (get $all $key) $value }}
{{- else }}{{ $_ := set $all $key $value }}{{ end }}
{{- end -}}
{{ toJson $all }}
{{- end }}

{{- define "apexq.containerSecurity" -}}
{{- $locked := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
{{ include "apexq.overridden" (list $locked .securityContext) }}
{{- end }}

{{/*
The rest take a dict: id (list $ component), values (layered), and for a pod of the user's image,
args. `restartsFor` is what a pod does not notice a change of.
*/}}
{{- define "apexq.podMetadata" -}}
labels: {{ merge (include "apexq.selector" .id | fromYaml) (.values.podLabels | default dict) | toJson }}
annotations: {{ merge (dict "checksum/config" (toJson .restartsFor | sha256sum)) (.values.podAnnotations | default dict) | toJson }}
{{- end }}

{{- define "apexq.podBasics" -}}
{{- $all := (first .id).Values -}}
{{- $user := .user | default $all.runAsUser | int -}}
{{- $ids := $all.runAsUser | empty | ternary dict (dict "runAsUser" $user "runAsGroup" $user "fsGroup" $user) -}}
{{- $restricted := merge $ids (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) -}}
enableServiceLinks: false
securityContext: {{ include "apexq.overridden" (list $restricted .values.podSecurityContext) }}
{{- range $key, $value := merge (pick .values "priorityClassName" "nodeSelector" "tolerations" "affinity") (dict "imagePullSecrets" $all.image.pullSecrets) }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes (list key items). Of those that share that key, the last takes the place of the first. */}}
{{- define "apexq.distinct" -}}
{{- $key := first . -}}
{{- $latest := dict -}}
{{- range last . }}{{ $_ := set $latest (get . $key) . }}{{ end -}}
{{- range last . }}
{{- with get $latest (get . $key) }}
- {{ toJson . }}
{{- end }}
{{- $_ := unset $latest (get . $key) }}
{{- end }}
{{- end }}

{{/* It ends inside the container, so that the caller can add to that. */}}
{{- define "apexq.appPod" -}}
{{- $root := first .id -}}
{{- $all := $root.Values -}}
{{- $security := include "apexq.containerSecurity" .values -}}
{{ include "apexq.podBasics" . }}
automountServiceAccountToken: {{ ($all.serviceAccount).automountToken | default false }}
{{- with include "apexq.serviceAccount" $root }}
serviceAccountName: {{ . | quote }}
# Kubernetes fills in this old alias itself, and would then keep the account through a rollback.
serviceAccount: {{ . | quote }}
{{- end }}
{{- $volumes := list (dict "name" "config" "configMap" (dict "name" (printf "%s-config" (include "apexq.name" $root)))) (dict "name" "tmp" "emptyDir" dict) }}
{{- /* A whole folder, since edits never reach a subPath. */}}
{{- $mounts := list (dict "name" "config" "mountPath" "/etc/apexq" "readOnly" true) (dict "name" "tmp" "mountPath" "/tmp") }}
volumes:
  {{- include "apexq.distinct" (list "name" (concat $volumes (.values.volumes | default list))) | indent 2 }}
{{- $others := list }}
{{- range .values.sidecars }}
{{- if semverCompare "<1.29.0-0" $root.Capabilities.KubeVersion.Version }}{{ fail "sidecars needs Kubernetes 1.29" }}{{ end }}
{{- $others = append $others (include "apexq.overridden" (list (dict "restartPolicy" "Always" "securityContext" (fromJson $security)) .) | fromJson) }}
{{- end }}
{{- range .values.initContainers }}
{{- $others = append $others (include "apexq.overridden" (list (dict "securityContext" (fromJson $security)) .) | fromJson) }}
{{- end }}
{{- with $others }}
initContainers:
  {{- include "apexq.distinct" (list "name" .) | indent 2 }}
{{- end }}
containers:
  - name: apexq
    image: {{ include "apexq.image" $root | quote }}
    imagePullPolicy: {{ $all.image.pullPolicy }}
    {{- with $all.image.entrypoint }}
    command: {{ toJson . }}
    {{- end }}
    args: {{ toJson .args }}
    securityContext: {{ $security }}
    resources: {{ toJson (.values.resources | default dict) }}
    volumeMounts:
      {{- include "apexq.distinct" (list "mountPath" (concat $mounts (.values.volumeMounts | default list))) | indent 6 }}
    {{- with .values.envFrom }}
    envFrom: {{ toJson . }}
    {{- end }}
    env:
      - {name: APEXQ_APP, value: {{ $all.app | quote }}}
      - {name: APEXQ_OVERRIDES, value: /etc/apexq/apexq.toml}
      - {name: APEXQ_HEARTBEAT_FILE, value: /tmp/heartbeat}
      - name: {{ $all.redis.enabled | ternary "CHART_REDIS_PASSWORD" "APEXQ_REDIS_URL" }}
        {{ include "apexq.secretRef" (list $root "redis") }}
      {{- if $all.redis.enabled }}
      - {name: APEXQ_REDIS_URL, value: "redis://:$(CHART_REDIS_PASSWORD)@{{ include "apexq.name" $root }}-redis:6379/0"}
      {{- end }}
      {{- if eq (last .id) "dashboard" }}
      - name: FLOWER_BASIC_AUTH
        {{ include "apexq.secretRef" .id }}
      - name: FLOWER_METRICS_TOKEN
        valueFrom: {secretKeyRef: {{ include "apexq.metricsToken" $root }}}
      {{- end }}
      {{- range .values.env }}
      {{- if has .name (list "APEXQ_APP" "APEXQ_OVERRIDES" "APEXQ_HEARTBEAT_FILE" "APEXQ_REDIS_URL" "CHART_REDIS_PASSWORD" "FLOWER_BASIC_AUTH" "FLOWER_METRICS_TOKEN") }}
      {{- fail (printf "env sets %s, which the chart sets from its other values" .name) }}
      {{- end }}
      {{- end }}
      {{- include "apexq.distinct" (list "name" .values.env) | indent 6 }}
{{- end }}

{{/* With any disruption budget before it. It too ends inside the container. */}}
{{- define "apexq.deployment" -}}
{{- $root := first .id -}}
{{- $selector := include "apexq.selector" .id | fromYaml | toJson -}}
{{- $restartsFor := list $root.Values.settings (include "apexq.secret" (list $root "redis")) .restartsFor -}}
{{- with include "apexq.overridden" (list dict .values.disruptionBudget) | fromJson }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "apexq.metadata" $.id | nindent 2 }}
spec:
  {{- /* minAvailable wins, since a default may have brought the other. */}}
  {{- hasKey . "minAvailable" | ternary (pick . "minAvailable") . | toYaml | nindent 2 }}
  # Pods are unready while Redis is down, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {{ $selector }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "apexq.metadata" .id | nindent 2 }}
spec:
  {{- if hasKey . "replicas" }}
  replicas: {{ .replicas }}
  {{- end }}
  selector: {matchLabels: {{ $selector }}}
  template:
    metadata:
      {{- include "apexq.podMetadata" (dict "id" .id "values" .values "restartsFor" $restartsFor) | nindent 6 }}
    spec:
      terminationGracePeriodSeconds: {{ .graceSeconds | default 30 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {{ $selector }}}
      {{- include "apexq.appPod" . | nindent 6 }}
{{- end }}

{{- define "apexq.probes" -}}
startupProbe:
  exec: {command: [apexq-probe, live]}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
livenessProbe:
  exec: {command: [apexq-probe, live]}
  periodSeconds: 10
  timeoutSeconds: 5
  # A frozen process ignores SIGTERM, and would sit out the pod's whole grace period.
  terminationGracePeriodSeconds: 60
readinessProbe:
  exec: {command: [apexq-probe, ready]}
  periodSeconds: 10
  timeoutSeconds: 5
{{- end }}

{{/* The values that every pod of the user's image begins with, as YAML. */}}
{{- define "apexq.common" -}}
{{ pick .Values "env" "envFrom" "volumes" "volumeMounts" "podAnnotations" "podLabels" "initContainers" "sidecars" "podSecurityContext" "securityContext" "priorityClassName" "nodeSelector" "tolerations" "affinity" | toYaml }}
{{- end }}
