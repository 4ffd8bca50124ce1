{{/*
epochd.conf, with what is the same on all nodes. An IP address is always in brackets, which suit
IPv4 as well.
*/}}
{{- define "epochd.settings" -}}
state-dir = {{ .Values.stateDir }}
socket = {{ .Values.socketDir }}/epochd.sock
key-file = /etc/epochd/key/cluster.key
stop-timeout = {{ int64 .Values.stopTimeoutSeconds }}s

{{- with .Values.catalog }}
{{- if .head }}
catalog = epochd://[{{ .head }}]:{{ $.Values.port }}
{{- else }}
catalog = etcd://{{ join "," .etcd.endpoints }}{{ .etcd.prefix }}
{{- end }}
{{- if .etcd.tlsSecret }}
etcd-ca = /etc/epochd/etcd/ca.crt
{{- if .etcd.clientCertificate }}
etcd-cert = /etc/epochd/etcd/tls.crt
etcd-key = /etc/epochd/etcd/tls.key
{{- end }}
{{- end }}
{{- end }}

{{- if .Values.archive.s3 }}
archive = "{{ .Values.archive.s3 }}"
{{- else if .Values.archive.volume }}
archive = /archive
{{- end }}

{{- range $key, $value := .Values.settings }}
{{ $key }} = "{{ include "epochd.value" $value }}"
{{- end }}
{{- end }}

{{/* YAML reads `off` as false, and a template would print a million as 1e+06. */}}
{{- define "epochd.value" -}}
{{- if kindIs "bool" . }}{{ ternary "on" "off" . }}
{{- else if kindIs "string" . }}{{ . }}
{{- else }}{{ toJson . }}
{{- end }}
{{- end }}
