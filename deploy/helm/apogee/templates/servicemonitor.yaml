{{- with .Values.serviceMonitor }}
{{- if .enabled }}
{{- $secret := required "serviceMonitor.credentialsSecret must name a Secret with a username and a password" .credentialsSecret }}
{{- if and (include "apogee.requiresTls" $) (not .tlsConfig) }}
{{- fail "the nodes require TLS, so serviceMonitor.tlsConfig must be set" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "apogee.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ merge (include "apogee.labels" $ | fromYaml) .labels | toJson }}
spec:
  # This Service also has the members that are not ready, whose metrics tell why.
  selector:
    matchLabels:
      {{- include "apogee.selector" $ | nindent 6 }}
      app.kubernetes.io/component: peers
  jobLabel: app.kubernetes.io/name
  endpoints:
    - port: http
      interval: {{ .interval }}
      basicAuth:
        username: { name: {{ quote $secret }}, key: username }
        password: { name: {{ quote $secret }}, key: password }
      {{- with .tlsConfig }}
      scheme: https
      tlsConfig: {{ toJson . }}
      {{- end }}
{{- end }}
{{- end }}
