{{- $components := dict }}
{{- range $queue, $own := .Values.queues }}
{{- $worker := include "apexq.layered" (list (include "apexq.common" $ | fromYaml) (dict "enabled" true) $.Values.worker $own) | fromYaml }}
{{- if $worker.enabled }}
{{- $component := include "apexq.workerComponent" $queue }}
{{- if hasKey $components $component }}
{{- fail (printf "queues.%s and queues.%s would both be named %s" $queue (get $components $component) $component) }}
{{- end }}
{{- $_ := set $components $component $queue }}
{{- if and $worker.threads $own.concurrency }}
{{- fail (printf "queues.%s.concurrency would be ignored, since it has threads: add threads: 0" $queue) }}
{{- end }}
{{- $id := list $ $component }}
{{- $size := toString ($worker.threads | default $worker.concurrency) }}
{{- $args := list "apexq" "worker" "--queues" $queue (ternary "--concurrency" "--threads" (not $worker.threads)) $size }}
{{- with $worker.celeryQueues }}
{{- $args = concat $args (list "--celery-queues" (uniq . | join ",")) }}
{{- end }}
{{- $pod := dict "id" $id "values" $worker "args" $args "graceSeconds" (add $worker.longestStepSeconds 60) }}
{{- if not $worker.keda.enabled }}
{{- $_ := set $pod "replicas" $worker.replicas }}
{{- else }}
{{- /* Left out of a Deployment that had it, the number would fall to 1. */}}
{{- with lookup "apps/v1" "Deployment" $.Release.Namespace (printf "%s-%s" (include "apexq.name" $) $component) }}
{{- $_ := set $pod "replicas" .spec.replicas }}
{{- end }}
{{- end }}
{{- include "apexq.deployment" $pod }}
          {{- include "apexq.probes" . | nindent 10 }}
{{- if $worker.keda.enabled }}
{{- if hasKey $own "replicas" }}
{{- fail (printf "queues.%s.replicas is set, but keda is enabled for it: use keda.minReplicas" $queue) }}
{{- else if gt (int $worker.keda.minReplicas) (int $worker.keda.maxReplicas) }}
{{- fail (printf "keda.minReplicas is above keda.maxReplicas for queues.%s" $queue) }}
{{- else if not $.Values.dashboard.enabled }}
{{- fail "keda needs dashboard.enabled, which serves the metrics" }}
{{- end }}
{{- $series := printf "{%s,queue=%q}" (include "apexq.series" $) $queue }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "apexq.metadata" $id | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "apexq.name" $ }}-{{ $component }}
  minReplicaCount: {{ $worker.keda.minReplicas }}
  maxReplicaCount: {{ $worker.keda.maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "keda needs monitoring.prometheusUrl" $.Values.monitoring.prometheusUrl | quote }}
        # Waiting steps alone would scale away the workers that are busy.
        query: {{ printf "max(apexq_queue_startable%s + apexq_queue_running%s)" $series $series | quote }}
        threshold: {{ $size | quote }}
        ignoreNullValues: "false"
{{- end }}
{{- end }}
{{- end }}
