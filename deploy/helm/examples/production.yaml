# A replica group behind a load balancer, with mutual TLS and monitoring.
settings:
  retention: 7d
  retention-size: 400GiB
  auto-create-topics: false
  transaction-check-limit: 30
  log-format: json
storage: { size: 500Gi }
auth: { existingSecret: apogee-secrets }
tls: { existingSecret: apogee-tls, mutual: true }
external: { enabled: true, host: mq.example.com }
serviceMonitor:
  enabled: true
  credentialsSecret: apogee-prometheus
  tlsConfig:
    serverName: mq.example.com
    ca: { secret: { name: apogee-tls, key: ca.crt } }
    cert: { secret: { name: apogee-tls, key: tls.crt } }
    keySecret: { name: apogee-tls, key: tls.key }
