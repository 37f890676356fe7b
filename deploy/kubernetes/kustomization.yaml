apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - namespaces.yaml
  - network-policies.yaml
  - deployment.yaml
  - service.yaml

images:
  - name: postern
    newName: example.com/postern # set this to where you pushed the image
    newTag: "1"

# The ConfigMap's name ends in a hash of the policy, so a new policy replaces the replicas.
configMapGenerator:
  - name: policy
    namespace: postern
    files:
      - policy.hcl
