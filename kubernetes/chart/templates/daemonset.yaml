{{- include "epochd.check" . }}
{{- $name := include "epochd.name" . }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "epochd.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "epochd.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- merge (include "epochd.labels" . | fromYaml) (.Values.podLabels | default dict)
          | toYaml | nindent 8 }}
      annotations:
        # So that a change of the settings restarts the pods.
        checksum/settings: {{ include "epochd.settings" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      # The node's address outlasts the pod, and a pod's own would not.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      terminationGracePeriodSeconds: {{ add .Values.stopTimeoutSeconds 15 }}
      {{- range $key := list "priorityClassName" "nodeSelector" "affinity" "tolerations" "imagePullSecrets" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      # No fsGroup, which would let a group read the key.
      securityContext:
        runAsNonRoot: true
        runAsUser: 7470
        runAsGroup: 7470
        {{- with .Values.supplementalGroups }}
        supplementalGroups: {{ toJson . }}
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: epochd
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --config=/etc/epochd/settings/epochd.conf
            - --node=$(NODE_NAME)
            - --listen=[$(NODE_IP)]:{{ .Values.port }}
            {{- with .Values.metricsPort }}
            - --metrics=[$(NODE_IP)]:{{ . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - name: EPOCHD_ADDRESS
              value: {{ .Values.socketDir }}/epochd.sock
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.archive.s3Secret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: peers, containerPort: {{ .Values.port }}}
            {{- with .Values.metricsPort }}
            - {name: metrics, containerPort: {{ . }}}
            {{- end }}
          # The event loop answers a ping, whatever is wrong with the catalog, the archive or the
          # disk. /health fails for those, so it would hold up the upgrade that mends them.
          startupProbe:
            exec: {command: [epochctl, ping]}
            periodSeconds: 2
            timeoutSeconds: 10
            # Half an hour, to remove the temporary files that a crash has left.
            failureThreshold: 900
          readinessProbe:
            exec: {command: [epochctl, ping]}
            periodSeconds: 10
            timeoutSeconds: 10
          livenessProbe:
            exec: {command: [epochctl, ping]}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
            # A loop that hangs does not act on SIGTERM.
            terminationGracePeriodSeconds: 10
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # To take over workers' files, and to learn whether one is still open for writing.
              add: [CHOWN, DAC_OVERRIDE, FOWNER, LEASE]
          volumeMounts:
            - {name: state, mountPath: {{ .Values.stateDir }}}
            - {name: socket, mountPath: {{ .Values.socketDir }}}
            - {name: settings, mountPath: /etc/epochd/settings, readOnly: true}
            - {name: key, mountPath: /etc/epochd/key, readOnly: true}
            {{- if .Values.catalog.etcd.tlsSecret }}
            - {name: etcd, mountPath: /etc/epochd/etcd, readOnly: true}
            {{- end }}
            {{- if .Values.archive.volume }}
            - {name: archive, mountPath: /archive}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: state
          hostPath:
            path: {{ .Values.stateDir }}
            type: {{ ternary "DirectoryOrCreate" "Directory" .Values.createStateDir }}
        - name: socket
          hostPath: {path: {{ .Values.socketDir }}, type: DirectoryOrCreate}
        - name: settings
          configMap: {name: {{ $name }}}
        # These files belong to root, with the mode 0400. The daemon reads them by DAC_OVERRIDE.
        - name: key
          secret:
            secretName: {{ .Values.keySecret | default (printf "%s-key" $name) | quote }}
            defaultMode: 256
            items: [{key: cluster.key, path: cluster.key}]
        {{- with .Values.catalog.etcd.tlsSecret }}
        - name: etcd
          secret: {secretName: {{ quote . }}, defaultMode: 256}
        {{- end }}
        {{- with .Values.archive.volume }}
        - name: archive
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
