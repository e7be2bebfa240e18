# docs/kubernetes.md shows how to use these.

image:
  # Required. Build it from deploy/image/Containerfile.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Each pod is a daemon of its own, with the name RELEASE-N.RELEASE.NAMESPACE.svc.
replicas: 1

# Your agent's container. With it, the daemon runs as its sidecar. Without it, the pods are a pool.
agent:
  # As in a pod's `containers`, without a name. Mount the volume `work` to see the workspaces.
  container: {}
  # A Secret with the agent's tls.crt and tls.key, and with the daemon's authority as ca.crt.
  secret: ""

tls:
  # A Secret with the daemon's tls.crt and tls.key.
  secret: palier-tls
  # A ConfigMap with the authorities agents.crt and operators.crt.
  authorities: palier-authorities
  # Without operators no operators.crt is needed, and only `kubectl exec` can approve or undo.
  operators: true

# Allows yolo sessions, which are not confined. They can read the pod's TLS key, its store and all its workspaces, and
# can approve any call. The store and the workspaces then end with the pod.
throwaway: false

# More profiles: a name, and the TOML of its file.
profiles: {}
# The only profiles that clients may name. Empty allows all, including the built-in ones.
allowedProfiles: []
# More of config.toml, as TOML. The chart writes [listen] and [metrics].
config: ""

# For each identity, in each pod.
limits:
  sessions: 64
  calls: 64
  store: 2GiB

# How long running calls may take once a pod is told to stop.
drainSeconds: 25

# "[::]" on a cluster with IPv6.
bindAddress: 0.0.0.0

metrics:
  # Serves /metrics, and /healthz for the probes.
  port: 9464
  # Whether pods get the prometheus.io annotations.
  annotations: true

otlp:
  # A collector's gRPC address, such as http://collector.monitoring:4317. Allow it in networkPolicy.egress too.
  endpoint: ""

# json or text.
logFormat: json

# SQLite needs a block device or a local disk for the store, not NFS. The store also holds commands' homes and caches.
store:
  size: 20Gi
  storageClass: ""
work:
  size: 20Gi
  storageClass: ""

resources:
  requests:
    cpu: 250m
    memory: 1Gi
  limits:
    memory: 4Gi

networkPolicy:
  enabled: true
  # Who may reach the daemon, and who the metrics. An empty list is nobody.
  clients:
    - podSelector:
        matchLabels:
          palier-client: "true"
  scrapers: []
  # Where pods may connect, besides DNS. The default is public addresses, which profiles narrow to their `hosts`.
  egress:
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports:
        - {port: 80, protocol: TCP}
        - {port: 443, protocol: TCP}

# More variables for the daemon, as in a container's `env`.
env: []
# More volumes, for the agent's container.
volumes: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
