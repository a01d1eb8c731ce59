{{- $id := list $ "beat" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "apexq.metadata" $id | nindent 2 }}
spec:
  replicas: {{ .Values.beat.replicas }}
  {{- include "apexq.podHead" $id | nindent 2 }}
    spec:
      {{- include "apexq.spread" $id | nindent 6 }}
      {{- include "apexq.appPod" (dict "root" $ "values" .Values.beat "command" (list "apexq" "beat")) | nindent 6 }}
          {{- include "apexq.probes" . | nindent 10 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "apexq.metadata" $id | nindent 2 }}
spec:
  maxUnavailable: 1
  # Beats are unready while Redis is down, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "apexq.selector" $id | nindent 6 }}
