{{/* Takes (list user values), where values has nodeSelector, tolerations and affinity. */}}
{{- define "apexq.podBasics" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ first . | int }}
  runAsGroup: {{ first . | int }}
  fsGroup: {{ first . | int }}
  seccompProfile:
    type: RuntimeDefault
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "apexq.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* The top of a Deployment's spec, down to its pod's. Takes (list $ component). */}}
{{- define "apexq.podHead" -}}
{{- $values := (first .).Values -}}
selector:
  matchLabels:
    {{- include "apexq.selector" . | nindent 4 }}
template:
  metadata:
    labels:
      {{- include "apexq.selector" . | nindent 6 }}
    annotations:
      {{- /* Beats restart for new schedules too, so that a bad one fails the upgrade. */}}
      {{- $watched := list $values.settings (eq (last .) "beat" | ternary $values.schedules nil) }}
      {{- $checksum := dict "checksum/config" (toJson $watched | sha256sum) }}
      {{- merge $checksum $values.podAnnotations | toYaml | nindent 6 }}
{{- end }}

{{/*
A pod that runs the user's image. It ends inside the container, so that the caller can add to that.
Takes a dict: root, values (resources and placement), command, and perhaps env.
*/}}
{{- define "apexq.appPod" -}}
{{- $all := .root.Values -}}
{{ include "apexq.podBasics" (list $all.runAsUser .values) }}
{{- with $all.serviceAccountName }}
serviceAccountName: {{ . | quote }}
{{- end }}
{{- with $all.image.pullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
volumes:
  - name: config
    configMap:
      name: {{ include "apexq.name" .root }}-config
  - name: tmp
    emptyDir: {}
  {{- with $all.volumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
containers:
  - name: apexq
    image: {{ printf "%s:%s" $all.image.repository $all.image.tag | quote }}
    imagePullPolicy: {{ $all.image.pullPolicy }}
    command: {{ toJson .command }}
    {{- include "apexq.containerSecurity" . | nindent 4 }}
    resources:
      {{- toYaml .values.resources | nindent 6 }}
    volumeMounts:
      # A whole folder, since edits never reach a subPath.
      - {name: config, mountPath: /etc/apexq, readOnly: true}
      - {name: tmp, mountPath: /tmp}
      {{- with $all.volumeMounts }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
    {{- with $all.envFrom }}
    envFrom:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    env:
      - {name: APEXQ_APP, value: {{ $all.app | quote }}}
      - {name: APEXQ_CONFIG, value: /etc/apexq/apexq.toml}
      - {name: APEXQ_HEARTBEAT_FILE, value: /tmp/heartbeat}
      {{- if $all.redis.enabled }}
      - name: REDIS_PASSWORD
        valueFrom:
          secretKeyRef: {name: {{ include "apexq.redisSecret" .root | quote }}, key: password}
      - name: APEXQ_REDIS_URL
        value: redis://:$(REDIS_PASSWORD)@{{ include "apexq.name" .root }}-redis:6379/0
      {{- else }}
      - name: APEXQ_REDIS_URL
        valueFrom:
          secretKeyRef: {name: {{ $all.redis.urlSecret | quote }}, key: url}
      {{- end }}
      {{- with concat (.env | default list) $all.env }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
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

{{/* Takes (list $ component). */}}
{{- define "apexq.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "apexq.selector" . | nindent 8 }}
{{- end }}
