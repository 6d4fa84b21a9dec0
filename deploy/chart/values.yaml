# The image from deploy/build-image. It is required.
image: ""
# Names of Secrets for pulling it, and the sandboxes' images.
pullSecrets: []

replicas: 2

# The name of a Secret whose entries become the service's variables. It is required. Put
# ABX_SERVE_DATABASE in it, with a PostgreSQL URL, or ABX_SERVE_API_KEYS, or both.
secret: ""

# More flags for `abx serve`, such as [--max-sandboxes=20, --pool=base=4].
flags: []
# More variables, such as {ABX_KUBERNETES_SCHEDULE_TIMEOUT: 5m}.
env: {}
# The name of a ConfigMap with the templates that `abx template deploy` has recorded.
templates: ""

sandboxes:
  # Where their Pods go. It must exist. Empty means the release's namespace.
  namespace: ""
  # The most that one sandbox gets. Its Pod requests as much. 0 is no limit.
  cpus: 1
  memoryMiB: 1024
  # A runtime with a kernel of its own, such as gVisor or Kata.
  runtimeClass: ""
  # Keep them from private addresses, if the cluster's network plugin enforces NetworkPolicy.
  networkPolicy: true
  # Give each a gateway, which does that on any cluster, and lets a caller change its rules later.
  # The namespace's Pod Security level must be privileged.
  gateway: false

# Snapshots, and templates whose steps change files, need a repository of a registry.
snapshots:
  repository: ""
  # The name of a docker-registry Secret that may push, pull and delete there.
  secret: ""

# With a domain, the API is at api.DOMAIN and a sandbox's port at PORT-ID.DOMAIN.
domain: ""
ingress:
  enabled: false
  className: ""
  annotations: {}
  # The name of a Secret with a certificate for *.DOMAIN.
  tlsSecret: ""

service:
  type: ClusterIP
  port: 3000

# These are for the service's own Pods.
resources:
  requests: {cpu: 50m, memory: 128Mi}
nodeSelector: {}
tolerations: []
