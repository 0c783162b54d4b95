# Creates the namespace, or applies these settings to it. It is safe to repeat.
apiVersion: batch/v1
kind: Job
metadata:
  name: fencepost-init
spec:
  backoffLimit: 10
  # A Job cannot be changed, so this one makes way for the next.
  ttlSecondsAfterFinished: 300
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: init
          image: fencepost
          args: [init, --replicas, "3", --max-bytes, 1GiB]
          envFrom:
            - configMapRef: { name: fencepost-connection }
            - secretRef: { name: fencepost-operator }
          resources:
            requests: { cpu: 50m, memory: 32Mi }
            limits: { memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
