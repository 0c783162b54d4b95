# Reach it with: kubectl port-forward service/fencepost-dashboard 7412
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fencepost-dashboard
spec:
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/name: fencepost-dashboard }
  template:
    metadata:
      labels: { app.kubernetes.io/name: fencepost-dashboard }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: dashboard
          image: fencepost
          args:
            - dashboard
            - --listen
            - 0.0.0.0:7412
            - --token-file
            - /run/secrets/fencepost/token
            - --allow-host
            - fencepost-dashboard
          ports:
            - { name: http, containerPort: 7412 }
          envFrom:
            - configMapRef: { name: fencepost-connection }
            - secretRef: { name: fencepost-operator }
          volumeMounts:
            - { name: token, mountPath: /run/secrets/fencepost, readOnly: true }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 4
            failureThreshold: 150
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 4
          # It ignores the brokers, whose outage a restart would not mend.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 4
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: token
          secret:
            secretName: fencepost-tokens
            defaultMode: 288 # 0440
            items: [{ key: dashboard, path: token }]
---
apiVersion: v1
kind: Service
metadata:
  name: fencepost-dashboard
spec:
  selector: { app.kubernetes.io/name: fencepost-dashboard }
  ports:
    - { name: http, port: 7412, targetPort: http }
