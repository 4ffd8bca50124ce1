# Two ranks that save and stop on SIGTERM, and resume in new pods. It needs Kubernetes 1.29.
apiVersion: batch/v1
kind: Job
metadata:
  name: example
spec:
  completionMode: Indexed
  # These two and EPOCHD_WORLD_SIZE are all the number of ranks.
  completions: 2
  parallelism: 2
  # One failure ends all ranks. With backoffLimit, each of them would count, and would double the
  # pause before the next pods.
  backoffLimitPerIndex: 10
  # The other ranks cannot go on without one that was given up.
  maxFailedIndexes: 0
  podFailurePolicy:
    # A pod that is ignored is replaced, and does not count towards the limit.
    rules:
      # Preempted, evicted, or lost with its node.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      # Saved and stopped, or ended by SIGTERM before it could save.
      - action: Ignore
        onExitCodes: {operator: In, values: [75, 143]}
  template:
    spec:
      restartPolicy: Never
      # For one step and one save.
      terminationGracePeriodSeconds: 300
      # Otherwise the program has pid 1, and loses a SIGTERM that comes before job.stop_on().
      shareProcessNamespace: true
      automountServiceAccountToken: false
      securityContext:
        # The checkpoints belong to this uid.
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # On a new node, this pod may start before the daemon's.
        - name: await-epochd
          image: epochd:0.2.0
          command: [sh, -c, "until epochctl ping; do sleep 1; done"]
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: epochd-socket, mountPath: /run/epochd, readOnly: true}
      containers:
        - name: train
          image: epochd-example:0.2.0
          command: [python3, /opt/train.py]
          env:
            - {name: EPOCHD_ADDRESS, value: /run/epochd/epochd.sock}
            # The rank is JOB_COMPLETION_INDEX, which Kubernetes sets.
            - {name: EPOCHD_WORLD_SIZE, value: "2"}
            # Pods of another Job with the same name cannot join these.
            - name: EPOCHD_LAUNCH_ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
            # epochd knows no namespaces, so the job's name includes it.
            - name: KUBE_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: KUBE_JOB
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
            - {name: JOB_NAME, value: $(KUBE_NAMESPACE)/$(KUBE_JOB)}
          securityContext: *unprivileged
          volumeMounts:
            - {name: epochd-socket, mountPath: /run/epochd, readOnly: true}
            # At the same path as on the node.
            - {name: epochd-state, mountPath: /var/lib/epochd}
      volumes:
        - name: epochd-socket
          hostPath: {path: /run/epochd, type: Directory}
        - name: epochd-state
          hostPath: {path: /var/lib/epochd, type: Directory}
