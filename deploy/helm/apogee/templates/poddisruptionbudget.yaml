{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "apogee.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "apogee.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "apogee.selector" . | nindent 6 }}
{{- end }}
