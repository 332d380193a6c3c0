{{- if not .Values.auth.existingSecret }}
{{- $known := (lookup "v1" "Secret" .Release.Namespace (include "apogee.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "apogee.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "apogee.labels" . | nindent 4 }}
  annotations:
    # The volumes outlive the release, and clients still hold this secret.
    helm.sh/resource-policy: keep
data:
  {{- range list "admin-secret" "peer-secret" }}
  {{ . }}: {{ get $known . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
