{{- if .Values.dashboard.enabled }}
{{- $id := list $ "dashboard" }}
{{- $values := include "apexq.layered" (list (include "apexq.common" . | fromYaml) .Values.dashboard) | fromYaml }}
{{- $prefix := include "apexq.urlPrefix" . }}
{{- $args := list "apexq" "dashboard" "--address" "0.0.0.0" "--port" "5555" (printf "--read_only=%t" $values.readOnly) }}
{{- with $prefix }}{{ $args = append $args (printf "--url_prefix=%s" .) }}{{ end }}
{{- include "apexq.deployment" (dict "id" $id "values" $values "args" $args "replicas" 1 "restartsFor" (include "apexq.secret" $id)) }}
          ports:
            - {name: http, containerPort: 5555}
          startupProbe:
            httpGet: {path: /healthcheck, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthcheck, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  {{- include "apexq.metadata" $id | nindent 2 }}
spec:
  type: ClusterIP
  selector:
    {{- include "apexq.selector" $id | nindent 4 }}
  ports:
    - {name: http, port: 5555, targetPort: http}
{{- with .Values.dashboard.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "apexq.metadata" $id | nindent 2 }}
  annotations:
    {{- toYaml .annotations | nindent 4 }}
spec:
  {{- with .className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - hosts: [{{ .host | quote }}]
      secretName: {{ .tlsSecret | quote }}
  {{- end }}
  rules:
    - host: {{ required "dashboard.ingress.host is required when the ingress is enabled" .host | quote }}
      http:
        # Everything but /metrics, which Prometheus reads inside the cluster.
        paths:
          {{- range concat (empty $prefix | ternary list (list "")) (list "/" "/apexq" "/static" "/workers" "/worker" "/tasks" "/task" "/broker" "/api" "/login" "/logout") }}
          - path: {{ $prefix }}{{ . }}
            pathType: {{ has . (list "" "/") | ternary "Exact" "Prefix" }}
            backend:
              service:
                name: {{ include "apexq.name" $ }}-dashboard
                port: {name: http}
          {{- end }}
{{- end }}
{{- end }}
{{- end }}
