# An agent with its sidecar, the dashboard and backups, for brokers that you already run.
# docs/kubernetes.md says which secrets to make first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - connection.yaml
  - init.yaml
  - agent.yaml
  - dashboard.yaml
  - backup.yaml
images:
  - { name: fencepost, newName: registry.example.com/fencepost, newTag: 0.1.0 }
  - { name: fencepost-agent, newName: registry.example.com/fencepost-agent, newTag: 0.1.0 }
