# It has no rights in Kubernetes. A web identity for S3 is bound to it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "epochd.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "epochd.labels" . | nindent 4 }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
