{{/* A StatefulSet's name must leave room for the hash in its pods' labels. */}}
{{- define "apogee.name" -}}
{{- $name := ternary .Release.Name (printf "%s-apogee" .Release.Name) (contains "apogee" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "apogee.selector" -}}
app.kubernetes.io/name: apogee
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "apogee.labels" -}}
{{ include "apogee.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "apogee.secret" -}}
{{ .Values.auth.existingSecret | default (include "apogee.name" .) }}
{{- end }}

{{- define "apogee.serviceHost" -}}
{{ include "apogee.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* A pod's own name is its pod name, a dot, and this. */}}
{{- define "apogee.peersDomain" -}}
{{ include "apogee.name" . }}-peers.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* The ports that clients dial on the external Service. */}}
{{- define "apogee.externalPorts" -}}
{{- $usual := dict "namesrv" 9876 "broker" 10911 "grpc" 8081 -}}
{{- $ports := ternary .Values.external.nodePorts $usual (eq .Values.external.type "NodePort") -}}
{{- merge (dict "vip" (sub (int $ports.broker) 2)) $ports | toJson -}}
{{- end }}

{{/* The one address that routes name. */}}
{{- define "apogee.brokerAddress" -}}
{{- if .Values.external.enabled -}}
{{- $host := required "external.host must be the name or IP at which clients reach the Service" .Values.external.host -}}
{{ $host }}:{{ (include "apogee.externalPorts" . | fromJson).broker | int }}
{{- else -}}
{{ include "apogee.serviceHost" . }}:10911
{{- end -}}
{{- end }}

{{- define "apogee.requiresTls" -}}
{{- if or .Values.tls.mutual (has (get .Values.settings "tls-mode") (list "require" "enforcing")) }}true{{ end -}}
{{- end }}
