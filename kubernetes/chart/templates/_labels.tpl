{{- define "epochd.selector" -}}
app.kubernetes.io/name: epochd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "epochd.labels" -}}
{{ include "epochd.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "epochd.name" -}}
{{ .Release.Name }}{{ if not (contains "epochd" .Release.Name) }}-epochd{{ end }}
{{- end }}
