# Give one of head and etcd.endpoints. There is no default, since daemons that share no catalog
# would each start a job afresh.
catalog:
  # The INTERNAL-IP of the node that keeps the catalog. On one node, that node's.
  head: ""
  etcd:
    # Each is HOST:PORT.
    endpoints: []
    prefix: /epochd
    # A Secret with ca.crt, and with tls.crt and tls.key unless clientCertificate is false.
    tlsSecret: ""
    clientCertificate: true

# A Secret whose cluster.key is from `epochctl keygen`. Without one, the chart makes a key.
keySecret: ""

# Give s3 or volume, or neither.
archive:
  # s3://BUCKET/PREFIX
  s3: ""
  # A Secret of variables: AWS_ACCESS_KEY_ID and the like.
  s3Secret: ""
  # The source of a volume that all nodes share, such as {nfs: {server: files, path: /epochd}}.
  volume: {}

# Any other keys of epochd.conf, such as `user-disk: 500G`.
settings: {}

image:
  repository: epochd
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# On each node. Workers mount both.
stateDir: /var/lib/epochd
socketDir: /run/epochd
# Make this false if stateDir is on a disk of its own, and make the directory there. A pod then
# waits for the mount, where it would begin an empty store below it.
createStateDir: true

# On each node's INTERNAL-IP. The metrics ask for no key, so they are off with 0.
port: 7470
metricsPort: 0

# The setting stop-timeout. The pod's grace period is longer.
stopTimeoutSeconds: 60
# How many nodes an upgrade restarts at once. Use 100% for a new release of epochd.
maxUnavailable: 1

# The daemon must run wherever a worker may.
nodeSelector: {}
affinity: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists}
  - {key: amd.com/gpu, operator: Exists}
# It is then not evicted, and a node that shuts down gracefully stops it after the workers.
priorityClassName: system-node-critical
resources:
  requests: {cpu: 100m, memory: 128Mi}

# For a web identity, or a monitor that finds pods by their annotations.
serviceAccountAnnotations: {}
podAnnotations: {}
podLabels: {}
# For an archive that is shared through a group.
supplementalGroups: []
# For such as AWS_CA_BUNDLE and its file.
env: []
volumes: []
volumeMounts: []
