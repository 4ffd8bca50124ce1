{{/* The rules that the schema cannot state, or for which it would give no remedy. */}}
{{- define "epochd.check" -}}
{{- $head := .Values.catalog.head }}
{{- $etcd := .Values.catalog.etcd }}
{{- $archive := .Values.archive }}

{{- if and $head $etcd.endpoints }}
  {{- fail "catalog.head and catalog.etcd.endpoints are both set; keep one" }}
{{- else if not (or $head $etcd.endpoints) }}
  {{- fail "there is no catalog; set catalog.head to one node's INTERNAL-IP, from `kubectl get nodes -o wide`, or set catalog.etcd.endpoints" }}
{{- end }}
{{- /* A daemon knows that it is the head only by comparing this with its own address. */}}
{{- if and $head (not (regexMatch `^([0-9]+(\.[0-9]+){3}|[0-9a-f]*(:[0-9a-f]*){2,7})$` $head)) }}
  {{- fail (printf "catalog.head is %q; give the node's INTERNAL-IP, with no port" $head) }}
{{- end }}
{{- if and $head $etcd.tlsSecret }}
  {{- fail "catalog.etcd.tlsSecret is set, but the catalog is on a head node; remove it" }}
{{- end }}

{{- if and $archive.s3 $archive.volume }}
  {{- fail "archive.s3 and archive.volume are both set; keep one" }}
{{- end }}
{{- if and $archive.s3Secret (not $archive.s3) }}
  {{- fail "archive.s3Secret is set, but nothing would be archived; set archive.s3 too" }}
{{- end }}
{{- if hasKey ($archive.volume | default dict) "emptyDir" }}
  {{- fail "archive.volume is an emptyDir; give a volume that all nodes share" }}
{{- end }}

{{- if eq (int .Values.port) (int .Values.metricsPort) }}
  {{- fail "port and metricsPort are the same; change one" }}
{{- end }}
{{- if eq .Values.stateDir .Values.socketDir }}
  {{- fail "stateDir and socketDir are the same; change one" }}
{{- end }}

{{- $ours := dict
  "state-dir" "set stateDir" "socket" "set socketDir" "listen" "set port" "advertise" "set port"
  "node" "it is the name of the Kubernetes node" "key-file" "set keySecret"
  "catalog" "set catalog.head or catalog.etcd" "etcd-ca" "set catalog.etcd.tlsSecret"
  "etcd-cert" "set catalog.etcd.tlsSecret" "etcd-key" "set catalog.etcd.tlsSecret"
  "archive" "set archive.s3 or archive.volume" "metrics" "set metricsPort"
  "stop-timeout" "set stopTimeoutSeconds" }}
{{- range $key, $_ := .Values.settings }}
  {{- with get $ours $key }}
    {{- fail (printf "settings.%s is the chart's to make; %s" $key .) }}
  {{- end }}
{{- end }}
{{- end }}
