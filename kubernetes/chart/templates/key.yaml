{{- if not .Values.keySecret }}
{{- $name := printf "%s-key" (include "epochd.name" .) }}
{{- $made := printf "epochd-key-1 cluster %s\n" (randBytes 32 | sha256sum) | b64enc }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "epochd.labels" . | nindent 4 }}
# `helm template` cannot look the key up, and makes another. Applying that must fail, since nodes
# with different keys refuse each other.
immutable: true
data:
  cluster.key: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "cluster.key" $made }}
{{- end }}
