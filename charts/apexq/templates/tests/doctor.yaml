apiVersion: v1
kind: Pod
metadata:
  {{- include "apexq.metadata" (list $ "doctor") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  {{- include "apexq.appPod" (dict "root" $ "values" .Values.beat "command" (list "apexq" "doctor")) | nindent 2 }}
