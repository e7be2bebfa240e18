{{- define "palier.restricted" -}}
allowPrivilegeEscalation: false
capabilities:
  drop: [ALL]
{{- end }}

{{- define "palier.daemon" -}}
name: palier
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - {name: XDG_RUNTIME_DIR, value: /run/sockets}
  - {name: PALIER_LOG_FORMAT, value: {{ .Values.logFormat }}}
  {{- with .Values.otlp.endpoint }}
  - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
  {{- end }}
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
ports:
  - {name: grpc, containerPort: 7443}
  - {name: metrics, containerPort: {{ int .Values.metrics.port }}}
{{- /* After a crash the daemon first recovers its store. */}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  failureThreshold: 150
readinessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
{{- /* A restart ends every session, so a pod that is only busy gets a minute. */}}
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson .Values.resources }}
securityContext:
  {{- include "palier.restricted" . | nindent 2 }}
  readOnlyRootFilesystem: true
volumeMounts:
  - {name: config, mountPath: /config/palier, readOnly: true}
  - {name: tls, mountPath: /run/tls, readOnly: true}
  - {name: store, mountPath: /store}
  - {name: work, mountPath: /work}
  - {name: sockets, mountPath: /run/sockets}
  - {name: home, mountPath: /home/palier}
  - {name: tmp, mountPath: /tmp}
{{- end }}

{{- /* The agent connects by TLS, since whoever can reach the daemon's sockets can approve calls. */}}
{{- define "palier.agent" -}}
{{- $own := .Values.agent.container -}}
name: agent
{{ toYaml (omit $own "name" "env" "volumeMounts" "securityContext") }}
env:
  - {name: PALIER_SERVER, value: "localhost:7443"}
  - {name: PALIER_CA, value: /run/agent-tls/ca.crt}
  - {name: PALIER_CERTIFICATE, value: /run/agent-tls/tls.crt}
  - {name: PALIER_KEY, value: /run/agent-tls/tls.key}
  {{- with $own.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
volumeMounts:
  - {name: agent-tls, mountPath: /run/agent-tls, readOnly: true}
  {{- with $own.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
securityContext: {{ merge (include "palier.restricted" . | fromYaml) ($own.securityContext | default dict) | toJson }}
{{- end }}
