# Each night: takes a backup, checks the file, and only then removes those over 14 days old.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fencepost-backups
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 50Gi }
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: fencepost-backup
spec:
  schedule: "17 3 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 3600
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            fsGroup: 65532
            seccompProfile: { type: RuntimeDefault }
            fsGroupChangePolicy: OnRootMismatch
          initContainers:
            - name: backup
              image: fencepost
              args: [backup, /backups/$(POD_NAME).fpb]
              env:
                - name: POD_NAME
                  valueFrom:
                    fieldRef: { fieldPath: metadata.name }
              envFrom:
                - configMapRef: { name: fencepost-connection }
                - secretRef: { name: fencepost-operator }
              volumeMounts:
                - { name: backups, mountPath: /backups }
              resources:
                requests: { cpu: 100m, memory: 64Mi }
                limits: { memory: 512Mi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
            - name: check
              image: fencepost
              args: [restore, --check, /backups/$(POD_NAME).fpb]
              env:
                - name: POD_NAME
                  valueFrom:
                    fieldRef: { fieldPath: metadata.name }
              volumeMounts:
                - { name: backups, mountPath: /backups }
              resources:
                requests: { cpu: 100m, memory: 64Mi }
                limits: { memory: 512Mi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
          containers:
            - name: prune
              image: busybox:1.37
              command: [find, /backups, -maxdepth, "1", -name, "*.fpb", -mtime, "+13", -delete]
              volumeMounts:
                - { name: backups, mountPath: /backups }
              resources:
                requests: { cpu: 10m, memory: 16Mi }
                limits: { memory: 64Mi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
          volumes:
            - name: backups
              persistentVolumeClaim: { claimName: fencepost-backups }
