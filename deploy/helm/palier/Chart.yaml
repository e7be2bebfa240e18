apiVersion: v2
name: palier
description: Runs AI agents' tool calls, held by the Linux kernel to each agent's safety level
version: 0.1.0
appVersion: 0.1.0
# Sidecar containers came with 1.29.
kubeVersion: ">=1.29.0-0"
