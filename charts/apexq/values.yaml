# Your App, as for `apexq -A`, such as crm.jobs. Required.
app: ""

image:
  # An image with apexq, its dashboard extra and your code. Required.
  repository: ""
  # Required, unless there is a digest. Put one such as "1.10" in quotes.
  tag: ""
  # Such as sha256:0123…, to pin the image.
  digest: ""
  pullPolicy: IfNotPresent
  # Such as [{name: registry}].
  pullSecrets: []
  # In place of the image's own, which must run its arguments and should be an init such as tini.
  entrypoint: []

# In place of the release's name, at the start of each resource's. Set it only at the install: a new
# name is a new, empty Redis.
fullnameOverride: ""

# These four override the image's apexq.toml, key by key. New settings restart the pods. Such as
# {timezone: Europe/Paris}.
settings: {}
# Such as {daily_executions: 500000}. New ones restart nothing.
limits: {}
# Such as {crm-api: {rate: 5/s, concurrency: 2}}. New ones restart nothing.
throttles: {}
# Such as {nightly: {job: Cleanup, cron: "0 0 2 * * ?"}}, or {nightly: {enabled: false}} to turn off
# one of the image's. New ones restart the beats.
schedules: {}

# From here to affinity, each is for every pod that runs your image. beat, worker, a queue and
# dashboard take the same keys: lists add up, a later item or map key of the same name wins, and
# the rest is replaced.
env: []
envFrom: []
volumes: []
volumeMounts: []
podAnnotations: {}
podLabels: {}
# They run to their end first. Each gets the securityContext below, unless it has its own.
initContainers: []
# Likewise, but they start first and stop last, so that a proxy outlives the steps that use it.
# Needs Kubernetes 1.29.
sidecars: []
# Overrides keys of the pod's, which meets Pod Security `restricted`. null removes one.
podSecurityContext: {}
# The same for the container's.
securityContext: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# Also the group. null leaves both to the cluster, for Redis too, as OpenShift needs. In a parent
# chart, where Helm drops a null, write "".
runAsUser: 10001

# An existing one or, with serviceAccount.create, the name to give it. All pods but Redis's have it.
serviceAccountName: ""
serviceAccount:
  create: false
  # Such as those for a cloud's workload identity.
  annotations: {}
  # For jobs that call the Kubernetes API.
  automountToken: false

beat:
  replicas: 2
  # maxUnavailable or minAvailable.
  disruptionBudget: {maxUnavailable: 1}
  resources: {requests: {cpu: 50m, memory: 128Mi}}

# What each queue's workers get, unless the queue says otherwise.
worker:
  replicas: 2
  # Processes in each pod.
  concurrency: 2
  # Above 0, one process that runs so many steps at once instead, for jobs that wait on I/O.
  threads: 0
  # Queues of an adopted Celery app that these workers read too, such as [celery].
  celeryQueues: []
  # The longest that a step runs, or goes between checkpoints.
  # A pod that is stopping gets this and a minute more.
  longestStepSeconds: 600
  # maxUnavailable or minAvailable. Without either, there is none.
  disruptionBudget: {}
  keda:
    # Scales on the steps that run or could start, in place of replicas. Needs KEDA, and a
    # Prometheus that scrapes the dashboard.
    enabled: false
    minReplicas: 1
    maxReplicas: 10
  resources: {requests: {cpu: 250m, memory: 384Mi}}

# One Deployment each, with any keys of worker. Add any queue that a job names; set one to
# {enabled: false} to drop it.
queues: {schedulable: {}, batch: {}, queueable: {}}

dashboard:
  enabled: true
  # A Secret whose key basic-auth is user:password. Without one, a password for admin is generated.
  existingSecret: ""
  readOnly: false
  # Such as ops, to serve the pages under /ops.
  urlPrefix: ""
  ingress:
    # It routes everything but /metrics.
    enabled: false
    host: ""
    className: ""
    tlsSecret: ""
    annotations: {}
  resources: {requests: {cpu: 50m, memory: 256Mi}}

redis:
  # One Redis on a volume. For your own instead, set this to false and name urlSecret.
  enabled: true
  # A Secret whose key url is the redis_url of your own Redis.
  urlSecret: ""
  # A Secret whose key password holds letters and digits. Without one, a password is generated.
  existingSecret: ""
  image: redis:7.4.6
  # The container's memory. maxmemory is 60% of it; the rest is for rewriting the append-only file.
  memoryMiB: 1024
  cpu: 250m
  # An upgrade that changes this, or the class, stops and says what to do first.
  storage: 8Gi
  storageClassName: ""
  # From here on as above, but for Redis alone. Of those above it takes only podLabels and
  # priorityClassName.
  podAnnotations: {}
  podLabels: {}
  podSecurityContext: {}
  securityContext: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

monitoring:
  # Needs the Prometheus operator.
  serviceMonitor: false
  # A Secret whose key token opens only /metrics. Restart the dashboard after changing that key.
  # Without one, Prometheus gets the dashboard's user:password as its token.
  tokenSecret: ""
  # A PrometheusRule. Needs the Prometheus operator.
  alerts: false
  # For those two, so that your Prometheus selects them.
  labels: {}
  # Where KEDA asks, such as http://prometheus.monitoring:9090.
  prometheusUrl: ""
  # How long a trigger may go without success after a fire.
  staleTriggerSeconds: 7200
  # How long a step that could start may wait.
  oldBacklogSeconds: 900
  # How many jobs of one name may fail within 15 minutes without an alert.
  toleratedFailures: 0

networkPolicy:
  # Lets only this release's pods, and the peers named here, reach Redis and the dashboard.
  enabled: false
  redisFrom: []
  dashboardFrom: []
