apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "palier.labels" . | nindent 4 }}
data:
  config.toml: | {{- include "palier.config" . | trim | nindent 4 }}
  {{- range $name, $toml := .Values.profiles }}
  profile.{{ $name }}: {{ toJson $toml }}
  {{- end }}
