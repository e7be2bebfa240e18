# Palier as a template for kubernetes-sigs/agent-sandbox, with two pods kept warm. docs/kubernetes.md says how to use it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: palier-sandbox
data:
  config.toml: |
    [listen]
    address = "0.0.0.0:7443"
    certificate = "/run/tls/tls.crt"
    key = "/run/tls/tls.key"
    client_ca = "/run/tls/agents.crt"
    operator_ca = "/run/tls/operators.crt"
    workspaces = ["/work"]

    [metrics]
    address = "0.0.0.0:9464"

    # This declares each sandbox a throwaway, for yolo. A yolo session can read the TLS key, which all of them share.
    # [containers.default]
    # engine = "host"
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata:
  name: palier
spec:
  # Names each sandbox SANDBOX.NAMESPACE.svc.
  service: true
  podTemplate:
    metadata:
      labels: {app.kubernetes.io/name: palier}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: palier
          image: registry.example.com/palier:0.1.0
          env:
            - {name: XDG_RUNTIME_DIR, value: /run/sockets}
            - {name: PALIER_LOG_FORMAT, value: json}
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /config/palier, readOnly: true}
            - {name: tls, mountPath: /run/tls, readOnly: true}
            - {name: store, mountPath: /store}
            - {name: work, mountPath: /work}
            - {name: sockets, mountPath: /run/sockets}
            - {name: home, mountPath: /home/palier}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: palier-sandbox}
        - name: tls
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret: {name: palier-sandbox-tls}
              - configMap: {name: palier-authorities}
        - {name: sockets, emptyDir: {medium: Memory}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: store}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
    - metadata: {name: work}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
  networkPolicy:
    ingress:
      - from:
          - podSelector:
              matchLabels: {palier-client: "true"}
        ports: [{port: 7443, protocol: TCP}]
    egress:
      - to:
          - namespaceSelector:
              matchLabels: {kubernetes.io/metadata.name: kube-system}
            podSelector:
              matchLabels: {k8s-app: kube-dns}
        ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
      - to:
          - ipBlock:
              cidr: 0.0.0.0/0
              except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        ports: [{port: 80, protocol: TCP}, {port: 443, protocol: TCP}]
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
metadata:
  name: palier
spec:
  replicas: 2
  sandboxTemplateRef: {name: palier}
