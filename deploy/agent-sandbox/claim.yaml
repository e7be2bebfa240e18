# Takes one sandbox from the warm pool. The claim's status.sandbox.name then names it.
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxClaim
metadata:
  name: first
spec:
  warmPoolRef: {name: palier}
