{{- if .Values.redis.enabled }}
{{- $id := list $ "redis" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "apexq.metadata" $id | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "apexq.name" . }}-redis
  selector:
    matchLabels:
      {{- include "apexq.selector" $id | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "apexq.selector" $id | nindent 8 }}
    spec:
      {{- include "apexq.podBasics" (list 999 .Values.redis) | nindent 6 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          command: [
            redis-server, --requirepass, $(REDISCLI_AUTH), --dir, /data,
            --appendonly, "yes", --appendfsync, always, --save, "",
            --maxmemory, {{ div (mul .Values.redis.memoryMiB 60) 100 }}mb, --maxmemory-policy, noeviction
          ]
          {{- include "apexq.containerSecurity" . | nindent 10 }}
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: {{ include "apexq.redisSecret" . | quote }}, key: password}
          ports:
            - {name: redis, containerPort: 6379}
          resources:
            requests: {cpu: {{ .Values.redis.cpu | quote }}, memory: {{ int .Values.redis.memoryMiB }}Mi}
            limits: {memory: {{ int .Values.redis.memoryMiB }}Mi}
          volumeMounts:
            - {name: data, mountPath: /data}
          # Not a ping, which fails for as long as it takes to load the data.
          livenessProbe:
            tcpSocket: {port: redis}
            failureThreshold: 6
          readinessProbe:
            exec: {command: [redis-cli, -e, ping]}
            periodSeconds: 2
            timeoutSeconds: 5
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.storageClassName }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.redis.storage }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "apexq.metadata" $id | nindent 2 }}
spec:
  selector:
    {{- include "apexq.selector" $id | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- end }}
