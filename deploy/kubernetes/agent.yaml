# An agent, and its sidecar in the same pod. It needs Kubernetes 1.29 or newer.
apiVersion: v1
kind: ConfigMap
metadata:
  name: agent-sidecar
data:
  sidecar.toml: |
    # Without `answer`, an agent cannot approve its own actions.
    [[token]]
    secret_file = "/run/secrets/fencepost/token"
    verbs = ["read", "submit", "publish", "work", "lease", "log"]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: agent }
  template:
    metadata:
      labels: { app.kubernetes.io/name: agent }
    spec:
      # The agent drains for 30 s and has 5 s more. Then the sidecar drains for 5 s, with 10 s more.
      terminationGracePeriodSeconds: 50
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: sidecar
          image: fencepost
          # This makes it a sidecar container: it starts before the agent, and stops after it.
          restartPolicy: Always
          # The probes and Prometheus come to the pod's address, not to its loopback.
          args:
            - sidecar
            - --listen
            - 0.0.0.0:7411
            - --config
            - /etc/fencepost/sidecar.toml
            - --drain-timeout
            - 5s
          ports:
            - { name: sidecar, containerPort: 7411 }
          envFrom:
            - configMapRef: { name: fencepost-connection }
            - secretRef: { name: fencepost-worker }
          volumeMounts:
            - { name: settings, mountPath: /etc/fencepost, readOnly: true }
            - { name: token, mountPath: /run/secrets/fencepost, readOnly: true }
          startupProbe:
            httpGet: { path: /readyz, port: sidecar }
            periodSeconds: 2
            timeoutSeconds: 4
            failureThreshold: 150
          readinessProbe:
            httpGet: { path: /readyz, port: sidecar }
            periodSeconds: 5
            timeoutSeconds: 4
          # It ignores the brokers, whose outage a restart would not mend.
          livenessProbe:
            httpGet: { path: /healthz, port: sidecar }
            timeoutSeconds: 4
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 768Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      containers:
        - name: agent
          image: fencepost-agent
          env:
            - { name: FENCEPOST_URL, value: "http://127.0.0.1:7411" }
            - name: FENCEPOST_TOKEN
              valueFrom:
                secretKeyRef: { name: fencepost-tokens, key: agent }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: settings
          configMap: { name: agent-sidecar }
        - name: token
          secret:
            secretName: fencepost-tokens
            defaultMode: 288 # 0440
            items: [{ key: agent, path: token }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: agent
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: agent }
