apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "epochd.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "epochd.labels" . | nindent 4 }}
data:
  epochd.conf: |
    {{- include "epochd.settings" . | nindent 4 }}
