{{- $disks := dict "store" .Values.store "work" .Values.work -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "palier.labels" . | nindent 4 }}
spec:
  serviceName: {{ quote .Release.Name }}
  replicas: {{ int .Values.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "palier.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "palier.labels" . | fromYaml) .Values.podLabels | toJson }}
      annotations:
        checksum/config: {{ include "palier.config" . | sha256sum }}
        {{- if .Values.metrics.annotations }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "{{ int .Values.metrics.port }}"
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # A Service would otherwise put variables such as PALIER_PORT in every container.
      enableServiceLinks: false
      # After the drain, the daemon still has to close its sessions.
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 15 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # The default changes every file's mode at each start, which undo would take for a later edit.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      {{- if .Values.agent.container }}
      # As a sidecar, the daemon is serving before the agent starts, and stops after it.
      initContainers:
        - restartPolicy: Always
          {{- include "palier.daemon" . | nindent 10 }}
      containers:
        - {{- include "palier.agent" . | nindent 10 }}
      {{- else }}
      containers:
        - {{- include "palier.daemon" . | nindent 10 }}
      {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ quote .Release.Name }}
            items:
              - {key: config.toml, path: config.toml}
              {{- range $name, $_ := .Values.profiles }}
              - {key: profile.{{ $name }}, path: agents/{{ $name }}.toml}
              {{- end }}
        - name: tls
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret: {name: {{ quote .Values.tls.secret }}}
              - configMap: {name: {{ quote .Values.tls.authorities }}}
        {{- if .Values.agent.container }}
        - name: agent-tls
          secret:
            secretName: {{ required "agent.secret must name the Secret with the agent's certificate" .Values.agent.secret }}
            defaultMode: 288 # 0440
        {{- end }}
        - {name: sockets, emptyDir: {medium: Memory}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- if .Values.throwaway }}
        {{- range $name, $disk := $disks }}
        - {name: {{ $name }}, emptyDir: {sizeLimit: {{ $disk.size }}}}
        {{- end }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if not .Values.throwaway }}
  volumeClaimTemplates:
    {{- range $name, $disk := $disks }}
    - metadata:
        name: {{ $name }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $disk.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ $disk.size }}
    {{- end }}
  {{- end }}
