{{- define "palier.selector" -}}
app.kubernetes.io/name: palier
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "palier.labels" -}}
{{ include "palier.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "palier.config" -}}
{{ .Values.config }}

[listen]
address = "{{ .Values.bindAddress }}:7443"
certificate = "/run/tls/tls.crt"
key = "/run/tls/tls.key"
client_ca = "/run/tls/agents.crt"
{{- if .Values.tls.operators }}
operator_ca = "/run/tls/operators.crt"
{{- end }}
workspaces = ["/work"]
{{- with .Values.allowedProfiles }}
profiles = {{ toJson . }}
{{- end }}
max_sessions = {{ int .Values.limits.sessions }}
max_calls = {{ int .Values.limits.calls }}
max_store = {{ quote .Values.limits.store }}
drain_timeout = "{{ int .Values.drainSeconds }}s"

[metrics]
address = "{{ .Values.bindAddress }}:{{ int .Values.metrics.port }}"
{{- if .Values.throwaway }}

[containers.default]
engine = "host"
{{- end }}
{{- end }}
