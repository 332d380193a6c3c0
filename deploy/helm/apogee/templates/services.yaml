# For clients. It leads only to members that are ready, and each passes requests on to the leader.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "apogee.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "apogee.labels" . | nindent 4 }}
spec:
  selector: {{- include "apogee.selector" . | nindent 4 }}
  # A session of the console lives on one node.
  sessionAffinity: ClientIP
  ports:
    - { name: namesrv, port: 9876, targetPort: namesrv }
    - { name: broker, port: 10911, targetPort: broker }
    - { name: vip, port: 10909, targetPort: vip }
    - { name: grpc, port: 8081, targetPort: grpc, appProtocol: tcp }
    - { name: http, port: 8082, targetPort: http }
---
# A name for each pod. Members must find each other before any of them is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "apogee.name" . }}-peers
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "apogee.labels" . | nindent 4 }}
    app.kubernetes.io/component: peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "apogee.selector" . | nindent 4 }}
  ports:
    - { name: replication, port: 10912, targetPort: replication }
    - { name: broker, port: 10911, targetPort: broker }
    - { name: http, port: 8082, targetPort: http }
{{- with .Values.external }}
{{- if .enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "apogee.name" $ }}-external
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "apogee.labels" $ | nindent 4 }}
  annotations: {{ toJson .annotations }}
spec:
  type: {{ .type }}
  {{- with .sourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector: {{- include "apogee.selector" $ | nindent 4 }}
  ports:
    {{- range $name, $port := include "apogee.externalPorts" $ | fromJson }}
    - name: {{ $name }}
      port: {{ int $port }}
      targetPort: {{ $name }}
      appProtocol: tcp
      {{- if eq $.Values.external.type "NodePort" }}
      nodePort: {{ int $port }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
