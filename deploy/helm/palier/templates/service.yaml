# Headless: a session lives in one pod, so clients name that pod and nothing balances between them.
apiVersion: v1
kind: Service
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "palier.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # Otherwise resolvers would remember for a while that a restarted pod has no name.
  publishNotReadyAddresses: true
  selector: {{- include "palier.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7443}
    - {name: metrics, port: {{ int .Values.metrics.port }}}
