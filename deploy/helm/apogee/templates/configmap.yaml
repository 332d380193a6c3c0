apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "apogee.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "apogee.labels" . | nindent 4 }}
data:
  apogee.toml: |
    {{- include "apogee.settings" . | trim | nindent 4 }}
