# kubectl create namespace splitvane
# kubectl -n splitvane create secret generic splitvane \
#   --from-literal=SPLITVANE_API_KEY=... --from-literal=SPLITVANE_ADMIN_TOKEN=... \
#   --from-literal=SPLITVANE_METRICS_TOKEN=... --from-literal=REDIS_PASSWORD=...
# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: splitvane
resources:
  - kubernetes/proxy.yaml
  - kubernetes/hub.yaml
  - kubernetes/scorer.yaml
  - kubernetes/redis.yaml
images:
  # Build deploy/Dockerfile, push it, and name it here.
  - name: splitvane
    newName: registry.example.com/splitvane
    newTag: 0.1.0
configMapGenerator:
  - name: splitvane
    files: [config/splitvane.toml]
    options:
      # The hub reloads an edited config by itself, so no pod need restart.
      disableNameSuffixHash: true
