# One node on a cluster for tests, reached from its machine through node ports.
replicas: 1
storage: { size: 10Gi }
resources:
  requests: { cpu: 50m, memory: 128Mi }
external: { enabled: true, type: NodePort, host: node.example.com }
